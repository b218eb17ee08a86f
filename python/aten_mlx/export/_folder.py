"""From a checkpoint to a verified folder."""

import argparse
import os
import tempfile
from pathlib import Path
from typing import Any

import torch

from aten_mlx._compile import Compiled, compile
from aten_mlx._options import Options
from aten_mlx._verify import largest_error, rounding_share, runner
from aten_mlx.errors import InvalidInputError, MismatchError, UnsupportedError
from aten_mlx.export import _media, _text
from aten_mlx.export._plan import Plan
from aten_mlx.export._source import Source


@torch.no_grad()
def write_folder(args: argparse.Namespace) -> str:
    """Gives a summary for people."""
    output = Path(args.output)
    if output.is_file() or output.suffix == ".pte":
        raise InvalidInputError(f"{output} names a file, and the output is a folder")
    if os.path.isfile(args.model):
        raise InvalidInputError("it is a file; name the checkpoint's folder")
    if args.model.startswith((".", os.sep)) and not os.path.isdir(args.model):
        raise InvalidInputError("there is no such folder")
    with tempfile.TemporaryDirectory() as scratch:
        source = Source(args.model, args.revision, Path(scratch))
        plan = _plan(source, args)
        wanted = _eager(plan, source.missing)
        if "forward" in wanted and not plan.options.get("llm"):
            plan.constants["get_output_names"] = list(wanted["forward"][0])
        programs = {name: method.export() for name, method in plan.methods.items()}

        exact: Options = {**plan.options, "target": args.target}
        rounding: Options = {"quantize": args.quantize, "dtype": args.dtype}
        result = compile(programs, constants=plan.constants, **(exact | rounding))
        is_rounded = any(rounding.values())
        unrounded = compile(programs, **exact) if is_rounded else result
        given = _outputs(unrounded, plan)
        lines = [
            _verdict(name, plan.methods[name].calls, given[name], wanted[name]) for name in given
        ]
        if is_rounded:
            lines.append(_rounding(_outputs(result, plan), given))
        result._loan.check_unchanged()
        result._native.save_folder_with(output, scratch)
    return "\n".join([*lines, f"wrote {output / 'model.pte'}: {result._native.summary}"])


def _plan(source: Source, args: argparse.Namespace) -> Plan:
    config = source.read("config.json")
    if not isinstance(config, dict):
        raise InvalidInputError("it has no config.json of transformers or timm")
    source.keep("config.json")
    is_timm = "architecture" in config and "model_type" not in config
    model: Any = None if is_timm else source.model(config)
    takes = "pixel_values" if is_timm else model.main_input_name
    for flag, value, needs in [
        ("--context", args.context, "input_ids"),
        ("--image-size", args.image_size, "pixel_values"),
    ]:
        if value and takes != needs:
            raise InvalidInputError(f"{flag} is not for a model that takes {takes}")
    if is_timm:
        return _media.timm_images(source, args.image_size)
    if takes == "input_ids" and not hasattr(model.config, "vision_config"):
        return _text.plan(source, model, args.context)
    is_single = not model.can_generate() and not hasattr(model.config, "text_config")
    if takes == "pixel_values" and is_single:
        return _media.images(source, model, args.image_size)
    if takes in ("input_values", "input_features") and is_single:
        return _media.sound(source, model)
    raise UnsupportedError(
        f"no inputs are known for the task of {type(model).__name__}; "
        "give aten_mlx.compile the model and example inputs"
    )


def _eager(plan: Plan, missing: list[str]) -> dict[str, list[Any]]:
    wanted = {
        name: [(method.reference or method.function)(**call) for call in method.calls]
        for name, method in plan.methods.items()
    }
    if any(x.isnan().any() for calls in wanted.values() for call in calls for x in call.values()):
        raise InvalidInputError(
            f"the checkpoint lacks weights that the model needs, among {', '.join(missing[:8])}"
            if missing
            else "the model gives NaN in PyTorch, so it cannot be verified"
        )
    return wanted


def _outputs(program: Compiled, plan: Plan) -> dict[str, list[Any]]:
    run = runner()[1](program.buffer)
    return {
        name: [run(name, list(call.values())) for call in method.calls]
        for name, method in plan.methods.items()
    }


def _verdict(name: str, calls: list[Any], given: list[Any], wanted: list[Any]) -> str:
    sizes = [str(list(next(iter(call.values())).shape)) for call in calls]
    errors = []
    for size, ours, theirs in zip(sizes, given, wanted, strict=True):
        try:
            errors.append(largest_error(ours, list(theirs.values()), "float32"))
        except MismatchError as error:
            raise MismatchError(f"{name} at {size}: {error}") from error
    return (
        f"{name}({', '.join(calls[0])}) -> {', '.join(wanted[0])}: agrees with PyTorch on the "
        f"{runner()[0]} at {', '.join(sizes)}, within {max(errors):.1e}"
    )


def _rounding(rounded: dict[str, list[Any]], exact: dict[str, list[Any]]) -> str:
    calls = (pair for name in exact for pair in zip(rounded[name], exact[name], strict=True))
    share = max(rounding_share(*pair) for pair in calls)
    return f"quantising and casting change an output by at most {share:.2%} of its RMS"
