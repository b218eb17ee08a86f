"""Exports a chat model from Hugging Face, with a key-value cache, for the `generate` example.

Writes FOLDER/model.pt2, and FOLDER/tokens.json so that the Rust side needs no tokenizer.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, GenerationConfig
from transformers.convert_slow_tokenizer import bytes_to_unicode
from transformers.integrations.executorch import TorchExportableModuleWithStaticCache


def export(name: str, context: int) -> torch.export.ExportedProgram:
    """The program takes tokens `[1, n]` and their positions `[n]`, and gives logits."""
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()
    model.config.use_cache = True
    model.generation_config = GenerationConfig(
        use_cache=True,
        cache_implementation="static",
        max_length=context,
        cache_config={"batch_size": 1, "max_cache_len": context},
    )
    length = torch.export.Dim("length", max=context - 1)
    with torch.no_grad():
        return torch.export.export(
            TorchExportableModuleWithStaticCache(model),
            (),
            {"input_ids": torch.ones(1, 3, dtype=torch.long), "cache_position": torch.arange(3)},
            dynamic_shapes={"input_ids": {1: length}, "cache_position": {0: length}},
            strict=True,
        )


def tokens(name: str, prompt: str) -> dict[str, Any]:
    """The prompt's ids, and the bytes of every token of a byte-level vocabulary."""
    tokenizer = AutoTokenizer.from_pretrained(name)
    chat = [{"role": "user", "content": prompt}]
    encoded = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_dict=True)
    byte_of = {letter: [byte] for byte, letter in bytes_to_unicode().items()}
    vocabulary = [
        [byte for letter in token for byte in byte_of.get(letter, letter.encode())]
        for token in tokenizer.convert_ids_to_tokens(range(len(tokenizer)))
    ]
    return {"prompt": encoded["input_ids"], "end": tokenizer.eos_token_id, "vocabulary": vocabulary}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--prompt", default="What is the capital of France?")
    parser.add_argument("--context", type=int, default=256, help="the cache's size in tokens")
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    described = tokens(args.model, args.prompt) | {"context": args.context}
    (args.folder / "tokens.json").write_text(json.dumps(described))
    torch.export.save(export(args.model, args.context), args.folder / "model.pt2")


if __name__ == "__main__":
    main()
