"""Finds the cases in tests/ops and tests/programs, without running them."""

import ast
import hashlib
from dataclasses import dataclass
from pathlib import Path

TESTS = Path(__file__).resolve().parents[2] / "tests"


@dataclass(frozen=True)
class Entry:
    """A line of an op family, or a program of a topic."""

    name: str
    line: int
    key: str
    """Changes whenever the entry must be recorded again."""


def discover() -> list[Path]:
    return sorted([*TESTS.glob("ops/*.txt"), *TESTS.glob("programs/*.py")])


def entries(source: Path) -> list[Entry]:
    text = source.read_text(encoding="utf-8")
    return _lines(text) if source.suffix == ".txt" else _programs(text)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def _lines(text: str) -> list[Entry]:
    lines = enumerate(map(str.strip, text.split("\n")), start=1)
    return [Entry(line, at, _digest(line)) for at, line in lines if line and line[0] != "#"]


def _programs(text: str) -> list[Entry]:
    """A program is a top-level function annotated `-> Program` whose name has no leading `_`."""
    body = ast.parse(text).body
    programs = [
        node
        for node in body
        if isinstance(node, ast.FunctionDef)
        and not node.name.startswith("_")
        and isinstance(node.returns, ast.Name)
        and node.returns.id == "Program"
    ]
    shared = [node for node in body if node not in programs]
    found = []
    for program in programs:
        code = "\n".join(map(ast.unparse, [*shared, program]))
        if "refused=" in ast.unparse(program):
            # Its graph keeps the stack traces, and so depends on line numbers.
            code += str([getattr(node, "lineno", 0) for node in ast.walk(program)])
            code += str([node.lineno for node in shared])
        found.append(Entry(program.name, program.lineno, _digest(code)))
    return found
