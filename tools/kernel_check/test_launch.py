"""The C++ stand-in must refuse what Metal would."""

import subprocess
from pathlib import Path

import mlx.core as mx
import pytest

from kernel_check import launch
from kernel_check.unfused import Call


def test_inputs_of_under_8_elements_are_in_another_address_space(tmp_path: Path) -> None:
    source = "auto either = thread_position_in_grid.x ? in0 : in1;\nout0[0] = either[0];\n"
    run = launch.as_cpp({"name": "either", "source": source}, tmp_path)

    def first_of(size: int) -> float:
        call = Call([mx.ones([8]), mx.full([size], 2.0)], (1, 1, 1), lambda inputs, _: inputs)
        return float(run(call, [mx.zeros([1])])[0].item())

    assert first_of(8) == 2
    with pytest.raises(subprocess.CalledProcessError, match=r"c\+\+"):
        first_of(7)
