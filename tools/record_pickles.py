"""Writes the "llama" fixture's weights as torch.save does, into tests/pickled. Needs torch."""

import io
import json
import lzma
from collections import OrderedDict
from typing import Any

import torch

from record_checkpoints import FOLDER, weight


class Intruder:
    def __reduce__(self) -> Any:
        return print, ("code ran",)


def save(name: str, value: Any, is_zip: bool = True) -> None:
    saved = io.BytesIO()
    torch.save(value, saved, _use_new_zipfile_serialization=is_zip)
    (FOLDER.parent / "pickled" / f"{name}.bin.xz").write_bytes(lzma.compress(saved.getvalue()))


def main() -> None:
    shapes = json.loads((FOLDER / "llama.json").read_text())["shapes"]
    tensors = OrderedDict((name, weight(name, shape).half()) for name, shape in shapes.items())
    tensors["lm_head.weight"] = tensors["model.embed_tokens.weight"]
    first = {name: x for name, x in tensors.items() if "layers.0" not in name}
    save("zipped", first)
    save("before_zips", OrderedDict((k, x) for k, x in tensors.items() if k not in first), False)
    save("code", {"model.norm.weight": Intruder()})


if __name__ == "__main__":
    main()
