"""Records what transformers computes for small models that see, into tests/vision.

Usage: record_vision.py [NAME...]     Needs torch, torchvision and transformers.

A file is like those of record_checkpoints.py. Its conversations hold images, whose pixels follow
from the formula for weights. The second parts from the first where that has its second image.
"""

import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers

from record_checkpoints import layout, load, noise, record_named
from recording.checkpoints import Case, Settings
from recording.vision import CASES, FEATURE, WORDS, Sight

FOLDER = Path(__file__).parent.parent / "tests" / "vision"
# A number is so many words, and a text names an image.
CONVERSATIONS: list[list[int | str]] = [[3, "a", 2, "b", 12], [3, "a", 2, 7, "c", "d", 3]]


def pixels(name: str, size: list[int]) -> torch.Tensor:
    return noise(name, 3 * size[0] * size[1]).reshape(3, *size).to(torch.uint8)


def converse(model: Any, sight: Sight, parts: list[int | str]) -> Settings:
    tokens: list[int] = []
    images = {}
    for part in parts:
        if isinstance(part, str):
            images[part] = [len(tokens), len(tokens) + len(sight.tokens)]
            tokens += sight.tokens
        else:
            tokens += (noise(str(part), part) % WORDS).tolist()
    processor = getattr(transformers, sight.processor)(**sight.settings)
    all_pixels = [pixels(name, sight.size) for name in images]
    inputs = dict(processor(all_pixels, return_tensors="pt", **sight.call))
    inputs.pop("num_soft_tokens_per_image", None)
    ids = torch.tensor([tokens])
    if sight.has_types:
        inputs[sight.has_types] = (ids == FEATURE).long()
    logits = model(input_ids=ids, use_cache=False, **inputs).logits[0].tolist()
    logits = [[round(value, 4) for value in row] for row in logits]
    return {"tokens": tokens, "logits": logits, "images": images}


def record(sight: Sight) -> Settings:
    with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
        case = Case(sight.config, has_new_names=sight.has_new_names)
        config, shapes = layout(case, Path(scratch, "random"))
        model = load(config, shapes, Path(scratch, "formula"))
        recorded = [converse(model, sight, parts) for parts in CONVERSATIONS]
    own = {"size": sight.size, "added": sight.added, "processor": sight.settings}
    return {"config": config, "shapes": shapes, "conversations": recorded} | own


def main() -> None:
    record_named(CASES, record, FOLDER)


if __name__ == "__main__":
    main()
