"""A child process for work that may crash or hang.

It is spawned, since on macOS a fork cannot use Metal or most other system frameworks.
"""

import multiprocessing
import os
import tempfile
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Self, TypeVar, cast

T = TypeVar("T")


class WorkerError(Exception):
    """The call raised, crashed or timed out, and its process has ended."""


def _serve(parent: Connection, log: str) -> None:
    output = os.open(log, os.O_WRONLY | os.O_APPEND)
    os.dup2(output, 1)
    os.dup2(output, 2)
    while True:
        try:
            function, args = parent.recv()
        except EOFError:
            return
        try:
            parent.send((function(*args), None))
        except SystemExit as error:
            parent.send((None, str(error)))
        except Exception as error:
            parent.send((None, traceback.format_exception_only(error)[-1].strip()))


class Worker:
    """Its process starts with the first call, and keeps what calls leave in their modules."""

    def __init__(self) -> None:
        self._process: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def is_running(self) -> bool:
        return self._process is not None

    def call(self, function: Callable[..., T], *args: object, seconds: float | None = None) -> T:
        if not self.is_running:
            self._start()
        self._log.write_bytes(b"")
        try:
            self._child.send((function, args))
            result, error = self._child.recv() if self._child.poll(seconds) else (None, "timed out")
        except (EOFError, OSError):
            self._process.join()
            result, error = None, f"crashed with status {self._process.exitcode}"
        if error is None:
            return cast(T, result)
        # The runtime's exceptions hold only a code. The delegate logs the cause.
        lines = self._log.read_text(errors="replace").splitlines()
        self.close()
        raise WorkerError("; ".join([error, *[line for line in lines if "MLX" in line][:1]]))

    def close(self) -> None:
        if self.is_running:
            self._process.kill()
            self._process.join()
            self._child.close()
            self._log.unlink()
            self._process = None

    def _start(self) -> None:
        descriptor, log = tempfile.mkstemp(suffix=".log")
        os.close(descriptor)
        self._log = Path(log)
        spawn = multiprocessing.get_context("spawn")
        self._child, parent = spawn.Pipe()
        self._process = spawn.Process(target=_serve, args=(parent, log), daemon=True)
        self._process.start()
        parent.close()
