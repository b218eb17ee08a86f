"""Moves tensors through safetensors files, and compares results with PyTorch's."""

import json
import struct
from pathlib import Path

import numpy as np

from .cases import Tensor

STORAGE = {
    "F32": "<f4",
    "F16": "<f2",
    "BF16": "<u2",
    "I64": "<i8",
    "I32": "<i4",
    "I16": "<i2",
    "I8": "i1",
    "U8": "u1",
    "U32": "<u4",
    "BOOL": "?",
}
# Relative and absolute, as in docs/reference/contributing.md.
TOLERANCES = {"F32": (1e-3, 1e-4), "F16": (1e-2, 1e-2), "BF16": (5e-2, 5e-2)}


def write_inputs(tensors: list[Tensor], path: Path) -> None:
    header: dict[str, object] = {"__metadata__": {"calls": "1"}}
    end = 0
    for index, tensor in enumerate(tensors):
        start, end = end, end + len(tensor.data)
        layout = {"dtype": tensor.dtype, "shape": tensor.shape, "data_offsets": [start, end]}
        header[f"call0.input{index}"] = layout
    text = json.dumps(header).encode()
    path.write_bytes(b"".join([struct.pack("<Q", len(text)), text, *(t.data for t in tensors)]))


def read_outputs(path: Path) -> list[Tensor]:
    data = path.read_bytes()
    body = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:body])
    tensors: list[Tensor] = []
    while layout := header.get(f"call0.output{len(tensors)}"):
        start, end = layout["data_offsets"]
        tensors.append(Tensor(layout["dtype"], layout["shape"], data[body + start : body + end]))
    return tensors


def elements(tensor: Tensor) -> np.ndarray:
    stored = np.frombuffer(tensor.data, STORAGE[tensor.dtype])
    if tensor.dtype == "BF16":
        stored = (stored.astype("<u4") << 16).view("<f4")
    return stored.astype(np.float64) if tensor.dtype in TOLERANCES else stored


def difference(expected: Tensor, actual: Tensor) -> str | None:
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return f"is {actual.dtype}{actual.shape}, not {expected.dtype}{expected.shape}"
    want, got = elements(expected), elements(actual)
    if expected.dtype in TOLERANCES:
        relative, absolute = TOLERANCES[expected.dtype]
        magnitudes = np.abs(want[np.isfinite(want)])
        if magnitudes.size:
            absolute *= max(1.0, float(np.median(magnitudes)))
        differing = np.flatnonzero(~np.isclose(got, want, relative, absolute, equal_nan=True))
    else:
        differing = np.flatnonzero(got != want)
    if not differing.size:
        return None
    first = differing[0]
    return (
        f"has {got[first]} at {first}, not {want[first]} ({differing.size} of {want.size} differ)"
    )
