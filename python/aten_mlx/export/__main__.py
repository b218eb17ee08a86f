"""The command line."""

import argparse
import sys
import warnings
from collections.abc import Sequence

from aten_mlx.errors import CompileWarning, Error

EXTRA = ("torch", "torchvision", "transformers", "timm", "PIL")


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def image_size(text: str) -> list[int]:
    """The height and the width, from the form that `aten-mlx compile` takes."""
    width, cross, height = text.partition("x")
    return [positive(height if cross else width), positive(width)]


def parser() -> argparse.ArgumentParser:
    it = argparse.ArgumentParser(
        prog="python -m aten_mlx.export",
        description="Exports a model of transformers or timm, compiles it, compares it with eager "
        "PyTorch, and writes a folder. No code from the checkpoint runs.",
    )
    it.add_argument("model", metavar="MODEL", help="a Hub id or a folder")
    it.add_argument("-o", "--output", metavar="FOLDER/", required=True)
    it.add_argument("--revision", help="the branch, tag or commit of a Hub id")
    it.add_argument("--context", type=positive, metavar="N", help="the most tokens of a text")
    it.add_argument(
        "--image-size", type=image_size, metavar="SIDE|WIDTHxHEIGHT", help="take only this size"
    )
    for flag in ("--quantize", "--dtype", "--target"):
        it.add_argument(flag, help="as for `aten-mlx compile`")
    return it


def main(arguments: Sequence[str] | None = None) -> int:
    args = parser().parse_args(arguments)
    try:
        from aten_mlx.export._folder import write_folder

        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", CompileWarning)
            summary = write_folder(args)
    except Exception as error:
        print(f"error: {explained(error, args.model)}", file=sys.stderr)
        return 1
    for text in dict.fromkeys(str(it.message) for it in caught if it.category is CompileWarning):
        print(f"warning: {text}", file=sys.stderr)
    print(summary)
    return 0


def explained(error: Exception, model: str) -> str:
    if isinstance(error, ModuleNotFoundError) and error.name in EXTRA:
        return f"{error.name} is not installed; install aten-mlx with its extra, aten-mlx[export]"
    # The libraries raise errors of every class, and some say little without its name.
    kind = "" if isinstance(error, Error | OSError) else f"{type(error).__name__}: "
    return f"{model}: {kind}{str(error).strip()}"


if __name__ == "__main__":
    sys.exit(main())
