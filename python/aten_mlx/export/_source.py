"""Loads a checkpoint without running any code of its own, and gathers the files that go with it."""

import json
import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
import transformers

from aten_mlx.errors import InvalidInputError, UnsupportedError


@dataclass
class Source:
    name: str
    revision: str | None
    settings: Path
    """A scratch folder, for the files that go beside the program."""
    missing: list[str] = field(default_factory=list)
    """Weights that the model has and the checkpoint lacks."""

    def find(self, file: str) -> Path | None:
        found = transformers.utils.cached_file(
            self.name, file, revision=self.revision, _raise_exceptions_for_missing_entries=False
        )
        return Path(found) if found else None

    def read(self, file: str) -> Any:
        path = self.find(file)
        try:
            return json.loads(path.read_bytes()) if path else None
        except ValueError as error:
            raise InvalidInputError(f"{file} is damaged: {error}") from error

    def keep(self, *files: str) -> None:
        for file in files:
            if path := self.find(file):
                shutil.copyfile(path, self.settings / file)

    def processor(self, kind: Any, **changes: Any) -> Any:
        """Loads and keeps a tokenizer, an image processor or a feature extractor."""
        loaded = kind.from_pretrained(
            self.name, revision=self.revision, trust_remote_code=False, **changes
        )
        loaded.save_pretrained(self.settings)
        return loaded

    def model(self, config: dict[str, Any]) -> Any:
        names = config.get("architectures")
        if not names:
            raise InvalidInputError('config.json has no "architectures", so its task is unknown')
        kind: Any = getattr(transformers, names[0], None)
        if transformers.PreTrainedModel not in getattr(kind, "__mro__", ()):
            raise UnsupportedError(
                f"transformers {transformers.__version__} has no model {names[0]}, "
                "and a checkpoint's own code is never run"
            )
        if config.get("quantization_config"):
            raise UnsupportedError("it is quantised; name the float model, and give --quantize")
        model, report = kind.from_pretrained(
            self.name,
            revision=self.revision,
            dtype=torch.float32,
            trust_remote_code=False,
            weights_only=True,
            # A configuration could otherwise name kernels to fetch from the Hub.
            attn_implementation=None,
            experts_implementation=None,
            output_loading_info=True,
        )
        # transformers makes them up. Many are never used, and NaN shows up those that are.
        weights = model.state_dict()
        self.missing = sorted(
            name for name in report["missing_keys"] if weights[name].is_floating_point()
        )
        for name in self.missing:
            weights[name].fill_(torch.nan)
        return model.eval()
