"""Compiles and runs a batch, and gives each of its samples an outcome."""

import itertools
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from . import judge, values
from .cases import Batch, Sample, Tensor
from .runtime import Runner
from .worker import WorkerError

OUTCOMES = ("right", "refused", "wrong", "broken")
SECONDS = 60
# These graphs are sound, so a refusal with these words is a bug.
WRONG_HANDLER = "the op's handler is wrong"


class Failure(Exception):
    """A program gave no results. The arguments are the outcome and the message."""


@dataclass
class Scorer:
    cli: str
    flags: list[str]
    # Without one, programs run on the CLI's interpreter.
    runner: Runner | None
    scratch: Path

    def score(
        self, op: str, batch: Batch, samples: list[Sample]
    ) -> Iterator[tuple[Sample, str, str]]:
        """Yields each sample with its outcome and a message. Only a failure splits the batch."""
        try:
            results = iter(self._results(batch, samples))
        except Failure as failure:
            if len(samples) == 1:
                yield samples[0], failure.args[0], " ".join(failure.args[1].split())[:240]
                return
            by_dtype = [list(group) for _, group in itertools.groupby(samples, lambda s: s.dtype)]
            for part in by_dtype if len(by_dtype) > 1 else [[sample] for sample in samples]:
                yield from self.score(op, batch, part)
            return
        for sample in samples:
            fault = judge.fault(op, sample, [next(results) for _ in sample.outputs])
            yield (sample, "wrong", fault) if fault else (sample, "right", "")

    def _results(self, batch: Batch, samples: list[Sample]) -> list[Tensor]:
        pt2, pte, inputs, outputs = (
            self.scratch / name for name in ("a.pt2", "a.pte", "in.safetensors", "out.safetensors")
        )
        batch.write(samples, pt2)
        self._cli("compile", pt2, "-o", pte, *self.flags)
        values.write_inputs([tensor for sample in samples for tensor in sample.inputs], inputs)
        outputs.unlink(missing_ok=True)
        if self.runner:
            try:
                self.runner.run(pte, inputs, outputs, SECONDS)
            except WorkerError as error:
                raise Failure("broken", str(error)) from None
        else:
            self._cli("run", pte, "--inputs", inputs, "-o", outputs)
        results = values.read_outputs(outputs)
        if len(results) != (count := sum(len(sample.outputs) for sample in samples)):
            raise Failure("wrong", f"{len(results)} outputs, not {count}")
        return results

    def _cli(self, command: str, *args: str | Path) -> None:
        try:
            done = subprocess.run([self.cli, command, *args], capture_output=True, timeout=SECONDS)
        except subprocess.TimeoutExpired:
            raise Failure("broken", f"{command} timed out") from None
        if done.returncode:
            message = done.stderr.decode(errors="replace")
            refused = (command, done.returncode) == ("compile", 1) and WRONG_HANDLER not in message
            raise Failure("refused" if refused else "broken", message)
