"""Records small checkpoints in other runtimes' quantised forms, into tests/quantized.

Usage: record_quantized.py [NAME...]
Needs torch, transformers, autoawq, auto-gptq, bitsandbytes, compressed-tensors and nvidia-modelopt.

NAME.safetensors holds the quantised layers, and NAME.json the rest, as record_checkpoints.py does.
The logits are transformers' for the values that each form's own library reads from those layers.
"""

import json
import re
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from importlib import metadata, util
from pathlib import Path
from typing import Any

import bitsandbytes.functional as bnb
import torch
from compressed_tensors import quantization as ct
from compressed_tensors.compressors import BaseCompressor
from compressed_tensors.compressors.nvfp4.helpers import unpack_fp4_from_uint8
from safetensors.torch import save_file
from torch import Tensor
from transformers.integrations.finegrained_fp8 import Fp8Dequantize

from record_checkpoints import Shapes, conversations, layout, load, weight
from recording.checkpoints import Case, Settings, text

FOLDER = Path(__file__).parent.parent / "tests" / "quantized"
FP8 = torch.float8_e4m3fn
# A layer's tensors, and the weight that they stand for.
Packed = tuple[dict[str, Tensor], Tensor]
Form = Callable[[Tensor], Packed]


def module(package: str, file: str) -> Any:
    """One file of a package whose import needs a GPU."""
    spec = util.spec_from_file_location(
        package, str(metadata.distribution(package).locate_file(file))
    )
    assert spec and spec.loader
    loaded = util.module_from_spec(spec)
    spec.loader.exec_module(loaded)
    return loaded


def words(*shape: int) -> Tensor:
    return torch.randint(-(2**31), 2**31, shape).int()


