"""In-place ops, and the aliases that must see them."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.export import Dim

from recording.programs import Failing, Program


def seen_by_every_alias() -> Program:
    def model(x: Tensor) -> object:
        y = x.clone()
        row, flat, before = y[1], y.view(-1), y + 0
        y[:, ::2] = 0
        row.mul_(3)
        between = flat * 1
        y.t()[1].add_(1)
        flat[5:].unsqueeze(0)[0, 1:4].sub_(row[:3].clone())
        return y, row, flat, before, between

    return Program(model, [(torch.randn(3, 4),)], core=True)


def one_slice() -> Program:
    def model(x: Tensor, update: Tensor) -> Tensor:
        y = x.clone()
        y[:, 1:3] = update
        return y

    return Program(model, [(torch.randn(3, 4), torch.randn(3, 2))])


def whole_tensor() -> Program:
    def model(x: Tensor, update: Tensor) -> Tensor:
        y = x.clone()
        y[:].detach().add_(update)
        return y

    return Program(model, [(torch.randn(3, 4), torch.randn(3, 4))])


def pieces() -> Program:
    def model(x: Tensor) -> object:
        y = x.clone()
        left, right = y.chunk(2, 1)
        rows = y.unbind()
        right.add_(left)
        rows[2].zero_()
        y.split([1, 2])[0].mul_(2)
        torch.atleast_3d(x * 2, y)[1][1].add_(1)
        return y, left, right, *rows

    return Program(model, [(torch.randn(3, 4),)], core=True)


def strided_views() -> Program:
    def model(x: Tensor) -> object:
        y = x.clone()
        windows = y.unfold(1, 2, 1)
        y.diagonal(1).fill_(7)
        y.unfold(1, 2, 3).mul_(2)
        y[1:].as_strided((2, 2), (1, 5), 2).add_(10)
        y.expand(1, 3, 5)[0, 2].sub_(1)
        return y, windows

    return Program(model, [(torch.randn(3, 5),)])


def aliases_or_copies() -> Program:
    def model(x: Tensor) -> object:
        y = x.clone()
        candidates = [
            y.to(torch.float32),
            y.to(torch.float32, copy=True),
            y.to(torch.float16),
            y.type_as(x),
            y.contiguous(),
            y.t().contiguous(),
            y.reshape(-1),
            y.t().reshape(-1),
            y.t().reshape(2, 2, 3),
            y[:, :2].flatten(),
            y[1:].ravel(),
            y.detach(),
            F.dropout(y, 0.5, training=False),
            y.clone(),
        ]
        for power, candidate in enumerate(candidates):
            candidate.add_(2**power)
        return y, *candidates

    return Program(model, [(torch.arange(12.0).view(3, 4),)], exact=True)


def _written_both_ways(x: Tensor, convert: Callable[[Tensor], Tensor]) -> list[Tensor]:
    """Shows whether `convert` gives a view, by a write to its result and one to its operand."""
    base = x + 1
    result = convert(base)
    result.mul_(2)
    base.add_(3)
    return [base, result]


def memory_formats() -> Program:
    last, first = torch.channels_last, torch.contiguous_format
    conversions: list[Callable[[Tensor], Tensor]] = [
        lambda y: y.to(memory_format=last),
        lambda y: y.contiguous(memory_format=last),
        lambda y: y.permute(0, 3, 1, 2).to(memory_format=last),
        lambda y: y.permute(0, 3, 1, 2).to(memory_format=first),
        lambda y: y[..., ::2].to(memory_format=first),
        lambda y: y[..., ::2].to(memory_format=torch.preserve_format),
        lambda y: y[None].to(memory_format=torch.channels_last_3d),
    ]

    def model(*inputs: Tensor) -> object:
        return [_written_both_ways(x, convert) for x in inputs for convert in conversions]

    shapes = [(2, 1, 2, 3), (2, 3, 1, 1), (1, 2, 3, 1), (2, 2, 2, 3)]
    return Program(model, [tuple(torch.randn(shape) for shape in shapes)])


def flattened_lists() -> Program:
    flatten = torch.ops.aten.flatten_dense_tensors
    conversions: list[Callable[[Tensor], Tensor]] = [
        lambda y: flatten([y]),
        lambda y: flatten([y.t()]),
        lambda y: flatten([y, y]),
        lambda y: y[:, 0].ravel(),
    ]
    return Program(
        lambda x: [_written_both_ways(x, f) for f in conversions], [(torch.randn(2, 3),)]
    )


def view_at_some_sizes() -> Program:
    def model(x: Tensor, ruler: Tensor) -> object:
        width = ruler.shape[0]
        conversions: list[Callable[[Tensor], Tensor]] = [
            lambda y: y[:, :width].contiguous(),
            lambda y: y[:, :width].reshape(-1),
            lambda y: y[:, :width].ravel()[1:],
            lambda y: y.t().contiguous(),
            lambda y: y.t().reshape(-1),
        ]
        return [_written_both_ways(x, convert) for convert in conversions]

    calls = [
        (torch.randn(3, n), torch.randn(m)) for n, m in [(5, 3), (4, 4), (4, 1), (1, 1), (6, 2)]
    ]
    shapes = [{1: Dim.AUTO}, {0: Dim.AUTO}]
    return Program(model, calls, dynamic_shapes=shapes, default_bound=8, guards=False)


def copy_of_an_expansion() -> Program:
    def model(x: Tensor) -> object:
        row = x[:1] + 1
        rows = row.expand(x.shape[0], 3).contiguous()
        rows[:, 0] = 0
        return row, rows

    calls = [(torch.randn(rows, 3),) for rows in (3, 1, 2)]
    return Program(model, calls, dynamic_shapes=[{0: Dim("rows", max=4)}], since="1.4")


def copy_of_an_input() -> Program:
    def model(x: Tensor) -> Tensor:
        return x.t().contiguous().relu_()

    calls = [(torch.randn(rows, 3),) for rows in (3, 2, 1)]
    return Program(model, calls, dynamic_shapes=[{0: Dim("rows", max=4)}])


def input_around_a_softmax() -> Program:
    def model(x: Tensor, y: Tensor) -> object:
        before, shares = x.clone(), x.softmax(0)
        x.add_(1)
        y.copy_(shares)
        return before, shares * x

    calls = [(torch.randn(rows, 3), torch.randn(rows, 3)) for rows in (3, 2)]
    return Program(model, calls, dynamic_shapes=[{0: Dim("rows", max=4)}] * 2)


def view_with_unrecorded_strides() -> Program:
    def model(x: Tensor, ruler: Tensor) -> object:
        return _written_both_ways(x, lambda y: y[:, : ruler.shape[0]].reshape(-1).ravel())

    column = Failing((torch.randn(3, 4), torch.randn(1)), "")
    calls = [(torch.randn(3, 5), torch.randn(3)), (torch.randn(3, 4), torch.randn(2))]
    shapes = [{1: Dim.AUTO}, {0: Dim.AUTO}]
    return Program(model, [*calls, column], dynamic_shapes=shapes, default_bound=8)


def copy_by_unrecorded_strides() -> Program:
    def model(x: Tensor) -> object:
        return _written_both_ways(x, lambda y: y.transpose(0, 2).reshape(3, -1).t().flatten())

    calls = [(torch.randn(4, 2, 3),), Failing((torch.randn(1, 2, 3),), "")]
    return Program(model, calls, dynamic_shapes=[{0: Dim("rows", max=4)}])


def view_by_an_unknown_op() -> Program:
    def model(x: Tensor) -> Tensor:
        y = x + 1
        torch.ops.aten.unflatten_dense_tensors(y, [x[:2], x[2:]])[0].zero_()
        return y

    return Program(model, [(torch.randn(5),)], refused="unflatten_dense_tensors")


def keeps_the_dtype_of_the_target() -> Program:
    def model(half: Tensor, full: Tensor, count: Tensor) -> object:
        half, count, mask = half.clone(), count.clone(), full > 0
        half += full
        mask |= half < -1
        mask[1:] &= mask[:-1].clone()
        count[:2] = full[:2] * 3
        return half, count, mask, full.clone().lt_(0), full.clone().pow_(2)

    return Program(model, [(torch.randn(4).half(), torch.randn(4), torch.arange(4).int())])


def out_arguments() -> Program:
    def model(x: Tensor) -> object:
        y, places = x.clone(), torch.zeros(2, 3, dtype=torch.int64)
        torch.add(x[0], x[1], out=y[2])
        torch.max(x, 1, out=(y[:, 0], places[1]))
        return y, places, torch.mul(x, 2, out=torch.empty(0))

    return Program(model, [(torch.randn(3, 4),)])


def views_made_in_place() -> Program:
    def model(x: Tensor) -> object:
        y = x.clone()
        z = y[1:]
        z.t_().unsqueeze_(0)
        z[0, 1].add_(5)
        return y, z

    return Program(model, [(torch.randn(3, 4),)])


def masks_and_indices() -> Program:
    def model(x: Tensor, index: Tensor) -> object:
        y = x.clone()
        column = y[:, 1]
        y[y > 0.5] = 7
        y.t()[index] = -1.0
        return y, column

    return Program(model, [(torch.randn(3, 4), torch.tensor([1, 3]))])


def dynamic_sizes() -> Program:
    def model(x: Tensor) -> object:
        y = x.clone()
        flat = y.reshape(-1)
        y[-1].add_(1)
        y[:, 1:].mul_(2)
        y.t().reshape(-1).zero_()
        y.view(-1, 2)[:, 0] = 3
        return y, flat

    calls = [(torch.randn(rows, 4),) for rows in (3, 2, 5)]
    return Program(model, calls, dynamic_shapes=[{0: Dim("rows", max=5)}])


def inside_a_branch() -> Program:
    def model(x: Tensor) -> object:
        def first_row_zero(x: Tensor) -> Tensor:
            y = x.clone()
            y[0].zero_()
            return y

        return torch.cond(x.sum() > 0, first_row_zero, lambda x: x * 2, (x,))

    return Program(model, [(torch.rand(2, 3),), (-torch.rand(2, 3),)])


def operand_of_a_branch_at_some_sizes() -> Program:
    def model(x: Tensor) -> Tensor:
        y = x + 1
        z = torch.cond(
            x.sum() > 0, lambda y: y.t().contiguous().mul_(2).sum(), lambda y: y.sum(), (y,)
        )
        return y + z

    calls = [(torch.rand(2, 3),), Failing((torch.rand(1, 3),), "writes its operand")]
    return Program(model, calls, dynamic_shapes=[{0: Dim("rows", max=4)}], since="1.4")


def across_wrapped_regions() -> Program:
    def model(x: Tensor) -> object:
        y = x.clone()
        row = y[0]
        with torch.no_grad():
            y.add_(1)
            column = y[:, 1]
        with torch.autocast("cpu", dtype=torch.bfloat16):
            row.mul_(2)
            low = y @ y
            last = y[2]
            y.addmm_(x, x)
        column.sub_(3)
        return y, row, column, low, last

    return Program(model, [(torch.randn(3, 3),)])


def user_input() -> Program:
    def model(pixels: Tensor) -> Tensor:
        pixels[0].zero_()
        return pixels.sum(0)

    return Program(model, [(torch.randn(2, 2),)], core=True)


def overlapping_view() -> Program:
    def model(x: Tensor) -> Tensor:
        rows = x.clone().expand(3, 2)
        rows[0].zero_()
        return rows

    return Program(model, [(torch.randn(2),)], refused="may share memory")


def unknown_op() -> Program:
    @torch.library.custom_op("tests::double_", mutates_args=["x"])
    def double_(x: Tensor) -> None:
        x.mul_(2)

    def model(x: Tensor) -> Tensor:
        y = x.clone()
        double_(y[0])
        return y

    return Program(model, [(torch.rand(2, 2),)], core=True, refused="tests.double_")
