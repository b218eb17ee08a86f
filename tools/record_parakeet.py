"""Records what small Parakeet models compute, into tests/parakeet.

Usage: record_parakeet.py     Needs torch and transformers.

A file holds a checkpoint's settings, its tensors' shapes and gains, and what comes of sounds of
several lengths. Weights and samples follow from the formula of record_checkpoints.py.
"""

import json
from pathlib import Path
from typing import Any

import torch
import transformers

from record_checkpoints import weight
from recording.checkpoints import Settings

FOLDER = Path(__file__).parent.parent / "tests" / "parakeet"
BLANK = 11
ENCODER = dict(
    hidden_size=16,
    num_hidden_layers=2,
    num_attention_heads=2,
    intermediate_size=24,
    subsampling_conv_channels=6,
    num_mel_bins=16,
)
CASES: dict[str, Settings] = {
    "ctc": {
        "config.json": dict(
            architectures=["ParakeetForCTC"],
            model_type="parakeet_ctc",
            vocab_size=12,
            pad_token_id=BLANK,
            encoder_config=ENCODER,
        ),
        "preprocessor_config.json": dict(feature_size=16),
    },
    "tdt": {
        "config.json": dict(
            architectures=["ParakeetForTDT"],
            model_type="parakeet_tdt",
            vocab_size=12,
            blank_token_id=BLANK,
            decoder_hidden_size=20,
            encoder_config=ENCODER
            | dict(attention_bias=False, convolution_bias=False, scale_input=False)
            | dict(subsampling_factor=4, conv_kernel_size=5),
        ),
        "preprocessor_config.json": dict(
            feature_size=16, n_fft=256, win_length=201, hop_length=200, preemphasis=None
        ),
    },
}
TOKENS = [BLANK, 3, 0, 7, 7, 5]


def gain(name: str) -> float:
    """Without it, biases drown the sound."""
    if name.endswith(("bias", "running_mean")):
        return 1 / 32
    return 4.0 if "subsampling.layers" in name or name.startswith(("decoder.", "joint.")) else 1.0


def rounded(x: torch.Tensor) -> list[float]:
    return [round(value, 4) for value in x.flatten().tolist()]


def collapse(model: Any, inputs: Any) -> list[int]:
    tokens = model.generate(**inputs)[0].unique_consecutive().tolist()
    return [token for token in tokens if token != BLANK]


def transduce(model: Any, inputs: Any) -> list[int] | None:
    """None if it stays too long at a position, which only transformers allows."""
    durations = list(range(BLANK + 1, model.joint.head.out_features))
    found = model.generate(**inputs, decoder_start_token_id=BLANK, suppress_tokens=durations)
    if "0" * 10 in "".join(map(str, found.durations[0].tolist())):
        return None
    return [token for token in found.sequences[0].tolist() if token != BLANK]


def hear(model: Any, extractor: Any, length: int) -> Settings:
    inputs = extractor(weight("samples.bias", [length]), sampling_rate=16000, return_tensors="pt")
    heard = model.encoder(**inputs)
    is_ctc = hasattr(model, "ctc_head")
    head = model.ctc_head if is_ctc else model.encoder_projector
    encoded = head(heard.last_hidden_state)[heard.attention_mask.bool()]
    tokens = collapse(model, inputs) if is_ctc else transduce(model, inputs)
    return {"samples": length, "encoded": rounded(encoded), "tokens": tokens}


def decode(model: Any) -> Settings:
    """The decoder's output after each token, and the joint's choices at made-up positions."""
    decoded = model.decoder(torch.tensor([TOKENS]))[0]
    logits = model.joint(decoded, 8 * weight("encoded", list(decoded.shape)))
    parts = logits.split([model.config.vocab_size, len(model.config.durations)], -1)
    choices = torch.stack([part.argmax(-1) for part in parts], -1).tolist()
    return {"steps": list(zip(TOKENS, map(rounded, decoded), choices, strict=True))}


def record(files: Settings) -> Settings:
    config = files["config.json"]
    kind = getattr(transformers, config["architectures"][0])
    model = kind(kind.config_class.from_dict(json.loads(json.dumps(config)))).eval()
    shapes = {name: list(x.shape) for name, x in model.state_dict().items() if x.dim()}
    tensors = {name: gain(name) * weight(name, shape) for name, shape in shapes.items()}
    model.load_state_dict(tensors, strict=False)
    extractor = transformers.ParakeetFeatureExtractor(**files["preprocessor_config.json"])
    sounds = [hear(model, extractor, length) for length in (700, 1280, 1441, 4000, 19999)]
    steps = decode(model) if hasattr(model, "joint") else {"steps": []}
    formulas = {name: (shape, gain(name)) for name, shape in shapes.items()}
    return {"files": files, "tensors": formulas, "sounds": sounds} | steps


def main() -> None:
    torch.set_grad_enabled(False)
    FOLDER.mkdir(exist_ok=True)
    for name, files in CASES.items():
        text = json.dumps(record(files), separators=(",", ":"))
        (FOLDER / f"{name}.json").write_text(text + "\n")


if __name__ == "__main__":
    main()
