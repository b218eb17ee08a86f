"""Near misses of the fusions, in which a cast, a range or a hidden NaN decides the answer."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.export import Dim

from recording.programs import Failing, Program


def _qkv(dtype=torch.float32, width=4, length=3):
    return [torch.randn(1, 2, length, width).to(dtype) for _ in range(3)]


def scores_rounded_to_half() -> Program:
    def model(q, k, v):
        return (q @ k.mT + 200).bfloat16().softmax(-1) @ v.bfloat16()

    return Program(model, [tuple(_qkv())])


def scores_computed_in_half() -> Program:
    q, k, v = _qkv(torch.bfloat16)
    q[..., 0] = k[..., 0] = 16
    return Program(lambda q, k, v: (q @ k.mT).softmax(-1) @ v, [(q, k, v)])


def weights_rounded_to_half() -> Program:
    return Program(lambda q, k, v: (q @ k.mT).softmax(-1).bfloat16().float() @ v, [tuple(_qkv())])


def weights_cast_to_the_values() -> Program:
    return Program(lambda q, k, v: (q @ k.mT).softmax(-1).half() @ v.half(), [tuple(_qkv())])


def terms_that_cancel() -> Program:
    def model(q, k, v, up, down):
        return (q @ k.mT + up + down).softmax(-1) @ v

    return Program(model, [(*_qkv(), torch.full((3,), 2.0**24), torch.full((3,), -(2.0**24)))])


def _filled(fill, term=None):
    def model(q, k, v, hidden):
        scores = (q @ k.mT).masked_fill(hidden, fill)
        return (scores if term is None else scores + term).softmax(-1) @ v

    q, k, v = _qkv()
    k[0, 0, 1], k[0, 1, 1] = math.nan, math.inf
    return Program(model, [(q, k, v, torch.tensor([[0, 1, 0], [1, 1, 0], [1, 1, 1]]).bool())])


def nan_behind_an_infinite_fill() -> Program:
    return _filled(-math.inf)


def nan_behind_the_least_float() -> Program:
    return _filled(torch.finfo(torch.float32).min)


def nan_behind_a_fill_and_a_term() -> Program:
    return _filled(-math.inf, torch.randn(3))


def _overflowing(model):
    q, k, v = _qkv(torch.float16, width=64)
    return Program(model, [(q * 200, k / 2e5, v)])


def factor_that_would_overflow_the_queries() -> Program:
    return _overflowing(lambda q, k, v: F.scaled_dot_product_attention(q, k * 2048, v, scale=0.5))


def scale_that_would_overflow_the_queries() -> Program:
    return _overflowing(lambda q, k, v: F.scaled_dot_product_attention(q, k, v, scale=500.0))


def _heads(width):
    calls = [tuple(_qkv(torch.bfloat16, width, length)) for length in (2, 9)]
    shapes = ({2: Dim("n", max=16)},) * 3
    return Program(lambda *qkv: F.scaled_dot_product_attention(*qkv), calls, dynamic_shapes=shapes)


def heads_with_both_kernels() -> Program:
    return _heads(64)


def heads_with_one_kernel() -> Program:
    return _heads(80)


def heads_with_no_kernel() -> Program:
    return _heads(8)


def _rms(x):
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6)


def norm_weight_past_float16() -> Program:
    weight = torch.tensor([1.0, 2e5, 3.0])
    x = torch.tensor([[2.0, 0.01, -1.0]]).half()
    return Program(lambda x: (_rms(x.float()) * weight).half(), [(x,)])


def norm_bias_that_cancels() -> Program:
    weight, bias = torch.full((2,), 501.0), torch.tensor([500.0, -500.0])
    x = torch.tensor([[-3.0, 5.0]]).bfloat16()
    return Program(lambda x: F.layer_norm(x.float(), (2,), weight, bias).bfloat16(), [(x,)])


def gelu_of_a_rounded_argument() -> Program:
    def model(x):
        return 0.5 * x * (1 + torch.erf((x + 2.0**23 + -(2.0**23)) * math.sqrt(0.5)))

    return Program(model, [(torch.randn(9),)])


def rope_with_half_angles() -> Program:
    def model(x):
        angles = (torch.arange(3) + 700).float()[:, None] * torch.tensor([0.9, 0.3])
        angles = torch.cat([angles, angles], -1).to(x.dtype)
        return x * angles.cos() + torch.cat([-x[..., 2:], x[..., :2]], -1) * angles.sin()

    return Program(model, [(_qkv(torch.bfloat16)[0],)])


def layer_rounded_by_a_large_term() -> Program:
    weight, bias = torch.randn(4, 3).half(), torch.randn(4).half()
    x = torch.randn(5, 3).half()
    return Program(lambda x: F.linear(x, weight, bias) + 1500.0 + -1500.0, [(x,)])


class _Cache(nn.Module):
    def __init__(self, wraps: bool) -> None:
        super().__init__()
        self.wraps = wraps
        self.rows = nn.Buffer(torch.zeros(1, 1, 6, 2))

    def forward(self, x: Tensor, start: Tensor) -> Tensor:
        at = start + torch.arange(x.shape[2])
        if self.wraps:
            self.rows[:, :, at] = x
        else:
            self.rows.index_copy_(2, at + 2, x)
        seen = torch.arange(6) <= at[:, None]
        return F.scaled_dot_product_attention(x, self.rows, self.rows, seen) + self.rows.sum(2)


def _writes(wraps, starts, failing):
    calls = [(torch.randn(1, 1, n, 2), torch.tensor([start])) for n, start in starts]
    calls.append(Failing((torch.randn(1, 1, 2, 2), torch.tensor([failing])), ""))
    return Program(_Cache(wraps), calls, dynamic_shapes=({2: Dim("n", max=4)}, None))


def cache_written_from_a_negative_base() -> Program:
    return _writes(False, [(3, -2), (2, 1), (1, -1)], 3)


def cache_written_across_its_end() -> Program:
    return _writes(True, [(3, -2), (2, -6), (4, -1), (1, 5), (2, 2)], -7)
