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


class _Adapted(nn.Module):
    """Three layers that every variant shares, and an adapter of its own for each in `adapted`."""

    def __init__(self, seed: int, names: str, adapted: str) -> None:
        super().__init__()
        torch.manual_seed(0)
        layers = {name: nn.Linear(64, 8, bias=False) for name in "qkv"}
        self.base = nn.ModuleDict({name: layers[name] for name in names})
        torch.manual_seed(seed)
        self.down = nn.ModuleDict({name: nn.Linear(64, 2, bias=False) for name in adapted})
        self.up = nn.ModuleDict({name: nn.Linear(2, 8, bias=False) for name in adapted})

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        return tuple(
            layer(x) + self.up[name](self.down[name](x)) if name in self.down else layer(x)
            for name, layer in self.base.items()
        )


def adapter() -> Program:
    return Program(_Adapted(1, "qkv", "qv"), [(torch.randn(2, 64),)])


def other_adapter() -> Program:
    return Program(_Adapted(2, "qkv", "qv"), [(torch.randn(2, 64),)])


def base_in_another_order() -> Program:
    return Program(_Adapted(3, "vqk", ""), [(torch.randn(2, 64),)])


def one_layer_of_the_base() -> Program:
    return Program(_Adapted(4, "k", ""), [(torch.randn(2, 64),)])
