"""Turns a line of tests/ops, `EXPRESSION; NAME=VALUE; ...`, into programs.

The tensors that the expression makes are lifted out of it and become the program's inputs. All the
variants of a line go into one graph, since an export costs far more than an op.
"""

import ast
import copy
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.export import Dim

from . import tensors
from .programs import Failing, Program

OPTIONS = ("core", "exact", "refused", "fails", "warns", "since")
INPUT_MAKERS = ("special", "given", "integer")
MAKE = "_make"
Names = dict[str, Any]


class Dynamic:
    """A size that takes each of these values in turn, one for each call."""

    def __init__(self, *sizes: int) -> None:
        if len(set(sizes)) < 2 or sizes[0] < 2:
            raise ValueError("dynamic() takes two or more sizes, and the first is at least 2")
        self.sizes = sizes


HELPERS: Names = {
    "dynamic": Dynamic,
    "special": tensors.special,
    "given": lambda tensor: tensor.contiguous(),
    "const": lambda tensor: tensor,
    "integer": int,
    MAKE: tensors.make,
}


def _evaluate(node: ast.expr, names: Names) -> Any:
    code = compile(ast.fix_missing_locations(ast.Expression(node)), "<line>", "eval")
    return eval(code, dict(names))


def _called(node: ast.AST) -> str:
    return node.func.id if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) else ""


class Lifter(ast.NodeTransformer):
    """Replaces each outermost tensor maker by a name, and keeps the maker."""

    def __init__(self, names: Names) -> None:
        self.names = names
        self.inputs: dict[str, ast.Call] = {}
        self.constants: dict[str, ast.Call] = {}
        self.inside_maker = False

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if isinstance(self.names.get(_called(node)), torch.dtype):
            node = ast.Call(ast.Name(MAKE, ast.Load()), [node.func, *node.args], node.keywords)
        if self.inside_maker or _called(node) not in (MAKE, "const", *INPUT_MAKERS):
            return self.generic_visit(node)
        self.inside_maker = True
        self.generic_visit(node)
        self.inside_maker = False
        name = f"_{len(self.inputs) + len(self.constants)}"
        (self.constants if _called(node) == "const" else self.inputs)[name] = node
        return ast.Name(name, ast.Load())


@dataclass
class Variant:
    """A line with one value chosen for each of its lists."""

    label: str
    names: Names
    dynamic: dict[str, Dynamic]
    expression: ast.expr

    def __post_init__(self) -> None:
        lifter = Lifter(self.names)
        self.expression = lifter.visit(copy.deepcopy(self.expression))
        self.inputs, self.constants = lifter.inputs, lifter.constants

    def make(self, makers: dict[str, ast.Call], call: int) -> list[Any]:
        sizes = {name: size.sizes[call] for name, size in self.dynamic.items()}
        values = []
        for name, maker in makers.items():
            # Lines share their random values, which keeps the fixtures small.
            torch.manual_seed(1000 * call + int(name[1:]))
            values.append(_evaluate(maker, self.names | sizes))
        return values

    def dynamic_shapes(self, dims: Names) -> list[Any]:
        shapes: list[Any] = []
        for maker in self.inputs.values():
            if _called(maker) == "integer":
                shapes.append(Dim.DYNAMIC)
                continue
            # `given(...)` has the dynamic axes of the first tensor that is made inside it.
            made = (n for n in ast.walk(maker) if isinstance(n, ast.Call) and _called(n) == MAKE)
            axes = {
                axis: _evaluate(size, self.names | dims)
                for call in itertools.islice(made, 1)
                for axis, size in enumerate(call.args[1:])
                if not isinstance(size, ast.List)
                and any(isinstance(n, ast.Name) and n.id in dims for n in ast.walk(size))
            }
            shapes.append(axes or None)
        return shapes

    def run(self, inputs: list[Any], constants: list[torch.Tensor]) -> Any:
        names = self.names | dict(zip(self.constants, constants, strict=True))
        for (name, maker), value in zip(self.inputs.items(), inputs, strict=True):
            names[name] = value
            # Outside the makers, a dynamic size is read from an input that has it.
            for axis, size in enumerate(maker.args[1:] if _called(maker) == MAKE else []):
                if isinstance(size, ast.Name) and size.id in self.dynamic:
                    names.setdefault(size.id, value.shape[axis])
        try:
            return _evaluate(self.expression, names)
        except Exception as error:
            raise RuntimeError(f"{self.label} {type(error).__name__}: {error}".strip()) from error


