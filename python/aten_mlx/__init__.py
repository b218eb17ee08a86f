"""Compiles PyTorch models ahead of time for ExecuTorch's MLX delegate.

    aten_mlx.compile(model, (x,), quantize="4w").save("model.pte")

`aten_mlx.exir` stands in for `executorch.exir` in an existing script.
"""

from aten_mlx._compile import Compiled, compile
from aten_mlx._options import Options
from aten_mlx._run import Inspection, Interpreter, inspect, run
from aten_mlx._verify import Verification, verify
from aten_mlx.errors import (
    CompileWarning,
    Error,
    FileError,
    InternalError,
    InvalidInputError,
    LimitError,
    MismatchError,
    UnsupportedError,
)

__all__ = [
    "CompileWarning",
    "Compiled",
    "Error",
    "FileError",
    "Inspection",
    "InternalError",
    "Interpreter",
    "InvalidInputError",
    "LimitError",
    "MismatchError",
    "Options",
    "UnsupportedError",
    "Verification",
    "compile",
    "inspect",
    "run",
    "verify",
]
