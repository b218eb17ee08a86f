#!/usr/bin/env python3
"""Records PyTorch's graphs and answers for tests/ops and tests/programs.

Only new and changed cases are recorded, and torch is imported only if there are any.
See docs/reference/contributing.md.
"""

import argparse
import os
import sys
import traceback
from pathlib import Path
from typing import Any

from recording import fixture, sources


def record(source: Path, entry: sources.Entry) -> list[dict[str, Any]]:
    """Exports and runs one line or program."""
    from recording import lines, programs

    if source.suffix == ".txt":
        return [case for one in lines.parse(entry.name) for case in programs.record(one)]
    return programs.record(programs.load(source, entry.name))


def update(source: Path, *, everything: bool, verbose: bool) -> bool:
    """Brings a source's fixture up to date. Returns whether every case could be recorded."""
    known = {} if everything else fixture.read(source)
    records, recorded, failed = [], 0, 0
    for entry in sources.entries(source):
        result = known.get(entry.key)
        if result is None:
            try:
                result = record(source, entry)
                recorded += 1
            except Exception as error:  # PyTorch raises every kind.
                failed += 1
                summary = "\n    ".join(f"{type(error).__name__}: {error}".splitlines()[:6])
                print(f"{os.path.relpath(source)}:{entry.line}: {entry.name}\n    {summary:.700}")
                if verbose:
                    traceback.print_exc()
        records.append((entry, result))
    size = fixture.write(source, records)
    kept = len(records) - recorded - failed
    print(f"{source.stem}: {recorded} recorded, {kept} kept, {failed} failed; {size / 1e3:.0f} kB")
    return not failed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", help="file names without extension (default: all)")
    parser.add_argument("--all", action="store_true", help="record unchanged cases again too")
    parser.add_argument("--verbose", action="store_true", help="print tracebacks and torch's logs")
    options = parser.parse_args()
    found = sources.discover()
    wanted = {Path(family).stem for family in options.families}
    if unknown := wanted - {source.stem for source in found}:
        parser.error(f"no {', '.join(sorted(unknown))} in tests/ops or tests/programs")
    if not wanted:
        fixture.remove_orphans(found)
    if not options.verbose:
        import logging
        import warnings

        logging.disable(logging.CRITICAL)
        warnings.simplefilter("ignore")
    results = [
        update(source, everything=options.all, verbose=options.verbose)
        for source in found
        if not wanted or source.stem in wanted
    ]
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
