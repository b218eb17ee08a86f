"""Loads ExecuTorch's runtime, or says why it cannot be had."""

import ctypes
import os
import sys


def load_runtime(backend_lib: str | None) -> None:
    try:
        from opinfo import runtime

        if backend_lib:
            ctypes.CDLL(backend_lib, os.RTLD_GLOBAL)
    except (ImportError, OSError) as error:
        sys.exit(f"cannot load ExecuTorch's runtime: {error}")
    if not runtime.has_mlx_backend():
        sys.exit("this ExecuTorch has no MLX backend: use Apple silicon, or pass --backend-lib")
