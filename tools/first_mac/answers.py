"""Checks answers on ExecuTorch's runtime against PyTorch's."""

import functools
import json
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from opinfo.cases import Tensor
from opinfo.values import difference
from opinfo.worker import Worker

from . import engines, reference
from .common import SECONDS, Failed, Setup, checkpoint, run
from .reference import Call
from .texts import Tokens

TOOLS = Path(__file__).resolve().parent.parent
ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCES = ["A cat sits.", "Stocks fell sharply after the bank raised its rates again.", "Hi"]
# One entry or so of each family of ops that models use.
OPINFO_SAMPLE = (
    r"^(add|div\.floor_rounding|exp|tanh|where|sum|var|argmax|cumsum|sort|topk|matmul|cat|gather"
    r"|index_put|scatter_add|softmax|nn\.functional\.(gelu|linear|conv2d|layer_norm|rms_norm"
    r"|avg_pool2d|interpolate\.bilinear|scaled_dot_product_attention))$"
)


class Wrong(Exception):
    """An answer is not PyTorch's."""


class CannotRun(Exception):
    """This machine, or these options, rule the check out."""


@dataclass
class Verdict:
    check: str
    # "right", "WRONG", "FAILED" or "not run".
    outcome: str
    detail: str

    @property
    def is_fault(self) -> bool:
        return self.outcome not in ("right", "not run")


def verdict(name: str, check: Callable[[], str]) -> Verdict:
    try:
        return Verdict(name, "right", check())
    except Wrong as error:
        return Verdict(name, "WRONG", str(error))
    except CannotRun as error:
        return Verdict(name, "not run", str(error))
    except Exception as error:
        # The other checks are still worth having.
        return Verdict(name, "FAILED", str(error) or type(error).__name__)


def compare(expected: np.ndarray, actual: np.ndarray, row_name: str) -> str:
    """Holds each row to the float32 tolerance of the conformance suite."""
    if actual.shape != expected.shape:
        raise Wrong(f"the shape is {actual.shape}, not {expected.shape}")
    for number, rows in enumerate(zip(expected, actual, strict=True)):
        if message := difference(*(Tensor("F32", [row.size], row.tobytes()) for row in rows)):
            raise Wrong(f"{row_name} {number} {message}")
    return f"{len(expected)} {row_name}s, largest error {np.abs(actual - expected).max():.1e}"


def compare_rounded(exact: np.ndarray, eager: np.ndarray, actual: np.ndarray) -> str:
    """Half types round in too many places to agree element by element, so errors are compared."""
    ours, theirs = (np.sqrt(np.mean((rows - exact) ** 2)) for rows in (actual, eager))
    detail = f"RMS error against float32 {ours:.1e}, and PyTorch's own {theirs:.1e}"
    if not ours <= 2 * theirs:
        raise Wrong(detail)
    return detail


