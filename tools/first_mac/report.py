"""Writes the results as Markdown."""

import contextlib
import importlib.metadata
import os
import platform
import statistics
import sys
from collections.abc import Sequence

from .answers import Verdict
from .common import Failed, Setup, run
from .speed import Timing

PACKAGES = ("executorch", "mlx", "mlx-lm", "torch", "transformers")


def _table(head: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    def line(cells: Sequence[str]) -> str:
        texts = [" ".join(cell.split())[:240].replace("|", r"\|") for cell in cells]
        return f"| {' | '.join(texts + [''] * (len(head) - len(cells)))} |"

    return "\n".join([line(head), "|---" * len(head) + "|", *map(line, rows)])


def _version(package: str) -> str:
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        return importlib.metadata.version(package)
    return "missing"


def machine(setup: Setup, model: str) -> str:
    chip, system = platform.machine(), platform.platform()
    if sys.platform == "darwin":
        system = f"macOS {platform.mac_ver()[0]}"
        with contextlib.suppress(Failed):
            chip = run("/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string", "hw.model")
    gigabytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    versions = [run(setup.cli, "--version").strip(), *(f"{p} {_version(p)}" for p in PACKAGES)]
    rows = [
        ("Machine", f"{chip}, {os.cpu_count()} cores, {gigabytes:.0f} GB, {system}"),
        ("MLX runs on", "Metal, with `MLX_ENABLE_TF32=0`" if setup.on_metal else "**not Metal**"),
        ("Versions", ", ".join(versions)),
        ("Chat model", model),
    ]
    return _table(("Setting", "Value"), rows)


def answers(verdicts: list[Verdict]) -> str:
    return _table(("Check", "Result", "Detail"), [(v.check, v.outcome, v.detail) for v in verdicts])


def _milliseconds(seconds: list[float]) -> str:
    low, middle, high = (1000 * pick(seconds) for pick in (min, statistics.median, max))
    return f"{middle:.1f} ({low:.1f}–{high:.1f})"


def _speed_row(timing: Timing, wanted: list[int]) -> list[str]:
    if timing.error is not None:
        return [timing.engine, f"{'FAILED' if timing.is_ours else 'not run'}: {timing.error}"]
    last = timing.rounds[-1]
    same = sum(ours == theirs for ours, theirs in zip(last.picked, wanted, strict=True))
    return [
        timing.engine,
        _milliseconds([each.prompt_seconds for each in timing.rounds]),
        _milliseconds([each.new_seconds for each in timing.rounds]),
        _milliseconds([each.repeated_seconds for each in timing.rounds]),
        f"{last.peak_bytes / 1e6:.0f} MB",
        f"{same} of {len(wanted)}",
    ]


def speed(setup: Setup, timings: list[Timing], rounds: int, wanted: list[int]) -> str:
    """`wanted` has the tokens that PyTorch picks in float32."""
    head = (
        "Engine",
        f"Prompt of {setup.prompt_tokens}",
        "Decode, new text",
        "Decode, repeated text",
        "Peak memory",
        "Picks PyTorch's token",
    )
    method = (
        f"4-bit weights, {setup.dtype}. Milliseconds, as the median (and range) of {rounds} "
        f"rounds. Decode is for each of {setup.decode_tokens} tokens."
    )
    return f"{_table(head, [_speed_row(timing, wanted) for timing in timings])}\n\n{method}"
