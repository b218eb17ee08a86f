"""Programs that meet a bug in the MLX of some release. `tests/all/targets.rs` looks into them."""

import torch
from torch import Tensor
from torch.export import Dim

from recording.programs import Program


def _rotary(batch: int) -> Program:
    frequencies = 1 / 100 ** (torch.arange(4) / 4)

    def model(x: Tensor) -> Tensor:
        angles = (torch.arange(x.shape[2]) + 3).float()[:, None] * frequencies
        angles = torch.cat([angles, angles], -1)
        return x * angles.cos() + torch.cat([-x[..., 4:], x[..., :4]], -1) * angles.sin()

    calls = [(torch.randn(batch, 3, length, 8),) for length in (3, 1)]
    return Program(model, calls, dynamic_shapes=[{2: Dim("length", max=4)}])


def rope_on_a_batch() -> Program:
    return _rotary(2)


def rope_on_one_sequence() -> Program:
    return _rotary(1)


def sum_of_a_reversal() -> Program:
    return Program(lambda x: x.flip(0).sum(1), [(torch.randn(3, 4),)])


def scan_of_one() -> Program:
    calls = [(torch.randn(rows, 3),) for rows in (3, 1)]
    return Program(lambda x: x.t().cumsum(1), calls, dynamic_shapes=[{0: Dim("rows", max=4)}])
