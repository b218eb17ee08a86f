"""Sizes that the caller or the data decide."""

import torch
from torch import Tensor
from torch.export import Dim

from recording.programs import Failing, Program


def derived_sizes() -> Program:
    def call(rows: int, others: int) -> tuple[Tensor, Tensor]:
        return torch.randn(rows), torch.randn(others)

    rows = Dim("rows", max=5)
    return Program(
        lambda x, y: torch.cat([x, x]) + y[1:],
        [call(3, 7), call(1, 3), call(5, 11), Failing(call(3, 6)), Failing(call(6, 13))],
        dynamic_shapes=[{0: rows}, {0: 2 * rows + 1}],
    )


def input_without_a_bound() -> Program:
    return Program(
        lambda x: x * x.shape[0],
        [(torch.randn(3),), (torch.randn(1),), (torch.randn(8),), Failing((torch.randn(9),))],
        dynamic_shapes=[{0: Dim.DYNAMIC}],
        default_bound=8,
        warns="--default-bound",
    )


def output_without_a_bound() -> Program:
    def model(length: Tensor) -> Tensor:
        return torch.ones(length.item(), 2) * 3

    calls = [(torch.tensor(3),), (torch.tensor(8),), Failing((torch.tensor(9),))]
    return Program(model, calls, default_bound=8, warns="axis 0 of output 0 is limited to 8")


def integer_input() -> Program:
    def model(x: Tensor, count: int) -> Tensor:
        torch._check(count >= 1)
        torch._check(count <= 5)
        return x[:count] * count

    x = torch.randn(6)
    calls = [(x, 3), (x, 1), (x, 5), Failing((x, 6)), Failing((x, -1))]
    return Program(model, calls, dynamic_shapes=[None, Dim.DYNAMIC])


def size_as_an_output() -> Program:
    calls = [(torch.randn(rows),) for rows in (3, 1)]
    return Program(
        lambda x: (x + 1, x.shape[0] * 2), calls, dynamic_shapes=[{0: Dim("rows", max=4)}]
    )


def items_of_every_kind() -> Program:
    def model(x: Tensor, scale: Tensor, shift: Tensor, flag: Tensor) -> tuple[Tensor, ...]:
        return x * (scale.item() * 2 + 1), x + shift.item(), x * torch.sym_ite(flag.item(), 2, 3)

    def call(scale: float, shift: int, flag: bool) -> tuple[Tensor, ...]:
        return torch.randn(3), torch.tensor([scale]), torch.tensor(shift), torch.tensor(flag)

    return Program(model, [call(0.3, -7, True), call(-2.5, 100_000, False)], core=True)


def items_as_a_list() -> Program:
    def model(x: Tensor, lengths: Tensor) -> object:
        return [part.sum() for part in x.split(lengths.tolist())]

    x = torch.randn(6)
    good = [(x, torch.tensor(lengths)) for lengths in ([2, 4], [5, 1])]
    return Program(model, [*good, Failing((x, torch.tensor([2, 2])))])
