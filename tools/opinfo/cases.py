"""Exported samples as the cache holds them. Nothing here needs torch."""

import json
import re
import zipfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

PROGRAM = "models/model.json"
# The runtime's dtypes: PyTorch's name, and the name in a safetensors file.
DTYPES = {
    "float32": "F32",
    "float16": "F16",
    "bfloat16": "BF16",
    "int64": "I64",
    "int32": "I32",
    "int16": "I16",
    "int8": "I8",
    "uint8": "U8",
    "uint32": "U32",
    "bool": "BOOL",
}
# Factorisations, FFTs and special functions, for which the runtime has no node.
FAR = re.compile(
    r"linalg\.(?!cross|diagonal|multi_dot|vander|vecdot|vector_norm)|fft\.|i?stft"
    r"|special\.(?!entr|ndtr$|xlog1py)|(di|l|mvl|poly|i)gamma|i0$|signal\.windows\.kaiser"
    r"|cholesky|lu($|_)|geqrf|ormqr|qr$|svd|pca_|pinverse|logdet|matrix_exp|triangular_solve"
    r"|norm\.nuc|histogram|unique|_segment_reduce|frexp|nextafter"
)


@dataclass
class Tensor:
    dtype: str
    shape: list[int]
    data: bytes


@dataclass
class Sample:
    dtype: str
    number: int
    inputs: list[Tensor]
    outputs: list[Tensor]
    # The call's arguments, with each tensor and any other object of torch's as its type's name.
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)
    # By position, the half-precision outputs that come out otherwise when computed in float32.
    rounded_once: dict[int, Tensor] = field(default_factory=dict)
    # Where its values start among the user inputs and the outputs of its batch.
    first_input: int = 0
    first_output: int = 0


@dataclass
class Batch:
    """One exported program that computes several samples side by side."""

    samples: list[Sample]
    files: dict[str, bytes]

    def write(self, samples: list[Sample], path: Path) -> None:
        """Writes the archive with only these samples' inputs, nodes and outputs."""
        program = json.loads(self.files[PROGRAM])
        graph, signature = (program["graph_module"][key] for key in ("graph", "signature"))
        specs = signature["input_specs"]
        user = [i for i, spec in enumerate(specs) if "user_input" in spec]
        inputs = [i for i in range(len(specs)) if i not in user]
        inputs += [user[s.first_input + i] for s in samples for i in range(len(s.inputs))]
        outputs = [s.first_output + i for s in samples for i in range(len(s.outputs))]
        for key, spec, kept in (
            ("inputs", "input_specs", inputs),
            ("outputs", "output_specs", outputs),
        ):
            graph[key] = [graph[key][i] for i in kept]
            signature[spec] = [signature[spec][i] for i in kept]
        ends = graph["inputs"][len(specs) - len(user) :] + graph["outputs"]
        graph["nodes"] = _connected(graph["nodes"], set(_values(ends)))
        with zipfile.ZipFile(path, "w") as archive:
            for name, data in (self.files | {PROGRAM: json.dumps(program).encode()}).items():
                archive.writestr(f"model/{name}", data)


@dataclass
class Entry:
    name: str
    batches: list[Batch] = field(default_factory=list)
    # The number of samples left out, by dtype and reason.
    skipped: Counter[tuple[str, str]] = field(default_factory=Counter)


def _values(item: Any) -> Iterator[str]:
    """The names of the tensors and symbolic numbers in part of a serialized graph."""
    if isinstance(item, list):
        for child in item:
            yield from _values(child)
    elif isinstance(item, dict):
        if list(item) in (["name"], ["as_name"]):
            yield from item.values()
        elif "as_graph" not in item:
            yield from _values(list(item.values()))


def _connected(nodes: list[Any], values: set[str]) -> list[Any]:
    """The nodes that are linked to these values, which includes writes in place and checks."""
    touched = [set(_values([node["inputs"], node["outputs"]])) for node in nodes]
    known = -1
    while known < len(values):
        known = len(values)
        for names in touched + touched[::-1]:
            if not names.isdisjoint(values):
                values |= names
    return [node for node, names in zip(nodes, touched, strict=True) if names & values]