def conversation(tokens: Tokens) -> list[Call]:
    """A prompt, steps that lookahead guesses and then misses, two returns, and a new start."""
    calls: list[Call] = []

    def add(position: int, at_once: list[int], one_by_one: list[int]) -> None:
        if at_once:
            calls.append((position, at_once))
        calls.extend((at, [token]) for at, token in enumerate(one_by_one, position + len(at_once)))

    # The default prompt is one whole chunk, so this one needs a second.
    prompt = tokens.prompt + tokens.new[-3:]
    add(0, prompt, tokens.repeated[:9] + tokens.new[:3])
    add(len(prompt) + 5, [], tokens.new[:2])
    add(len(prompt) // 2, tokens.new[:5], tokens.repeated[:5])
    add(0, tokens.new[:4], tokens.new[4:6])
    return calls


class Answers:
    def __init__(self, setup: Setup, tokens: Tokens) -> None:
        self._setup = setup
        self._calls = conversation(tokens)

    def checks(self) -> Iterator[tuple[str, Callable[[], str]]]:
        yield "Chat in float32: prompt, decode, going back", self._chat
        yield "Chat with `--lookahead`", lambda: self._chat("--lookahead")
        yield "Chat in a half type", self._half
        yield "Chat with 4-bit weights", self._quantised
        yield "Encoder", self._encoder
        yield "OpInfo sample", self._opinfo
        how = "on Metal" if self._setup.on_metal else "as C++, not on Metal"
        yield f"Generated kernels alone, {how}", self._kernels
        yield "Chat with `--metal-kernels`", self._chat_with_kernels

    @functools.cached_property
    def _exact(self) -> np.ndarray:
        return reference.last_logits(reference.chat_model(self._setup.model), self._calls)

    def _execute(self, pte: Path, calls: list[list[np.ndarray]]) -> np.ndarray:
        with Worker() as worker:
            arguments = (self._setup.backend_lib, pte, calls)
            outputs = worker.call(engines.execute, *arguments, seconds=SECONDS)
        pte.unlink()
        return outputs

    def _logits(self, pte: Path) -> np.ndarray:
        calls = [[np.array([ids]), np.arange(at, at + len(ids))] for at, ids in self._calls]
        # Logits are padded where the tokenizer has more tokens than the model.
        return self._execute(pte, calls)[:, -1, : self._exact.shape[1]]

    def _chat(self, *flags: str) -> str:
        pte = self._setup.compile_chat("--dtype=f32", *flags)
        return compare(self._exact, self._logits(pte), "call")

    def _half(self) -> str:
        setup = self._setup
        if setup.dtype == "f32":
            raise CannotRun("`--dtype` is f32")
        eager = reference.last_logits(reference.chat_model(setup.model, setup.dtype), self._calls)
        actual = self._logits(setup.compile_chat(f"--dtype={setup.dtype}"))
        return f"{setup.dtype}: {compare_rounded(self._exact, eager, actual)}"

    def _quantised(self) -> str:
        """The compiler copies an MLX checkpoint's codes, so PyTorch can have the same weights."""
        model, folder = reference.chat_model(self._setup.model), self._setup.scratch / "rounded"
        reference.round_to_4_bits(model, folder)
        pte = self._setup.compile_chat("--dtype=f32", source=folder)
        return compare(reference.last_logits(model, self._calls), self._logits(pte), "call")

    def _encoder(self) -> str:
        folder = checkpoint(ENCODER)
        inputs, expected = reference.embeddings(folder, SENTENCES)
        actual = self._execute(self._setup.compile(folder), [inputs])
        return f"{ENCODER}: {compare(expected, actual, 'text')}"

    def _opinfo(self) -> str:
        library = self._setup.backend_lib
        where = f"--backend-lib={library}" if library else "--runtime"
        return self._tool("conformance.py", where, "--samples=3", f"--only={OPINFO_SAMPLE}")

    def _kernels(self) -> str:
        return self._tool("check_kernels.py", "--on=metal" if self._setup.on_metal else "--on=c++")

    def _chat_with_kernels(self) -> str:
        if not self._setup.on_metal:
            raise CannotRun("the runtime needs Metal for such a file")
        pte = self._setup.compile_chat("--dtype=f32", "--metal-kernels")
        delegates = json.loads(run(self._setup.cli, "inspect", pte, "--json"))["delegates"]
        if not any(delegate["generated_kernels"] for delegate in delegates):
            raise CannotRun("this model gets no generated kernel")
        return compare(self._exact, self._logits(pte), "call")

    def _tool(self, name: str, *flags: str) -> str:
        """The summary that the tool ends with."""
        try:
            output = run(sys.executable, TOOLS / name, "--cli", self._setup.cli, *flags)
        except Failed as error:
            if str(error).lower().startswith("wrong"):
                raise Wrong(str(error)[len("wrong") :]) from None
            raise
        return output.splitlines()[-1].removeprefix("all:")
