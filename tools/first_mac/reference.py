"""Eager PyTorch's answers, on the CPU."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from safetensors.torch import save_file

from .common import GROUP_SIZE, TORCH_DTYPES

# A position, and the tokens that start there.
Call = tuple[int, list[int]]


def chat_model(folder: Path, dtype: str = "f32") -> Any:
    transformers.logging.disable_progress_bar()
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=TORCH_DTYPES[dtype])


@torch.no_grad()
def last_logits(model: Any, calls: list[Call]) -> np.ndarray:
    """A row for each call. There is no cache: a text is run whole before a call goes back in it."""
    rows: list[Any] = []
    text: list[int] = []
    ends: list[int] = []
    for position, tokens in [*calls, (0, [])]:
        if position < len(text):
            rows.append(model(torch.tensor([text]), use_cache=False).logits[0, ends].float())
            ends = []
        text = text[:position] + tokens
        ends.append(len(text) - 1)
    return torch.cat(rows).numpy()


def picks(folder: Path, prompt: list[int], fed: list[int]) -> list[int]:
    """The likeliest token after the prompt, and after each token that is then fed."""
    steps = [(position, [token]) for position, token in enumerate(fed, len(prompt))]
    return list(last_logits(chat_model(folder), [(0, prompt), *steps]).argmax(1))


@torch.no_grad()
def round_to_4_bits(model: Any, folder: Path) -> None:
    """Rounds the model's matrices in place, and saves their codes as an MLX checkpoint."""
    layers = (torch.nn.Linear, torch.nn.Embedding)
    matrices = {id(layer.weight) for layer in model.modules() if isinstance(layer, layers)}
    tensors = {}
    for name, weight in model.named_parameters():
        tensors[name] = weight.data
        if id(weight) not in matrices or weight.shape[1] % GROUP_SIZE:
            continue
        groups = weight.unflatten(1, (-1, GROUP_SIZE))
        biases = groups.amin(2, keepdim=True)
        scales = ((groups.amax(2, keepdim=True) - biases) / 15).clamp(min=1e-8)
        codes = ((groups - biases) / scales).round()
        weight.copy_((codes * scales + biases).flatten(1))
        nibbles = codes.flatten(1).to(torch.uint8)
        tensors[name] = (nibbles[:, ::2] | nibbles[:, 1::2] << 4).view(torch.uint32)
        layer = name.removesuffix("weight")
        tensors |= {f"{layer}scales": scales.squeeze(2), f"{layer}biases": biases.squeeze(2)}
    model.config.save_pretrained(folder)
    config = json.loads((folder / "config.json").read_text())
    config["quantization"] = {"bits": 4, "group_size": GROUP_SIZE}
    (folder / "config.json").write_text(json.dumps(config))
    save_file(tensors, folder / "model.safetensors", metadata={"format": "mlx"})


@torch.no_grad()
def embeddings(folder: Path, texts: list[str]) -> tuple[list[np.ndarray], np.ndarray]:
    """The padded inputs, and the texts' mean vectors at length 1."""
    transformers.logging.disable_progress_bar()
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    batch = tokenizer(texts, padding=True, return_tensors="pt")
    ids, mask = batch["input_ids"], batch["attention_mask"]
    states = transformers.AutoModel.from_pretrained(folder)(ids, mask).last_hidden_state
    vectors = torch.nn.functional.normalize((states * mask[..., None]).sum(1))
    return [ids.numpy(), mask.numpy()], vectors.numpy()
