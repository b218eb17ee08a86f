"""Checks the manual's links, and runs the commands of README.md and the job pages.

Each page runs in a fresh temporary folder, with the `aten-mlx` and `python` on PATH. Its sh and
python blocks run in order, each in a process of its own, and the first failure ends the page.
Drawing the pictures that pages assume needs Pillow; --links needs nothing.
"""

import argparse
import json
import os
import random
import re
import shutil
import struct
import subprocess
import sys
import tempfile
import textwrap
import time
import wave
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

ROOT = Path(__file__).resolve().parent.parent
MAC, CHECKOUT = "needs a Mac", "needs a checkout"
FENCE = re.compile(
    r"(?P<marks>(?:^ *<!--.*-->\s*\n)*)^ *(?P<fence>`{3,})(?P<language>\w*).*\n"
    r"(?P<code>(?:.*\n)*?) *(?P=fence) *$",
    re.MULTILINE,
)
# ExecuTorch comes first, since the backend registers itself with it.
WITH_BACKEND = """import ctypes, runpy, sys
import executorch.runtime
ctypes.CDLL(sys.argv[1], ctypes.RTLD_GLOBAL)
sys.argv = sys.argv[2:]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def text_of(page: Path) -> str:
    return page.read_text(encoding="utf-8")


def prose(page: Path) -> str:
    """The page without its code blocks, on the same lines."""
    return FENCE.sub(lambda block: "\n" * block[0].count("\n"), text_of(page))


def anchors(page: Path) -> set[str]:
    """The anchors that GitHub gives the page's headings."""
    found: set[str] = set()
    for heading in re.findall(r"^#+ +(.*?) *$", prose(page), re.MULTILINE):
        words = re.sub(r"\[(.*?)\]\(.*?\)", r"\1", heading).lower()
        anchor = stem = re.sub(r"[^\w -]", "", words).replace(" ", "-")
        repeats = 0
        while anchor in found:
            repeats += 1
            anchor = f"{stem}-{repeats}"
        found.add(anchor)
    return found


def broken_links(page: Path) -> Iterator[str]:
    for number, line in enumerate(prose(page).split("\n"), 1):
        line = re.sub(r"`[^`]*`", "", line)
        for link in re.findall(r"(?:\]\(|^\[[^]^]+\]: +)([^)\s]+)", line):
            if re.match(r"[a-z]+:", link):
                continue
            path, _, anchor = unquote(link).partition("#")
            target = page.parent / path if path else page
            place = f"{page.relative_to(ROOT)}:{number}: {link}"
            if not target.exists():
                yield f"{place}: no such file"
            elif anchor and target.suffix == ".md" and anchor not in anchors(target):
                yield f"{place}: no such heading"


def draw_receipt(path: Path) -> None:
    from PIL import Image, ImageDraw, ImageFont

    picture = Image.new("RGB", (512, 512), "white")
    lines = "RECEIPT\n\nCoffee  $3.50\nBagel  $2.75\n\nTOTAL  $6.25"
    ImageDraw.Draw(picture).text((60, 60), lines, "black", ImageFont.load_default(44))
    picture.save(path)


def draw_photo(path: Path) -> None:
    from PIL import Image, ImageDraw

    picture = Image.new("RGB", (640, 480), "skyblue")
    pen = ImageDraw.Draw(picture)
    pen.rectangle((0, 320, 640, 480), "seagreen")
    pen.ellipse((420, 60, 540, 180), "gold")
    picture.save(path)


def write_silence(path: Path) -> None:
    with wave.open(str(path), "wb") as sound:
        sound.setparams((1, 2, 16000, 0, "NONE", ""))
        sound.writeframes(bytes(2 * 16000))


def copy_tone(path: Path) -> None:
    shutil.copy(ROOT / "tests/audio/tone.mp3", path)


def write_adapter(folder: Path) -> None:
    """A LoRA adapter of small random weights, as PEFT saves one for SmolLM2-135M-Instruct."""
    rank, layers, width, outputs = 8, 30, 576, {"q_proj": 576, "v_proj": 192}
    draws, header, data = random.Random(0), {}, bytearray()
    for layer in range(layers):
        for module, height in outputs.items():
            for half, (rows, columns) in (("A", (rank, width)), ("B", (height, rank))):
                start, values = len(data), [draws.gauss(0, 0.01) for _ in range(rows * columns)]
                data += struct.pack(f"<{len(values)}f", *values)
                name = f"base_model.model.model.layers.{layer}.self_attn.{module}.lora_{half}"
                header[f"{name}.weight"] = {
                    "dtype": "F32",
                    "shape": [rows, columns],
                    "data_offsets": [start, len(data)],
                }
    config = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": "HuggingFaceTB/SmolLM2-135M-Instruct",
        "r": rank,
        "lora_alpha": 2 * rank,
        "target_modules": list(outputs),
    }
    index = json.dumps(header).encode()
    index += b" " * (-len(index) % 8)
    folder.mkdir()
    (folder / "adapter_config.json").write_text(json.dumps(config))
    (folder / "adapter_model.safetensors").write_bytes(struct.pack("<Q", len(index)) + index + data)


