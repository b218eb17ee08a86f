"""Branches on sizes, of which export records one side and a guard. The other side must fail."""

import collections
import dataclasses
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.export import Dim
from torch.utils import _pytree as pytree

from recording.programs import Failing, Program

BROKEN = "the inputs break export's guard"


def _branch(test: Callable[..., Any], first: tuple[int, ...], *ranges: range) -> Program:
    """Calls at every size. Those on the other side of the branch from the first must fail."""

    def model(*tensors: Tensor) -> Tensor:
        total = sum(x.sum() for x in tensors)
        return total + 1 if test(*(x.shape[0] for x in tensors)) else total - 1

    def call(sizes: tuple[int, ...]) -> tuple[Tensor, ...] | Failing:
        tensors = tuple(torch.ones(size, dtype=torch.int8) for size in sizes)
        return tensors if bool(test(*sizes)) == bool(test(*first)) else Failing(tensors)

    grid = torch.cartesian_prod(*map(torch.tensor, ranges)).reshape(-1, len(ranges)).tolist()
    calls = [call(first), *(call(tuple(sizes)) for sizes in grid)]
    return Program(model, calls, dynamic_shapes=[{0: Dim.AUTO}] * len(first), default_bound=40)


def parity() -> Program:
    return Program(
        lambda x: x + 1 if x.shape[0] % 2 == 0 else x - 1,
        [
            (torch.randn(4),),
            Failing((torch.randn(5),), f"{BROKEN} (arguments_0.shape[0] % 2) == 0"),
            Failing((torch.randn(1),), BROKEN),
            (torch.randn(2),),
        ],
        dynamic_shapes=[{0: Dim.AUTO}],
        core=True,
    )


def quotient_that_is_no_size() -> Program:
    return _branch(lambda n: n // 4 == 1, (9,), range(1, 14))


def two_sizes() -> Program:
    return _branch(lambda a, b: a * b < 20 + a % b, (3, 4), range(1, 8), range(1, 8))


def either_and_both() -> Program:
    def test(a: int, b: int) -> Any:
        return (a > 5) | (b < 4) & (a != 3)

    return _branch(test, (6, 2), range(1, 8), range(1, 6))


def least_and_greatest() -> Program:
    def test(a: int, b: int) -> Any:
        return torch.sym_max(a, b) - torch.sym_min(a, 2 * b) <= abs(a - 5)

    return _branch(test, (3, 4), range(1, 8), range(1, 8))


def aspect_ratio() -> Program:
    return _branch(lambda a, b: a / b > 0.7, (8, 10), range(5, 16), range(9, 21, 11))


def scaled_and_rounded() -> Program:
    return _branch(lambda n: math.ceil(n * 0.3) % 2 == math.floor(n / 7) % 2, (4,), range(1, 41))


def square_root() -> Program:
    return _branch(lambda n: torch.sym_int(torch._sym_sqrt(n)) % 2 == 0, (5,), range(1, 41))


def power_of_two() -> Program:
    return _branch(lambda n: n & (n - 1) == 0, (8,), range(1, 41))


def product_past_32_bits() -> Program:
    return _branch(lambda n: n * n * 2**24 % 7 < 2**40 // (n * 2**36), (3,), range(1, 41))


def integer_argument() -> Program:
    x = torch.randn(2)
    return Program(
        lambda x, n: x * n if n % 3 == 1 and n != 1 else x,
        [(x, 4), (x, 7), Failing((x, 5), "(arguments_1 % 3) == 1"), Failing((x, 1), BROKEN)],
        dynamic_shapes=[None, Dim.AUTO],
    )


Pair = collections.namedtuple("Pair", "left right")
pytree._register_namedtuple(Pair, serialized_type_name="tests.Pair")


@dataclasses.dataclass
class Batch:
    ids: Tensor
    mask: Tensor


torch.export.register_dataclass(Batch, serialized_type_name="tests.Batch")


class Nested(torch.nn.Module):
    def forward(self, table: dict[Any, Any], pair: Pair, batch: Batch, *rest: Tensor) -> Tensor:
        tested = table["it's"][1], table[3], pair.right, batch.mask, rest[1]
        return sum(x.sum() if x.shape[0] % 2 == 0 else -x.sum() for x in tested)


def _nested(*, strict: bool) -> Program:
    def call(odd: int | None) -> tuple[Any, ...]:
        x = [torch.randn(3 if position == odd else 4) for position in range(8)]
        return {"it's": [None, x[0]], 3: x[1]}, Pair(*x[2:4]), Batch(*x[4:6]), *x[6:]

    first, shapes = call(None), torch.export.ShapesCollection()
    for leaf in pytree.tree_leaves(first):
        if leaf is not None:
            shapes[leaf] = {0: Dim.AUTO}
    good, bad = [call(odd) for odd in (2, 4, 6)], [call(odd) for odd in (0, 1, 3, 5, 7)]
    calls = [first, *good, *(Failing(each, BROKEN) for each in bad)]
    dynamic_shapes = shapes.dynamic_shapes(Nested(), first)
    return Program(Nested(), calls, dynamic_shapes=dynamic_shapes, strict=strict)


def nested_arguments() -> Program:
    return _nested(strict=False)


def nested_arguments_in_strict_export() -> Program:
    return _nested(strict=True)


def derived_size_of_one() -> Program:
    def model(x: Tensor) -> Tensor:
        return x * 2 if x[1:].shape[0] == 1 else x + 5

    calls = [(torch.randn(5, 3),), Failing((torch.randn(2, 3),), BROKEN), (torch.randn(3, 3),)]
    return Program(model, calls, dynamic_shapes=[{0: Dim.AUTO}])


def layout_of_the_example() -> Program:
    return Program(
        lambda x: x + 1 if x.stride(0) > 3 else x - 1,
        [(torch.randn(5, 11)[1:, :7],), Failing((torch.randn(4, 2),), BROKEN)],
        dynamic_shapes=[{0: Dim.AUTO, 1: Dim.AUTO}],
    )


def beyond_the_integers() -> Program:
    return Program(
        lambda x, y: x + 1 if torch._sym_sqrt(x.shape[0]) > y.shape[0] / 3 else x - 1,
        [(torch.randn(5), torch.randn(4))],
        dynamic_shapes=[{0: Dim.AUTO}] * 2,
        refused="cannot be checked",
    )
