"""The `aten-mlx` command."""

import sys

from aten_mlx import _native


def main() -> int:
    return _native.main(["aten-mlx", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
