"""A worker's failures must come back as errors, and leave it usable."""

import os
import time

import pytest

from opinfo.worker import Worker, WorkerError


def test_a_worker_keeps_its_process_until_a_call_fails() -> None:
    with Worker() as worker:
        first = worker.call(os.getpid)
        assert first == worker.call(os.getpid) != os.getpid()
        with pytest.raises(WorkerError, match="ValueError"):
            worker.call(int, "one")
        with pytest.raises(WorkerError, match="crashed with status 3"):
            worker.call(os._exit, 3)
        with pytest.raises(WorkerError, match="timed out"):
            worker.call(time.sleep, 60, seconds=0.1)
        assert worker.call(os.getpid) != first
