"""Running and describing a program, on any machine."""

import json
from dataclasses import dataclass, field
from typing import Any

from aten_mlx import _native
from aten_mlx._compile import Compiled
from aten_mlx._options import Path
from aten_mlx._values import decode, encode_call, is_torch, leaves
from aten_mlx.errors import InvalidInputError

Program = Compiled | bytes | Path


def _opened(program: Program, weights: Path | None) -> bytes | tuple[Path, Path | None]:
    if not isinstance(program, Compiled | bytes):
        return program, weights
    if weights is not None:
        raise InvalidInputError("a weights file goes with a program's path")
    return program if isinstance(program, bytes) else program.buffer


class Interpreter:
    """Runs a program on the reference interpreter. State lasts from call to call."""

    def __init__(self, program: Program, weights: Path | None = None) -> None:
        self._native = _native.Interpreter(_opened(program, weights))

    def run(self, *inputs: Any, method: str = "forward") -> list[Any]:
        """Gives the flat outputs: torch tensors if an input is one, and else NumPy arrays.

        NumPy has no bfloat16, so it gets such an output as float32.
        """
        as_torch = any(map(is_torch, leaves(inputs)))
        return [
            decode(output, as_torch) for output in self._native.run(method, encode_call(inputs))
        ]


def run(
    program: Program, *inputs: Any, method: str = "forward", weights: Path | None = None
) -> list[Any]:
    """Calls a method once, as `Interpreter.run` does."""
    return Interpreter(program, weights).run(*inputs, method=method)


@dataclass(frozen=True)
class Inspection:
    """What `aten-mlx inspect` prints, and in `facts` what it prints with `--json`."""

    text: str
    facts: dict[str, Any] = field(repr=False)

    def __str__(self) -> str:
        return self.text


def inspect(program: Program, *, weights: Path | None = None, listing: bool = False) -> Inspection:
    """Describes a program from any exporter; with `listing`, each instruction too."""
    text, facts = _native.inspect(_opened(program, weights), listing)
    return Inspection(text, json.loads(facts))