def awq(w: Tensor, group: int = 32) -> Packed:
    rows, width = w.shape
    codes, zeros = words(width, rows // 8), words(width // group, rows // 8)
    scales = (torch.rand(width // group, rows) / 40).half()
    read = module("autoawq", "awq/utils/packing_utils.py").dequantize_gemm
    return dict(qweight=codes, qzeros=zeros, scales=scales), read(
        codes, zeros, scales.float(), 4, group
    ).T


def gptq(w: Tensor, bits: int = 4, shuffles: bool = False) -> Packed:
    rows, width = w.shape
    kind = module("auto-gptq", "auto_gptq/nn_modules/qlinear/qlinear_cuda.py").QuantLinear
    layer, dense = (
        kind(bits, 32, width, rows, False, weight_dtype=torch.float32),
        torch.nn.Linear(width, rows, False),
    )
    groups = (torch.randperm(width) if shuffles else torch.arange(width)).int() // 32
    scales = ((1 + torch.rand(rows, width // 32)) / 2**bits).half().float()
    dense.weight.data = w
    layer.pack(dense, scales, 2 ** (bits - 1) + torch.randint(-1, 1, scales.shape).float(), groups)
    tensors = {name: getattr(layer, name) for name in ["qweight", "qzeros", "scales", "g_idx"]}
    layer.scales = layer.scales.float()
    return tensors, layer(torch.eye(width)).T


def compressed(w: Tensor, form: str, **settings: Any) -> Packed:
    args = ct.QuantizationArgs(**settings)
    scheme = ct.QuantizationScheme(targets=["Linear"], weights=args)
    peaks = w.abs().unflatten(1, (-1, args.group_size or w.shape[1])).amax(2)
    peaks = peaks * (1 + torch.rand_like(peaks))
    state = {"weight": w, "weight_scale": peaks / 2 ** (args.num_bits - 1)}
    if args.type == "float":
        state["weight_scale"] = peaks / 448
    if args.strategy == "tensor_group":
        state |= {
            "weight_scale": (peaks * 500 / 6).to(FP8).float(),
            "weight_global_scale": torch.tensor([500.0]),
        }
    if not args.symmetric:
        state["weight_zero_point"] = torch.randint(-2, 3, peaks.shape, dtype=torch.int8)
    compressor = BaseCompressor.get_value_from_registry(form)
    tensors = compressor.compress(state, scheme)
    if args.strategy == "tensor_group":  # Its own reader would round to bfloat16.
        codes = unpack_fp4_from_uint8(tensors["weight_packed"], *w.shape, dtype=torch.float32)
        return tensors, ct.dequantize(
            codes, state["weight_scale"], args=args, global_scale=state["weight_global_scale"]
        )
    return tensors, compressor.decompress(dict(tensors), scheme)["weight"].float()


def fp8(
    w: Tensor, grid: tuple[int, ...], name: str = "weight_scale_inv", powers: bool = False
) -> Packed:
    scales = torch.exp2(-torch.randint(8, 11, grid).float() + (0 if powers else torch.rand(grid)))
    codes = (w * 600).to(FP8)
    values = Fp8Dequantize(None)._dequantize_one(codes, scales, torch.float32)
    return {"weight": codes, name: scales, "input_scale": torch.tensor(0.1)}, values


def nvfp4(w: Tensor) -> Packed:
    from modelopt.torch.quantization.qtensor import NVFP4QTensor

    codes, scales, whole = NVFP4QTensor.quantize(w * (1 + torch.rand(())), 16)
    values = codes.dequantize(torch.float32, scale=scales, double_scale=whole, block_sizes={-1: 16})
    return dict(weight=codes._quantized_data, weight_scale=scales, weight_scale_2=whole), values


def bnb4(w: Tensor, kind: str, nested: bool) -> Packed:
    codes, state = bnb.quantize_4bit(w, quant_type=kind, compress_statistics=nested)
    parts = {f"weight.{name}": x.clone() for name, x in state.as_dict(packed=True).items()}
    return {"weight": codes} | parts, bnb.dequantize_4bit(codes, state)


def bnb8(w: Tensor) -> Packed:
    codes, peaks, _ = bnb.int8_vectorwise_quant(w.half())
    tensors = dict(weight=codes, SCB=peaks, weight_format=torch.tensor(0, dtype=torch.uint8))
    return tensors, bnb.int8_vectorwise_dequant(codes, peaks)


def method(name: str, **settings: Any) -> Settings:
    return {"quant_method": name} | settings


CT = method("compressed-tensors", quantization_status="compressed")
GROUPS: Settings = dict(form="pack-quantized", num_bits=4, strategy="group", group_size=32)
ROWS: Settings = dict(num_bits=8, strategy="channel")
FORMS: dict[str, tuple[Settings, Form]] = {
    "awq": (method("awq", bits=4, version="gemm"), awq),
    "awq_small_groups": (method("awq", bits=4, version="GEMM"), partial(awq, group=16)),
    "gptq": (method("gptq", bits=4), gptq),
    "gptq_3_bits": (method("gptq", bits=3), partial(gptq, bits=3)),
    "gptq_act_order": (method("gptq", bits=4, desc_act=True), partial(gptq, shuffles=True)),
    "gptq_experts": (method("gptq", bits=4), gptq),
    "compressed_int4": (CT, partial(compressed, **GROUPS)),
    "compressed_int4_zeros": (CT, partial(compressed, **GROUPS, symmetric=False)),
    "compressed_int8": (CT, partial(compressed, form="int-quantized", **ROWS)),
    "compressed_fp8": (CT, partial(compressed, form="float-quantized", type="float", **ROWS)),
    "compressed_nvfp4": (
        CT,
        partial(
            compressed,
            form="nvfp4-pack-quantized",
            type="float",
            num_bits=4,
            strategy="tensor_group",
            group_size=16,
        ),
    ),
    "fp8_tensor": (method("fp8"), partial(fp8, grid=())),
    "fp8_tensor_experts": (method("modelopt"), partial(fp8, grid=(), name="weight_scale")),
    "fp8_rows": (method("fbgemm_fp8"), lambda w: fp8(w, (len(w), 1), "weight_scale")),
    "fp8_blocks": (method("fp8", weight_block_size=[32, 32]), lambda w: fp8(w, (len(w) // 32, 2))),
    "fp8_block_powers": (method("fp8"), partial(fp8, grid=(2, 2), powers=True)),
    "nvfp4": (method("modelopt", quant_algo="NVFP4"), nvfp4),
    "nvfp4_experts": (method("modelopt", quant_algo="NVFP4"), nvfp4),
    "bitsandbytes_int8": (method("bitsandbytes", load_in_8bit=True), bnb8),
    "bitsandbytes_nf4": (
        method("bitsandbytes", load_in_4bit=True),
        partial(bnb4, kind="nf4", nested=True),
    ),
    "bitsandbytes_fp4": (
        method("bitsandbytes", load_in_4bit=True),
        partial(bnb4, kind="fp4", nested=False),
    ),
}
DENSE = text("llama"), r"layers\.0\.self_attn\.[qk]_proj"
MIXTURE = (
    text(
        "qwen3_moe",
        num_experts=2,
        num_experts_per_tok=1,
        moe_intermediate_size=32,
        mlp_only_layers=[0],
    ),
    r"experts\.",
)


def read_back(name: str) -> tuple[Any, Shapes, dict[str, Packed]]:
    """The model that the form stands for, its tensors' shapes, and its quantised layers."""
    (_, form), (config, layers) = FORMS[name], MIXTURE if "experts" in name else DENSE
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
        _, shapes = layout(Case(config), Path(scratch, "random"))
        packed = {
            key: form(weight(key, shape)) for key, shape in shapes.items() if re.search(layers, key)
        }

        def values(key: str, shape: list[int]) -> Tensor:
            return packed[key][1].contiguous() if key in packed else weight(key, shape)

        return load(config, shapes, Path(scratch, "formula"), values), shapes, packed


def record(name: str) -> None:
    (settings, _), (config, _) = FORMS[name], MIXTURE if "experts" in name else DENSE
    model, shapes, packed = read_back(name)
    recorded = conversations(lambda tokens: model(tokens).logits[0], config["vocab_size"])
    tensors = {
        key.removesuffix("weight") + part: x.contiguous()
        for key, (parts, _) in packed.items()
        for part, x in parts.items()
    }
    save_file(tensors, FOLDER / f"{name}.safetensors")
    rest = {key: shape for key, shape in shapes.items() if key not in packed}
    fixture = dict(
        config=config | {"quantization_config": settings}, shapes=rest, conversations=recorded
    )
    (FOLDER / f"{name}.json").write_text(json.dumps(fixture, separators=(",", ":")) + "\n")


def main() -> None:
    for name in sys.argv[1:] or FORMS:
        record(name)


if __name__ == "__main__":
    main()