# What pages take the reader to have. Each is made if a page's blocks name it.
ASSUMED: dict[str, Callable[[Path], None]] = {
    "receipt.jpg": draw_receipt,
    "photo.jpg": draw_photo,
    "speech.wav": write_silence,
    "talk.mp3": copy_tone,
    "my-lora": write_adapter,
}


@dataclass
class Block:
    place: str
    language: str
    code: str
    marks: str

    def skipped(self, args: argparse.Namespace) -> str | None:
        if MAC in self.marks and not (args.backend_lib and self.language == "python"):
            return MAC
        return CHECKOUT if CHECKOUT in self.marks and not args.checkout else None

    def run(self, folder: Path, args: argparse.Namespace) -> int:
        script = folder.parent / ("block.sh" if self.language == "sh" else "block.py")
        script.write_text(self.code, encoding="utf-8")
        if self.language == "sh":
            command = ["bash", "-exo", "pipefail"]
        elif MAC in self.marks:
            command = ["python", "-c", WITH_BACKEND, str(args.backend_lib.resolve())]
        else:
            command = ["python"]
        cwd = ROOT if CHECKOUT in self.marks else folder
        return subprocess.call([*command, str(script)], cwd=cwd, stdin=subprocess.DEVNULL)


def blocks(page: Path) -> Iterator[Block]:
    text = text_of(page)
    for it in FENCE.finditer(text):
        if it["language"] in ("sh", "python"):
            line = text.count("\n", 0, it.start("fence")) + 1
            place = f"{page.relative_to(ROOT)}:{line}"
            yield Block(place, it["language"], textwrap.dedent(it["code"]), it["marks"])


def run_page(page: Path, args: argparse.Namespace) -> Iterator[tuple[str, str]]:
    """Gives each block's outcome, and a line about it."""
    found, failed = list(blocks(page)), False
    with tempfile.TemporaryDirectory(prefix="aten-mlx-manual-") as temporary:
        folder = Path(temporary) / "work"
        folder.mkdir()
        for name, make in ASSUMED.items():
            if any(name in block.code for block in found):
                make(folder / name)
        for block in found:
            if reason := "an earlier block failed" if failed else block.skipped(args):
                yield "skipped", f"{block.place}: {reason}"
                continue
            print(f"\n== {block.place}", flush=True)
            start = time.monotonic()
            if status := block.run(folder, args):
                failed = True
                yield "FAILED", f"{block.place}: exit status {status}"
            else:
                yield "ok", f"{block.place}: {time.monotonic() - start:.0f} s"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pages", nargs="*", metavar="PAGE", help="such as README or docs/chat.md")
    parser.add_argument("--links", action="store_true", help="check the links, and run nothing")
    parser.add_argument("--checkout", action="store_true", help=f"run what {CHECKOUT}, in it")
    parser.add_argument(
        "--backend-lib",
        type=Path,
        metavar="PATH",
        help=f"a library with ExecuTorch's MLX backend, on which to run the Python that {MAC}",
    )
    args = parser.parse_args()
    jobs = {page.stem: page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
    names = [os.path.normpath(it).removeprefix("docs/").removesuffix(".md") for it in args.pages]
    if unknown := [name for name in names if name not in jobs]:
        parser.error(f"no job page is called {unknown[0]}; there are {', '.join(jobs)}")
    if args.backend_lib and not args.backend_lib.is_file():
        parser.error(f"{args.backend_lib} is not a file")
    if not args.links and not shutil.which("aten-mlx"):
        parser.error("aten-mlx is not on PATH")

    pages = [jobs[name] for name in names or jobs]
    linked = pages if names else sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
    results = [("FAILED", problem) for page in linked for problem in broken_links(page)]
    if not results:
        results.append(("ok", f"the links of {len(linked)} pages"))
    if not args.links:
        results += [result for page in pages for result in run_page(page, args)]
        print()
    for outcome, line in results:
        print(f"{outcome:8}{line}")
    return int(any(outcome == "FAILED" for outcome, _ in results))


if __name__ == "__main__":
    sys.exit(main())
