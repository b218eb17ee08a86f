"""Builds this checkout's compiler."""

import subprocess
import sys
from pathlib import Path

TARGET = Path(__file__).resolve().parents[2] / "target"


def built_compiler() -> str:
    if subprocess.call(["cargo", "build", "--release", "--target-dir", TARGET], cwd=TARGET.parent):
        sys.exit("the compiler does not build")
    return str(TARGET / "release" / "aten-mlx")
