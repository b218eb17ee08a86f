"""Channels-last carried between convolutions."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.export import Dim

from recording.programs import Program


class _Between(nn.Module):
    def __init__(self, channels: int = 4) -> None:
        super().__init__()
        self.first = nn.Conv2d(3, 4, 3, padding=1)
        self.last = nn.Conv2d(channels, 2, 1)


def carried() -> Program:
    class Net(_Between):
        def forward(self, x: Tensor) -> Tensor:
            y = self.first(x)
            y = torch.where(y > 0, y, y * y.mean((2, 3), keepdim=True).sigmoid())
            y = torch.cat([y.softmax(1), y[:, 1:3] * torch.tensor([[[2.0]], [[3.0]]])], 1)
            y = F.max_pool2d(F.pad(y, (1, 0, 0, 2)), 2)
            y = y.index_select(3, torch.tensor([2, 0, 1, 1]))
            return self.last.forward(F.interpolate(y, scale_factor=2.0))

    calls = [(torch.randn(n, 3, 4, 5),) for n in (2, 3)]
    return Program(Net(6), calls, dynamic_shapes=({0: Dim("n", min=2, max=4)},))


def reduced() -> Program:
    class Net(_Between):
        def forward(self, x: Tensor) -> tuple[Tensor, ...]:
            y = self.first(x)
            views = y.flatten(2), y.flatten(1), y.unsqueeze(2), y.unflatten(1, (2, 2)), y[:, :, 1]
            return y.sum(2), y.amax((0, 1)), y.argmax(1), y.var((1, 3)), y.softmax(3), *views

    return Program(Net(), [(torch.randn(2, 3, 3, 5),)])


def meets_a_full_operand() -> Program:
    class Net(_Between):
        def forward(self, x: Tensor, other: Tensor) -> Tensor:
            return self.last.forward(self.first(x) + other)

    return Program(Net(), [(torch.randn(2, 3, 4, 4), torch.randn(2, 4, 4, 4))])


def no_convolution() -> Program:
    def model(x: Tensor) -> Tensor:
        return x.permute(0, 3, 1, 2).exp()

    return Program(model, [(torch.randn(2, 3, 4, 5),)])


def depthwise() -> Program:
    return Program(torch.nn.Conv1d(4, 4, 3, padding=2, groups=4), [(torch.randn(1, 4, 5),)])


def strided_depthwise() -> Program:
    return Program(torch.nn.Conv1d(4, 4, 3, 2, padding=2, groups=4), [(torch.randn(1, 4, 5),)])
