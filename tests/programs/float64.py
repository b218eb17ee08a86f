"""float64 inside a program, and Python's floats: folded, proved right in float32, or refused."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.export import Dim

from recording.programs import Program

F64 = torch.float64
WAY_OUT = "Compiler::narrow_float64"
TIME = 1_700_000_123


def _refused(model: Callable[[Tensor], Tensor], x: Tensor) -> Program:
    return Program(model, [(x,)], refused=WAY_OUT)


def _frequencies() -> Tensor:
    # So high that float32 gets no digit of a cosine right.
    return 3e7 / 10_000 ** (torch.arange(0, 8, 2, dtype=F64) / 8)


def rotary_table() -> Program:
    def model(x: Tensor) -> Tensor:
        angles = torch.outer(torch.arange(x.shape[0], dtype=F64), _frequencies())
        angles = torch.cat([angles, angles], -1)
        return x * angles.cos().float() + angles.sin().repeat_interleave(1, 1).to(x.dtype)

    calls = [(torch.randn(n, 8),) for n in (5, 1, 40)]
    return Program(model, calls, dynamic_shapes=[{0: Dim("steps", max=40)}], core=True)


def rotary_table_in_regions() -> Program:
    class Rotary(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.frequencies = nn.Buffer(_frequencies())

        def forward(self, x: Tensor) -> Tensor:
            positions = torch.arange(x.shape[0])[None]
            with torch.no_grad(), torch.autocast("cpu", enabled=False):
                angles = (self.frequencies[None, :, None] @ positions[:, None, :].double()).mT
            return x * (angles.cos() * 1.1).float()

    return Program(Rotary(), [(torch.randn(6, 4),)], core=True)


def complex_rotary_table() -> Program:
    def model(x: Tensor) -> Tensor:
        angles = torch.einsum("...i,j->...ij", torch.arange(x.shape[0]).double(), _frequencies())
        turns = torch.polar(torch.ones_like(angles), angles)
        return torch.view_as_real(torch.view_as_complex(x.double()) * turns).float()

    calls = [(torch.randn(n, 4, 2),) for n in (5, 9)]
    return Program(model, calls, dynamic_shapes=[{0: Dim("steps", max=9)}])


def position_encoding() -> Program:
    def model(x: Tensor) -> Tensor:
        table = torch.zeros(x.shape[0], 8, dtype=F64)
        angles = torch.arange(x.shape[0]).unsqueeze(1) * _frequencies()
        angles.mul_(math.pi / 3)
        table[:, 0::2], table[:, 1::2] = angles.sin(), angles.cos()
        return x + table.float()

    calls = [(torch.randn(n, 8),) for n in (5, 12)]
    return Program(model, calls, dynamic_shapes=[{0: Dim("steps", max=12)}], core=True)


def grid_encoding() -> Program:
    def model(x: Tensor) -> Tensor:
        rows, columns = torch.meshgrid([torch.arange(n, dtype=F64) for n in x.shape], indexing="ij")
        angles = torch.einsum("...,d->...d", rows + columns / 3, _frequencies())
        return x[..., None] + angles.sin().float()

    calls = [(torch.randn(*shape),) for shape in ((3, 2), (2, 5))]
    shapes = [{0: Dim("rows", max=4), 1: Dim("columns", max=6)}]
    return Program(model, calls, dynamic_shapes=shapes)


def constants_keep_their_digits() -> Program:
    class Clock(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.times = nn.Buffer(torch.tensor([[TIME, TIME + 1.5], [TIME - 3, 0.1]], dtype=F64))

        def forward(self, x: Tensor) -> tuple[Tensor, ...]:
            times, kept = self.times, (1 - torch.linspace(1e-9, 2e-9, 4, dtype=F64)).cumprod(0)
            results = [
                times.T.flip(0) - TIME,
                times % 7,
                times.mean(1) - TIME,
                (1 - kept).view(2, 2) * 1e9,
                torch.where(times > TIME, times, TIME).sum(0, keepdim=True) - 2 * TIME,
                times.div(2, rounding_mode="floor").clamp(min=TIME // 2) - TIME // 2,
            ]
            return *(x + result.float() for result in results), times.long(), times == TIME + 1

    return Program(Clock(), [(torch.zeros(2, 2),)], core=True, exact=True)


def only_narrowed() -> Program:
    class Stored(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.weight = nn.Parameter(torch.randn(4, 3, dtype=F64))
            self.scale = nn.Buffer(torch.tensor(0.1, dtype=F64))

        def forward(self, x: Tensor, ids: Tensor) -> tuple[Tensor, ...]:
            scaled = (x * self.scale).add_(self.scale)
            return x @ self.weight.t().float(), self.weight[ids].half(), scaled, x > self.scale

    return Program(Stored(), [(torch.randn(2, 3), torch.tensor([3, 0]))], core=True)


def within_rounding() -> Program:
    def model(x: Tensor, times: Tensor) -> tuple[Tensor, ...]:
        wide = x.double()
        floats = [
            wide * 0.1,
            1 - wide / 2,
            wide - wide.flip(0),
            wide.abs().sum(1),
            wide.square().sum(),
            x.softmax(-1, dtype=F64),
            (x > 0).double().mean(),
            x.half().double().square().mean(1).add(1e-6).rsqrt(),
            times.double() / 1000,
        ]
        return *(result.float() for result in floats), wide.floor().long(), wide.argmax(), wide > 0

    return Program(model, [(torch.randn(3, 4), torch.tensor([TIME, -5]))], core=True)


def time_and_back() -> Program:
    return _refused(lambda time: time.double().long(), torch.tensor([TIME]))


def elapsed_time() -> Program:
    return _refused(lambda time: (time.double() - 1.7e9).float(), torch.tensor([TIME]))


def sum_that_cancels() -> Program:
    return _refused(lambda x: x.double().sum().float(), torch.tensor([1e8, 1, -1e8]))


def sum_in_place() -> Program:
    return _refused(lambda x: x.double().add_(1e8).sub_(1e8).float(), torch.ones(2))


def square_that_overflows() -> Program:
    return _refused(lambda x: x.double().square().sqrt().float(), torch.tensor([1e30]))


def angle_from_an_input() -> Program:
    return _refused(lambda at: (at * _frequencies()).cos().float(), torch.tensor([7]))


def angle_from_a_size() -> Program:
    def model(x: Tensor) -> Tensor:
        return (torch.arange(x.shape[0], dtype=F64).flip(0) * 1e7 / 3).cos().float()

    shapes = [{0: Dim("steps", max=9)}]
    return Program(model, [(torch.ones(4),)], dynamic_shapes=shapes, refused=WAY_OUT)


def comparison_with_a_tenth() -> Program:
    return _refused(lambda x: x.double() > 0.1, torch.tensor([0.1]))


def rounded_in_a_branch() -> Program:
    def model(x: Tensor) -> Tensor:
        return torch.cond(x.sum() > 0, lambda y: y.long(), lambda y: -y.long(), (x.double(),))

    return _refused(model, torch.tensor([TIME]))


def accumulator() -> Program:
    class Total(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.total = nn.Buffer(torch.zeros(2, dtype=F64))

        def forward(self, x: Tensor) -> Tensor:
            return self.total.add_(x).float()

    return Program(Total(), [(torch.ones(2),)], refused=WAY_OUT)


def floats_of_a_size() -> Program:
    def model(x: Tensor) -> tuple[Tensor, ...]:
        n = x.shape[0]
        return x * (n * 0.1 % 1), x * (n * 0.1 + 1e9 - 1e9), torch.arange(n) < n * 0.3

    calls = [(torch.ones(n),) for n in (10, 30, 50, 90)]
    return Program(model, calls, dynamic_shapes=[{0: Dim("n", max=100)}], exact=True)


def _of_two_sizes(bound: int, refused: str | None) -> Program:
    def model(x: Tensor) -> Tensor:
        rows, columns = x.shape
        return x[0, 0] * torch.sym_int(rows / columns * 0.29 * 100)

    calls = [(torch.ones(*shape),) for shape in ((3, 2), (7, 7), (10, 5), (2, 29))]
    shapes = [{0: Dim("rows", max=bound), 1: Dim("columns", max=bound)}]
    return Program(model, calls, dynamic_shapes=shapes, refused=refused)


def integer_of_two_sizes() -> Program:
    return _of_two_sizes(30, None)


def integer_of_two_vast_sizes() -> Program:
    return _of_two_sizes(5000, WAY_OUT)


def float_of_data() -> Program:
    def model(x: Tensor) -> tuple[Tensor, ...]:
        value = x.item()
        truths = (value > 0.1, value <= 0.1, value == 0.1, value >= 0.7)
        return *(x * torch.sym_ite(truth, 2, 3) for truth in truths), x / (value - 0.1)

    return Program(model, [(torch.tensor(value),) for value in (0.1, 0.7, 0.05, 2.0)])


def integer_of_data() -> Program:
    return _refused(lambda x: x * torch.sym_int(x.item() * 10), torch.tensor(0.7))


def integers_filled_with_a_float() -> Program:
    def model(x: Tensor) -> Tensor:
        return torch.full((2,), x.item() * 10, dtype=torch.int64)

    return _refused(model, torch.tensor(0.7))
