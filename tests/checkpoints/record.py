"""Records what transformers computes for two tiny decoders, for the test of `export_llama`.

Each file has the config, the weights' names and shapes, some tokens and their logits. The weights
follow from a formula that the test has too.
"""

import json
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM

TOKENS = [3, 9, 14, 7, 1, 12]
COMMON = {
    "vocab_size": 16,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
}
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}
MODELS: dict[str, dict[str, Any]] = {
    "llama": {"attention_bias": True, "rope_parameters": LLAMA3_ROPE},
    "qwen3": {"head_dim": 32, "tie_word_embeddings": True},
}


def main() -> None:
    for name, settings in MODELS.items():
        config = AutoConfig.for_model(name, **COMMON, **settings)
        model = AutoModelForCausalLM.from_config(config).eval()
        shapes = []
        for seed, (key, weight) in enumerate(model.named_parameters()):
            i = torch.arange(weight.numel()).reshape(weight.shape)
            weight.data = (i * i + 7 * seed * i + seed) % 251 / 256 - 0.5
            shapes.append((key, list(weight.shape)))
        logits = model(torch.tensor([TOKENS])).logits[0].tolist()
        recorded = {
            "config": config.to_diff_dict(),
            "shapes": shapes,
            "tokens": TOKENS,
            "logits": [[round(value, 6) for value in row] for row in logits],
        }
        Path(__file__).with_name(f"{name}.json").write_text(json.dumps(recorded) + "\n")


if __name__ == "__main__":
    main()
