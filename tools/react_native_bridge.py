"""Answers check_react_native.mjs with ExecuTorch's runtime, a tokenizer, and PyTorch's results.

Usage: react_native_bridge.py REQUESTS ANSWERS CHECKPOINT [BACKEND_LIB]
The first two are named pipes, with a line of JSON for each call. `--ready` alone only imports.
"""

import json
import sys
import wave
from array import array
from functools import cache
from typing import Any

import torch
import transformers
from executorch.runtime import Runtime
from tokenizers import Tokenizer  # type: ignore[import-not-found,import-untyped,unused-ignore]

from opinfo.backend import load_runtime

DTYPES = {0: "uint8", 3: "int32", 4: "int64", 6: "float32", 11: "bool"}


@cache
def program(path: str) -> Any:
    return Runtime.get().load_program(path)


@cache
def tokenizer(path: str) -> Any:
    return Tokenizer.from_file(path)


class Bridge:
    def __init__(self, checkpoint: str) -> None:
        self.checkpoint = checkpoint

    def signatures(self, path: str) -> dict[str, Any]:
        """What the runtime knows of each method that takes inputs: types and upper bounds."""

        def described(info: Any) -> dict[str, Any]:
            return {"dtype": DTYPES.get(info.dtype()), "sizes": info.sizes()}

        metas = {name: program(path).metadata(name) for name in program(path).method_names}
        return {
            name: {
                "inputs": [described(it.input_tensor_meta(i)) for i in range(it.num_inputs())],
                "outputs": [described(it.output_tensor_meta(i)) for i in range(it.num_outputs())],
            }
            for name, it in metas.items()
            if it.num_inputs()
        }

    def constant(self, path: str, name: str) -> Any:
        return self._run(path, name, []) if name in program(path).method_names else None

    def execute(self, path: str, name: str, inputs: list[Any]) -> list[Any]:
        outputs = self._run(path, name, [tensor(it) for it in inputs])
        return [{"shape": it.shape, "data": it.flatten().clamp(-3e38).tolist()} for it in outputs]

    def advance(self, path: str, tokens: list[int], start: int) -> int:
        inputs = [torch.tensor([tokens]), torch.arange(start, start + len(tokens))]
        return int(self._run(path, "forward", inputs)[0][0, -1].argmax())

    def _run(self, path: str, name: str, inputs: list[Any]) -> Any:
        return program(path).load_method(name).execute(inputs)

    def encode(self, path: str, text: str) -> Any:
        """As React Native's tokenizer does: with the file's padding, and no special tokens."""
        return tokenizer(path).encode(text, add_special_tokens=False).ids

    def ask(self, path: str, name: str, *arguments: Any) -> Any:
        return getattr(tokenizer(path), name)(*arguments)

    def samples(self, path: str) -> Any:
        with wave.open(path) as file:
            if file.getparams()[:3] != (1, 2, 16000):
                sys.exit(f"{path} must have one channel of 16 bits at 16 kHz")
            return [it / 32768 for it in array("h", file.readframes(file.getnframes()))]

    def true_answer(self, messages: list[Any], most: int) -> dict[str, Any]:
        own = transformers.AutoTokenizer.from_pretrained(self.checkpoint)
        prompt = own.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
        model = self._model(transformers.AutoModelForCausalLM)
        tokens = model.generate(torch.tensor([prompt]), do_sample=False, max_new_tokens=most)
        return {"prompt": prompt, "text": own.decode(tokens[0, len(prompt) :], True)}

    def true_embedding(self, text: str) -> Any:
        from sentence_transformers import SentenceTransformer

        return SentenceTransformer(self.checkpoint, device="cpu").encode(text).tolist()

    def true_image(self, pixels: Any, classifies: bool) -> Any:
        processor = transformers.AutoImageProcessor.from_pretrained(self.checkpoint)
        image = tensor(pixels).numpy()
        inputs = processor(image, do_resize=False, do_center_crop=False, return_tensors="pt")
        if classifies:
            model = self._model(transformers.AutoModelForImageClassification)
            return model(**inputs).logits[0].softmax(0).tolist()
        return self._model(transformers.AutoModel)(**inputs).last_hidden_state[0, 0].tolist()

    def true_transcript(self, samples: list[float]) -> Any:
        processor = transformers.AutoProcessor.from_pretrained(self.checkpoint)
        features = processor(samples, sampling_rate=16000, return_tensors="pt").input_features
        model = self._model(transformers.AutoModelForSpeechSeq2Seq)
        tokens = model.generate(features, language="en", task="transcribe")
        return processor.decode(tokens[0], skip_special_tokens=True).strip()

    def _model(self, kind: Any) -> Any:
        return kind.from_pretrained(self.checkpoint, dtype=torch.float32)


def tensor(given: dict[str, Any]) -> Any:
    return torch.tensor(given["data"], dtype=getattr(torch, given["dtype"])).view(given["shape"])


@torch.no_grad()
def main() -> None:
    with open(sys.argv[1]) as requests, open(sys.argv[2], "w") as answers:
        load_runtime(sys.argv[4] if len(sys.argv) > 4 else None)
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        bridge = Bridge(sys.argv[3])
        for name, *arguments in map(json.loads, requests):
            print(json.dumps(getattr(bridge, name)(*arguments)), file=answers, flush=True)


if __name__ == "__main__" and sys.argv[1:] != ["--ready"]:
    main()
