"""Times one model at 4 bits on each engine, turn by turn."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field

from opinfo.worker import Worker, WorkerError

from . import engines, peer
from .common import GROUP_SIZE, SECONDS, Failed, Setup
from .engines import Round
from .texts import Tokens


@dataclass
class Timing:
    engine: str
    is_ours: bool
    rounds: list[Round] = field(default_factory=list)
    error: str | None = None


def _load_ours(setup: Setup, worker: Worker, *flags: str) -> None:
    pte = setup.compile_chat(f"--dtype={setup.dtype}", f"--quantize=4w:{GROUP_SIZE}", *flags)
    worker.call(engines.load_pte, setup.backend_lib, pte, seconds=SECONDS)


def _load_mlx_lm(setup: Setup, worker: Worker) -> None:
    folder = setup.scratch / "mlx-lm"
    worker.call(engines.convert_for_mlx_lm, setup.model, folder, setup.dtype, seconds=SECONDS)
    # Converting must not count towards the peak.
    worker.close()
    worker.call(engines.load_mlx_lm, folder, seconds=SECONDS)


def _load_peer(setup: Setup, worker: Worker) -> None:
    worker.call(engines.load_pte, setup.backend_lib, peer.export(setup), seconds=SECONDS)


def measure(setup: Setup, tokens: Tokens, rounds: int, say: Callable[[str], None]) -> list[Timing]:
    loaders: list[tuple[Timing, Callable[[Setup, Worker], None]]] = [
        (Timing("aten-mlx", True), _load_ours),
        (Timing("aten-mlx `--lookahead`", True), lambda s, w: _load_ours(s, w, "--lookahead")),
        (Timing("mlx-lm", False), _load_mlx_lm),
        (Timing("ExecuTorch's exporter", False), _load_peer),
    ]
    with contextlib.ExitStack() as stack:
        ready = []
        for timing, load in loaders:
            say(f"Preparing and warming {timing.engine}")
            worker = stack.enter_context(Worker())
            try:
                load(setup, worker)
                worker.call(engines.time_round, tokens, seconds=SECONDS)
                ready.append((timing, worker))
            except (Failed, WorkerError) as error:
                timing.error = str(error)
        for turn in range(rounds):
            say(f"Timing round {turn + 1} of {rounds}")
            for timing, worker in ready[:: -1 if turn % 2 else 1]:
                try:
                    if timing.error is None:
                        timing.rounds += [worker.call(engines.time_round, tokens, seconds=SECONDS)]
                except WorkerError as error:
                    timing.error = str(error)
    return [timing for timing, _ in loaders]
