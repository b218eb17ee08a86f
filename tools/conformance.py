#!/usr/bin/env python3
# /// script
# requires-python = ">=3.11,<3.14"
# dependencies = ["executorch==1.6.0", "expecttest", "numpy", "safetensors", "torch==2.15.0"]
# ///
"""Scores aten-mlx on PyTorch's OpInfo database, against eager PyTorch.

Each sample is right, refused (at compile time), wrong (other values) or broken (a crash, a hang or
a program that does not run). The exit status is 1 if any is wrong or broken. Another valid index
among ties is right, and so is a half-precision result that PyTorch gives in float32.
See docs/reference/verifying.md.
"""

import argparse
import re
import shlex
import shutil
import sys
import tempfile
from collections import Counter
from pathlib import Path

from opinfo import cache
from opinfo.cases import DTYPES, FAR
from opinfo.compiler import TARGET, built_compiler
from opinfo.runtime import Runner
from opinfo.score import OUTCOMES, Scorer
from opinfo.worker import WorkerError


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--cli", help="the compiler's executable; without it, cargo builds this checkout")
    add("--flags", default="", help="more flags for compile, as --flags='--target 1.3'")
    add("--runtime", action="store_true", help="run on ExecuTorch, not on the CLI's interpreter")
    add("--backend-lib", metavar="PATH", help="a library to load first; implies --runtime")
    add("--only", default="", metavar="REGEX", help="score the entries whose names match")
    add("--dtypes", nargs="+", default=list(DTYPES), choices=DTYPES, metavar="DTYPE")
    add("--samples", type=int, default=10, help="at most so many for each entry and dtype")
    add("--seed", type=int, default=0, help="chooses the samples and their values")
    add("--cache", type=Path, default=TARGET / "conformance", help="where exports are kept")
    add("--list-skips", action="store_true", help="say which entries have skipped samples")
    options = parser.parse_args()
    if not shutil.which(options.cli or "cargo"):
        parser.error(f"there is no executable {options.cli or 'cargo'}")
    if options.samples < 1:
        parser.error("--samples must be at least 1")
    try:
        re.compile(options.only)
    except re.error as error:
        parser.error(f"--only: {error}")
    options.runtime |= bool(options.backend_lib)
    return options


def summary(outcomes: Counter[str]) -> str:
    counts = ", ".join(f"{outcomes[outcome]} {outcome}" for outcome in OUTCOMES)
    return f"{outcomes['right'] / max(outcomes.total(), 1):.2%} of {outcomes.total()}: {counts}"


def main() -> None:
    options = parse_options()
    near: Counter[str] = Counter()
    far: Counter[str] = Counter()
    skips: dict[str, Counter[str]] = {}
    with tempfile.TemporaryDirectory() as scratch, Runner(options.backend_lib) as runner:
        if options.runtime:
            try:
                runner.load()
            except WorkerError as error:
                sys.exit(str(error))
        flags = ["--no-fallback", *shlex.split(options.flags)]
        cli = options.cli or built_compiler()
        scorer = Scorer(cli, flags, runner if options.runtime else None, Path(scratch))
        for entry in cache.entries(options.cache, options.only, options.samples, options.seed):
            for (dtype, reason), count in entry.skipped.items():
                if dtype in options.dtypes:
                    skips.setdefault(reason, Counter())[entry.name] += count
            for batch in entry.batches:
                samples = [sample for sample in batch.samples if sample.dtype in options.dtypes]
                if not samples:
                    continue
                for sample, outcome, message in scorer.score(entry.name, batch, samples):
                    (far if FAR.match(entry.name) else near)[outcome] += 1
                    if outcome != "right":
                        name = f"{entry.name}-{sample.dtype}-{sample.number}"
                        print(f"{outcome:8}{name}: {message}", flush=True)
    for reason, entries in sorted(skips.items()):
        print(f"skipped {entries.total()}: {reason}")
        if options.list_skips:
            print("   ", ", ".join(f"{name} ({count})" for name, count in entries.items()))
    total = near + far
    if not total:
        sys.exit("no sample to score")
    print(f"without the far families: {summary(near)}")
    print(f"far families:             {summary(far)}")
    print(f"all:                      {summary(total)}")
    sys.exit(bool(total["wrong"] or total["broken"]))


if __name__ == "__main__":
    main()
