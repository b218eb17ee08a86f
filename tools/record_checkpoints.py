"""Records what transformers computes for small checkpoints, into tests/checkpoints.

Usage: record_checkpoints.py [NAME...]     Needs torch and transformers.

A file holds a configuration, its tensors' shapes, and the logits of two conversations. The weights
follow from a formula that tests/all/checkpoints/fixture.rs has too.
"""

import json
import math
import sys
import tempfile
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import torch
import transformers
from safetensors.torch import load_file, save_file
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

from recording.checkpoints import CASES, Case, Settings

FOLDER = Path(__file__).parent.parent / "tests" / "checkpoints"
LENGTHS = [28, 4]
Shapes = dict[str, list[int]]
T = TypeVar("T")


def noise(name: str, count: int) -> torch.Tensor:
    """Bytes that depend on the name."""
    x = (torch.arange(count) * 40503 + zlib.crc32(name.encode())) % 2**31
    for _ in range(2):
        x = (x ^ x >> 15) * 1103515245 % 2**31
    return x >> 23


def weight(name: str, shape: list[int]) -> torch.Tensor:
    """Exact in half precision too. Factors stay away from 0 and 1, and states decay slowly."""
    byte = noise(name, math.prod(shape)).reshape(shape)
    if name.endswith("_blocks"):
        return byte.to(torch.uint8)
    if name.endswith("_scales"):
        return (121 + byte % 3).to(torch.uint8)
    is_factor = len(shape) == 1 and not name.endswith("bias")
    centre = 1.5 if name.endswith("put_max") else 0.75 * is_factor
    return (byte // 4 - 32) / 128 + (-1.5 if name.endswith(("A_log", "put_min")) else centre)


def write(folder: Path, config: Settings, tensors: dict[str, torch.Tensor]) -> None:
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    save_file(tensors, folder / "model.safetensors")


def loader(config: Settings) -> Any:
    is_wrapped = "vision_config" in config
    return getattr(transformers, f"AutoModelFor{'ImageTextToText' if is_wrapped else 'CausalLM'}")


def unquantized(config: Settings) -> Settings:
    return {key: value for key, value in config.items() if key != "quantization_config"}


def layout(case: Case, folder: Path) -> tuple[Settings, Shapes]:
    """The configuration, and the tensors that transformers saves for it."""
    write(folder, unquantized(case.config), {})
    model = loader(case.config).from_config(transformers.AutoConfig.from_pretrained(folder))
    model.save_pretrained(folder, save_original_format=not case.has_new_names)
    shapes = {name: list(x.shape) for name, x in load_file(folder / "model.safetensors").items()}
    if "quantization_config" in case.config:
        for name in [name for name in shapes if name.endswith("_proj")]:
            count, width, rows = shapes.pop(name)
            shapes[f"{name}_scales"] = [count, rows, width // 32]
            shapes[f"{name}_blocks"] = [count, rows, width // 32, 16]
    saved = json.loads((folder / "config.json").read_text())
    return saved if case.is_resaved else case.config, shapes


def load(config: Settings, shapes: Shapes, folder: Path, values: Any = weight) -> Any:
    tensors = {name: values(name, shape) for name, shape in shapes.items()}
    for name in [name.removesuffix("_blocks") for name in shapes if name.endswith("_blocks")]:
        packed = tensors.pop(f"{name}_blocks"), tensors.pop(f"{name}_scales")
        tensors[name] = convert_moe_packed_tensors(*packed, dtype=torch.float32).contiguous()
    write(folder, unquantized(config), tensors)
    model, info = loader(config).from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
    )
    assert not info["missing_keys"] and not info["unexpected_keys"], info
    return model


def conversations(answer: Any, vocabulary: int) -> list[Settings]:
    """`answer` gives the logits of a batch of one conversation."""
    recorded = []
    for length in LENGTHS:
        tokens = noise(str(length), length) % vocabulary
        logits = [[round(value, 4) for value in row] for row in answer(tokens[None]).tolist()]
        recorded.append({"tokens": tokens.tolist(), "logits": logits})
    return recorded


def record(case: Case) -> Settings:
    with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
        config, shapes = layout(case, Path(scratch, "random"))
        model = load(config, shapes, Path(scratch, "formula"))
        size = model.config.get_text_config().vocab_size
        recorded = conversations(lambda tokens: model(tokens, use_cache=False).logits[0], size)
    return {"config": config, "shapes": shapes, "conversations": recorded}


def record_named(cases: Mapping[str, T], record: Callable[[T], Settings], folder: Path) -> None:
    """Writes a file for each case that the command line names, or else for all."""
    for name in sys.argv[1:] or cases:
        text = json.dumps(record(cases[name]), separators=(",", ":"))
        (folder / f"{name}.json").write_text(text + "\n")


def main() -> None:
    record_named(CASES, record, FOLDER)


if __name__ == "__main__":
    main()
