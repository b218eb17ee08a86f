"""Records small GGUF files, MLX folders and Whispers into tests/formats.

Usage: record_formats.py LLAMA_CPP [REGEX]     Needs torch, transformers and mlx-lm.

LLAMA_CPP is a checkout, whose converter and `gguf` package are used. A GGUF model's weights are
exact in Q8_0, so its answers are transformers' for the original. An MLX folder's are mlx-lm's.
"""

import importlib
import json
import lzma
import math
import re
import sys
import tempfile
from pathlib import Path
from typing import Any

import mlx.core as mx
import numpy as np
import torch
import transformers
from mlx_lm import utils
from safetensors.torch import load_file, save_file

import record_checkpoints as original
from recording.checkpoints import Case, Settings
from recording.formats import GGUF, MLX

FOLDER = Path(__file__).parent.parent / "tests" / "formats"
# For each, the settings of the model and of its features that differ from the first's.
WHISPERS: dict[str, tuple[Settings, Settings]] = {
    "whisper": ({}, {}),
    "whisper-turbo": (
        dict(num_mel_bins=128, encoder_layers=3, decoder_layers=1),
        dict(feature_size=128),
    ),
    "whisper-frames": (
        dict(max_source_positions=38),
        dict(n_fft=512, hop_length=210, padding_value=0.25),
    ),
}
OTHERS = ["blocks", *WHISPERS]
BLOCKS = ["Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "MXFP4", "IQ4_NL", "IQ4_XS"]
BLOCKS += ["Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K"]


def weight(name: str, shape: list[int]) -> torch.Tensor:
    """Matrices take few values, so they compress well, and each 32 have the same greatest."""
    if len(shape) < 2 or shape[-1] % 32 or name.endswith(("_blocks", "_scales")):
        return original.weight(name, shape)
    codes = original.noise(name, math.prod(shape)).reshape(-1, 32) // 64 * 40 - 60
    codes[:, 0] = 127 * codes[:, 0].sign()
    return codes.reshape(shape) / 512


def keep(name: str, config: Settings, data: Path, answer: Any) -> None:
    (FOLDER / f"{name}.xz").write_bytes(lzma.compress(data.read_bytes()))
    record = {"config": config, "shapes": {}, "conversations": original.conversations(answer, 12)}
    (FOLDER / f"{name}.json").write_text(json.dumps(record, separators=(",", ":")) + "\n")


def source(config: Settings, folder: Path) -> Any:
    """Writes the checkpoint into `folder`, and gives transformers' model of it."""
    case = Case(config, is_resaved=True, has_new_names=config["model_type"] == "qwen3_5_moe")
    saved, shapes = original.layout(case, folder / "random")
    model = original.load(config, shapes, folder / "plain", weight)
    tensors = {name: weight(name, shape) for name, shape in shapes.items()}
    original.write(folder, config | {"architectures": saved["architectures"]}, tensors)
    return model


def record_gguf(name: str, config: Settings, folder: Path) -> None:
    gguf, conversion = map(importlib.import_module, ["gguf", "conversion"])
    model = source(config, folder)
    vocabulary = {"model": {"vocab": list(range(12))}, "added_tokens": []}
    (folder / "tokenizer.json").write_text(json.dumps(vocabulary))
    settings = conversion.ModelBase.load_hparams(folder, False)
    # The converter reads these where transformers 4 and the published models have them.
    settings.get("text_config", settings).update(config.get("text_config", {}))
    settings |= {key: value for key, value in config.items() if key != "text_config"}
    kind = conversion.get_model_class(settings["architectures"][0])
    path = folder / "model.gguf"
    converter = kind(
        folder, gguf.LlamaFileType.MOSTLY_Q8_0, path, hparams=settings, model_name=name
    )
    inner = getattr(converter, "impl", converter)
    inner.set_vocab = lambda: (inner._set_vocab_none(), inner.gguf_writer.add_vocab_size(12))
    converter.write()
    keep(f"gguf-{name}", {}, path, lambda tokens: model(tokens, use_cache=False).logits[0])


def record_mlx(name: str, config: Settings, options: Settings, folder: Path) -> None:
    source(config, folder)
    model, saved = utils.load_model(folder)
    model, saved = utils.quantize_model(model, saved, **options)
    utils.save_model(folder / "mlx", model)
    utils.save_config(saved, folder / "mlx" / "config.json")
    model = utils.dequantize_model(utils.load_model(folder / "mlx")[0])
    model.set_dtype(mx.float32)
    saved = json.loads((folder / "mlx" / "config.json").read_text())
    weights = folder / "mlx" / "model.safetensors"
    keep(f"mlx-{name}", saved, weights, lambda tokens: model(mx.array(tokens.numpy()))[0])


def record_blocks() -> None:
    """Random bytes as two rows of each type, and the values that the `gguf` package reads."""
    gguf, tensors = importlib.import_module("gguf"), {}
    for name in BLOCKS:
        kind = gguf.GGMLQuantizationType[name]
        count, size = gguf.GGML_QUANT_SIZES[kind]
        random = np.random.default_rng(kind.value)
        blocks = random.integers(0, 256, (200_000, size), np.uint8)
        with np.errstate(all="ignore"):
            greatest = np.abs(gguf.dequantize(blocks, kind)).max(-1)
        blocks = blocks[(greatest > 0.5) & (greatest < 4)][: 512 // count].reshape(2, -1)
        tensors[f"{name}.{kind.value}.blocks"] = torch.tensor(blocks)
        tensors[f"{name}.{kind.value}.values"] = torch.tensor(gguf.dequantize(blocks, kind))
    save_file(tensors, FOLDER / "blocks.safetensors")


def record_whisper(name: str, folder: Path) -> None:
    """Each conversation hears a chirp of another length, as in the Rust test."""
    sizes: Settings = dict(
        vocab_size=12, d_model=64, max_source_positions=50, max_target_positions=28
    )
    for side in ["encoder", "decoder"]:
        sizes |= {f"{side}_layers": 2, f"{side}_attention_heads": 2, f"{side}_ffn_dim": 64}
    sizes |= WHISPERS[name][0]
    tokens: Settings = dict(
        pad_token_id=0, bos_token_id=1, eos_token_id=2, decoder_start_token_id=3
    )
    kind = transformers.WhisperForConditionalGeneration
    kind(transformers.WhisperConfig(**sizes | tokens, begin_suppress_tokens=None)).save_pretrained(
        folder
    )
    config = json.loads((folder / "config.json").read_text())
    shapes = {name: list(x.shape) for name, x in load_file(folder / "model.safetensors").items()}
    original.write(folder, config, {name: original.weight(name, shapes[name]) for name in shapes})
    model = kind.from_pretrained(folder)
    hear = transformers.WhisperFeatureExtractor(chunk_length=1, **WHISPERS[name][1])

    def answer(tokens: torch.Tensor) -> Any:
        chirp = np.sin(np.arange(tokens.shape[1] * 500 + 2000) ** 2 / 12000) / 2
        features = hear(chirp, sampling_rate=16000, return_tensors="pt").input_features
        return model(features, decoder_input_ids=tokens).logits[0]

    record = {
        "config": config,
        "shapes": shapes,
        "conversations": original.conversations(answer, 12),
    }
    (FOLDER / f"{name}.json").write_text(json.dumps(record, separators=(",", ":")) + "\n")


def main() -> None:
    checkout, only = Path(sys.argv[1]), "".join(sys.argv[2:3])
    sys.path[:0] = [str(checkout), str(checkout / "gguf-py")]
    FOLDER.mkdir(exist_ok=True)
    torch.set_grad_enabled(False)
    for name in [f"gguf-{name}" for name in GGUF] + [f"mlx-{name}" for name in MLX] + OTHERS:
        kind, _, family = name.partition("-")
        with tempfile.TemporaryDirectory() as scratch:
            if not re.search(only, name):
                continue
            if kind == "gguf":
                record_gguf(family, GGUF[family], Path(scratch))
            elif kind == "mlx":
                record_mlx(family, *MLX[family], Path(scratch))
            elif kind == "whisper":
                record_whisper(name, Path(scratch))
            else:
                record_blocks()


if __name__ == "__main__":
    main()
