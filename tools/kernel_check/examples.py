"""A model whose kernels have, between them, every op, type and way to read an input."""

from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F

# ExecuTorch's op. An export needs only its schema and its result's shape.
DELTA_RULE = "mlx::gated_delta_rule"
torch.library.define(
    DELTA_RULE, "(Tensor q, Tensor k, Tensor v, Tensor g, Tensor beta, Tensor(a!) state) -> Tensor"
)
torch.library.register_fake(DELTA_RULE, lambda _q, _k, values, *_rest: torch.empty_like(values))


def chains(x: Any, row: Any, column: Any, mask: Any) -> list[Any]:
    gate, up = x.chunk(2, -1)
    return [
        F.gelu(x),
        F.gelu(x, approximate="tanh"),
        F.silu(gate) * up,
        F.silu(x[..., ::2].clamp(-1.5, 2)) * (x[..., 1::2] + 1),
        torch.where(mask, (x * row - column).abs().sqrt(), -torch.inf),
        torch.maximum(x.exp().log() / row, x.square().rsqrt().reciprocal()),
        torch.minimum(-x.tanh(), column).sigmoid().half().float() * 3,
        ((x > row) != (x <= 0.5)) == (x * 2 == column),
    ]


class Examples(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("state", torch.zeros(1, 4, 128, 128))

    def forward(self, x: Any, row: Any, column: Any, mask: Any, tokens: list[Any]) -> list[Any]:
        results = [torch.ops.mlx.gated_delta_rule(*tokens, self.state)]
        for dtype in (torch.float32, torch.float16, torch.bfloat16):
            # A sum keeps the cast out of the chains, so that they load each type.
            typed = [value.to(dtype).cumsum(0) for value in (x, row, column)]
            results += chains(typed[0], typed[1], typed[2], mask)
        return results


def save(path: Path) -> None:
    tokens = [torch.rand(1, 3, heads, 128) / 9 for heads in (2, 2, 4)] + [
        torch.rand(1, 3, 4) for _ in range(2)
    ]
    inputs = (
        torch.randn(2, 5, 3072),
        torch.randn(3072),
        torch.randn(2, 1, 1),
        torch.rand(5, 1) > 0.5,
    )
    torch.export.save(torch.export.export(Examples(), (*inputs, tokens)), path)
