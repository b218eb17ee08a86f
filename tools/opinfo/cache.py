"""Keeps exported entries on disk, so that torch is imported only for those that are missing."""

import functools
import importlib.metadata
import pickle
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .cases import Entry

# Raise it when an entry gains a field, so that older exports are not read.
LAYOUT = 2


@functools.cache
def _database() -> dict[str, Any]:
    from .export import database

    return database()


def _write_whole(path: Path, data: bytes) -> None:
    partial = path.with_name(f"{path.name}.partial")
    partial.write_bytes(data)
    partial.replace(path)


def entries(cache: Path, only: str, samples: int, seed: int) -> Iterator[Entry]:
    torch = importlib.metadata.version("torch")
    folder = cache / f"v{LAYOUT}-torch-{torch}-samples-{samples}-seed-{seed}"
    folder.mkdir(parents=True, exist_ok=True)
    index = folder / "entries.txt"
    if not index.exists():
        _write_whole(index, "\n".join(_database()).encode())
    for number, name in enumerate(index.read_text().splitlines()):
        if not re.search(only, name):
            continue
        # The number keeps `T` and `t` apart where file names ignore case.
        path = folder / f"{number}-{name}.pickle"
        if not path.exists():
            from .export import export

            _write_whole(path, pickle.dumps(export(name, _database()[name], samples, seed)))
        yield pickle.loads(path.read_bytes())
