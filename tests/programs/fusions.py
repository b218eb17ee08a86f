"""What the simplifying and fusing passes rewrite, each beside a near miss that they must leave."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.export import Dim

from recording.programs import Failing, Program


def _once(function, *shapes, **options):
    return Program(function, [tuple(torch.randn(shape) for shape in shapes)], **options)


def views_and_casts() -> Program:
    return _once(lambda x: x.t().t().view(-1).view(3, 2).half().float().half().sin(), (2, 3))


def lossy_cast() -> Program:
    return _once(lambda x: (x * 9).int().float(), (2, 3))


def repeated_work() -> Program:
    return _once(lambda x: x.exp() + x.exp(), (4,))


def two_draws() -> Program:
    return _once(
        lambda x: (torch.rand(64) != torch.rand(64)).any() & (x == x).all(), (1,), since="1.4"
    )


def scan_of_one_step() -> Program:
    calls = [(torch.randn(2, n),) for n in (3, 1)]
    return Program(lambda x: x.cumsum(1), calls, dynamic_shapes=({1: Dim("n", max=4)},))


def early_work() -> Program:
    def model(x):
        early = [x.exp(), x.sin(), x.cos()]
        return x.tanh().sqrt() * early[0] + early[1] + early[2]

    return Program(model, [(torch.rand(4),)])


def state_that_no_output_reads() -> Program:
    class Delay(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.last = nn.Buffer(torch.zeros(2))

        def forward(self, x: Tensor) -> Tensor:
            before = -self.last
            self.last.copy_(x)
            return before

    return Program(Delay(), [(torch.randn(2),), (torch.randn(2),)])


def small_constant() -> Program:
    return _once(lambda x: x + (torch.arange(4.0) * 2).exp(), (4,))


def large_constant() -> Program:
    rows, columns = torch.rand(300, 1), torch.rand(300)
    return _once(lambda x: ((rows - columns) @ x)[:2], (300,))


def _rms(x, axis):
    return x * torch.rsqrt(x.pow(2).mean(axis, keepdim=True) + 1e-6)


def rms_norm() -> Program:
    weight = torch.randn(8).bfloat16()

    def model(x):
        return (_rms(x.float(), -1) * (1 + weight.float())).type_as(x)

    return Program(model, [(torch.randn(3, 8).bfloat16(),)], core=True)


def rms_of_another_tensor() -> Program:
    return _once(
        lambda x, y: y * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6), (3, 8), (3, 8)
    )


def _standardized(x, unbiased):
    return (x - x.mean(-1, keepdim=True)) / (x.var(-1, unbiased, keepdim=True) + 1e-5).sqrt()


def layer_norm() -> Program:
    return _once(lambda x, w, b: w * _rms(x - x.mean(-1, keepdim=True), -1) + b, (3, 8), (8,), (8,))


def unbiased_norm() -> Program:
    return _once(lambda x: _standardized(x, True), (3, 8))


def _gelu(x, cubic):
    return 0.5 * x * (1 + torch.tanh(math.sqrt(2 / math.pi) * (x + cubic * x**3)))


def activations() -> Program:
    return _once(lambda x: (_gelu(x, 0.044715), x * x.sigmoid()), (9,), core=True)


def other_activations() -> Program:
    return _once(lambda x: (_gelu(x, 0.05), x * (1.702 * x).sigmoid()), (9,))


def _rotary(step):
    frequencies = 1 / 100 ** (torch.arange(4) / 4)

    def model(x, start):
        angles = (torch.arange(x.shape[2]) * step + start).float()[:, None] * frequencies
        angles = torch.cat([angles, angles], -1)
        return x * angles.cos() + torch.cat([-x[..., 4:], x[..., :4]], -1) * angles.sin()

    calls = [(torch.randn(1, 2, n, 8), torch.tensor(start)) for n, start in [(3, 0), (1, 7)]]
    return Program(model, calls, dynamic_shapes=({2: Dim("n", max=4)}, None), core=True)


def rope() -> Program:
    return _rotary(1)


def rope_at_every_other_position() -> Program:
    return _rotary(2)


def _attention(shift, returns_weights=False):
    def model(q, k, v):
        k, v = (x[:, :, None].expand(-1, -1, 2, -1, -1).flatten(1, 2) for x in (k, v))
        at = torch.arange(q.shape[2])
        mask = torch.where(at <= at[:, None] + shift, 0.0, torch.finfo(q.dtype).min)
        weights = (q @ k.mT * 0.5 + mask).softmax(-1)
        return (weights @ v, weights) if returns_weights else weights @ v

    calls = [tuple(torch.randn(1, heads, n, 4) for heads in (4, 2, 2)) for n in (3, 1)]
    return Program(model, calls, dynamic_shapes=({2: Dim("n", max=4)},) * 3, core=True)


def causal_attention() -> Program:
    return _attention(0)


def attention_with_an_empty_row() -> Program:
    return _attention(-1)


def attention_that_returns_weights() -> Program:
    return _attention(0, returns_weights=True)


class _Cache(nn.Module):
    def __init__(self, step: int) -> None:
        super().__init__()
        self.step = step
        self.keys = nn.Buffer(torch.zeros(1, 2, 8, 4))
        self.values = nn.Buffer(torch.zeros(1, 2, 8, 4))

    def forward(self, x: Tensor, start: Tensor) -> Tensor:
        at = torch.arange(x.shape[2]) * self.step + start
        self.keys.index_copy_(2, at, x)
        self.values.index_copy_(2, at, -x)
        return F.scaled_dot_product_attention(
            x, self.keys, self.values, torch.arange(8) <= at[:, None]
        )


def _decode(step, *more):
    calls = [
        (torch.randn(1, 2, n, 4), torch.tensor(start)) for n, start in [(3, 0), (1, 3), (1, 7)]
    ]
    return Program(
        _Cache(step), [*calls, *more], dynamic_shapes=({2: Dim("n", max=4)}, None), core=True
    )


def cache() -> Program:
    return _decode(1, Failing((torch.randn(1, 2, 2, 4), torch.tensor(7)), "8"))


def sliding_window() -> Program:
    class Windowed(_Cache):
        def forward(self, x: Tensor, start: Tensor) -> Tensor:
            at = torch.arange(x.shape[2]) + start
            self.keys.index_copy_(2, at, x)
            keys, at = torch.arange(8), at[:, None]
            seen = (keys <= at) & (keys > at - 3)
            return F.scaled_dot_product_attention(x, self.keys, self.keys, seen)

    calls = [(torch.randn(1, 2, n, 4), torch.tensor(at)) for n, at in [(4, 0), (3, 4), (1, 7)]]
    return Program(Windowed(1), calls, dynamic_shapes=({2: Dim("n", max=4)}, None))


def cache_with_gaps() -> Program:
    return _decode(2)


def position_table() -> Program:
    table = torch.randn(8, 2)
    calls = [(torch.randn(n, 2),) for n in (3, 1)]

    def model(x):
        return x + F.embedding(torch.arange(x.shape[0]) + 2, table)

    return Program(model, calls, dynamic_shapes=({0: Dim("n", max=4)},))


def table_read_from_the_end() -> Program:
    table = torch.randn(8, 2)
    calls = [(torch.randn(n, 2),) for n in (3, 1)]
    return Program(
        lambda x: x + table[torch.arange(x.shape[0]) - 2],
        calls,
        dynamic_shapes=({0: Dim("n", max=4)},),
    )
