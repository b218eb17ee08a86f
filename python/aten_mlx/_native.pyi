from collections.abc import Callable, Sequence
from os import PathLike
from typing import Any

_Path = str | PathLike[str]
_Program = bytes | tuple[_Path, _Path | None]
_Tensor = tuple[str, list[int], Any]

class Compiled:
    warnings: list[str]
    summary: str
    formats: list[tuple[str, str]]
    def save(self, path: _Path, weights: _Path | None) -> None: ...
    def save_folder_with(self, folder: _Path, settings: _Path) -> None: ...
    def write(self, write: Callable[[bytes], int | None], part: str | None) -> None: ...

class Interpreter:
    def __init__(self, program: _Program) -> None: ...
    def run(self, method: str, inputs: Sequence[_Tensor]) -> list[_Tensor]: ...

def compile(
    arguments: Sequence[str],
    sources: Sequence[tuple[str | None, Any]],
    storages: Sequence[Any],
    constants: Sequence[tuple[str, list[Any]]],
    calls: Sequence[tuple[str, list[list[_Tensor]]]],
) -> Compiled: ...
def compare(
    actual: Sequence[_Tensor], expected: Sequence[_Tensor], coarsest: str
) -> tuple[bool, float, str]: ...
def inspect(program: _Program, listing: bool) -> tuple[str, str]: ...
def main(arguments: Sequence[str]) -> int: ...
