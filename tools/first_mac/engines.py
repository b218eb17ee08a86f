"""What runs in workers. Each engine has its own process, since each brings its own copy of MLX."""

import itertools
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from opinfo.backend import load_runtime

from . import memory
from .common import GROUP_SIZE, TORCH_DTYPES
from .texts import Tokens

# Takes a prompt and the tokens to feed after it. Yields each pick as soon as it is made.
Steps = Callable[[list[int], list[int]], Iterator[Any]]


@dataclass
class Round:
    prompt_seconds: float
    # For each token.
    new_seconds: float
    repeated_seconds: float
    # Above what the process held before it loaded the model.
    peak_bytes: int
    picked: list[int]


_loaded: tuple[Steps, int]


def _forward(pte: Path) -> Callable[[list[Any]], Any]:
    from executorch.runtime import Runtime

    program = Runtime.get().load_program(pte)
    # The program caches its method, and must outlive it.
    program.load_method("forward")
    return lambda inputs: program.load_method("forward").execute(inputs)[0]


def execute(backend_lib: str | None, pte: Path, calls: list[list[np.ndarray]]) -> np.ndarray:
    """The calls' first outputs, joined along their first axis."""
    import torch

    load_runtime(backend_lib)
    forward = _forward(pte)
    outputs = [forward([torch.tensor(x) for x in inputs]).float().clone() for inputs in calls]
    return torch.cat(outputs).numpy()


def load_pte(backend_lib: str | None, pte: Path) -> None:
    global _loaded
    import torch

    load_runtime(backend_lib)
    before, _ = memory.now_and_peak()
    forward = _forward(pte)

    def steps(prompt: list[int], fed: list[int]) -> Iterator[Any]:
        position = 0
        for ids in [prompt, *([token] for token in fed)]:
            logits = forward([torch.tensor([ids]), torch.arange(position, position + len(ids))])
            position += len(ids)
            # mlx-lm's loop pays for picking a token too.
            yield logits[0, -1].argmax()

    _loaded = steps, before


def load_mlx_lm(folder: Path) -> None:
    global _loaded
    import mlx.core as mx
    from mlx_lm.generate import generate_step
    from mlx_lm.utils import load_model

    before, _ = memory.now_and_peak()
    model, _ = load_model(folder)

    def steps(prompt: list[int], fed: list[int]) -> Iterator[Any]:
        remaining = itertools.chain(fed, itertools.repeat(0))
        picks: list[Any] = []

        def sampler(scores: Any) -> Any:
            # The next step must wait for this one's pick, as it does in a real answer.
            picks.append(scores.argmax(-1))
            return picks[-1] * 0 + next(remaining)

        loop = generate_step(mx.array(prompt), model, max_tokens=len(fed) + 1, sampler=sampler)
        for number, _ in enumerate(loop):
            yield picks[number]
        # The loop is a step ahead, which must not run into another engine's turn.
        mx.eval(picks)

    _loaded = steps, before


def convert_for_mlx_lm(source: Path, folder: Path, dtype: str) -> None:
    from mlx_lm import convert

    convert(str(source), str(folder), True, GROUP_SIZE, 4, dtype=TORCH_DTYPES[dtype])


def time_round(tokens: Tokens) -> Round:
    steps, before = _loaded
    start = time.perf_counter()
    picked, ends = [], []
    for pick in steps(tokens.prompt, tokens.new + tokens.repeated):
        picked.append(pick.item())
        ends.append(time.perf_counter())
    count = len(tokens.new)
    new, repeated = (ends[count] - ends[0]) / count, (ends[-1] - ends[count]) / count
    return Round(ends[0] - start, new, repeated, memory.now_and_peak()[1] - before, picked)


def has_metal() -> bool:
    import mlx.core as mx

    return bool(mx.metal.is_available())
