"""The gated delta rule on prompts. Recording these needs the executorch package."""

import executorch.backends.mlx.custom_kernel_ops.gated_delta_rule  # noqa: F401
import torch
from torch import Tensor
from torch.export import Dim

from recording.programs import Program


class _DeltaRule(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("state", torch.randn(1, 4, 2, 3))

    def forward(self, q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor) -> Tensor:
        return torch.ops.mlx.gated_delta_rule(q, k, v, g, beta, self.state)


def _tokens(length: int, decays: Tensor | None = None, rate: float | None = None) -> list[Tensor]:
    q, v = torch.randn(1, length, 2, 3), torch.randn(1, length, 4, 2)
    k = torch.nn.functional.normalize(torch.randn(1, length, 2, 3), dim=-1)
    g, beta = 1 - torch.rand(1, length, 4) / 8, torch.rand(1, length, 4)
    if decays is not None:
        g = decays[torch.randint(len(decays), g.shape)]
    if rate is not None:
        k, beta = k[:, :1].expand_as(k).clone(), torch.full_like(beta, rate)
    return [q, k, v, g, beta]


def _prompts(*calls: list[Tensor]) -> Program:
    shapes = [{1: Dim("length", max=200)}] * 5 if len(calls) > 1 else None
    return Program(_DeltaRule(), [tuple(call) for call in calls], dynamic_shapes=shapes)


def at_any_length() -> Program:
    return _prompts(*map(_tokens, (13, 1, 64, 12, 65, 130, 1)))


def of_one_token() -> Program:
    return _prompts(_tokens(1))


def of_a_fixed_prompt() -> Program:
    return _prompts(_tokens(19))


def with_extreme_decays() -> Program:
    decays = [[0.0], [1.0], [0.0, 1.0, 1.0, 1.0], [1e-30, 1e-44, 0.99, 0.99], [-1.0, 0.9, 1.1]]
    return _prompts(*(_tokens(70, torch.tensor(each)) for each in decays))


def with_one_key_repeated() -> Program:
    return _prompts(*(_tokens(70, torch.ones(1), rate) for rate in (1.0, 0.0, 1.9)))


def keeps_nan_from_earlier_tokens() -> Program:
    q, k, v, g, beta = tokens = _tokens(20)
    q[0, 2, 0, 0] = k[0, 17, 1, 0] = v[0, 5, 0, 1] = g[0, 9, 1] = beta[0, 11, 2] = torch.nan
    return _prompts(tokens, _tokens(1))
