"""The ops that transformers and ExecuTorch register for mixture-of-experts models."""

from collections.abc import Callable

import executorch.backends.mlx.custom_ops  # noqa: F401
import torch

from recording.programs import Program

_Product = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]


@torch.library.custom_op("transformers::grouped_mm_fallback", mutates_args=())
def _grouped_mm(input: torch.Tensor, weight: torch.Tensor, offs: torch.Tensor) -> torch.Tensor:
    *groups, rest = input.tensor_split(offs.tolist())
    products = [rows @ matrix for rows, matrix in zip(groups, weight, strict=True)]
    return torch.cat([*products, rest.new_zeros(len(rest), weight.shape[2])])


@_grouped_mm.register_fake
def _(input: torch.Tensor, weight: torch.Tensor, offs: torch.Tensor) -> torch.Tensor:
    return input.new_empty(input.shape[0], weight.shape[2])


def empty_groups_and_spare_rows() -> Program:
    def model(rows: torch.Tensor, weight: torch.Tensor, ends: torch.Tensor) -> torch.Tensor:
        product: torch.Tensor = _grouped_mm(rows, weight, ends)
        return product

    ends = torch.tensor([[2, 2, 5], [0, 1, 3]], dtype=torch.int32)
    return Program(model, [(torch.randn(5, 4), torch.randn(3, 4, 2), each) for each in ends])


class _Quantised(torch.nn.Module):
    def __init__(self, codes: torch.Tensor, bits: int, group: int, biased: bool) -> None:
        super().__init__()
        self.codes = torch.nn.Buffer(codes)
        self.scales = torch.nn.Buffer(torch.rand(3, 4, 64 // group))
        self.biases = torch.nn.Buffer(torch.randn(3, 4, 64 // group)) if biased else None
        self.bits, self.group = bits, group

    def forward(self, x: torch.Tensor, chosen: torch.Tensor) -> torch.Tensor:
        product: torch.Tensor = torch.ops.mlx.gather_qmm(
            x, self.codes, self.scales, self.biases, chosen, group_size=self.group, bits=self.bits
        )
        return product


def signed_codes_with_biases() -> Program:
    model = _Quantised(torch.randint(-4, 4, (3, 4, 64), dtype=torch.int8), 3, 32, biased=True)
    return Program(model, [(torch.randn(2, 1, 64), torch.tensor([-1, 0]))])


def nibbles() -> Program:
    model = _Quantised(torch.randint(256, (3, 4, 32), dtype=torch.uint8), 4, 64, biased=False)
    return Program(model, [(torch.randn(2, 1, 64), torch.tensor([1, 2]))])


def routing_on_both_sides_of_the_cutoff() -> Program:
    def model(x: torch.Tensor, chosen: torch.Tensor, weight: torch.Tensor) -> list[torch.Tensor]:
        rows, experts, is_sorted, inverse = torch.ops.mlx.moe_gather_inputs(x, chosen, 2, 2)
        down = torch.ops.mlx.gather_mm(rows, weight, experts, None, is_sorted)
        return [torch.ops.mlx.moe_scatter_outputs(down, is_sorted, inverse, 2), experts, is_sorted]

    tokens = torch.export.Dim("tokens", min=1, max=5)
    calls = [(torch.randn(n, 4), torch.randint(3, (n, 2)), torch.randn(3, 4, 2)) for n in (5, 1, 2)]
    return Program(model, [*calls], dynamic_shapes=({0: tokens}, {0: tokens}, None))


class _Mixture(torch.nn.Module):
    """Routes, sorts by expert, multiplies in groups and puts back. `twist` varies one step."""

    def __init__(self, twist: str) -> None:
        super().__init__()
        self.twist = twist
        self.router = torch.nn.Parameter(torch.randn(32, 5 if twist == "spare id" else 4))
        self.up = torch.nn.Parameter(torch.randn(4, 64, 32) / 6)
        self.bias = torch.nn.Parameter(torch.randn(5, 64))
        self.down = torch.nn.Parameter(torch.randn(4, 8, 32) / 6)

    def mlp(self, rows: torch.Tensor, ids: torch.Tensor, product: _Product) -> torch.Tensor:
        gate, up = (product(rows, self.up) + self.bias[ids]).chunk(2, -1)
        hidden = torch.nn.functional.silu(gate) * up
        return product(hidden.cumsum(0) if self.twist == "mixed rows" else hidden, self.down)

    def grouped(self, x: torch.Tensor, chosen: torch.Tensor) -> torch.Tensor:
        ids, order = chosen.reshape(-1).sort(stable=True)
        ends = torch.histc(ids.float(), 4, 0, 3).cumsum(0, dtype=torch.int32)
        rows = x[order // (3 if self.twist == "other tokens" else 2)]
        rows = self.mlp(rows, ids, lambda rows, stack: _grouped_mm(rows, stack.mT, ends))
        if self.twist != "inverse":
            return torch.empty_like(rows).index_copy_(0, order, rows)
        inverse = torch.empty_like(order)
        inverse[order] = torch.arange(order.shape[0])
        return rows[inverse]

    def batched(self, x: torch.Tensor, chosen: torch.Tensor) -> torch.Tensor:
        ids, rows = chosen.reshape(-1), x.repeat_interleave(2, 0)
        return self.mlp(rows, ids, lambda x, w: torch.bmm(w[ids], x.unsqueeze(-1)).squeeze(-1))

    def delegated(self, x: torch.Tensor, chosen: torch.Tensor) -> torch.Tensor:
        rows, ids, flag, inverse = torch.ops.mlx.moe_gather_inputs(x, chosen, 2, 2)
        hidden = torch.ops.mlx.gather_mm(rows, self.up.mT, ids, None, flag)[..., :32].relu()
        down = torch.ops.mlx.gather_mm(hidden, self.down.mT, ids, None, flag)
        outputs: torch.Tensor = torch.ops.mlx.moe_scatter_outputs(down, flag, inverse, 2)
        return outputs

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        weights, chosen = (x @ self.router).softmax(-1).topk(2)
        weights = weights / weights.sum(-1, keepdim=True)
        experts = {"batched": self.batched, "delegated": self.delegated}.get(
            self.twist, self.grouped
        )
        return (experts(x, chosen).view(-1, 2, 8) * weights.unsqueeze(-1)).sum(1)


def _mixture(twist: str) -> Program:
    tokens = torch.export.Dim("tokens", min=1, max=512)
    calls = [(torch.randn(n, 32) / 4,) for n in (3, 1, 32)]
    return Program(_Mixture(twist), [*calls], dynamic_shapes=({0: tokens},))


def put_back_by_copying() -> Program:
    return _mixture("copy")


def put_back_by_the_inverse() -> Program:
    return _mixture("inverse")


def batched() -> Program:
    return _mixture("batched")


def delegated() -> Program:
    return _mixture("delegated")


def id_past_the_last_expert() -> Program:
    return _mixture("spare id")


def rows_that_mix() -> Program:
    return _mixture("mixed rows")


def rows_of_other_tokens() -> Program:
    return _mixture("other tokens")
