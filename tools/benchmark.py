"""Times whole compiles side by side with `cp` and, if asked, with ExecuTorch's exporter.

With --graphs it times each stage on large synthetic graphs. It prints Markdown tables of medians.
Caches are warm, and every run writes a new file with no fsync.
"""

import argparse
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from synthetic_graphs import SHAPES, Graph

T = TypeVar("T")

COPY = ["cp", "--reflink=never"] if sys.platform == "linux" else ["cp"]
RSS_UNIT = 1 if sys.platform == "darwin" else 1024
GRAPH_NODES = 100_000
STAGES = ["Read", "Functionalize", "Lower", "Passes", "LayOut", "Write", "Total"]


@dataclass
class Run:
    seconds: float
    peak_bytes: int


def measure(command: list[str], output: Path) -> Run:
    start = time.perf_counter()
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as child:
        _, status, usage = os.wait4(child.pid, 0)
    seconds = time.perf_counter() - start
    if status:
        sys.exit(f"failed: {shlex.join(command)}")
    output.unlink()
    return Run(seconds, usage.ru_maxrss * RSS_UNIT)


def export_with_executorch(model: str, output: str) -> None:
    import torch
    from executorch.backends.mlx.partitioner import MLXPartitioner
    from executorch.backends.mlx.passes import get_default_passes
    from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower

    lowered = to_edge_transform_and_lower(
        torch.export.load(model),
        transform_passes=get_default_passes(),
        partitioner=[MLXPartitioner()],
        compile_config=EdgeCompileConfig(_check_ir_validity=False, _skip_dim_order=True),
    )
    with Path(output).open("wb") as file:
        lowered.to_executorch().write_to_file(file)


def row(model: Path, options: argparse.Namespace, output: Path) -> list[str]:
    paths = [str(model), str(output)]
    ours = [options.cli, "compile", paths[0], "-o", paths[1], *shlex.split(options.flags)]
    rounds = [
        (measure([*COPY, *paths], output), measure(ours, output)) for _ in range(options.rounds + 1)
    ][1:]
    copy = statistics.median(copied.seconds for copied, _ in rounds)
    seconds = statistics.median(compiled.seconds for _, compiled in rounds)
    peak = max(compiled.peak_bytes for _, compiled in rounds)
    cells = [model.stem, f"{model.stat().st_size / 1e6:.0f} MB"]
    cells += [f"{each * 1e3:.1f} ms" for each in (copy, seconds)]
    cells.append(f"{peak / 1e6:.0f} MB")
    if options.peer:
        peer = measure([sys.executable, __file__, "--export", *paths], output).seconds
        cells.append(f"{peer:.1f} s, {peer / seconds:.0f} times")
    return cells


def stage_times(command: list[str], output: Path) -> dict[str, float]:
    printed = subprocess.run([*command, "--timings"], check=True, capture_output=True, text=True)
    output.unlink()
    lines = [line.split() for line in printed.stderr.splitlines() if line.endswith(" ms")]
    return {stage: float(milliseconds) for stage, milliseconds, _ in lines}


def graph_row(shape: str, options: argparse.Namespace, output: Path) -> list[str]:
    flags = ["--keep-on-cpu", "sigmoid"] if shape == "partitions" else []
    graph, archive = Graph(), output.with_name("graph.pt2")
    graph.save(SHAPES[shape](graph, GRAPH_NODES), archive)
    command = [options.cli, "compile", str(archive), "-o", str(output), *flags]
    rounds = [stage_times(command, output) for _ in range(options.rounds + 1)][1:]
    medians = (statistics.median(times[stage] for times in rounds) for stage in STAGES)
    return [f"`{shape}`", *(f"{median:.0f} ms" for median in medians)]


def print_table(
    header: list[str], subjects: Iterable[T], cells: Callable[[T, Path], list[str]]
) -> None:
    print("| " + " | ".join(header) + " |\n|---" + "|--:" * (len(header) - 1) + "|")
    for subject in subjects:
        with tempfile.TemporaryDirectory() as folder:
            print("| " + " | ".join(cells(subject, Path(folder, "out"))) + " |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path, metavar="MODEL.pt2")
    parser.add_argument("--cli", default="target/release/aten-mlx")
    parser.add_argument("--flags", default="", help="for compile, as --flags='--quantize 4w'")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--peer", action="store_true", help="also time ExecuTorch's exporter, once")
    parser.add_argument("--graphs", action="store_true", help="time the large synthetic graphs")
    parser.add_argument("--export", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.export:
        export_with_executorch(*options.export)
        return
    if options.models:
        header = ["Model", "File", "`cp`", "Compile", "Peak memory"]
        header += ["Peer"] * options.peer
        print_table(header, options.models, lambda model, output: row(model, options, output))
    if options.graphs:
        header = ["Shape", *STAGES]
        print_table(header, SHAPES, lambda shape, output: graph_row(shape, options, output))


if __name__ == "__main__":
    main()