class Line(torch.nn.Module):
    """Takes the inputs of every variant, and returns the result of each."""

    def __init__(self, variants: list[Variant]) -> None:
        super().__init__()
        for index, variant in enumerate(variants):
            constants = variant.make(variant.constants, 0)
            for name, value in zip(variant.constants, constants, strict=True):
                self.register_buffer(f"w{index}{name}", value)

        # A function is opaque to export, which would search a list attribute for tensors.
        def run(module: Line, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
            remaining = iter(inputs)
            return tuple(
                variant.run(
                    [next(remaining) for _ in variant.inputs],
                    [getattr(module, f"w{index}{name}") for name in variant.constants],
                )
                for index, variant in enumerate(variants)
            )

        self.run: Callable[[Line, tuple[Any, ...]], tuple[Any, ...]] = run

    def forward(self, *x: Any) -> tuple[Any, ...]:
        return self.run(self, x)


def parse(line: str) -> list[Program]:
    """One program, or one for each variant if each must be refused or fail."""
    first, *rest = ast.parse(line).body
    if not isinstance(first, ast.Expr):
        raise SyntaxError("a line starts with an expression; name a value in it with `(x := ...)`")
    names = tensors.NAMES | HELPERS
    settings: Names = {}
    for statement in rest:
        match statement:
            case ast.Assign(targets=[ast.Name(id=name)], value=value):
                settings[name] = _evaluate(value, names)
            case _:
                raise SyntaxError(f"expected NAME=VALUE, not `{ast.unparse(statement)}`")
    options = {name: settings.pop(name) for name in OPTIONS if name in settings}
    used = {node.id for node in ast.walk(first) if isinstance(node, ast.Name)}
    if unused := sorted(set(settings) - used):
        raise NameError(f"{unused[0]} is neither used nor one of the options {', '.join(OPTIONS)}")
    dynamic = {name: value for name, value in settings.items() if isinstance(value, Dynamic)}
    lists = {name: value for name, value in settings.items() if name not in dynamic}
    for name, values in lists.items():
        if not isinstance(values, list) or not values:
            raise TypeError(f"{name} must be a list of the values to try, or dynamic(...)")
    variants = []
    for values in itertools.product(*lists.values()):
        chosen = dict(zip(lists, values, strict=True))
        label = " ".join(f"{name}={_describe(value)}" for name, value in chosen.items())
        variants.append(Variant(label, names | chosen, dynamic, first.value))
    if "refused" in options or "fails" in options:
        return [_program([variant], options | {"label": variant.label}) for variant in variants]
    return [_program(variants, options | {"variants": [variant.label for variant in variants]})]


def _describe(value: Any) -> str:
    if isinstance(value, torch.dtype):
        return str(value).removeprefix("torch.")
    return str(getattr(value, "__name__", value))


def _program(variants: list[Variant], options: Names) -> Program:
    dynamic = variants[0].dynamic
    counts = {len(size.sizes) for size in dynamic.values()} or {1}
    if len(counts) > 1:
        raise ValueError("every dynamic() of a line needs as many sizes as there are calls")
    arguments = [
        tuple(value for variant in variants for value in variant.make(variant.inputs, call))
        for call in range(counts.pop())
    ]
    calls: list[tuple[Any, ...] | Failing] = [*arguments]
    if "fails" in options:
        calls[-1] = Failing(arguments[-1], options.pop("fails"))
    dims = {name: Dim(name, min=min(d.sizes), max=max(d.sizes)) for name, d in dynamic.items()}
    shapes = tuple(shape for variant in variants for shape in variant.dynamic_shapes(dims))
    dynamic_shapes = (shapes,) if any(shapes) else None
    return Program(Line(variants), calls, dynamic_shapes=dynamic_shapes, **options)
