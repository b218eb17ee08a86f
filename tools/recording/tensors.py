"""The names that a line of tests/ops can use, and the tensors that it can ask for."""

import math
from typing import Any

import torch

FLOATS = [torch.float32, torch.float16, torch.bfloat16]
SIGNED = [torch.int64, torch.int32, torch.int16, torch.int8]
INTS = [*SIGNED, torch.uint8]

DTYPES = {
    "f32": torch.float32,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "f64": torch.float64,
    "i64": torch.int64,
    "i32": torch.int32,
    "i16": torch.int16,
    "i8": torch.int8,
    "u8": torch.uint8,
    "u16": torch.uint16,
    "u32": torch.uint32,
    "u64": torch.uint64,
    "b8": torch.bool,
    "c64": torch.complex64,
}

NAMES: dict[str, Any] = DTYPES | {
    "floats": FLOATS,
    "halves": FLOATS[1:],
    "signed": SIGNED,
    "ints": INTS,
    "bools": [torch.bool],
    "numbers": FLOATS + INTS,
    "every": [*FLOATS, *INTS, torch.bool],
    "torch": torch,
    "aten": torch.ops.aten,
    "F": torch.nn.functional,
    "math": math,
    "inf": math.inf,
    "nan": math.nan,
}


def make(
    dtype: torch.dtype,
    *shape: Any,
    lo: float | None = None,
    hi: float | None = None,
    nonzero: bool = False,
    value: Any = None,
) -> torch.Tensor:
    """`T(2, 3)`: random in [lo, hi). `T([1, 2])`: those elements. `T(2, value=1)`: filled."""
    if len(shape) == 1 and isinstance(shape[0], list):
        return torch.tensor(shape[0], dtype=dtype)
    if value is not None:
        return torch.full(shape, value, dtype=dtype)
    if dtype.is_complex:
        return torch.randn(shape, dtype=dtype)
    if dtype.is_floating_point:
        lo, hi = -3 if lo is None else lo, 3 if hi is None else hi
        # One value from the middle of each of `count` equal steps, so that none tie.
        count = math.prod(shape)
        steps = torch.randperm(count) + 0.25 + torch.rand(count) / 2
        return (lo + steps * ((hi - lo) / max(count, 1))).reshape(shape).to(dtype)
    if dtype == torch.bool:
        return (torch.randperm(math.prod(shape)) % 2 == 0).reshape(shape) | nonzero
    lo, hi = (-9 if dtype.is_signed else 0) if lo is None else lo, 10 if hi is None else hi
    values = torch.randint(int(lo), int(hi), shape)
    return (values.masked_fill(values == 0, 1) if nonzero else values).to(dtype)


def special(dtype: torch.dtype) -> torch.Tensor:
    """A vector of the type's awkward values."""
    if dtype == torch.bool:
        return torch.tensor([False, True])
    if dtype.is_floating_point:
        largest = torch.finfo(dtype).max
        magnitudes = [0.0, 0.5, 1.0, 2.5, largest, math.inf]
        return torch.tensor([math.nan, *magnitudes, *(-m for m in magnitudes)], dtype=dtype)
    limits = torch.iinfo(dtype)
    values = {limits.min, limits.min + 1, -7, -1, 0, 1, 2, 7, limits.max - 1, limits.max}
    return torch.tensor(sorted(v for v in values if v >= limits.min), dtype=dtype)
