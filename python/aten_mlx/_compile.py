"""From a model to a program."""

import io
import os
import warnings
from collections.abc import Mapping, Sequence
from typing import IO, Any, Unpack

from aten_mlx import _native
from aten_mlx._exported import Loan
from aten_mlx._options import Options, Path, arguments
from aten_mlx._values import encode_call, encode_constant, is_torch
from aten_mlx.errors import CompileWarning, InvalidInputError


class Compiled:
    """A program that is ready to be written.

    It borrows its weights, so the model or file must not change until then.
    """

    def __init__(self, native: _native.Compiled, loan: Loan) -> None:
        self._native, self._loan = native, loan

    def __repr__(self) -> str:
        return f"<aten_mlx.Compiled: {self._native.summary}>"

    @property
    def formats(self) -> dict[str, str]:
        """The format that `bits=` chose for each weight."""
        return dict(self._native.formats)

    @property
    def buffer(self) -> bytes:
        """The whole `.pte` file. `save` needs no such copy of the weights."""
        return self._bytes(None)

    def save(self, path: Path, weights: Path | None = None) -> None:
        """Writes a `.pte` file, with its weights in a `.ptd` file if one is named.

        A checkpoint may go to a folder, which gets its tokenizer too. A failure changes no file.
        """
        self._loan.check_unchanged()
        self._native.save(path, weights)

    def write(self, file: IO[bytes]) -> None:
        """Streams the `.pte` file to an open binary file."""
        self._write(file, None)

    def _write(self, file: IO[bytes], part: str | None) -> None:
        self._loan.check_unchanged()
        self._native.write(file.write, part)

    def _bytes(self, part: str | None) -> bytes:
        file = io.BytesIO()
        self._write(file, part)
        return file.getvalue()


def compile(
    source: Any,
    args: Any = None,
    kwargs: Mapping[str, Any] | None = None,
    *,
    dynamic_shapes: Any = None,
    constants: Mapping[str, Any] | None = None,
    calibration_calls: Sequence[Any] | Mapping[str, Sequence[Any]] | None = None,
    **options: Unpack[Options],
) -> Compiled:
    """Compiles a model for the MLX delegate.

    Args:
        source: An `ExportedProgram`, a module, the path of a `.pt2`, checkpoint or GGUF file, or a
            Hub id; or a dict of programs and paths by the names of their methods.
        args, kwargs, dynamic_shapes: For a module, as `torch.export.export` takes them.
        constants: What methods without inputs return: numbers, text, tensors or lists of those.
        calibration_calls: Tuples of inputs to calibrate on, or a dict of such lists by method.
        options: Those of the command, such as `quantize="4w"`.
    """
    flags, loan = arguments(options), Loan()
    source = exported(source, args, kwargs, dynamic_shapes)
    named: Mapping[Any, Any] = source if isinstance(source, Mapping) else {None: source}
    sources = [(name, _described(model, loan)) for name, model in named.items()]
    values = [(name, encode_constant(value)) for name, value in (constants or {}).items()]
    if calibration_calls is not None and not isinstance(calibration_calls, Mapping):
        calibration_calls = {"forward": calibration_calls}
    calls = [(name, list(map(encode_call, own))) for name, own in (calibration_calls or {}).items()]
    native = _native.compile(flags, sources, loan.storages, values, calls)
    for message in native.warnings:
        warnings.warn(message, CompileWarning, stacklevel=2)
    return Compiled(native, loan)


def as_arguments(args: Any) -> tuple[Any, ...]:
    return () if args is None else tuple(args) if isinstance(args, list | tuple) else (args,)


def exported(source: Any, args: Any, kwargs: Mapping[str, Any] | None, dynamic_shapes: Any) -> Any:
    """A module as a program, and any other source as it is."""
    has_examples = args is not None or kwargs is not None
    if not is_torch(source, "nn.Module"):
        if has_examples or dynamic_shapes is not None:
            raise InvalidInputError("example inputs and dynamic_shapes are only for a module")
        return source
    if not has_examples:
        raise InvalidInputError("a module needs example inputs: compile(model, (x,))")
    import torch

    with torch.no_grad():
        return torch.export.export(
            source, as_arguments(args), dict(kwargs or {}), dynamic_shapes=dynamic_shapes
        )


def _described(model: Any, loan: Loan) -> Any:
    if isinstance(model, str | os.PathLike):
        return os.fspath(model)
    if is_torch(model, "export.ExportedProgram"):
        return loan.lend(model)
    raise InvalidInputError(
        f"cannot compile a {type(model).__name__}; give an ExportedProgram, a path or a Hub id"
    )
