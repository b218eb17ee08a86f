"""The ops that transformers and ExecuTorch register for mixture-of-experts models."""

import executorch.backends.mlx.custom_ops  # noqa: F401
import torch

from recording.programs import Program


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
