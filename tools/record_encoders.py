"""Records what small embedders and classifiers compute, into tests/encoders.

Usage: record_encoders.py [NAME...]     Needs torch, transformers and sentence-transformers.

A file holds a checkpoint's settings, its tensors' shapes, and one call of each method. Weights and
pixels follow from the formula of record_checkpoints.py.
"""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import sentence_transformers.sentence_transformer.modules as modules
import torch
import transformers
from safetensors.torch import load_file, load_model, save_file
from sentence_transformers.cross_encoder.modules import LogitScore

from record_checkpoints import weight
from recording.checkpoints import Settings
from recording.encoders import CASES, Case

FOLDER = Path(__file__).parent.parent / "tests" / "encoders"
WEIGHTS = "model.safetensors"
Inputs = dict[str, torch.Tensor]


def refill(path: Path) -> dict[str, list[int]]:
    shapes = {name: list(tensor.shape) for name, tensor in load_file(path).items()}
    save_file({name: weight(name, shape) for name, shape in shapes.items()}, path)
    return shapes


def texts(case: Case, config: Any) -> Inputs:
    mask = (torch.arange(case.longest) < torch.tensor([[case.longest], [4], [1]])).long()
    mask = mask.flip(1) if case.pads_left else mask
    tokens = torch.randint(4, 12, mask.shape).where(mask.bool(), config.pad_token_id)
    if "text_config" in case.config:
        tokens[:, 0] = torch.tensor([4, 4, 7])
        tokens[:2, 2] = 7
    return {"input_ids": tokens, "attention_mask": mask}


def pixels(case: Case, config: Any) -> Inputs:
    crop = case.files.get("preprocessor_config.json", {}).get("crop_size")
    size = [*crop.values()] if crop else config.image_size
    sides = [size, size] if isinstance(size, int) else size
    return {"pixel_values": weight("pixel_values", [2, config.num_channels, *sides])}


def calls(case: Case, model: Any, layers: list[Any]) -> dict[str, tuple[Inputs, torch.Tensor]]:
    config = model.config
    if "text_config" in case.config:
        words, images = texts(case, config.text_config), pixels(case, config.vision_config)
        given = words
        if config.model_type == "siglip":
            given = {"input_ids": torch.nn.functional.pad(words["input_ids"], (0, 1), value=1)}
        both = model(**given, **images)
        return dict(encode_text=(words, both.text_embeds), encode_image=(images, both.image_embeds))
    inputs = pixels(case, config) if hasattr(config, "patch_size") else texts(case, config)
    if "Classification" in config.architectures[0]:
        if getattr(config, "type_vocab_size", 0) > 1:
            inputs["token_type_ids"] = torch.randint(2, inputs["input_ids"].shape)
        return {"forward": (inputs, model(**inputs).logits)}
    hidden = model.base_model(**inputs).last_hidden_state
    if "pixel_values" in inputs:
        return {"forward": (inputs, hidden[:, 0])}
    if case.modules and case.modules[0][0] == "LogitScore":
        return {"forward": (inputs, layers[0]({"causal_logits": model.lm_head(hidden)})["scores"])}
    if case.files:
        inputs["attention_mask"][2, :3] = 1
        hidden = model(**inputs).last_hidden_state
        inputs["prompt_length"] = torch.tensor([2, 2, 2])
    features = inputs | {"token_embeddings": hidden}
    for layer in layers or [modules.Pooling(hidden.shape[-1], "mean")]:
        features = layer(features)
    return {"forward": (inputs, features["sentence_embedding"])}


def record(case: Case, folder: Path) -> Settings:
    kind = getattr(transformers, case.config["architectures"][0])
    kind(kind.config_class.from_dict(json.loads(json.dumps(case.config)))).save_pretrained(folder)
    (folder / "config.json").write_text(json.dumps(case.config))
    files: dict[str, Any] = {"config.json": case.config} | case.files
    shapes, layers = {WEIGHTS: refill(folder / WEIGHTS)}, []
    for number, (name, settings) in enumerate(case.modules, 1):
        own = folder / str(number)
        own.mkdir()
        (own / "config.json").write_text(json.dumps(settings))
        files[f"{number}/config.json"] = settings
        layer_kind: Any = LogitScore if name == "LogitScore" else getattr(modules, name)
        arguments = layer_kind.load_config(str(own)) if name == "Pooling" else dict(settings)
        if name == "Dense":
            activation = arguments["activation_function"].rsplit(".", 1)[1]
            arguments["activation_function"] = getattr(torch.nn, activation)()
        layers.append(layer_kind(**arguments))
        if layers[-1].state_dict():
            save_file(layers[-1].state_dict(), own / WEIGHTS)
            shapes[f"{number}/{WEIGHTS}"] = refill(own / WEIGHTS)
            load_model(layers[-1], own / WEIGHTS)
    if case.modules:
        names = ["Transformer", *(name for name, _ in case.modules)]
        files["modules.json"] = [
            {"path": str(number or ""), "type": f"sentence_transformers.models.{name}"}
            for number, name in enumerate(names)
        ]
    recorded = {
        method: {
            "inputs": [
                [name, x.shape, [] if x.is_floating_point() else x.flatten().tolist()]
                for name, x in inputs.items()
            ],
            "shape": output.shape,
            "output": [round(value, 4) for value in output.flatten().tolist()],
        }
        for method, (inputs, output) in calls(case, kind.from_pretrained(folder), layers).items()
    }
    return {"files": files, "shapes": shapes, "calls": recorded}


def main() -> None:
    torch.set_grad_enabled(False)
    FOLDER.mkdir(exist_ok=True)
    for name in sys.argv[1:] or CASES:
        torch.manual_seed(0)
        with tempfile.TemporaryDirectory() as folder:
            recorded = record(CASES[name], Path(folder))
        (FOLDER / f"{name}.json").write_text(json.dumps(recorded, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main()
