"""Indices and divisors that PyTorch refuses, which must fail the call and leave no trace."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F  # noqa: N812
from torch import Tensor, tensor
from torch._higher_order_ops.scan import scan

from recording.programs import Failing, Program

SIZE = 4
FORWARD = [SIZE, -1, -SIZE - 1, 2**32 + 1, -(2**63)]
WRAPPING = [SIZE, -SIZE - 1, 2**32 + 1, 2**63 - 1]


def _index(
    op: Callable[[Tensor, Tensor], Any], bad: list[int], message: str = "an index is outside"
) -> Program:
    """`op` gets a square matrix, and two indices of which the last may be bad."""
    x = torch.randn(SIZE, SIZE)
    good = [(x, tensor([0, last])) for last in ([SIZE - 1] if -1 in bad else [SIZE - 1, -SIZE])]
    return Program(
        op, [*good, *(Failing((x, tensor([0, last])), message) for last in bad), good[0]]
    )


def embedding() -> Program:
    return _index(lambda x, i: F.embedding(i, x), FORWARD, "embedding: an index is outside 0 to 3")


def index_select() -> Program:
    return _index(lambda x, i: x.index_select(1, i), FORWARD)


def gather() -> Program:
    return _index(lambda x, i: x.gather(1, i[None]), FORWARD)


def take() -> Program:
    return _index(lambda x, i: x[0].take(i), WRAPPING)


def take_along_no_dim() -> Program:
    return _index(lambda x, i: x[0].take_along_dim(i), FORWARD)


def take_along_dim_is_modular() -> Program:
    x = torch.randn(1, SIZE)
    return Program(lambda x, i: x.take_along_dim(i, 1), [(x, tensor([[9, -9, 2**32 + 1]]))])


def index() -> Program:
    return _index(lambda x, i: x[i], WRAPPING)


def index_on_two_axes() -> Program:
    return _index(lambda x, i: x[i * 0, i], WRAPPING)


def index_put() -> Program:
    return _index(lambda x, i: x.index_put((i * 0, i), x[0, :2]), WRAPPING)


def index_put_accumulating() -> Program:
    return _index(lambda x, i: x.index_put((i,), x[:2], accumulate=True), WRAPPING)


def index_put_of_rows() -> Program:
    return _index(lambda x, i: x.index_put((i,), x[:2]), WRAPPING, "range")


def put() -> Program:
    return _index(lambda x, i: x[0].put(i, x[1, :2], accumulate=True), WRAPPING)


def index_copy() -> Program:
    return _index(lambda x, i: x.index_copy(0, i, x[:2]), FORWARD, "range")


def index_fill() -> Program:
    return _index(lambda x, i: x.index_fill(1, i, 2.0), WRAPPING)


def index_add() -> Program:
    return _index(lambda x, i: x.index_add(0, i, x[:2]), FORWARD)


def index_reduce() -> Program:
    return _index(lambda x, i: x.index_reduce(0, i, x[:2], "amax"), FORWARD)


def scatter() -> Program:
    return _index(lambda x, i: x.scatter(1, i[None], x), FORWARD)


def scatter_add() -> Program:
    return _index(lambda x, i: x.scatter_add(1, i[None], x), FORWARD)


def scatter_reduce() -> Program:
    return _index(lambda x, i: x.scatter_reduce(1, i[None], x, "prod"), FORWARD)


def one_hot() -> Program:
    return _index(lambda x, i: F.one_hot(i, SIZE), FORWARD)


def embedding_bag() -> Program:
    return _index(lambda x, i: F.embedding_bag(i[None], x), FORWARD)


def offsets_of_bags() -> Program:
    return _index(lambda x, i: F.embedding_bag(tensor([1, 2, 0]), x, i), FORWARD)


def cross_entropy() -> Program:
    return _index(lambda x, i: F.cross_entropy(x[:2], i), FORWARD)


def multi_margin_loss() -> Program:
    return _index(lambda x, i: F.multi_margin_loss(x[:2], i), FORWARD)


def max_unpool() -> Program:
    return _index(lambda x, i: F.max_unpool1d(x[:1, :2], i[None], 2), FORWARD)


def sorter() -> Program:
    def model(x: Tensor, i: Tensor) -> Tensor:
        return torch.searchsorted(
            torch.arange(4.0), x, sorter=torch.cat([i[:1], tensor([1, 2]), i[1:]])
        )

    return _index(model, FORWARD)


def computed() -> Program:
    def model(x: Tensor, i: Tensor) -> Tensor:
        return F.embedding(tensor([1, 0, 3, 7])[i] + i, x)

    x = torch.randn(SIZE, 2)
    bad = [Failing((x, tensor([2])), "embedding"), Failing((x, tensor([4])), "index: an index")]
    return Program(model, [(x, tensor([1])), *bad, (x, tensor([0]))], core=True)


def range_past_a_table() -> Program:
    table = torch.randn(SIZE, 2)
    return Program(
        lambda x: x + F.embedding(torch.arange(x.shape[0]), table),
        [(torch.randn(3, 2),), (torch.randn(4, 2),), Failing((torch.randn(5, 2),), "embedding")],
        dynamic_shapes=({0: torch.export.Dim("length", max=8)},),
    )


def proved_in_range() -> Program:
    def model(x: Tensor, i: Tensor) -> tuple[Tensor, ...]:
        running = (x[0] > 0).cumsum(0) // 2
        return x[x.argmax(1)], x[x[0].topk(2).indices], x[i.clamp(0, 3)], x[i % 4], x[running]

    return Program(model, [(torch.randn(SIZE, SIZE), tensor([9, -9]))])


def source_of_masked_scatter() -> Program:
    x, short = torch.randn(3), torch.randn(2)
    bad = Failing((x, tensor([True] * 3), short), "the source is too short")
    return Program(torch.masked_scatter, [(x, tensor([True, False, True]), short), bad])


def counts_of_repeats() -> Program:
    x = torch.randn(2)
    bad = [Failing((x, tensor(counts)), "repeat_interleave") for counts in ([4, -1], [1, 1])]
    return Program(lambda x, n: x.repeat_interleave(n, output_size=3), [(x, tensor([1, 2])), *bad])


def zero_divisors() -> Program:
    def model(a: Tensor, *b: Tensor) -> tuple[Tensor, ...]:
        return a % b[0], a // b[1], a.fmod(b[2]), a.div(b[3], rounding_mode="trunc"), 7 % b[4]

    def call(zero: int) -> tuple[Tensor, ...]:
        return tensor([7, -7]), *(tensor([2, 0 if k == zero else -3]) for k in range(5))

    bad = [Failing(call(zero), "divided by zero") for zero in range(5)]
    return Program(model, [call(-1), *bad, call(-1)])


def in_a_branch() -> Program:
    def model(x: Tensor, i: Tensor, reads: Tensor) -> Tensor:
        return torch.cond(reads, lambda x, i: x[i] * 2, lambda x, i: x[:1] * 3, (x, i))

    def call(index: int, reads: bool) -> tuple[Tensor, ...]:
        return torch.arange(4.0), tensor([index]), tensor(reads)

    calls = [call(1, True), call(9, False), Failing(call(9, True), "an index is outside")]
    return Program(model, calls, since="1.4")


def in_a_loop() -> Program:
    def model(x: Tensor, i: Tensor) -> Any:
        def step(total: Tensor, at: Tensor) -> tuple[Tensor, Tensor]:
            return total + x.index_select(0, at), total.clone()

        return scan(step, x[:1] * 0, i)

    x = torch.randn(SIZE)
    bad = Failing((x, tensor([[0], [4], [1]])), "index_select")
    return Program(model, [(x, tensor([[0], [3], [1]])), bad])


class _Sums(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("total", torch.zeros(1))

    def forward(self, x: Tensor, i: Tensor, j: Tensor) -> Tensor:
        self.total.add_(x[i])
        return self.total * x[j]


def state_is_kept() -> Program:
    x = torch.randn(SIZE)
    good = (x, tensor([0]), tensor([1]))
    return Program(_Sums(), [good, Failing((x, tensor([9]), tensor([1]))), good])
