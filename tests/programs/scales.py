"""Constant factors and terms folded into layers."""

import torch
from torch import Tensor, nn

from recording.programs import Program


def _normed(layer: nn.Module, norm: nn.BatchNorm1d | nn.BatchNorm2d) -> nn.Module:
    for statistic in norm.state_dict().values():
        if statistic.is_floating_point():
            statistic.uniform_(0.5, 2)
    return nn.Sequential(layer, norm).eval()


def convolution() -> Program:
    model = _normed(nn.Conv2d(3, 4, 2), nn.BatchNorm2d(4))
    return Program(model, [(torch.randn(2, 3, 5, 5),)])


def half_convolution() -> Program:
    model = _normed(nn.ConvTranspose2d(2, 4, 2, groups=2), nn.BatchNorm2d(4)).half()
    return Program(model, [(torch.randn(2, 2, 3, 3).half(),)])


def linear() -> Program:
    return Program(_normed(nn.Linear(3, 4), nn.BatchNorm1d(4)), [(torch.randn(2, 3),)])


class _Scaled(nn.Module):
    def __init__(self, factor: Tensor, weight: Tensor | None = None) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(3, 4) if weight is None else weight)
        self.factor = nn.Buffer(factor)

    def forward(self, x: Tensor) -> Tensor:
        return x @ self.weight * self.factor


def columns() -> Program:
    return Program(_Scaled(torch.randn(4)), [(torch.randn(4, 3),)])


def factor_per_row() -> Program:
    return Program(_Scaled(torch.randn(4, 1)), [(torch.randn(4, 3),)])


def infinite_factor() -> Program:
    return Program(_Scaled(torch.tensor([1, torch.inf, 2, 3])), [(torch.randn(4, 3),)])


def overflowing_weight() -> Program:
    model = _Scaled(torch.full((4,), 100.0), torch.full((3, 4), 1000.0)).half()
    return Program(model, [(torch.rand(4, 3).half() / 100,)])


def shared_weight() -> Program:
    class Twice(_Scaled):
        def forward(self, x: Tensor) -> Tensor:
            return super().forward(x) + x.exp() @ self.weight

    return Program(Twice(torch.randn(4)), [(torch.randn(4, 3),)])
