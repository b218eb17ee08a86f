"""Float32 models in which `--dtype` may round the layer, and nothing that follows it."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from recording.programs import Program


class _Layer(nn.Module):
    def __init__(self, after, name: str = "gain") -> None:
        super().__init__()
        self.after, self.name = after, name
        self.linear = nn.Linear(4, 4)
        self.register_parameter(name, nn.Parameter(torch.rand(4) + 0.5))
        self.far = nn.Buffer(torch.arange(4.0) * 1.3 + 901)

    def forward(self, x: Tensor) -> Tensor:
        return self.after(self.linear(x), getattr(self, self.name), self.far)


def _after(after, **options):
    return Program(_Layer(after, **options), [(torch.randn(1, 3, 4),)])


def offset_in_a_buffer() -> Program:
    return _after(lambda y, gain, far: (y + far).cos())


def offset_as_a_number() -> Program:
    return _after(lambda y, gain, far: (y + 901.3).cos())


def positions_beside_a_parameter_named_table() -> Program:
    return _after(lambda y, gain, far: (y * gain + torch.arange(901.0, 905)).cos(), name="table")


def positions_times_a_parameter() -> Program:
    return _after(lambda y, gain, far: (y + far * gain).cos() + (y + gain * far).sin())


def statistics() -> Program:
    return _after(lambda y, gain, far: y * (far / 900) + far - 900)


def factor_past_float16() -> Program:
    return _after(lambda y, gain, far: y * (gain + 12).exp() * 1e-6)


def queries_past_float16() -> Program:
    def after(y, gain, far):
        return F.scaled_dot_product_attention(y.exp() * 1e5, y.exp() * 1e-5, y)

    return _after(after)


def half_output() -> Program:
    return _after(lambda y, gain, far: y.bfloat16())


class _Pruned(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first, self.second = (nn.Parameter(torch.randn(2, 64) / 8) for _ in range(2))
        self.mask = nn.Buffer((torch.rand(2, 64) < 0.5).float())

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(x, self.mask * self.first) + F.linear(-x, self.second * self.mask)


def pruned_weights() -> Program:
    return Program(_Pruned(), [(torch.randn(3, 64),)])
