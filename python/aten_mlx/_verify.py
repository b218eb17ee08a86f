"""Compares a compiled model with eager PyTorch."""

import functools
import importlib.util
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, Unpack, cast

from aten_mlx import _native
from aten_mlx._compile import as_arguments, compile, exported
from aten_mlx._options import Options
from aten_mlx._run import Interpreter
from aten_mlx._values import decode, dtype_name, encode, encode_call, has_array, is_torch, leaves
from aten_mlx.errors import InvalidInputError, MismatchError

ROUNDING = ("quantize", "group_size", "dtype", "bits", "calibrat", "tokenizer", "float_activations")

# Calls a method of a loaded program, whose state lasts.
Run = Callable[[str, Any], list[Any]]


@dataclass(frozen=True)
class Verification:
    """A comparison that passed."""

    ran_on: Literal["runtime", "interpreter"]
    """ExecuTorch's MLX backend, or where that is missing the reference interpreter."""
    largest_error: float
    """Of any output, without quantising or casting."""
    rounding_error: float
    """What those two add to the output that they change most, as a share of its RMS."""


def verify(
    source: Any,
    args: Any = None,
    kwargs: Mapping[str, Any] | None = None,
    *,
    dynamic_shapes: Any = None,
    **options: Unpack[Options],
) -> Verification:
    """Compiles a module, an `ExportedProgram` or a `.pt2` file, and calls it as PyTorch does.

    Without inputs, a program gets those that it was exported with. The model is left as it was.

    Raises:
        MismatchError: If an output is outside its type's tolerance, quantising and casting aside,
            or those turn a number into NaN or an infinity.
    """
    import torch

    if is_torch(source, "nn.Module"):
        program, eager = exported(source, args, kwargs, dynamic_shapes), source
    else:
        program = _loaded(exported(source, None, None, dynamic_shapes))
        eager = program.module()
    if args is None and kwargs is None:
        args, kwargs = program.example_inputs or (None, None)
    names = program.call_spec.in_spec.child(1).context
    if set(names) != set(kwargs or {}):
        raise InvalidInputError(f"the model was exported with the keyword arguments {names}")
    call = (as_arguments(args), {name: (kwargs or {})[name] for name in names})

    exact = {name: value for name, value in options.items() if not name.startswith(ROUNDING)}
    ran_on, load = runner()
    given = load(compile(program, **cast(Options, exact)).buffer)("forward", call)
    rounded = given
    if exact != options:
        rounded = load(compile(program, **options).buffer)("forward", call)
    wanted = _eager_outputs(eager, call)
    if options.get("llm") and options.get("logits") != "all":
        wanted = [logits[:, -1:] if logits.dim() == 3 else logits for logits in wanted]
    values = (node.meta.get("val") for node in program.graph.nodes)
    used = {dtype_name(value) for value in values if isinstance(value, torch.Tensor)}
    coarsest = next((name for name in ("bfloat16", "float16") if name in used), "float32")
    largest = largest_error(given, wanted, coarsest)
    return Verification(ran_on, largest, rounding_share(rounded, given))


def largest_error(given: list[Any], wanted: list[Any], coarsest: str) -> float:
    """Raises `MismatchError` if that is outside the tolerance of the type `coarsest`."""
    if len(given) != len(wanted):
        raise MismatchError(f"there are {len(given)} outputs, and PyTorch gives {len(wanted)}")
    agrees, largest, report = _native.compare(
        list(map(encode, given)), list(map(encode, wanted)), coarsest
    )
    if not agrees:
        raise MismatchError(f"the outputs are not PyTorch's:\n{report.rstrip()}")
    return largest


def rounding_share(rounded: list[Any], exact: list[Any]) -> float:
    pairs = enumerate(zip(rounded, exact, strict=True))
    return max((_share(index, *pair) for index, pair in pairs), default=0.0)


def _loaded(source: Any) -> Any:
    import torch

    if isinstance(source, str | os.PathLike) and os.path.isfile(source):
        return torch.export.load(source)
    if not is_torch(source, "export.ExportedProgram"):
        raise InvalidInputError(
            "verify takes one module, ExportedProgram or .pt2 file; "
            "`aten-mlx verify` takes a checkpoint"
        )
    return source


def runner() -> tuple[Literal["runtime", "interpreter"], Callable[[bytes], Run]]:
    """Where programs run here, and what loads one."""

    def interpret(pte: bytes) -> Run:
        run = Interpreter(pte)._native.run
        return lambda method, call: [decode(x, True) for x in run(method, encode_call(call))]

    if importlib.util.find_spec("executorch") is None:
        return "interpreter", interpret
    from executorch.runtime import Runtime

    def execute(pte: bytes) -> Run:
        load = functools.cache(Runtime.get().load_program(pte).load_method)

        def run(method: str, call: Any) -> list[Any]:
            inputs = [_tensor(x) if is_torch(x) else x for x in leaves(call)]
            return [_tensor(x) for x in load(method).execute(inputs) if has_array(x)]

        return run

    has_backend = "MLXBackend" in Runtime.get().backend_registry.registered_backend_names
    return ("runtime", execute) if has_backend else ("interpreter", interpret)


def _tensor(value: Any) -> Any:
    """A dense copy on the CPU."""
    dtype, shape, data = encode(value)
    return decode((dtype, shape, bytearray(data)), True)


def _eager_outputs(model: Any, call: Any) -> list[Any]:
    import torch
    from torch.utils._pytree import tree_map_only

    attributes = (value for module in model.modules() for value in vars(module).values())
    held = [*model.buffers(), *filter(is_torch, attributes)]
    before = [(tensor, tensor._version, tensor.clone()) for tensor in held]
    args, kwargs = tree_map_only(torch.Tensor, torch.clone, call)
    with torch.no_grad():
        try:
            return [_tensor(x) for x in leaves(model(*args, **kwargs)) if has_array(x)]
        finally:
            for tensor, version, values in before:
                if tensor._version != version:
                    tensor.copy_(values)


def _share(index: int, rounded: Any, exact: Any) -> float:
    if rounded.shape != exact.shape:
        return 1.0
    if not exact.is_floating_point():
        return float((rounded != exact).sum()) / max(exact.numel(), 1)
    rounded, exact = rounded[exact.isfinite()].double(), exact[exact.isfinite()].double()
    if not rounded.isfinite().all():
        raise MismatchError(f"quantising or casting puts a NaN or an infinity in output {index}")
    return float((rounded - exact).norm() / exact.norm().clamp(min=1e-30))
