"""Signatures, weights and refusals that do not depend on any one family of ops."""

import torch
from torch import Tensor, nn
from torch.export import Dim

from recording.programs import Program


def _bits(*shape: int) -> Tensor:
    return torch.randint(-100, 100, shape, dtype=torch.int32)


def buffer_and_constant() -> Program:
    class Masks(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.keep = nn.Buffer(_bits(3))
            self.flip = _bits(2, 1)

        def forward(self, x: Tensor) -> Tensor:
            return (x & self.keep) ^ self.flip

    return Program(Masks(), [(_bits(2, 3),), (_bits(2, 3),)], core=True)


def nested_inputs_and_outputs() -> Program:
    def model(pair: list[Tensor], named: dict[str, Tensor]) -> dict[str, object]:
        return {"or": pair[0] | pair[1], "rest": (~named["x"], pair[0] & named["x"])}

    return Program(model, [([_bits(3), _bits(3)], {"x": _bits(2, 3)})])


def bounded_batch() -> Program:
    calls = [(_bits(rows, 3),) for rows in (4, 1, 8)]
    return Program(torch.bitwise_not, calls, dynamic_shapes=[{0: Dim("batch", max=8)}])


def two_unsupported_ops() -> Program:
    class Factorise(nn.Module):
        def forward(self, x: Tensor) -> tuple[Tensor, ...]:
            first = torch.linalg.eigh(x)[1]
            second = torch.linalg.eigh(first)[1]
            return second, torch.linalg.ldl_factor(x)[0]

    return Program(Factorise(), [(torch.randn(3, 3),)], refused="linalg_eigh")
