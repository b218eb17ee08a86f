"""Graphs that were quantised for other back ends."""

import torch
import torch.ao.quantization.fx._decomposed  # noqa: F401
from torch.export import Dim

from recording.programs import Program

pt2e = torch.ops.quantized_decomposed
BYTES = (-128, 127, torch.int8)


def static() -> Program:
    weight, scales = torch.randint(-128, 128, (5, 32), dtype=torch.int8), torch.rand(5) / 100
    zeros = torch.tensor([0, 1, -2, 0, 3])

    def model(x: torch.Tensor) -> object:
        codes = pt2e.quantize_per_tensor(x, 0.013, 120, 0, 255, torch.uint8)
        x = pt2e.dequantize_per_tensor(codes, 0.013, 120, 0, 255, torch.uint8)
        y = x @ pt2e.dequantize_per_channel(weight, scales, zeros, 0, *BYTES).T
        by_channel = pt2e.quantize_per_channel(x[:, :5], scales, zeros, 1, *BYTES)
        return codes, y, pt2e.dequantize_per_channel(by_channel, scales, zeros, 1, *BYTES)

    return Program(model, [(torch.randn(3, 32),)])


def dynamic() -> Program:
    def model(x: torch.Tensor) -> object:
        results = []
        for choose in (pt2e.choose_qparams, pt2e.choose_qparams_symmetric):
            grid = choose.tensor(x, -128, 127, 2**-12, torch.int8)
            codes = pt2e.quantize_per_tensor.tensor(x, *grid, *BYTES)
            results += [codes, pt2e.dequantize_per_tensor.tensor(codes, *grid, *BYTES)]
        for choose in (pt2e.choose_qparams_per_token, pt2e.choose_qparams_per_token_asymmetric):
            grid = choose(x, torch.int8)
            codes = pt2e.quantize_per_token(x, *grid, *BYTES)
            results += [codes, pt2e.dequantize_per_token(codes, *grid, *BYTES, torch.float32)]
        return results

    calls = [(torch.randn(3, 8),), (torch.rand(1, 8),), (torch.zeros(2, 8),)]
    return Program(model, calls, dynamic_shapes=[{0: Dim("rows", max=4)}])


def groups() -> Program:
    weight = torch.randint(-8, 8, (3, 64), dtype=torch.int8)
    grid = torch.rand(3, 2) + 0.1, torch.tensor([[0.0, 1], [2, -1], [0, 0]]), -8, 7, torch.int8, 32

    def model(x: torch.Tensor) -> object:
        values = pt2e.dequantize_per_channel_group(weight, *grid, torch.float32)
        return x @ values.T, pt2e.quantize_per_channel_group(x, *grid)

    return Program(model, [(torch.randn(3, 64),)])


def fake() -> Program:
    scales, zeros = torch.tensor([0.1, 0.03, 1.0]), torch.tensor([0, 9, 3], dtype=torch.int32)

    def model(x: torch.Tensor) -> object:
        return (
            torch.fake_quantize_per_tensor_affine(x, 0.1, 2, 0, 15),
            torch.fake_quantize_per_tensor_affine(x, scales[1], zeros[1], -8, 20),
            torch.fake_quantize_per_channel_affine(x, scales, zeros, 1, 0, 15),
        )

    return Program(model, [(torch.randn(4, 3),), (torch.arange(12.0).view(4, 3) / 20,)], core=True)
