"""Runs a .pte file on ExecuTorch's Python runtime, in a process of its own."""

from pathlib import Path

from .backend import load_runtime
from .worker import Worker


def _execute(pte: Path, inputs: Path, outputs: Path) -> None:
    from executorch.runtime import Runtime, Verification
    from safetensors.torch import load, save_file

    # Both files are read whole, since the next sample overwrites them.
    tensors = load(inputs.read_bytes())
    program = Runtime.get().load_program(
        pte.read_bytes(), verification=Verification.InternalConsistency
    )
    method = program.load_method("forward")
    results = method.execute([tensors[f"call0.input{i}"].clone() for i in range(len(tensors))])
    save_file({f"call0.output{i}": t.clone().contiguous() for i, t in enumerate(results)}, outputs)


class Runner(Worker):
    def __init__(self, backend_lib: str | None) -> None:
        super().__init__()
        self._backend_lib = backend_lib

    def load(self) -> None:
        if not self.is_running:
            self.call(load_runtime, self._backend_lib)

    def run(self, pte: Path, inputs: Path, outputs: Path, seconds: float) -> None:
        self.load()
        self.call(_execute, pte, inputs, outputs, seconds=seconds)
