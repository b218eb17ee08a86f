"""Runs a kernel's text: as C++ under the address sanitizer, on Metal, or on CUDA."""

import functools
import os
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import mlx.core as mx
import numpy as np

from kernel_check.unfused import Call

HEADER = Path(__file__).with_name("metal.h")
TYPES = {mx.float32: "float", mx.float16: "float16_t", mx.bfloat16: "bfloat16_t", mx.bool_: "bool"}
# MLX passes an input of fewer elements in the constant address space.
LEAST_IN_DEVICE_SPACE = 8
# Takes the inputs, and arrays of the outputs' types and shapes.
Launch = Callable[[Call, list[Any]], list[Any]]

# Each buffer is allocated at its exact size, so that the sanitizer sees a step outside it.
MAIN = """#include "{header}"
#include <stdio.h>
#include <stdlib.h>
static void* buffer(bool is_input) {{
  uint64_t len;
  if (fread(&len, 8, 1, stdin) != 1) abort();
  void* data = memset(malloc(len), 0x55, len);
  if (is_input && fread(data, 1, len, stdin) != len) abort();
  return data;
}}
static void kernel({parameters}, Pointer<const int, Constant> in0_shape,
  uint3 thread_position_in_grid, uint3 threads_per_grid) {{
{source}}}
int main() {{
  uint3 grid = *(uint3*)buffer(true);
  uint64_t* lens = (uint64_t*)buffer(true);
  int* shape = (int*)buffer(true);
  {buffers}
  for (uint z = 0; z < grid.z; z++) for (uint y = 0; y < grid.y; y++) for (uint x = grid.x; x--;)
    kernel({arguments}, {{shape}}, {{x, y, z}}, grid);
  {writes}
}}
"""

# CUDA rounds a grid up to whole blocks, and names a thread's place in another way.
CUDA_PLACE = """uint3 threads_per_grid = {{{grid}[0], {grid}[1], {grid}[2]}};
uint3 thread_position_in_grid = {{blockIdx.x * blockDim.x + threadIdx.x,
  blockIdx.y * blockDim.y + threadIdx.y, blockIdx.z * blockDim.z + threadIdx.z}};
if (thread_position_in_grid.x >= threads_per_grid.x
  || thread_position_in_grid.y >= threads_per_grid.y
  || thread_position_in_grid.z >= threads_per_grid.z) return;
"""


def _names(prefix: str, arrays: list[Any]) -> list[str]:
    return [f"{prefix}{index}" for index in range(len(arrays))]


def _space(x: Any) -> str:
    return "Constant" if x.size < LEAST_IN_DEVICE_SPACE else "Device"


def _build(source: str, given: list[Any], like: list[Any], program: Path) -> None:
    inputs, outputs = _names("in", given), _names("out", like)
    kinds = [f"const {TYPES[x.dtype]}" for x in given] + [TYPES[x.dtype] for x in like]
    spaces = [_space(x) for x in given] + ["Device"] * len(like)
    buffers = list(zip(kinds, spaces, inputs + outputs, strict=True))
    text = MAIN.format(
        header=HEADER,
        source=source,
        parameters=", ".join(f"Pointer<{kind}, {space}> {name}" for kind, space, name in buffers),
        buffers=" ".join(
            f"auto {name} = ({kind}*)buffer({int(name in inputs)});" for kind, _, name in buffers
        ),
        arguments=", ".join(f"{{{name}}}" for name in inputs + outputs),
        writes=" ".join(
            f"fwrite({name}, 1, lens[{at}], stdout);" for at, name in enumerate(outputs)
        ),
    )
    flags = ["-std=c++17", "-fsanitize=address", "-Wdouble-promotion", "-Werror", "-x", "c++", "-"]
    subprocess.run(["c++", *flags, "-o", program], input=text.encode(), check=True)


def as_cpp(kernel: dict[str, Any], folder: Path) -> Launch:
    """Like MLX, it builds the kernel for each set of address spaces that its inputs arrive in."""
    programs: dict[str, Path] = {}

    def launch(call: Call, like: list[Any]) -> list[Any]:
        spaces = "".join(_space(x)[0] for x in call.inputs)
        if spaces not in programs:
            programs[spaces] = folder / f"{kernel['name']}-{spaces}"
            _build(kernel["source"], call.inputs, like, programs[spaces])
        program = programs[spaces]
        lens = [x.nbytes for x in like]
        parts = [
            np.array(call.grid, "u4"),
            np.array(lens, "u8"),
            np.array(call.inputs[0].shape, "i4"),
        ]
        parts += [np.array(x.flatten().view(mx.uint8)) for x in call.inputs]
        given = b"".join(part.nbytes.to_bytes(8, "little") + part.tobytes() for part in parts)
        settings = os.environ | {"ASAN_OPTIONS": "detect_leaks=0"}
        data = subprocess.check_output([program], input=given + parts[1].tobytes(), env=settings)
        pieces = np.split(np.frombuffer(data, "u1"), np.cumsum(lens)[:-1])
        return [
            mx.array(piece).view(x.dtype).reshape(x.shape)
            for piece, x in zip(pieces, like, strict=True)
        ]

    return launch


@functools.cache
def _grid_array(grid: tuple[int, int, int]) -> Any:
    return mx.array(grid, mx.uint32)


def on_gpu(kernel: dict[str, Any], is_cuda: bool) -> Launch:
    """Like the runtime, it makes the kernel anew for each call."""

    def launch(call: Call, like: list[Any]) -> list[Any]:
        name, source, header, make = kernel["name"], kernel["source"], "", mx.fast.metal_kernel
        inputs = call.inputs
        if is_cuda:
            header, make = HEADER.read_text().replace("#pragma once", ""), mx.fast.cuda_kernel
            source = CUDA_PLACE.format(grid=f"in{len(inputs)}") + source
            inputs = [*inputs, _grid_array(call.grid)]
        most = 32 if "delta_rule" in kernel["description"] else 256
        across = min(most, 1 << (call.grid[0] - 1).bit_length())
        made = make(name, _names("in", inputs), _names("out", like), source, header)
        return list(
            made(
                inputs=inputs,
                output_shapes=[x.shape for x in like],
                output_dtypes=[x.dtype for x in like],
                grid=call.grid,
                threadgroup=(across, most // across, 1),
            )
        )

    return launch
