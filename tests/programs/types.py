"""Types that the runtime lacks."""

import torch
from torch import Tensor, nn
from torch.export import Dim

from recording.programs import Program


def float64_weights() -> Program:
    class Precise(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.layer = nn.Linear(3, 2, dtype=torch.float64)

        def forward(self, x: Tensor) -> Tensor:
            return (self.layer(x.double()) * 0.1).float()

    return Program(Precise(), [(torch.randn(2, 3),)], refused="Compiler::narrow_float64", core=True)


def float64_input() -> Program:
    calls = [(torch.randn(2, dtype=torch.float64),)]
    return Program(lambda x: x.float(), calls, refused="has no float64")


def float64_output() -> Program:
    return Program(lambda x: x.double(), [(torch.randn(2),)], refused="has no float64")


def complex_input() -> Program:
    calls = [(torch.randn(2, dtype=torch.complex64),)]
    return Program(torch.view_as_real, calls, refused="has no complex64")


def complex_output() -> Program:
    return Program(torch.view_as_complex, [(torch.randn(3, 2),)], refused="has no complex64")


def rotary_buffers() -> Program:
    class Rotary(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.turns = nn.Buffer(torch.polar(torch.ones(6, 2), torch.randn(6, 2)))
            self.precise = nn.Buffer(torch.randn(2, dtype=torch.complex128))

        def forward(self, x: Tensor) -> Tensor:
            pairs = torch.view_as_complex(x.reshape(*x.shape[:-1], -1, 2))
            turned = pairs * self.turns[: x.shape[0]].view(-1, 1, 2) * self.precise
            return torch.view_as_real(turned).flatten(2).float()

    calls = [(torch.randn(steps, 3, 4),) for steps in (4, 1, 5)]
    return Program(Rotary(), calls, dynamic_shapes=[{0: Dim("steps", max=5)}], core=True)


def complex_through_a_branch() -> Program:
    def model(x: Tensor) -> Tensor:
        z = torch.cond(x.sum() > 0, lambda z: z * z, lambda z: z + 1j, (torch.complex(x, x * 2),))
        return torch.view_as_real(z)

    return Program(model, [(torch.rand(3),), (-torch.rand(3),)])


def uint16_inside() -> Program:
    calls = [(torch.tensor([1, 70_000]),)]
    return Program(lambda x: x.to(torch.uint16).float(), calls, refused="has no uint16")


def float8_inside() -> Program:
    calls = [(torch.randn(3),)]
    return Program(lambda x: x.to(torch.float8_e4m3fn).float(), calls, refused="has no float8")


def float8_weight() -> Program:
    class Stored(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.weight = nn.Buffer(torch.randn(3).to(torch.float8_e4m3fn))

        def forward(self, x: Tensor) -> Tensor:
            return x * self.weight.float()

    return Program(Stored(), [(torch.randn(3),)])
