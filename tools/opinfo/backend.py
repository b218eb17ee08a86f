"""Loads ExecuTorch's runtime, or says why it cannot be had."""

import ctypes
import os
import sys


def load_runtime(backend_lib: str | None) -> None:
    # The newest Apple GPUs otherwise multiply float32 matrices with 10 bits of mantissa.
    os.environ["MLX_ENABLE_TF32"] = "0"
    try:
        from executorch.runtime import Runtime

        if backend_lib:
            ctypes.CDLL(backend_lib, os.RTLD_GLOBAL)
    except (ImportError, OSError) as error:
        sys.exit(f"cannot load ExecuTorch's runtime: {error}")
    if "MLXBackend" not in Runtime.get().backend_registry.registered_backend_names:
        sys.exit("this ExecuTorch has no MLX backend: use Apple silicon, or pass --backend-lib")
