"""Weights that torchao and ExecuTorch have quantised."""

import torch
from executorch.extension.llm.export.gguf import ExportableGGUFTensor
from executorch.extension.llm.export.int4 import ExportableInt4Tensor
from executorch.extension.llm.export.mx import ExportableMXConfig
from executorch.extension.llm.export.nvfp4 import ExportableNVFP4Config
from torch import nn
from torchao.quantization import (
    Float8WeightOnlyConfig,
    Int8DynamicActivationInt8WeightConfig,
    Int8DynamicActivationIntxWeightConfig,
    Int8WeightOnlyConfig,
    IntxUnpackedToInt8Tensor,
    MappingType,
    quantize_,
)

from recording.programs import Program


def _intx(layer: nn.Module, bits: int, block: tuple[int, ...]) -> nn.Module:
    codes = getattr(torch, f"int{bits}")
    weight = IntxUnpackedToInt8Tensor.from_hp(
        layer.weight, block, codes, mapping_type=MappingType.ASYMMETRIC
    )
    layer.weight = nn.Parameter(weight, requires_grad=False)
    return layer


def _configured(config: object) -> nn.Module:
    model = nn.Sequential(nn.Linear(64, 16)).requires_grad_(False)
    quantize_(model, config)
    return model


def _int4() -> nn.Module:
    layer = _intx(nn.Linear(64, 4, bias=False), 4, (1, 32))
    weight = ExportableInt4Tensor.from_intx_unpacked_to_int8_tensor(layer.weight)
    layer.weight = nn.Parameter(weight, requires_grad=False)
    return nn.Sequential(layer)


class _Each(nn.Module):
    def __init__(self, *layers: nn.Module) -> None:
        super().__init__()
        self.layers = nn.ModuleList(layers)

    def forward(self, x: torch.Tensor) -> list[torch.Tensor]:
        return [layer(x) for layer in self.layers]


class _Values(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.weight = next(model.parameters())

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x * self.weight.dequantize()


def _gguf(kind: str, block_bytes: int) -> nn.Module:
    layer, raw = nn.Linear(256, 3), torch.randint(256, (3, block_bytes), dtype=torch.uint8)
    raw[:, :4] = torch.tensor([1e-4, 1e-3]).half().view(torch.uint8)
    weight = ExportableGGUFTensor.from_raw(raw, kind, torch.float32)
    layer.weight = nn.Parameter(weight, requires_grad=False)
    return layer


def gguf_blocks() -> Program:
    return Program(_Each(_gguf("q4_k", 144), _gguf("q5_k", 176)), [(torch.randn(2, 256),)])


def gguf_values() -> Program:
    return Program(_Values(_gguf("q4_k", 144)), [(torch.randn(3, 256),)])


def every_width() -> Program:
    layers = (_intx(nn.Linear(64, 3), bits, (1, 32)) for bits in range(2, 9))
    return Program(_Each(*layers), [(torch.randn(2, 64),)])


def coarse_blocks() -> Program:
    layers = (_intx(nn.Linear(192, 4), 4, block) for block in [(1, 96), (1, 192), (2, 64)])
    return Program(_Each(*layers), [(torch.randn(1, 2, 192),)], core=True)


def groups_of_16() -> Program:
    return Program(_Each(_intx(nn.Linear(64, 3), 4, (1, 16))), [(torch.randn(2, 64),)])


def odd_widths() -> Program:
    blocks = [(3, (1, 21)), (4, (1, 7)), (8, (5, 1))]
    layers = (_intx(nn.Linear(21, 5), bits, block) for bits, block in blocks)
    return Program(_Each(*layers), [(torch.randn(2, 21),)])


def convolution() -> Program:
    return Program(_Each(_intx(nn.Conv2d(8, 2, 3), 4, (1, 4, 1, 1))), [(torch.randn(1, 8, 4, 4),)])


def tied() -> Program:
    table, head = _intx(nn.Embedding(10, 64), 4, (1, 32)), nn.Linear(64, 10, bias=False)
    head.weight = table.weight
    return Program(nn.Sequential(table, head), [(torch.tensor([[9, 0, 4]]),)])


def one_row() -> Program:
    return Program(_Each(_intx(nn.Embedding(4, 32), 5, (1, 32))), [(torch.tensor(2),)])


def int4() -> Program:
    return Program(_int4(), [(torch.randn(2, 64),)], core=True)


def nvfp4() -> Program:
    return Program(_configured(ExportableNVFP4Config()), [(torch.randn(2, 64),)], core=True)


def nvfp4_does_not_overflow_float16() -> Program:
    weight = next(_configured(ExportableNVFP4Config()).parameters())
    layer = nn.Linear(64, 16, dtype=torch.float16)
    layer.weight = nn.Parameter(weight.to(torch.float16), requires_grad=False)
    return Program(_Each(layer), [(torch.randn(2, 64).half() * 8,)])


def few_outputs() -> Program:
    model = nn.Sequential(nn.Linear(64, 3)).requires_grad_(False)
    quantize_(model, ExportableMXConfig())
    return Program(model, [(torch.randn(1, 64),)])


def mxfp8() -> Program:
    return Program(_configured(ExportableMXConfig()), [(torch.randn(2, 64),)], core=True)


def unpacked_by_the_graph() -> Program:
    models = [_int4(), _configured(ExportableNVFP4Config()), _configured(ExportableMXConfig())]
    return Program(_Each(*map(_Values, models)), [(torch.randn(64),)])


def quantised_activations() -> Program:
    model = _configured(Int8DynamicActivationIntxWeightConfig())
    return Program(model, [(torch.randn(2, 64),)])


def int8_weights() -> Program:
    model = _configured(Int8WeightOnlyConfig())
    return Program(model, [(torch.randn(2, 64),)])


def float8_weights() -> Program:
    return Program(_configured(Float8WeightOnlyConfig()), [(torch.randn(2, 64),)])


def int8_activations() -> Program:
    return Program(_configured(Int8DynamicActivationInt8WeightConfig()), [(torch.randn(2, 64),)])
