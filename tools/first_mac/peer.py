"""Exports the chat model by the best recipe of ExecuTorch's Python exporter."""

import contextlib
import sys
from pathlib import Path

from .common import GROUP_SIZE, Failed, Setup, run

# The recipe fails with the transformers that mlx-lm needs, so it has an environment of its own.
PACKAGES = ("executorch==1.6.0", "transformers==5.0.0")
DTYPES = {"f32": "fp32", "f16": "fp16", "bf16": "bf16"}


def _install(folder: Path) -> Path:
    python, uv = folder / "bin" / "python", (sys.executable, "-m", "uv")
    run(*uv, "venv", "--python", sys.executable, folder)
    run(*uv, "pip", "install", "--python", python, *PACKAGES)
    executorch = next(folder.glob("lib/python*/site-packages/executorch"))
    serialization = executorch / "backends/mlx/serialization"
    if not (serialization / "_generated_serializers.py").exists():
        # The Linux wheel lacks these modules. Their generator writes them, and then fails on C++.
        with contextlib.suppress(Failed):
            run(python, serialization / "generate.py", "--flatc", executorch / "data/bin/flatc")
    return python


def export(setup: Setup) -> Path:
    pte = setup.scratch / "peer.pte"
    recipe = [
        "executorch.backends.mlx.examples.llm.export_llm_hf",
        f"--model-id={setup.model}",
        f"--output={pte}",
        f"--dtype={DTYPES[setup.dtype]}",
        f"--max-ctx-len={setup.context}",
        f"--prefill-chunk-size={max(512, setup.prompt_tokens)}",
        "--use-custom-sdpa",
        "--use-custom-kv-cache",
        "--logits-to-keep=last",
    ]
    for layers in ("qlinear", "qembedding"):
        recipe += [f"--{layers}=4w", f"--{layers}-group-size={GROUP_SIZE}"]
    run(_install(setup.scratch / "peer"), "-m", *recipe)
    return pte
