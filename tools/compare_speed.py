#!/usr/bin/env python3
"""Times two .pte files of one model on ExecuTorch's runtime, turn by turn.

The inputs are callK.inputN of a safetensors file. The first call is timed. So is the second, as a
decode step, if the model keeps a cache: it has several inputs, and the first shrinks to one token.
A ratio below 1 means that the first file is faster.
"""

import argparse
import statistics
import sys
import time
from pathlib import Path
from typing import Any

from opinfo.backend import load_runtime


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("ours", type=Path, metavar="OURS.pte")
    add("peer", type=Path, metavar="PEER.pte")
    add("io", type=Path, metavar="IO.safetensors")
    add("--backend-lib", metavar="PATH", help="a library to load first")
    add("--rounds", type=int, default=7, help="how often each file is timed, after a warm-up")
    options = parser.parse_args()
    for path in (options.ours, options.peer, options.io):
        if not path.is_file():
            parser.error(f"no file {path}")
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    return options


def read_calls(path: Path) -> dict[str, list[Any]]:
    """The inputs of the calls to time, in order, by their labels."""
    from safetensors.torch import load_file

    tensors = load_file(path)

    def inputs(call: int) -> list[Any]:
        count = sum(name.startswith(f"call{call}.input") for name in tensors)
        return [tensors[f"call{call}.input{n}"].clone() for n in range(count)]

    first, second = inputs(0), inputs(1)
    if not first:
        sys.exit(f"{path} has no tensor call0.input0")
    if len(second) > 1 and second[0].shape[-1:] == (1,) and not second[0].is_floating_point():
        return {"first call": first, "decode step": second}
    return {"first call": first}


def milliseconds(method: Any, inputs: list[Any]) -> float:
    start = time.perf_counter()
    method.execute(inputs)
    return (time.perf_counter() - start) * 1000


def main() -> None:
    options = parse_options()
    load_runtime(options.backend_lib)
    from executorch.runtime import Runtime

    calls = read_calls(options.io)
    programs = [Runtime.get().load_program(path) for path in (options.ours, options.peer)]
    methods = [program.load_method("forward") for program in programs]
    for label, inputs in calls.items():
        times: list[list[float]] = [[], []]
        for turn in range(options.rounds + 1):
            for side in (0, 1) if turn % 2 else (1, 0):
                times[side].append(milliseconds(methods[side], inputs))
        ours, peer = (statistics.median(each[1:]) for each in times)
        print(f"{label}: ours {ours:.2f} ms, peer {peer:.2f} ms, ratio {ours / peer:.2f}")


if __name__ == "__main__":
    main()
