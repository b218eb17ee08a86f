"""Writes a `.pt2` archive with a large graph, to time the compiler. It needs no PyTorch.

python tools/synthetic_graphs.py --shape chain --nodes 100000 chain.pt2

Compile the shape `partitions` with `--keep-on-cpu sigmoid`.
"""

import argparse
import json
import math
import struct
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

Json = dict[str, object]

ROWS, WIDTH = 4, 8
FLOAT32, STRIDED = 7, 7
TRACE = '  File "model.py", line 12, in forward\n    x = self.layer(x)\n'


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple[int, ...]


Argument = Tensor | list[Tensor] | list[int] | int | float


def encode(value: Argument) -> Json:
    if isinstance(value, Tensor):
        return {"as_tensor": {"name": value.name}}
    if isinstance(value, list):
        names = [{"name": item.name} for item in value if isinstance(item, Tensor)]
        return {"as_tensors": names} if names else {"as_ints": value}
    return {"as_int" if isinstance(value, int) else "as_float": value}


def dense_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


class Graph:
    """A float32 model with one input, in the schema of `torch.export`."""

    def __init__(self) -> None:
        self.nodes: list[Json] = []
        self.types: dict[str, Json] = {}
        self.weights: list[Tensor] = []
        self.inputs: list[Tensor] = []

    def define(
        self, stem: str, shape: tuple[int, ...], strides: tuple[int, ...] = (), offset: int = 0
    ) -> Tensor:
        name = f"{stem}_{len(self.types)}"
        self.types[name] = {
            "dtype": FLOAT32,
            "sizes": [encode(size) for size in shape],
            "requires_grad": False,
            "device": {"type": "cpu", "index": None},
            "strides": [encode(stride) for stride in strides or dense_strides(shape)],
            "storage_offset": encode(offset),
            "layout": STRIDED,
        }
        return Tensor(name, shape)

    def input(self, *shape: int) -> Tensor:
        self.inputs.append(self.define("x", shape))
        return self.inputs[-1]

    def weight(self, *shape: int) -> Tensor:
        self.weights.append(self.define("p_weight", shape))
        return self.weights[-1]

    def call(
        self,
        op: str,
        args: dict[str, Argument],
        shape: tuple[int, ...] = (ROWS, WIDTH),
        strides: tuple[int, ...] = (),
        offset: int = 0,
    ) -> Tensor:
        result = self.define(op.split(".")[0], shape, strides, offset)
        inputs = [{"name": name, "arg": encode(arg), "kind": 1} for name, arg in args.items()]
        self.nodes.append(
            {
                "target": f"torch.ops.aten.{op}",
                "inputs": inputs,
                "outputs": [encode(result)],
                "metadata": {"stack_trace": TRACE, "nn_module_stack": "L__self__,,model.Model"},
                "is_hop_single_tensor_return": None,
                "name": result.name,
            }
        )
        return result

    def add_up(self, terms: list[Tensor]) -> Tensor:
        total = terms[0]
        for term in terms[1:]:
            total = self.call("add.Tensor", {"self": total, "other": term}, total.shape)
        return total

    def program(self, output: Tensor) -> Json:
        held = [
            {"parameter": {"arg": {"name": weight.name}, "parameter_name": weight.name}}
            for weight in self.weights
        ]
        passed = [{"user_input": {"arg": encode(x)}} for x in self.inputs]
        graph = {
            "inputs": [encode(x) for x in self.weights + self.inputs],
            "outputs": [encode(output)],
            "nodes": self.nodes,
            "tensor_values": self.types,
            "sym_int_values": {},
        }
        signature = {
            "input_specs": [*held, *passed],
            "output_specs": [{"user_output": {"arg": encode(output)}}],
        }
        return {
            "graph_module": {"graph": graph, "signature": signature},
            "range_constraints": {},
            "schema_version": {"major": 8, "minor": 20},
        }

    def save(self, output: Tensor, path: Path) -> None:
        config: Json = {}
        with zipfile.ZipFile(path, "w") as archive:
            for index, weight in enumerate(self.weights):
                count = math.prod(weight.shape)
                # No two weights are equal, so that none is merged.
                data = struct.pack(f"<{count}f", *range(index, index + count))
                archive.writestr(f"model/data/weights/weight_{index}", data)
                config[weight.name] = {
                    "path_name": f"weight_{index}",
                    "is_param": True,
                    "use_pickle": False,
                    "tensor_meta": self.types[weight.name],
                }
            entries = {
                "data/weights/model_weights_config.json": json.dumps({"config": config}),
                "data/constants/model_constants_config.json": json.dumps({"config": {}}),
                "models/model.json": json.dumps(self.program(output)),
                "archive_format": "pt2",
                "archive_version": "0",
                "byteorder": "little",
            }
            for name, text in entries.items():
                archive.writestr(f"model/{name}", text)


