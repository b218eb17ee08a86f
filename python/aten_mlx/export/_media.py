"""Plans for models that take images or sound."""

import inspect
import json
import os
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import transformers

from aten_mlx.errors import CompileWarning, UnsupportedError
from aten_mlx.export._plan import MOST_IMAGES, MOST_LARGE, Inputs, Method, Plan, described, results
from aten_mlx.export._source import Source

MOST_SECONDS = 30
DEFAULT_SIDE = 2048
RESAMPLING = {"nearest": 0, "lanczos": 1, "bilinear": 2, "bicubic": 3, "box": 4, "hamming": 5}


def images(source: Source, model: Any, size: Sequence[int] | None) -> Plan:
    from PIL import Image

    processor = source.processor(transformers.AutoImageProcessor)
    if not size and getattr(processor, "keep_aspect_ratio", False):
        # The depth models that have this setting turn their sizes into constants when traced.
        size = processor.size["height"], processor.size["width"]
        message = f"images are stretched to {size[1]}x{size[0]}; --image-size sets another shape"
        warnings.warn(message, CompileWarning, stacklevel=1)
    if size:
        processor = source.processor(transformers.AutoImageProcessor, **_resized(processor, *size))
    wide, tall = (
        processor(Image.new("RGB", sides), return_tensors="pt") for sides in [(64, 48), (48, 60)]
    )
    channels, *sides = wide["pixel_values"].shape[1:]
    is_fixed = wide["pixel_values"].shape == tall["pixel_values"].shape
    if size and not (is_fixed and sides == list(size)):
        raise UnsupportedError(f"its image processor cannot give {size[0]} by {size[1]}")

    def batch(count: int, height: int, width: int) -> Inputs:
        inputs = {"pixel_values": _pixels(count, channels, height, width)}
        if "pixel_mask" in wide and "pixel_mask" in inspect.signature(model.forward).parameters:
            inputs["pixel_mask"] = torch.ones(count, height, width, dtype=torch.int64)
            inputs["pixel_mask"][1:, :, width * 3 // 4 :] = 0
        return inputs

    task = "classify" if "ForImageClassification" in type(model).__name__ else None
    example = batch(2, *sides)
    if is_fixed:
        most = MOST_IMAGES if task or model.base_model is model else MOST_LARGE
        bounds = dict.fromkeys(example, {0: most})
        calls = [batch(1, *sides), example]
    else:
        # The processor keeps an image's proportions. The example has a size that it really gives,
        # and the calls smaller ones, which are quicker to compare.
        side = max(dict(processor.size).get("longest_edge") or DEFAULT_SIDE, *sides)
        bounds = {
            name: {0: MOST_LARGE, value.dim() - 2: side, value.dim() - 1: side}
            for name, value in example.items()
        }
        calls = [batch(1, 160, 128), batch(2, 96, 128)]

    def forward(**inputs: Any) -> dict[str, Any]:
        outputs = results(model(**inputs))
        if "pooler_output" in outputs:
            return {"embedding": outputs["pooler_output"].flatten(1)}
        return {"logits": outputs["logits"]} if task else outputs

    if model.base_model is model and "embedding" in forward(**calls[0]):
        task = "embed"
    method = Method(model, forward, example, bounds, calls)
    return Plan({"forward": method}, described(model.config, task))


def _resized(processor: Any, height: int, width: int) -> dict[str, Any]:
    """The settings with which a processor gives this size."""
    if getattr(processor, "crop_pct", None):
        return {"size": {"shortest_edge": height}}
    switches = [
        name for name in ("do_center_crop", "keep_aspect_ratio") if hasattr(processor, name)
    ]
    return {"size": {"height": height, "width": width}, **dict.fromkeys(switches, False)}


def timm_images(source: Source, size: Sequence[int] | None) -> Plan:
    import timm.data

    hub = f"hf-hub:{source.name}" + (f"@{source.revision}" if source.revision else "")
    place = f"local-dir:{source.name}" if os.path.isdir(source.name) else hub
    model = timm.create_model(place, pretrained=True).eval()
    data = timm.data.resolve_model_data_config(model)
    channels, *sides = data["input_size"]
    settings = _timm_settings(data, *(size or sides))
    (source.settings / "preprocessor_config.json").write_text(json.dumps(settings, indent=2) + "\n")

    constants: dict[str, Any] = {"get_task": "classify" if model.num_classes else "embed"}
    labels = model.pretrained_cfg.get("label_names")
    if not labels and (subset := timm.data.infer_imagenet_subset(model)):
        labels = map(timm.data.ImageNetInfo(subset).index_to_description, range(model.num_classes))
    if isinstance(labels, dict):
        labels = [labels.get(str(id), "") for id in range(model.num_classes)]
    if labels and model.num_classes:
        constants["get_labels"] = list(map(str, labels))

    def forward(pixel_values: Any) -> dict[str, Any]:
        return {"logits" if model.num_classes else "embedding": model(pixel_values)}

    calls = [{"pixel_values": _pixels(count, channels, *(size or sides))} for count in (1, 2)]
    method = Method(model, forward, calls[1], {"pixel_values": {0: MOST_IMAGES}}, calls)
    return Plan({"forward": method}, constants)


def _timm_settings(data: dict[str, Any], height: int, width: int) -> dict[str, Any]:
    """timm's transform for evaluation, as an image processor of transformers."""
    scaled = {"height": int(height / data["crop_pct"]), "width": int(width / data["crop_pct"])}
    if data["crop_mode"] == "center" and height == width:
        scaled = {"shortest_edge": scaled["height"]}
    elif data["crop_mode"] != "squash":
        raise UnsupportedError(
            f"preprocessor_config.json cannot say timm's {data['crop_mode']} crop "
            f"to {height} by {width}"
        )
    steps = ("convert_rgb", "resize", "center_crop", "rescale", "normalize")
    return {
        "image_processor_type": "BitImageProcessor",
        **{f"do_{step}": True for step in steps},
        "size": scaled,
        "resample": RESAMPLING[data["interpolation"]],
        "crop_size": {"height": height, "width": width},
        "rescale_factor": 1 / 255,
        "image_mean": list(data["mean"]),
        "image_std": list(data["std"]),
    }


def _pixels(*shape: int) -> Any:
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


def sound(source: Source, model: Any) -> Plan:
    extractor = source.processor(transformers.AutoFeatureExtractor)
    head, rate = type(model).__name__, extractor.sampling_rate
    if head.endswith("ForCTC"):
        source.processor(transformers.AutoTokenizer)

    def batch(*seconds: float) -> Inputs:
        noise = np.random.default_rng(0)
        clips = [noise.normal(0, 0.1, int(rate * it)).astype(np.float32) for it in seconds]
        # Whisper's extractor pads to the one length that its model takes, unless told otherwise.
        padding = {} if hasattr(extractor, "n_samples") else {"padding": True}
        return dict(extractor(clips, sampling_rate=rate, return_tensors="pt", **padding))

    def forward(**inputs: Any) -> dict[str, Any]:
        return results(model(**inputs))

    calls, longest = [batch(0.7), batch(0.5, 0.4)], batch(MOST_SECONDS)
    bounds = {
        name: {axis: most for axis, most in enumerate(longest[name].shape) if most > x.shape[axis]}
        | {0: MOST_LARGE}
        for name, x in calls[1].items()
    }
    task = "classify" if head.endswith(("SequenceClassification", "AudioClassification")) else None
    method = Method(model, forward, batch(2, 1.5), bounds, calls)
    return Plan({"forward": method}, described(model.config, task))
