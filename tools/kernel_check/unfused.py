"""Inputs for a generated kernel, and the MLX ops that the runtime would run in its place."""

import math
import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import mlx.core as mx
import numpy as np

KINDS = {"float32": mx.float32, "float16": mx.float16, "bfloat16": mx.bfloat16, "bool": mx.bool_}
SPECIAL = [math.inf, -math.inf, math.nan, 0.0, -0.0, 30.0, -30.0, 1.0]
RENAMED = {"neg": "negative", "cast": "stop_gradient"}
COMPOSITE: dict[str, Callable[[Any], Any]] = {
    "silu": lambda x: x * mx.sigmoid(x),
    "gelu": lambda x: 0.5 * (x * (1 + mx.erf(x * math.sqrt(0.5)))),
    "gelu_tanh": lambda x: 0.5 * (x * (1 + mx.tanh(0.7978845608 * (x + 0.044715 * (x * (x * x)))))),
}


@dataclass
class Call:
    inputs: list[Any]
    grid: tuple[int, int, int]
    # With True, each op computes in float32 and rounds once, as PyTorch's do.
    unfused: Callable[[list[Any], bool], list[Any]]


def call(description: dict[str, Any], rows: int, width: int, has_special: bool) -> Call:
    """A call on so many tokens, of this width unless the kernel fixes another."""
    random = np.random.default_rng(rows)

    def values(shape: list[int], kind: str = "float32") -> Any:
        data = random.standard_normal(shape, np.float32)
        if has_special:
            data = np.where(random.random(shape) < 0.2, random.choice(SPECIAL, shape), data)
        return mx.array(data > 0 if kind == "bool" else data.astype(np.float32)).astype(KINDS[kind])

    if "delta_rule" in description:
        has_special = False
        return _delta_rule(description["delta_rule"], min(rows, 12), min(width, 16), values)
    loads, steps = description["chain"]["inputs"], description["chain"]["steps"]
    windows = [load["window"] for load in loads if load["window"]]
    height, depth = (any(load["along"][axis] for load in loads) for axis in (1, 2))
    grid = (
        windows[0]["len"] if windows else width,
        rows if height else 1,
        min(rows, 2) if depth else 1,
    )
    if grid[1:] == (1, 1) and not windows:
        grid = (width * rows, 1, 1)

    def shape(load: dict[str, Any]) -> list[int]:
        sizes = (load["window"]["pitch"] if load["window"] else grid[0], *grid[1:])
        return [size if along else 1 for size, along in zip(sizes, load["along"], strict=True)][
            ::-1
        ]

    def unfused(inputs: list[Any], widens: bool) -> list[Any]:
        results: list[Any] = []
        for step in steps:
            op, operands = step["op"], [results[at] for at in step["of"]]
            if isinstance(op, str):
                function = COMPOSITE.get(op) or getattr(mx, RENAMED.get(op, op))
                result = function(*(x.astype(mx.float32) if widens else x for x in operands))
            elif "number" in op:
                result = mx.array(
                    struct.unpack("f", struct.pack("I", op["number"]))[0], KINDS[step["kind"]]
                )
            else:
                result, window = inputs[op["load"]], loads[op["load"]]["window"]
                if window:
                    result = result[..., window["start"] :: window["step"]][..., : window["len"]]
            results.append(result.astype(KINDS[step["kind"]]))
        return [mx.broadcast_to(results[-1], grid[::-1])]

    return Call([values(shape(load), load["kind"]) for load in loads], grid, unfused)


def _delta_rule(
    sizes: dict[str, int], tokens: int, key_heads: int, values: Callable[[list[int]], Any]
) -> Call:
    heads, keys, width = [1, key_heads, sizes["sharing"]], sizes["key_width"], sizes["value_width"]
    inputs = [values([1, key_heads, 1, tokens, keys]) / keys**0.5 for _ in range(2)]
    inputs += [values([*heads, tokens, width])]
    inputs += [mx.sigmoid(values([*heads, tokens, 1])) for _ in range(2)]

    def unfused(inputs: list[Any], _widens: bool) -> list[Any]:
        state, outputs = inputs[5], []
        for token in range(tokens):
            query, key, value, decay, rate = (x[..., token : token + 1, :] for x in inputs[:5])
            state = state * decay
            error = mx.addmm(value, key, state.swapaxes(-1, -2), alpha=-1.0)
            state = mx.addmm(state, (error * rate).swapaxes(-1, -2), key)
            outputs.append(query @ state.swapaxes(-1, -2))
        return [mx.concatenate(outputs, -2), state]

    return Call([*inputs, values([*heads, width, keys])], (math.prod(heads) * width, 1, 1), unfused)
