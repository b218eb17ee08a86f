#!/usr/bin/env python3
"""Checks with `flatc --conform` that schema/ extends the schemas of ExecuTorch's releases.

Needs pip and flatc ($FLATC, else PATH). What it downloads is cached under target/.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CACHE = ROOT / "target" / "executorch-schemas"
RELEASES = ("1.3.1", "1.4.1", "1.5.1", "1.6.0")

# Our name for each schema, and its path in the wheel.
SCHEMAS = {
    "delegate.fbs": "executorch/backends/mlx/serialization/schema.fbs",
    "program.fbs": "executorch/schema/program.fbs",
    "scalar_type.fbs": "executorch/schema/scalar_type.fbs",
    "flat_tensor.fbs": "executorch/extension/flat_tensor/serialize/flat_tensor.fbs",
}

# The wheel is only unzipped, so one platform's serves every host.
PIP_DOWNLOAD = (
    "download",
    "--quiet",
    "--disable-pip-version-check",
    "--no-deps",
    "--only-binary=:all:",
    "--python-version=3.11",
    "--platform=manylinux_2_28_x86_64",
)


def fetch(release: str) -> Path:
    """Returns a folder with the release's schemas under our names."""
    folder = CACHE / release
    if all((folder / name).exists() for name in SCHEMAS):
        return folder
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        pip = [sys.executable, "-m", "pip", *PIP_DOWNLOAD, "--dest", scratch]
        if subprocess.run([*pip, f"executorch=={release}"], check=False).returncode:
            sys.exit(f"error: pip could not download executorch {release}")
        with zipfile.ZipFile(next(Path(scratch).glob("*.whl"))) as wheel:
            for name, member in SCHEMAS.items():
                Path(wheel.extract(member, scratch)).replace(folder / name)
    return folder


def disagreement(flatc: str, theirs: Path) -> str | None:
    """Returns flatc's complaint if our schema of that name does not extend theirs."""
    ours = ROOT / "schema" / theirs.name
    command = [flatc, "--conform", str(theirs), str(ours)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    return (result.stdout + result.stderr).strip() if result.returncode else None


def main() -> int:
    flatc = shutil.which(os.environ.get("FLATC", "flatc"))
    if flatc is None:
        sys.exit("error: flatc not found: install it, or set FLATC to its path")
    failed = False
    for release in RELEASES:
        folder = fetch(release)
        for name in SCHEMAS:
            problem = disagreement(flatc, folder / name)
            print(f"{name} against {release}: {'ok' if problem is None else problem}")
            failed |= problem is not None
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
