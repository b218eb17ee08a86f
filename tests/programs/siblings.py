"""Linear layers on one input, run as one product."""

import torch
from torch import Tensor, nn
from torch.export import Dim

from recording.programs import Program


class _Fan(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.query = nn.Linear(width, 4)
        self.key = nn.Linear(width, 2, bias=False)
        self.value = nn.Parameter(torch.randn(width, 3))

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        return self.query(x), self.key(x), x @ self.value


def fan() -> Program:
    calls = [(torch.randn(2, n, 64),) for n in (3, 1)]
    return Program(_Fan(64), calls, dynamic_shapes=({1: Dim("n", min=1, max=4)},))


def shared_weight() -> Program:
    class Twice(_Fan):
        def forward(self, x: Tensor) -> tuple[Tensor, ...]:
            return self.query(x), self.key(x), self.key(x.exp())

    return Program(Twice(3), [(torch.randn(2, 3),)])
