"""Measures each quantisation format on a language model, and prints a Markdown table.

For each format it compiles the model, unpacks the file's weights with MLX, and reports:

- the size of the file;
- the weights' root-mean-square error, as a share of `mlx.core.quantize`'s;
- how often PyTorch, given those weights, predicts the float model's next token on real text;
- with --backend-lib, how far the runtime's logits are from PyTorch's on those weights.

The exit status is 1 if an error is more than 1% above MLX's.
Needs torch, transformers, executorch and mlx.
"""

import argparse
import ctypes
import subprocess
import sys
import tempfile
from pathlib import Path

import mlx.core as mx
import torch
import transformers
from executorch.exir._serialize._program import deserialize_pte_binary
from executorch.runtime import Runtime

FORMATS: dict[str, dict[str, object]] = {
    **{
        f"{bits}w": {"mode": "affine", "bits": bits, "group_size": 64}
        for bits in (8, 6, 5, 4, 3, 2)
    },
    "mxfp8": {"mode": "mxfp8", "bits": 8, "group_size": 32},
    "nvfp4": {"mode": "nvfp4", "bits": 4, "group_size": 16},
    "mxfp4": {"mode": "mxfp4", "bits": 4, "group_size": 32},
}
# MLX's CPU back end is slow, so the runtime gets only the start of the text.
RUNTIME_TOKENS = 8
# Abraham Lincoln's Gettysburg Address (1863), which is in the public domain.
TEXT = """\
Four score and seven years ago our fathers brought forth on this continent, a new nation, \
conceived in Liberty, and dedicated to the proposition that all men are created equal. Now we are \
engaged in a great civil war, testing whether that nation, or any nation so conceived and so \
dedicated, can long endure. We are met on a great battle-field of that war. We have come to \
dedicate a portion of that field, as a final resting place for those who here gave their lives \
that that nation might live. It is altogether fitting and proper that we should do this. But, in a \
larger sense, we can not dedicate, we can not consecrate, we can not hallow this ground. The brave \
men, living and dead, who struggled here, have consecrated it, far above our poor power to add or \
detract. The world will little note, nor long remember what we say here, but it can never forget \
what they did here. It is for us the living, rather, to be dedicated here to the unfinished work \
which they who fought here have thus far so nobly advanced. It is rather for us to be here \
dedicated to the great task remaining before us, that from these honored dead we take increased \
devotion to that cause for which they gave the last full measure of devotion, that we here highly \
resolve that these dead shall not have died in vain, that this nation, under God, shall have a new \
birth of freedom, and that government of the people, by the people, for the people, shall not \
perish from the earth."""


class Logits(torch.nn.Module):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.model(input_ids=tokens, use_cache=False).logits


def named_data(pte: Path) -> dict[str, bytes]:
    store = deserialize_pte_binary(pte.read_bytes()).named_data
    return {
        key.removeprefix("forward/"): store.buffers[entry.buffer_index]
        for key, entry in store.pte_data.items()
    }


def unpack(data: dict[str, bytes], name: str, rows: int, form: str) -> mx.array:
    def part(suffix: str, dtype: mx.Dtype) -> mx.array:
        return mx.array(memoryview(data[name + suffix])).view(dtype).reshape(rows, -1)

    if FORMATS[form]["mode"] == "affine":
        groups = [part(".scales", mx.float32), part(".biases", mx.float32)]
    else:
        groups = [part(".scales", mx.uint8)]
    return mx.dequantize(part("", mx.uint32), *groups, dtype=mx.float32, **FORMATS[form])


def compare(model: Logits, pte: Path, form: str) -> tuple[dict[str, torch.Tensor], float]:
    """The file's quantised weights, and their error as a share of MLX's."""
    data, weights, ours, theirs = named_data(pte), {}, 0.0, 0.0
    for name, parameter in model.named_parameters(remove_duplicate=False):
        if f"{name}.scales" not in data:
            continue
        exact = parameter.detach()
        packed = mx.quantize(mx.array(exact.numpy()), **FORMATS[form])
        reference = torch.from_dlpack(mx.dequantize(*packed, dtype=mx.float32, **FORMATS[form]))
        weights[name] = torch.from_dlpack(unpack(data, name, len(exact), form))
        ours += (weights[name] - exact).square().sum().item()
        theirs += (reference - exact).square().sum().item()
    return weights, (ours / theirs) ** 0.5


def report(options: argparse.Namespace, folder: Path) -> bool:
    model = Logits(options.model).eval()
    tokens = transformers.AutoTokenizer.from_pretrained(options.model)(TEXT, return_tensors="pt")
    tokens = tokens.input_ids
    start = tokens[:, :RUNTIME_TOKENS].clone()
    pt2, pte = folder / "model.pt2", folder / "model.pte"
    torch.export.save(torch.export.export(model, (start,)), pt2)
    expected = model(tokens).argmax(-1)

    subprocess.run([options.cli, "compile", pt2, "-o", pte], check=True)
    print(
        f"{options.model}, {tokens.numel()} tokens, {pte.stat().st_size / 1e6:.1f} MB as floats\n"
    )
    print("| Format | File | Error against MLX's | Same next token | Runtime's logits off by |")
    print("|---|--:|--:|--:|--:|")
    is_good = True
    for form in options.formats:
        subprocess.run([options.cli, "compile", pt2, "-o", pte, "--quantize", form], check=True)
        weights, error = compare(model, pte, form)
        logits = torch.func.functional_call(model, weights, (tokens,))
        agreement = (logits.argmax(-1) == expected).float().mean().item()
        distance = "not run"
        if options.backend_lib:
            program = Runtime.get().load_program(pte)
            actual = program.load_method("forward").execute([start])[0]
            distance = f"{(actual - logits[:, :RUNTIME_TOKENS]).abs().max().item():.1e}"
        size = f"{pte.stat().st_size / 1e6:.1f} MB"
        print(f"| `{form}` | {size} | {error:.3f} | {agreement:.1%} | {distance} |", flush=True)
        is_good &= error <= 1.01
    return is_good


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--cli", type=Path, required=True, help="the aten-mlx binary")
    parser.add_argument("--backend-lib", help="a library that registers the MLX backend")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=list(FORMATS))
    options = parser.parse_args()
    if options.backend_lib:
        ctypes.CDLL(options.backend_lib, ctypes.RTLD_GLOBAL)
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        sys.exit(0 if report(options, Path(folder)) else 1)


if __name__ == "__main__":
    main()
