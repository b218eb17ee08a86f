"""Sizes that the caller or the data decide."""

from collections.abc import Callable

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
        [
            *(call(3, 7), call(1, 3), call(5, 11)),
            Failing(call(3, 6), "arguments_1: axis 0 is not 2*arguments_0.shape[0] + 1"),
            Failing(call(6, 13), "arguments_0: axis 0 is over 5"),
        ],
        dynamic_shapes=[{0: rows}, {0: 2 * rows + 1}],
    )


def input_without_a_bound() -> Program:
    return Program(
        lambda x: x * x.shape[0],
        [(torch.randn(3),), (torch.randn(1),), (torch.randn(8),), Failing((torch.randn(9),))],
        dynamic_shapes=[{0: Dim.DYNAMIC}],
        default_bound=8,
        warns="Compiler::default_bound",
    )


def output_without_a_bound() -> Program:
    def model(length: Tensor) -> Tensor:
        return torch.ones(length.item(), 2) * 3

    calls = [(torch.tensor(3),), (torch.tensor(8),)]
    calls.append(Failing((torch.tensor(9),), "output 0: axis 0 is over 8"))
    return Program(model, calls, default_bound=8, warns="axis 0 of output 0 is limited to 8")


def integer_input() -> Program:
    def model(x: Tensor, count: int) -> Tensor:
        torch._check(count >= 1)
        torch._check(count <= 5)
        return x[:count] * count

    x = torch.randn(6)
    bad = [Failing((x, 1), "guard"), Failing((x, 6), "arguments_1 is over 5"), Failing((x, -1))]
    return Program(model, [(x, 3), (x, 2), (x, 5), *bad], dynamic_shapes=[None, Dim.DYNAMIC])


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


def fixed_axis_beside_a_dynamic_one() -> Program:
    bad = [Failing((torch.randn(2, width),), "axis 1 is not 3") for width in (1, 2, 4)]
    return Program(
        lambda x: x.sum(1) / x.shape[1],
        [(torch.randn(2, 3),), *bad, (torch.randn(1, 3),)],
        dynamic_shapes=[{0: Dim("rows", max=8)}],
    )


def bounds_of_a_derived_size() -> Program:
    messages = {5: "is under 7", 15: "is over 13", 8: "is not 1 plus a multiple of 2"}
    bad = [Failing((torch.randn(size),), message) for size, message in messages.items()]
    return Program(
        lambda x: x * 2,
        [(torch.randn(9),), *bad, (torch.randn(7),), (torch.randn(13),)],
        dynamic_shapes=[{0: 2 * Dim("half", min=3, max=6) + 1}],
    )


def _squeezing(model: Callable[[Tensor], Tensor]) -> Program:
    calls = [(torch.randn(3, 1, 2),), Failing((torch.randn(1, 1, 2),), "squeeze: axis 0 is 1")]
    return Program(model, calls, dynamic_shapes=[{0: Dim("rows", max=4)}], core=True)


def squeeze_of_every_axis() -> Program:
    return _squeezing(lambda x: x.squeeze().sum(0))


def squeeze_of_a_dynamic_axis() -> Program:
    return _squeezing(lambda x: x.squeeze(0).sum(0))


def squeeze_in_place() -> Program:
    return _squeezing(lambda x: x.clone().squeeze_((0, 1)).sum(0))


def squeeze_of_another_axis() -> Program:
    calls = [(torch.randn(rows, 1),) for rows in (3, 1)]
    return Program(lambda x: x.squeeze(1), calls, dynamic_shapes=[{0: Dim("rows", max=4)}])
