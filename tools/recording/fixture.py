"""Reads and writes tests/recorded: one xz-compressed JSON file for each source.

tests/all/recorded/fixture.rs is the other reader.
"""

import json
import lzma
import zlib
from pathlib import Path
from typing import Any

from .sources import TESTS, Entry

Cases = list[dict[str, Any]]


def path_of(source: Path) -> Path:
    return TESTS / "recorded" / source.parent.name / f"{source.stem}.json.xz"


def read(source: Path) -> dict[str, Cases]:
    """The recorded cases by their entry's key; none if the fixture is missing or damaged."""
    try:
        entries = json.loads(lzma.decompress(path_of(source).read_bytes()))["entries"]
    except (FileNotFoundError, lzma.LZMAError):
        return {}
    return {entry["key"]: entry["cases"] for entry in entries if entry["cases"]}


def write(source: Path, records: list[tuple[Entry, Cases | None]]) -> int:
    """Returns the fixture's size. An entry that could not be recorded gets no cases."""
    content = {
        "source_crc32": zlib.crc32(source.read_bytes().replace(b"\r", b"")),
        "entries": [vars(entry) | {"cases": cases or []} for entry, cases in records],
    }
    text = json.dumps(content, separators=(",", ":")).encode()
    path = path_of(source)
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.write_bytes(lzma.compress(text, check=lzma.CHECK_CRC32))


def remove_orphans(sources: list[Path]) -> None:
    for path in set(TESTS.glob("recorded/*/*.json.xz")) - set(map(path_of, sources)):
        path.unlink()
