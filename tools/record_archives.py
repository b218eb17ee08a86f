"""Records the archives in tests/archives, on which the `.pt2` reader is tested.

Run it with torch 2.15 and torchao installed: `python tools/record_archives.py`.
"""

import re
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch._higher_order_ops.map import map as map_rows
from torch._higher_order_ops.scan import scan
from torch.export import Dim, ExportedProgram, export
from torch.export.pt2_archive._package import package_pt2
from torchao.quantization import IntxWeightOnlyConfig, PerGroup, quantize_

FOLDER = Path(__file__).resolve().parent.parent / "tests" / "archives"


class Marked(Tensor):
    """A subclass that holds its own elements, unlike the quantised ones."""


class Weights(nn.Module):
    """Every way in which a tensor can lie in its storage."""

    def __init__(self) -> None:
        super().__init__()
        base = torch.arange(12.0).reshape(3, 4)
        self.whole = nn.Parameter(base)
        self.tied = self.whole
        self.transposed = nn.Buffer(base.t())
        self.window = nn.Buffer(base[1:, 1::2])
        self.expanded = nn.Buffer(torch.tensor([1, 2]).expand(2, 2))
        self.empty = nn.Buffer(torch.zeros(0, 3))
        self.unsaved = nn.Buffer(torch.tensor(1.5).bfloat16(), persistent=False)
        self.lifted = torch.tensor([7, 65535], dtype=torch.uint16)

    def forward(self, x: Tensor) -> list[Tensor]:
        held = [self.whole, self.tied, *self.buffers(), self.lifted]
        return [x.sum() + tensor.float() for tensor in held]


class State(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.total = nn.Buffer(torch.ones(2))

    def forward(self, x: Tensor, scale: float, mode: str, times: int) -> Any:
        self.total.add_(x)
        x.mul_(scale)
        return self.total.clamp(max=float("inf")), times, None


class Sizes(nn.Module):
    def forward(self, x: Tensor, y: Tensor, count: int) -> Any:
        return x.flatten(), y[::3], x.nonzero(), x * count


class Regions(nn.Module):
    def forward(self, x: Tensor) -> Any:
        with torch.no_grad():
            x = torch.cond(x.sum() > 0, lambda t: t.sin(), lambda t: t.cos(), (x,))
        with torch.autocast("cpu", torch.bfloat16):
            square = x @ x
        total, steps = scan(lambda c, row: (c + row, c * row), torch.zeros(2), x)
        return square, total, steps, map_rows(lambda row: row.exp(), x)


class Pair(NamedTuple):
    first: Tensor
    second: Tensor


@dataclass
class Batch:
    ids: Tensor


class Nested(nn.Module):
    def forward(self, pair: Pair, batch: Batch, *, flag: bool, no: None) -> Tensor:
        return pair.first + pair.second + batch.ids


class Masked(nn.Module):
    """Two of these have equal weights in storages of their own."""

    def __init__(self, combine: Callable[[Tensor, Tensor], Tensor]) -> None:
        super().__init__()
        self.combine = combine
        self.mask = nn.Buffer(torch.full((100,), 6, dtype=torch.int32))

    def forward(self, x: Tensor) -> Tensor:
        return self.combine(x, self.mask)


def without_paths(program: ExportedProgram) -> ExportedProgram:
    """Keeps the recording machine's folders out of the stack traces."""
    for module in program.graph_module.modules():
        for node in module.graph.nodes:
            if trace := node.meta.get("stack_trace"):
                trace = re.sub(r'File "[^"]*/site-packages/', 'File "', trace)
                node.meta["stack_trace"] = re.sub(r'File "/[^"]*/', 'File "', trace)
    return program


def weights() -> ExportedProgram:
    return export(Weights(), (torch.tensor([1.0, 2.0]),))


def state() -> ExportedProgram:
    return export(State(), (torch.ones(2), 0.1, "naïve", 3)).run_decompositions()


def sizes() -> ExportedProgram:
    rows = Dim("rows", min=2, max=16)
    shapes = ({0: rows, 1: Dim.DYNAMIC}, {0: 2 * rows + 1}, Dim.DYNAMIC)
    return export(Sizes(), (torch.ones(3, 4), torch.ones(7), 5), dynamic_shapes=shapes)


def regions() -> ExportedProgram:
    return export(Regions(), (torch.ones(2, 2),))


def nested() -> ExportedProgram:
    torch.export.register_dataclass(Batch, serialized_type_name="Batch")
    torch.utils._pytree._register_namedtuple(Pair, serialized_type_name="Pair")
    args = (Pair(torch.tensor([1.0]), torch.tensor([2.0])), Batch(torch.tensor([3])))
    return export(Nested(), args, {"flag": True, "no": None})


def quantised() -> ExportedProgram:
    model = nn.Sequential(nn.Linear(32, 2, bias=False))
    model.state_dict()["0.weight"].copy_((torch.arange(64.0) % 16 - 8).reshape(2, 32))
    quantize_(model, IntxWeightOnlyConfig(torch.int4, PerGroup(16)))
    return export(model, (torch.ones(1, 32),))


def record_methods() -> None:
    models = {"both": Masked(torch.bitwise_and), "either": Masked(torch.bitwise_or)}
    args = (torch.ones(1, dtype=torch.int32),)
    programs = {name: without_paths(export(m, args)) for name, m in models.items()}
    package_pt2(str(FOLDER / "methods.pt2"), exported_programs=programs)


def main() -> None:
    FOLDER.mkdir(exist_ok=True)
    makers: list[Callable[[], ExportedProgram]]
    makers = [weights, state, sizes, regions, nested, quantised]
    programs = {make.__name__: without_paths(make()) for make in makers}
    package_pt2(str(FOLDER / "models.pt2"), exported_programs=programs)

    # Up to torch 2.8, an archive holds its tensors as these two pickles.
    torch.save(programs["weights"].state_dict, FOLDER / "state_dict.pt")
    constants = dict(programs["weights"].constants)
    constants["unsaved"] = constants["unsaved"].as_subclass(Marked)
    torch.save(constants, FOLDER / "constants.pt", pickle_protocol=4)

    # Deflating keeps the file small. The tests zip it again in other ways.
    with zipfile.ZipFile(FOLDER / "models.pt2") as stored:
        entries = {name: stored.read(name) for name in stored.namelist()}
    with zipfile.ZipFile(FOLDER / "models.pt2", "w") as deflated:
        for name, data in entries.items():
            deflated.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)

    record_methods()


if __name__ == "__main__":
    main()
