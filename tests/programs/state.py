"""Tensors that a model holds and writes, which last from call to call."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from recording.programs import Program


class _Holder(nn.Module):
    """Calls `step` with its buffers, then with its arguments."""

    def __init__(self, step: Callable[..., object], *buffers: Tensor) -> None:
        super().__init__()
        self.step = step
        self.names = [f"held{index}" for index in range(len(buffers))]
        for name, buffer in zip(self.names, buffers, strict=True):
            self.register_buffer(name, buffer)

    def forward(self, x: Tensor) -> object:
        return self.step(*[getattr(self, name) for name in self.names], x)


def _calls(*shape: int) -> list[tuple[Tensor]]:
    return [(torch.randn(shape),) for _ in range(3)]


def starts_at_zero() -> Program:
    return Program(
        _Holder(lambda total, x: total.add_(x) * x, torch.zeros(3)), _calls(3), core=True
    )


def starts_elsewhere() -> Program:
    def step(total: Tensor, count: Tensor, x: Tensor) -> Tensor:
        total[1:].add_(x)
        count += 1
        return total * count

    return Program(_Holder(step, torch.randn(3), torch.tensor(5)), _calls(2), core=True)


def overwritten_before_it_is_read() -> Program:
    return Program(_Holder(lambda last, x: last.copy_(x) * x, torch.randn(3)), _calls(3))


def only_read() -> Program:
    return Program(_Holder(lambda total, x: total * x.sum(), torch.zeros(3)), _calls(2))


def _held_twice(step: Callable[..., object], count: int) -> Program:
    """`step` takes the buffers, then the same tensors from another object."""
    inside = [torch.zeros(3) for _ in range(count)]
    model = _Holder(lambda *arguments: step(*arguments, *inside), *inside)
    return Program(model, _calls(3), refused="stored twice")


def held_twice() -> Program:
    return _held_twice(lambda total, x, same: total.add_(x) + same, 1)


def two_held_twice() -> Program:
    return _held_twice(lambda a, b, x, same_a, same_b: a.add_(x) * b + same_b - same_a, 2)


def written_only_through_its_twin() -> Program:
    same = torch.zeros(3)
    return Program(_Holder(lambda _, x: same.add_(x) * x, same), [(torch.zeros(3),)])


def keeps_a_view_of_the_input() -> Program:
    def step(last: Tensor, x: Tensor) -> Tensor:
        change = x[1:] - last
        last.copy_(x[1:])
        return change

    return Program(_Holder(step, torch.zeros(2)), _calls(3), core=True)


def updates_that_no_output_reads() -> Program:
    def step(total: Tensor, peak: Tensor, count: Tensor, x: Tensor) -> object:
        before = total.clone(), peak.clone(), count.clone()
        total += x
        peak.t().mul_(x)
        count += 1
        return before

    buffers = torch.zeros(2), torch.ones(2, 3), torch.zeros((), dtype=torch.int64)
    return Program(_Holder(step, *buffers), _calls(2), core=True)


def swapped() -> Program:
    def step(a: Tensor, b: Tensor, x: Tensor) -> Tensor:
        old = a.clone()
        a.copy_(b)
        b.copy_(old)
        return a * x

    return Program(_Holder(step, torch.zeros(2), torch.randn(2)), _calls(2), core=True)


def written_without_grad() -> Program:
    def step(total: Tensor, x: Tensor) -> Tensor:
        with torch.no_grad():
            total.add_(x)
        return total * 2

    return Program(_Holder(step, torch.randn(2)), _calls(2))


def lifted_constant() -> Program:
    class Plain(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.total = torch.ones(2)

        def forward(self, x: Tensor) -> Tensor:
            return self.total.add_(x) * torch.tensor([1.0, 2.0]).add_(1)

    return Program(Plain(), _calls(2))


def running_statistics() -> Program:
    def step(mean: Tensor, variance: Tensor, x: Tensor) -> object:
        batch = nn.functional.batch_norm(x, mean, variance, training=True)
        return batch, nn.functional.instance_norm(x, mean, variance), mean + variance

    return Program(_Holder(step, torch.zeros(3), torch.ones(3)), _calls(2, 3, 4), core=True)


def separate_parts_of_one_storage() -> Program:
    keys, values = torch.randn(2, 3)
    return Program(_Holder(lambda a, b, x: a.add_(x) * b.sub_(x), keys, values), _calls(3))


def overlapping_buffers() -> Program:
    both = torch.randn(4)
    model = _Holder(lambda a, b, x: a.add_(x) * b, both[:3], both[1:])
    return Program(model, _calls(3), refused="shares memory")