def chain(graph: Graph, nodes: int) -> Tensor:
    """Each node reads the one before."""
    x = graph.input(ROWS, WIDTH)
    for _ in range(nodes // 4):
        y = graph.call("mul.Tensor", {"self": x, "other": 0.5})
        y = graph.call("tanh.default", {"self": y})
        y = graph.call("add.Tensor", {"self": y, "other": x})
        x = graph.call("relu.default", {"self": y})
    return x


def fan(graph: Graph, nodes: int) -> Tensor:
    """Half the nodes scale the input, each by another number, and the rest add them up."""
    x = graph.input(ROWS, WIDTH)
    scales = [index + 1.5 for index in range(nodes // 2)]
    return graph.add_up([graph.call("mul.Tensor", {"self": x, "other": s}) for s in scales])


def linears(graph: Graph, nodes: int) -> Tensor:
    """A fan of linear layers, each with a weight of its own."""
    x = graph.input(ROWS, WIDTH)
    weights = [graph.weight(WIDTH, WIDTH) for _ in range(nodes // 2)]
    return graph.add_up([graph.call("linear.default", {"input": x, "weight": w}) for w in weights])


def views(graph: Graph, nodes: int) -> Tensor:
    """Every row of one tensor is selected and reshaped, and then they are all joined."""
    rows, width = nodes // 2, ROWS * WIDTH
    x = graph.call("tanh.default", {"self": graph.input(rows, width)}, (rows, width))
    parts = []
    for index in range(rows):
        start = index * width
        row = graph.call("select.int", {"self": x, "dim": 0, "index": index}, (width,), (), start)
        parts.append(graph.call("view.default", {"self": row, "size": [ROWS, WIDTH]}, offset=start))
    return graph.call("cat.default", {"tensors": parts}, (rows * ROWS, WIDTH))


def partitions(graph: Graph, nodes: int) -> Tensor:
    """With `--keep-on-cpu sigmoid`, a delegate and a kernel call for every four nodes."""
    x = graph.input(ROWS, WIDTH)
    for _ in range(nodes // 4):
        y = graph.call("mul.Tensor", {"self": x, "other": 0.5})
        y = graph.call("add.Tensor", {"self": graph.call("sin.default", {"self": y}), "other": x})
        x = graph.call("sigmoid.default", {"self": y})
    return x


SHAPES: dict[str, Callable[[Graph, int], Tensor]] = {
    shape.__name__: shape for shape in (chain, fan, linears, views, partitions)
}


def main() -> None:
    parser = argparse.ArgumentParser(description="Write a .pt2 archive with a large graph.")
    parser.add_argument("--shape", choices=SHAPES, default="chain")
    parser.add_argument("--nodes", type=int, default=100_000, help="about how many, from 4 up")
    parser.add_argument("output", type=Path)
    args = parser.parse_args()
    if args.nodes < 4:
        parser.error("--nodes must be at least 4")
    graph = Graph()
    graph.save(SHAPES[args.shape](graph, args.nodes), args.output)


if __name__ == "__main__":
    main()
