"""Assertions on data, which must fail the call."""

import torch
from torch import Tensor

from recording.programs import Failing, Program


def length_within_bounds() -> Program:
    def model(x: Tensor, length: Tensor) -> Tensor:
        count = length.item()
        torch._check(count >= 1)
        torch._check(count <= 4)
        return x[:count] * 2

    x = torch.randn(6)
    good = [(x, torch.tensor(count)) for count in (3, 1, 4)]
    bad = [Failing((x, torch.tensor(count))) for count in (0, 5, -1, 2**32 + 2)]
    return Program(model, [*good, *bad, good[0]], core=True)


def relation_between_items() -> Program:
    def model(a: Tensor, b: Tensor) -> Tensor:
        torch._check(a.item() % 2 == 0)
        torch._check(a.item() != b.item())
        return a + b

    def call(a: int, b: int) -> tuple[Tensor, Tensor]:
        return torch.tensor(a), torch.tensor(b)

    return Program(model, [call(4, 1), call(-2, 7), Failing(call(3, 1)), Failing(call(2, 2))])


def asynchronous_assertion() -> Program:
    def model(x: Tensor) -> Tensor:
        torch._assert_async(x.sum() > 0, "the sum must be positive")
        torch._assert_async(x[0], "the first must not be zero")
        return x * 2

    bad = [
        Failing((torch.tensor([1.0, -2.0]),), "the sum must be positive"),
        Failing((torch.tensor([0.0, 1.0]),), "the first must not be zero"),
    ]
    return Program(model, [(torch.tensor([0.5, 1.0]),), *bad], core=True)


def assertion_without_a_message() -> Program:
    def model(x: Tensor) -> Tensor:
        torch._assert_async(x.sum() > 0)
        return x * 2

    # `run_decompositions()` drops this form, so it is tested only as exported.
    return Program(model, [(torch.ones(2),), Failing((-torch.ones(2),), "assertion is false")])


def constrained_range() -> Program:
    def model(a: Tensor, b: Tensor) -> Tensor:
        torch.sym_constrain_range(a.item(), min=-2, max=3)
        torch.ops.aten.sym_constrain_range_for_size(b.item(), max=9)
        return a * b

    def call(a: int, b: int) -> tuple[Tensor, Tensor]:
        return torch.tensor(a), torch.tensor(b)

    return Program(model, [call(3, 4), call(-2, 0), Failing(call(4, 4)), Failing(call(1, -1))])


def check_on_a_float() -> Program:
    def model(x: Tensor) -> Tensor:
        torch._check(x.sum().item() > 0.5)
        return x + 1

    return Program(model, [(torch.ones(2),), Failing((torch.full((2,), 0.25),))])


def printing_is_dropped() -> Program:
    def model(x: Tensor) -> Tensor:
        torch.ops.aten._print("hello")
        return x + 1

    return Program(model, [(torch.randn(2),)], core=True, warns="prints nothing")


def message_stays_text() -> Program:
    def model(x: Tensor) -> Tensor:
        torch._assert_async(x[0] > 0, "affine")
        torch._assert_async(x[1] > 0, "100%s \x1b[2J\n\0é")
        return x * 2

    bad = [
        Failing((torch.tensor([-1.0, 1.0]),), "affine"),
        Failing((torch.tensor([1.0, -1.0]),), r"100%s \u{1b}[2J\n\0é"),
    ]
    return Program(model, [(torch.ones(2),), *bad])


def check_without_an_input() -> Program:
    def model() -> Tensor:
        x = torch.rand(3)
        torch._assert_async(x.sum() < 0, "the sum is not negative")
        return x

    return Program(model, [Failing((), "the sum is not negative")], since="1.4")
