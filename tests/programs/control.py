"""Branches, scans and wrapped regions."""

import torch
import torch.utils.checkpoint
from torch import Tensor, nn
from torch._higher_order_ops import associative_scan, hints_wrapper, scan, while_loop
from torch._higher_order_ops.map import map as map_rows
from torch.export import Dim

from recording.programs import Failing, Program


def _both_signs(*shape: int) -> list[tuple[Tensor, ...]]:
    return [(torch.rand(shape),), (-torch.rand(shape),), (torch.rand(shape),)]


def cond_on_data() -> Program:
    def model(x: Tensor) -> object:
        return torch.cond(x.sum() > 0, lambda x: (x * 2, x + 1), lambda x: (x - 3, x * x), (x,))

    return Program(model, _both_signs(2, 3), core=True)


def cond_on_size() -> Program:
    def model(x: Tensor) -> object:
        return torch.cond(x.shape[0] > 3, lambda x: x * x.shape[0], lambda x: x - x.shape[0], (x,))

    calls = [(torch.randn(rows, 2),) for rows in (4, 3, 1, 6)]
    return Program(model, calls, dynamic_shapes=[{0: Dim("rows", max=6)}])


def nested_conds_with_weights() -> Program:
    class Gate(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.layer = nn.Linear(3, 3)

        def forward(self, x: Tensor) -> object:
            def inner(x: Tensor) -> object:
                return torch.cond(x.sum() > 10, self.layer, lambda x: x.clone(), (x,))

            return torch.cond(x.sum() > 0, inner, lambda x: x * 3, (x,)) + x

    return Program(Gate(), [*_both_signs(2, 3), (torch.rand(2, 3) + 5,)])


def branches_of_two_shapes() -> Program:
    def model(x: Tensor) -> object:
        part = torch.cond(x.sum() > 0, lambda x: x[:2] * 2, lambda x: x + 1, (x,))
        return part * part.shape[0]

    return Program(model, _both_signs(5, 2), since="1.4")


def branches_that_give_integers() -> Program:
    def model(x: Tensor) -> object:
        rows = torch.cond(x.sum() > 0, lambda: 2, lambda: -7, ())
        return x * rows

    return Program(model, _both_signs(3, 2))


def item_in_a_branch() -> Program:
    def head(x: Tensor, length: Tensor) -> Tensor:
        count = length.item()
        torch._check(count >= 1)
        torch._check(count <= 4)
        return x[:count].sum() * x.shape[0]

    def model(x: Tensor, length: Tensor) -> object:
        if not torch.compiler.is_exporting():
            # Eager `cond` traces both branches, and so fails the check in the one not taken.
            return (head(x, length) if length > 0 else x.sum()) + x.shape[0]
        total = torch.cond(length > 0, head, lambda x, _: x.sum(), (x, length))
        return total + x.shape[0]

    calls = [(torch.randn(5), torch.tensor(length)) for length in (2, -1, 4)]
    return Program(model, [*calls, Failing((torch.randn(5), torch.tensor(5)))], since="1.4")


def nested_maps() -> Program:
    def model(xs: Tensor, y: Tensor) -> object:
        return map_rows(lambda row, y: map_rows(lambda x, r: x * r.sum(0), row, row + y), xs, y)

    return Program(model, [(torch.randn(3, 2, 4), torch.randn(4))])


def check_in_a_branch() -> Program:
    def checked(x: Tensor) -> Tensor:
        torch._assert_async(x.sum() > 1, "too small")
        return x * 2

    def model(x: Tensor) -> object:
        return torch.cond(x.sum() > 0, checked, lambda x: x + 1, (x,))

    calls = [(torch.ones(3),), (-torch.ones(3),), Failing((torch.full((3,), 0.1),))]
    return Program(model, calls, since="1.4")


def scan_that_swaps_its_carries() -> Program:
    def model(a: Tensor, b: Tensor, xs: Tensor, ys: Tensor, gain: Tensor) -> object:
        def step(carry: tuple[Tensor, Tensor], row: tuple[Tensor, Tensor]) -> object:
            first, second = carry
            return (second.clone(), first * gain + row[0]), (first + row[1], row[0].clone())

        return scan(step, (a, b), (xs, ys))

    def call() -> tuple[Tensor, ...]:
        return tuple(torch.randn(shape) for shape in ((2,), (2,), (4, 2), (4, 2), (2,)))

    return Program(model, [call(), call()], core=True)


def reversed_scan_of_dynamic_length() -> Program:
    def model(xs: Tensor) -> object:
        return scan(lambda c, x: (c * 0.5 + x, c - x), torch.ones(2), xs, dim=1, reverse=True)

    calls = [(torch.randn(2, steps),) for steps in (3, 1, 6)]
    return Program(model, calls, dynamic_shapes=[{1: Dim("steps", max=6)}])


def cond_within_scan() -> Program:
    def step(total: Tensor, x: Tensor) -> object:
        total = torch.cond(x.sum() > 0, lambda t, x: t + x, lambda t, x: t * x, (total, x))
        return total, total * 2

    return Program(lambda start, xs: scan(step, start, xs), [(torch.randn(2), torch.randn(6, 2))])


def map_over_rows() -> Program:
    def model(xs: Tensor, y: Tensor) -> object:
        return map_rows(lambda x, y: (x * y, x.sum()), xs, y)

    calls = [(torch.randn(rows, 3), torch.randn(3)) for rows in (4, 1)]
    return Program(model, calls, dynamic_shapes=[{0: Dim("rows", max=4)}, None], core=True)


def linear_recurrence() -> Program:
    def combine(left: tuple[Tensor, Tensor], right: tuple[Tensor, Tensor]) -> object:
        return left[0] * right[0], left[1] * right[0] + right[1]

    def model(gain: Tensor, x: Tensor) -> object:
        return associative_scan(combine, (gain, x), dim=1, combine_mode="pointwise")

    return Program(model, [(torch.rand(2, 5), torch.randn(2, 5))])


def loop_without_a_count() -> Program:
    def model(x: Tensor) -> object:
        return while_loop(lambda x: x.sum() < 10, lambda x: (x * 2,), (x,))

    # These take 2, 0 and 40 steps, and then 41.
    calls = [(torch.full((3,), 2.0**power),) for power in (0, 3, -38)]
    overrun = Failing((torch.full((3,), 2.0**-39),), "needs over 40 steps")
    return Program(model, [*calls, overrun], default_bound=40)


def loop_whose_counter_proves_its_bound() -> Program:
    first = torch.tensor(1)

    def model(x: Tensor) -> object:
        def goes_on(i: Tensor, y: Tensor) -> Tensor:
            return (i < 70) & (y.sum() < 100)

        return while_loop(goes_on, lambda i, y: (i + 2, y + x), (first, x.clone()))

    return Program(model, [(torch.zeros(2),), (torch.full((2,), 9.0),)], default_bound=3)


def grad_mode() -> Program:
    def model(x: Tensor) -> Tensor:
        with torch.no_grad():
            y, z = x * 2, x + x.shape[0]
        with torch.enable_grad():
            return y * z

    calls = [(torch.randn(rows),) for rows in (3, 1)]
    return Program(model, calls, dynamic_shapes=[{0: Dim("rows", max=4)}])


def autocast() -> Program:
    class Mixed(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.layer = nn.Linear(4, 4)

        def forward(self, x: Tensor) -> tuple[Tensor, ...]:
            with torch.autocast("cpu", dtype=torch.bfloat16):
                low = self.layer(x)
                with torch.autocast("cpu", enabled=False):
                    full = x @ x
                return low, low @ x, low + x, low * 2, full, torch.prod(low), torch.cat([low, x])

    return Program(Mixed(), [(torch.randn(4, 4),)], core=True)


def hinted_region() -> Program:
    def model(x: Tensor, y: Tensor) -> object:
        return hints_wrapper(lambda x, y: x * y + 1, (x, y), {}, hints={"outer": True})

    return Program(model, [(torch.randn(3), torch.randn(3))])


def repeated_region() -> Program:
    @torch.compiler.nested_compile_region
    def layer(x: Tensor) -> Tensor:
        return x * x + 1

    return Program(lambda x: layer(layer(x) - 2), [(torch.randn(3),)], strict=True)


def checkpointed_region() -> Program:
    def model(x: Tensor) -> object:
        return torch.utils.checkpoint.checkpoint(lambda x: x * x + 1, x, use_reentrant=False)

    return Program(model, [(torch.randn(3),)])
