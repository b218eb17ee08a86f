"""What a test program is, and how one is exported and run in eager PyTorch."""

import copy
import functools
import runpy
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any

import torch
from torch.utils import _pytree as pytree

from . import archive

# One thread sums in one order on every machine.
torch.set_num_threads(1)


@dataclass
class Failing:
    """A call that must fail when the compiled program runs. Eager PyTorch does not make it."""

    arguments: tuple[Any, ...]
    message: str = ""


@dataclass
class Program:
    """A module or function, and the calls to make in order. It is exported with the first."""

    model: Callable[..., Any]
    calls: Sequence[tuple[Any, ...] | Failing]
    _: KW_ONLY
    dynamic_shapes: Any = None
    strict: bool = False
    core: bool = False
    """Test the graph after `run_decompositions()` as well."""
    exact: bool = False
    """Floats must be equal, not close; zeros must agree in sign."""
    refused: str | None = None
    """The compiler must refuse, with this in its message."""
    warns: str | None = None
    """One of the compiler's warnings must contain this."""
    since: str | None = None
    """The oldest target that can run it; older ones must refuse."""
    default_bound: int | None = None
    guards: bool = True
    """False leaves export's guards out of the archive, as older releases of torch do."""
    label: str = ""
    variants: Sequence[str] = ()
    """Names for the items of the tuple that the model returns."""


class Function(torch.nn.Module):
    """Export takes only modules. The function's arguments arrive as one tuple."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *arguments: Any) -> Any:
        return self.function(*arguments)


@functools.cache
def _definitions(source: Path) -> dict[str, Any]:
    return runpy.run_path(str(source))


def load(source: Path, name: str) -> Program:
    """Calls one function of a file in tests/programs."""
    function = _definitions(source)[name]
    torch.manual_seed(0)
    program: Program = function()
    return program


def record(program: Program) -> list[dict[str, Any]]:
    """One case for each dialect, as the fixture holds it."""
    module, shapes = program.model, program.dynamic_shapes
    if not isinstance(module, torch.nn.Module):
        module, shapes = Function(module), None if shapes is None else (tuple(shapes),)
    calls = [] if program.refused is not None else _run(copy.deepcopy(module), program)
    first = program.calls[0]
    example = copy.deepcopy(first.arguments if isinstance(first, Failing) else first)
    exported = torch.export.export(module, example, dynamic_shapes=shapes, strict=program.strict)
    if not program.guards:
        exported._guards_code = []
    dialects = {program.label: exported}
    if program.core:
        dialects[f"{program.label} core".strip()] = exported.run_decompositions()
    options = ("exact", "refused", "warns", "since", "default_bound")
    return [
        {"label": label, "calls": calls}
        | {option: getattr(program, option) for option in options}
        | archive.entries(graph, keep_traces=program.refused is not None)
        for label, graph in dialects.items()
    ]


def _run(module: torch.nn.Module, program: Program) -> list[dict[str, Any]]:
    torch.manual_seed(0)
    calls: list[dict[str, Any]] = []
    for call in program.calls:
        if isinstance(call, Failing):
            calls.append({"inputs": _values(call.arguments), "outputs": [], "fails": call.message})
            continue
        with torch.no_grad():
            result = module(*copy.deepcopy(call))
        named = zip(program.variants, result, strict=True) if program.variants else [("", result)]
        outputs = [value | {"label": label} for label, part in named for value in _values(part)]
        if not outputs:
            raise ValueError("it returns nothing to compare")
        calls.append({"inputs": _values(call), "outputs": outputs})
    return calls


def _values(tree: Any) -> list[dict[str, Any]]:
    """The tensors and numbers of nested containers, in flattened order."""
    values = []
    for leaf in pytree.tree_leaves(tree):
        if leaf is None or isinstance(leaf, str):
            continue
        tensor = torch.as_tensor(leaf).detach().resolve_conj().resolve_neg()
        flat = torch.empty(tensor.numel(), dtype=tensor.dtype).copy_(tensor.reshape(-1))
        value: dict[str, Any] = {
            "dtype": str(tensor.dtype).removeprefix("torch."),
            "shape": list(tensor.shape),
            "hex": bytes(flat.view(torch.uint8).tolist()).hex(),
        }
        values.append(value | {"integer": True} if type(leaf) is int else value)
    return values
