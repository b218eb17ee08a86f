"""The grouped product that transformers registers for its mixture-of-experts models."""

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
