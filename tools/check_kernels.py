# /// script
# requires-python = ">=3.11"
# dependencies = ["torch", "numpy", "mlx[cpu]; sys_platform == 'linux'", "mlx"]
# ///
"""Checks generated Metal kernels against the nodes that they replace, and on a GPU times both.

With no file, it takes a model that has every kind of kernel.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import mlx.core as mx

from kernel_check import launch, unfused

# Rows and widths that fill no group of threads, and put all, some or few inputs in constant space.
SIZES = [(1, 1), (3, 7), (5, 333)]
# A few steps of each type.
TOLERANCE = {mx.float32: 2e-5, mx.float16: 2e-3, mx.bfloat16: 2e-2}


def kernels_of(cli: str, files: list[Path], scratch: Path) -> list[dict[str, Any]]:
    if not files:
        from kernel_check import examples

        examples.save(scratch / "examples.pt2")
        files = [scratch / "examples.pte"]
        subprocess.run(
            [cli, "compile", scratch / "examples.pt2", "-o", files[0], "--metal-kernels"],
            check=True,
        )
    found: dict[str, Any] = {}
    for file in files:
        text = (
            file.read_text()
            if file.suffix == ".json"
            else subprocess.check_output([cli, "inspect", file, "--json"])
        )
        for delegate in json.loads(text)["delegates"]:
            # Kernels that differ only in their inputs' types have one text.
            found |= {json.dumps(it["description"]): it for it in delegate["generated_kernels"]}
    return list(found.values())


def agrees(given: Any, wanted: Any, coarsest: float) -> bool:
    given, wanted = given.astype(mx.float32), wanted.astype(mx.float32)
    return bool(mx.allclose(given, wanted, rtol=coarsest, atol=coarsest, equal_nan=True))


def microseconds(forms: list[Callable[[], list[Any]]]) -> list[float]:
    """For each of 30 calls that are evaluated together, as layers are. Forms take turns."""
    times: list[list[float]] = [[] for _ in forms]
    for _ in range(15):
        for form, own in zip(forms, times, strict=True):
            start = time.perf_counter()
            mx.eval([form() for _ in range(30)])
            own.append((time.perf_counter() - start) / 30e-6)
    return [statistics.median(own[3:]) for own in times]


def check(kernel: dict[str, Any], device: str, scratch: Path) -> bool:
    description, is_right = kernel["description"], True
    on_cpu = device == "c++"
    run = launch.as_cpp(kernel, scratch) if on_cpu else launch.on_gpu(kernel, device == "cuda")
    steps = description.get("chain", {}).get("steps", [])
    coarsest = max(
        TOLERANCE.get(unfused.KINDS[step["kind"]], 0) for step in [*steps, {"kind": "float32"}]
    )
    for has_special in (False, True):
        for rows, width in SIZES:
            with mx.stream(mx.cpu):
                call = unfused.call(description, rows, width, has_special)
                wanted = call.unfused(call.inputs, True)
                mx.eval(call.inputs, wanted)
            is_right &= all(
                agrees(*pair, coarsest) for pair in zip(run(call, wanted), wanted, strict=True)
            )
    ops = " ".join(step["op"] for step in steps if isinstance(step["op"], str)) or "delta rule"
    kind = steps[-1]["kind"] if steps else "float32"
    line = f"{'right' if is_right else 'WRONG'} {kernel['name']} {kind} {ops}"
    if not on_cpu:
        line += "".join(timing(description, run, rows) for rows in (1, 512))
    print(line, flush=True)
    return is_right


def timing(description: dict[str, Any], run: launch.Launch, rows: int) -> str:
    call = unfused.call(description, rows, 3072, False)
    like = call.unfused(call.inputs, False)
    mx.eval(call.inputs, like)
    fused, apart = microseconds([lambda: run(call, like), lambda: call.unfused(call.inputs, False)])
    return f"; {'one token' if rows == 1 else 'many'}: {fused:.0f} us fused, {apart:.0f} us apart"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "files", nargs="*", type=Path, help=".pte files, or what inspect --json printed"
    )
    parser.add_argument("--cli", default="aten-mlx")
    usual = "metal" if mx.metal.is_available() else "c++"
    parser.add_argument("--on", choices=["c++", "metal", "cuda"], default=usual)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        kernels = kernels_of(options.cli, options.files, Path(scratch))
        right = sum(check(kernel, options.on, Path(scratch)) for kernel in kernels)
    print(f"kernels on {options.on}: {right} passed, {len(kernels) - right} failed")
    return int(right < len(kernels) or not kernels)


if __name__ == "__main__":
    sys.exit(main())
