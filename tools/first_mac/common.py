"""What every check and timing is given, and how they run other programs."""

import subprocess
from dataclasses import dataclass
from pathlib import Path

GROUP_SIZE = 64
TORCH_DTYPES = {"f32": "float32", "f16": "float16", "bf16": "bfloat16"}
# For one program or one call of a worker. Only a hang should take this long.
SECONDS = 1800


class Failed(Exception):
    """A program that a check or a timing needs has failed."""


def run(*command: str | Path) -> str:
    """The program's output. If it fails, the error has its first line that says why."""
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=SECONDS)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Failed(str(error)) from None
    if done.returncode:
        lines = f"{done.stdout}\n{done.stderr}".strip().splitlines()
        causes = [line for line in lines if line.lower().startswith(("wrong", "broken", "error"))]
        raise Failed((causes or lines[-1:] or [f"exit status {done.returncode}"])[0])
    return done.stdout


def checkpoint(name: str) -> Path:
    """A folder, so that every tool reads the same revision of a Hub id."""
    from huggingface_hub import snapshot_download

    if Path(name).is_dir():
        return Path(name).resolve()
    wanted = ["*.json", "*.safetensors", "*.txt", "*.jinja", "*.model"]
    return Path(snapshot_download(name, allow_patterns=wanted, ignore_patterns=["onnx/*"]))


@dataclass
class Setup:
    cli: str
    backend_lib: str | None
    on_metal: bool
    model: Path
    dtype: str
    prompt_tokens: int
    decode_tokens: int
    scratch: Path

    @property
    def context(self) -> int:
        return max(1024, 2 * (self.prompt_tokens + self.decode_tokens))

    def compile(self, source: Path, *flags: str) -> Path:
        pte = self.scratch / f"{source.name}{''.join(flags)}.pte"
        run(self.cli, "compile", source, "-o", pte, *flags)
        return pte

    def compile_chat(self, *flags: str, source: Path | None = None) -> Path:
        return self.compile(source or self.model, f"--context={self.context}", *flags)
