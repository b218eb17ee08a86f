"""Measures how far compiled language models are from their float original, as a Markdown table.

Each file must have been compiled with `--logits all --context 512`. The text is cut into windows of
512 tokens, and the second half of each is compared with transformers in float32.
Needs torch and transformers.
"""

import argparse
import subprocess
import tempfile
from pathlib import Path

import torch
import transformers
from safetensors.torch import load_file, save_file

WINDOW = 512
SCORED = 256


def predictions(cli: str, pte: Path, windows: torch.Tensor) -> torch.Tensor:
    calls = {}
    for index, window in enumerate(windows):
        calls[f"call{index}.input0"] = window[None].clone()
        calls[f"call{index}.input1"] = torch.arange(WINDOW)
    with tempfile.TemporaryDirectory() as scratch:
        given, answer = Path(scratch, "in.safetensors"), Path(scratch, "out.safetensors")
        save_file(calls, given)
        subprocess.run([cli, "run", pte, "--inputs", given, "-o", answer], check=True)
        logits = load_file(answer)
        rows = [logits[f"call{index}.output0"][0, -SCORED:] for index in range(len(windows))]
        return torch.cat(rows).float().log_softmax(-1)


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("original", help="the float model's Hub id or folder")
    parser.add_argument("text", type=Path)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--cli", default="aten-mlx")
    parser.add_argument("--windows", type=int, default=8)
    options = parser.parse_args()

    model = transformers.AutoModelForCausalLM.from_pretrained(options.original, dtype=torch.float32)
    tokens = transformers.AutoTokenizer.from_pretrained(options.original).encode(
        options.text.read_text()
    )
    count = min(options.windows, len(tokens) // WINDOW)
    windows = torch.tensor(tokens[: count * WINDOW]).view(count, WINDOW)
    logits = [model(window[None], logits_to_keep=SCORED).logits[0] for window in windows]
    wanted = torch.cat(logits).log_softmax(-1)

    print("| File | Bits | KL | Same next token |\n|---|--:|--:|--:|")
    for pte in options.files:
        given = predictions(options.cli, pte, windows)
        divergence = (wanted.exp() * (wanted - given)).sum(-1).mean()
        same = (wanted.argmax(-1) == given.argmax(-1)).float().mean()
        bits = 8 * pte.stat().st_size / model.num_parameters()
        print(f"| {pte.stem} | {bits:.2f} | {divergence:.4f} | {same:.0%} |", flush=True)


if __name__ == "__main__":
    main()
