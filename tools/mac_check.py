#!/usr/bin/env python3
# /// script
# requires-python = ">=3.11,<3.14"
# dependencies = [
#     "executorch==1.6.0",
#     "expecttest",
#     "mlx-lm==0.32.2",
#     "mlx[cpu]==0.32.0; sys_platform == 'linux'",
#     "numpy",
#     "safetensors",
#     "torch==2.15.0",
#     "transformers==5.27.1",
#     "uv",
# ]
# ///
"""Checks answers on Metal against PyTorch, times a chat model, and prints a report in Markdown.

The exit status is 1 if an answer is wrong, or if a check or one of our files fails.
See docs/mac-check.md.
"""

import argparse
import os
import shutil
import sys
import tempfile
from pathlib import Path

from first_mac import common, engines, texts
from opinfo.backend import load_runtime
from opinfo.compiler import built_compiler
from opinfo.worker import Worker, WorkerError


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--cli", help="the compiler's executable; without it, cargo builds this checkout")
    add("--backend-lib", metavar="PATH", help="an MLX backend to load, where ExecuTorch has none")
    add("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a Hub id or a folder")
    add("--dtype", default="bf16", choices=common.TORCH_DTYPES, help="the type that is timed")
    add("--prompt-tokens", type=int, default=512, metavar="N")
    add("--decode-tokens", type=int, default=64, metavar="N")
    add("--rounds", type=int, default=7, metavar="N", help="timed rounds; 0 checks answers alone")
    options = parser.parse_args()
    if not shutil.which(options.cli or "cargo"):
        parser.error(f"there is no executable {options.cli or 'cargo'}")
    if not 9 <= options.decode_tokens <= min(options.prompt_tokens, texts.MOST_DECODE_TOKENS):
        most = texts.MOST_DECODE_TOKENS
        parser.error(f"--decode-tokens must be from 9 to {most}, and at most --prompt-tokens")
    if options.rounds < 0:
        parser.error("--rounds cannot be negative")
    return options


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def runs_on_metal(backend_lib: str | None) -> bool:
    try:
        with Worker() as worker:
            worker.call(load_runtime, backend_lib)
        with Worker() as worker:
            return worker.call(engines.has_metal)
    except WorkerError as error:
        sys.exit(str(error))


def check(options: argparse.Namespace, scratch: Path) -> bool:
    """Prints the report, and says whether all is well."""
    # Workers import this file again, and mlx-lm's must not pay for torch.
    from first_mac import answers, reference, report, speed

    on_metal = runs_on_metal(options.backend_lib)
    cli = options.cli or built_compiler()
    lengths = options.prompt_tokens, options.decode_tokens
    try:
        model = common.checkpoint(options.model)
        setup = common.Setup(
            cli, options.backend_lib, on_metal, model, options.dtype, *lengths, scratch
        )
        tokens = texts.tokens(setup)
        wanted = reference.picks(model, tokens.prompt, tokens.new + tokens.repeated)
        machine = report.machine(setup, options.model)
    except (OSError, ValueError, common.Failed) as error:
        sys.exit(f"cannot start with {options.model}: {error}")

    verdicts = []
    for name, one in answers.Answers(setup, tokens).checks():
        verdicts.append(answers.verdict(name, one))
        say(f"{name}: {verdicts[-1].outcome}")
    sections = [machine, report.answers(verdicts)]
    faults = sum(verdict.is_fault for verdict in verdicts)

    if options.rounds:
        timings = speed.measure(setup, tokens, options.rounds, say)
        faults += sum(timing.is_ours and timing.error is not None for timing in timings)
        sections.append(report.speed(setup, timings, options.rounds, wanted))

    right, left = (sum(v.outcome == word for v in verdicts) for word in ("right", "not run"))
    sections.append(f"**{right} right, {faults} wrong or failed, {left} not run.**")
    print("\n\n".join(sections))
    return not faults


def main() -> None:
    options = parse_options()
    # Before any process starts MLX, which reads it once.
    os.environ["MLX_ENABLE_TF32"] = "0"
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(not check(options, Path(scratch)))


if __name__ == "__main__":
    main()
