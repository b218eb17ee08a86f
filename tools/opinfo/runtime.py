"""Runs a .pte file on ExecuTorch's Python runtime."""

import multiprocessing
import os
from pathlib import Path

from executorch.runtime import Runtime, Verification
from safetensors.torch import load_file, save_file


def has_mlx_backend() -> bool:
    return "MLXBackend" in Runtime.get().backend_registry.registered_backend_names


def _execute(pte: Path, inputs: Path, outputs: Path, log: Path) -> None:
    os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 2)
    tensors = load_file(inputs)
    program = Runtime.get().load_program(pte, verification=Verification.InternalConsistency)
    method = program.load_method("forward")
    results = method.execute([tensors[f"call0.input{i}"].clone() for i in range(len(tensors))])
    save_file({f"call0.output{i}": t.clone().contiguous() for i, t in enumerate(results)}, outputs)


def run(pte: Path, inputs: Path, outputs: Path, seconds: float) -> str | None:
    """Says what went wrong, if anything. A child process keeps a crash from ending the script."""
    log = outputs.with_suffix(".log")
    fork = multiprocessing.get_context("fork")
    child = fork.Process(target=_execute, args=(pte, inputs, outputs, log))
    child.start()
    child.join(seconds)
    if child.is_alive():
        child.kill()
        child.join()
        return "timed out"
    if child.exitcode == 0:
        return None
    lines = log.read_text(errors="replace").splitlines()
    causes = [line for line in lines if "MLX" in line] or lines[-1:]
    return causes[0] if causes else f"exit status {child.exitcode}"
