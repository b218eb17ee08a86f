"""The command's options, as keywords."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict

from aten_mlx.errors import InvalidInputError

Path = str | os.PathLike[str]


class Options(TypedDict, total=False):
    """Each is the option of `aten-mlx compile` with that name; `None` leaves it out."""

    target: str
    revision: str
    default_bound: int
    no_optimize: bool
    no_fallback: bool
    keep_on_cpu: str | Sequence[str]
    kernel: str | Sequence[str]
    metal_kernels: bool
    trust_indices: bool
    # Unlike the other switches, False is an answer: each method keeps its own state.
    share_state: bool
    state_inputs: str | Sequence[str]
    float_activations: bool
    narrow_float64: bool
    unplanned_inputs: bool
    unplanned_outputs: bool
    adapter: Path
    swappable: bool
    task: Literal["chat", "embed", "classify", "tag"]
    llm: bool
    logits: Literal["last", "all"]
    chunk: int
    context: int
    lookahead: int
    vision: bool
    # 448, or "640x480" with the width first.
    image_size: int | str
    quantize: str
    group_size: int
    quantize_embeddings: str
    quantize_layer: Mapping[str, str]
    # "bf16", "f16", "f32", or torch's type of that meaning.
    dtype: Any
    bits: float
    calibrate: bool
    calibration_text: Path
    calibration_audio: Path | Sequence[Path]
    tokenizer: Path


DTYPES = {"torch.bfloat16": "bf16", "torch.float16": "f16", "torch.float32": "f32"}


def arguments(options: Mapping[str, Any]) -> list[str]:
    flags = []
    for name, value in options.items():
        if name not in Options.__annotations__:
            raise InvalidInputError(f"there is no option {name!r}; see aten_mlx.Options")
        flag = "--" + name.replace("_", "-")
        if isinstance(value, Mapping):
            flags += [f"{flag}={key}={item}" for key, item in value.items()]
        elif isinstance(value, list | tuple):
            flags += [f"{flag}={item}" for item in value]
        elif value is True:
            flags.append(flag)
        elif value is False and name == "share_state":
            flags.append(f"{flag}=false")
        elif value is not None and value is not False:
            flags.append(f"{flag}={DTYPES.get(str(value), value) if name == 'dtype' else value}")
    return flags
