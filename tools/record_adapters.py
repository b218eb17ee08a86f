"""Records what PEFT and mlx-lm compute with small adapters, into tests/adapters.

Usage: record_adapters.py [NAME...]     Needs peft, mlx-lm, and what record_quantized.py needs.

NAME.safetensors holds an adapter's tensors. NAME.json holds its settings, the name of its base in
tests/checkpoints, and logits.
"""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import mlx.core as mx
import numpy as np
import peft
import torch
from mlx.utils import tree_flatten
from mlx_lm.tuner.utils import linear_to_lora_layers, load_adapters
from mlx_lm.utils import load_model
from safetensors.torch import load_file, save_file

from record_checkpoints import FOLDER as BASES
from record_checkpoints import conversations, load, weight
from record_quantized import FORMS, read_back
from recording.checkpoints import Settings

FOLDER = BASES.parent / "adapters"
SETTINGS, VOCABULARY = "adapter_config.json", 12
LINEARS = ["q_proj", "k_proj", "o_proj", "up_proj", "down_proj"]
PATTERNS = dict(rank_pattern={"k_proj": 2}, alpha_pattern={r"layers\.1.*_proj": 1, "o_proj": 9})
# The base, which for "llama" has a tied head, and PEFT's settings.
PEFT: dict[str, tuple[str, Settings]] = {
    "plain": ("llama", {}),
    "patterns": ("llama", PATTERNS),
    "rslora": ("llama", dict(use_rslora=True, lora_alpha=1)),
    "dora": ("llama_biases", dict(use_dora=True)),
    "biases": ("llama_biases", dict(lora_bias=True, bias="all")),
    "embedding": ("llama", dict(target_modules=["embed_tokens", "q_proj"])),
    "embedding_dora": ("llama", dict(target_modules=["embed_tokens", "q_proj"], use_dora=True)),
    "embedding_tied": ("llama", dict(target_modules=["embed_tokens"], ensure_weight_tying=True)),
    "head": ("llama", dict(target_modules=["lm_head", "q_proj"])),
    "saved": ("llama", dict(modules_to_save=["embed_tokens", "norm"])),
    "saved_tied": ("llama", dict(modules_to_save=["embed_tokens"], ensure_weight_tying=True)),
    "added_tokens": ("llama", dict(modules_to_save=["embed_tokens", "lm_head"])),
    "added_token_rows": ("llama", dict(trainable_token_indices=[13, 12, 3])),
    "token_rows": ("llama", dict(trainable_token_indices={"embed_tokens": [7, 3]})),
    "gpt2": ("gpt2", dict(target_modules=["c_attn", "c_proj"], fan_in_fan_out=True)),
    "gpt2_dora": ("gpt2", dict(target_modules=["c_proj"], fan_in_fan_out=True, use_dora=True)),
    "wrapped": ("gemma3", {}),
    "granite": ("granite", {}),
    # These have their bases in tests/quantized.
    "on_gptq_act_order": ("gptq_act_order", {}),
    "on_nvfp4": ("nvfp4", dict(use_dora=True)),
    "on_fp8_rows": ("fp8_rows", PATTERNS),
}
KEYS = ["self_attn.q_proj", "mlp.down_proj", "model.embed_tokens"]
MLX: dict[str, tuple[str, str, list[str]]] = {
    "mlx": ("granite", "lora", KEYS),
    "mlx_tied": ("qwen3", "lora", KEYS),
    "mlx_dora": ("granite", "dora", KEYS),
}


def base_in(folder: Path, name: str, is_grown: bool = False) -> Any:
    if name in FORMS:
        return read_back(name)[0]
    base = json.loads((BASES / f"{name}.json").read_text())
    model = load(base["config"], base["shapes"], folder)
    if is_grown:
        model.resize_token_embeddings(VOCABULARY + 2, mean_resizing=False)
    return model


def with_peft(name: str, folder: Path) -> Settings:
    (base, own), is_grown = PEFT[name], name.startswith("added")
    config = peft.LoraConfig(**dict(r=4, lora_alpha=2, target_modules=LINEARS) | own)
    model = peft.get_peft_model(base_in(folder / "base", base, is_grown), config)
    for key, parameter in model.named_parameters():
        if parameter.requires_grad:
            parameter.copy_(weight(key, list(parameter.shape)))
    model.save_pretrained(folder, save_embedding_layers=is_grown or "auto")
    model = peft.PeftModel.from_pretrained(base_in(folder / "base", base, is_grown), folder)
    logits = conversations(
        lambda tokens: model(input_ids=tokens, use_cache=False).logits[0],
        model.config.get_text_config().vocab_size,
    )
    config = json.loads((folder / SETTINGS).read_text()) | {"base_model_name_or_path": None}
    tensors = load_file(folder / "adapter_model.safetensors")
    return dict(base=base, config=config, tensors=tensors, conversations=logits)


def with_mlx(name: str, folder: Path) -> Settings:
    base, kind, keys = MLX[name]
    base_in(folder / "base", base).save_pretrained(folder / "saved")
    parameters = dict(rank=4, scale=0.5, dropout=0.0, keys=keys)
    config = dict(fine_tune_type=kind, num_layers=2, lora_parameters=parameters, iters=1)
    # mlx-lm wants this where transformers 4 has it.
    theta = {"rope_theta": 10000.0}
    model = load_model(folder / "saved", model_config=theta)[0]
    model.freeze()
    linear_to_lora_layers(model, 2, parameters, use_dora=kind == "dora")
    tensors = {
        key: weight(key, list(x.shape)) for key, x in tree_flatten(model.trainable_parameters())
    }
    save_file(tensors, folder / "adapters.safetensors")
    (folder / SETTINGS).write_text(json.dumps(config))
    model = load_adapters(load_model(folder / "saved", model_config=theta)[0], str(folder))
    logits = conversations(lambda tokens: np.array(model(mx.array(tokens.numpy()))[0]), VOCABULARY)
    return dict(base=base, config=config, tensors=tensors, conversations=logits)


def main() -> None:
    for name in sys.argv[1:] or [*PEFT, *MLX]:
        with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
            torch.manual_seed(0)
            recorded = (with_peft if name in PEFT else with_mlx)(name, Path(scratch))
        save_file(recorded.pop("tensors"), FOLDER / f"{name}.safetensors")
        text = json.dumps(recorded | {"shapes": {}}, separators=(",", ":"), sort_keys=True)
        (FOLDER / f"{name}.json").write_text(text + "\n")


if __name__ == "__main__":
    main()
