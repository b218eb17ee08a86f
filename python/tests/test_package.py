"""`compile`, `verify`, `run`, `inspect` and the command."""

import io
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import aten_mlx

CIRCLE = Path(__file__).parents[2] / "examples" / "circle.pt2"


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.ones(3))

    def forward(self, x, *, scale):
        self.total.add_(x)
        return {"total": self.total * scale, "count": x.shape[0]}


def mlp():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(64, 64), nn.GELU(), nn.Linear(64, 8)).eval()


def test_weights_may_start_at_one_address():
    values, model, x = np.arange(6, dtype="f4"), nn.Linear(3, 2), torch.randn(1, 3)
    del model.weight, model.bias
    model.bias = nn.Parameter(torch.from_numpy(values[:2]))
    model.weight = nn.Parameter(torch.from_numpy(values.reshape(2, 3)))
    torch.testing.assert_close(aten_mlx.run(aten_mlx.compile(model, (x,)), x)[0], model(x))


def test_every_kind_of_source_gives_the_same_file(tmp_path):
    model, x = mlp(), torch.randn(2, 64)
    program = torch.export.export(model, (x,))
    torch.export.save(program, tmp_path / "model.pt2")
    sources = [(model, x), (program,), ({"forward": program},), (tmp_path / "model.pt2",)]
    outputs = [aten_mlx.run(aten_mlx.compile(*source), x)[0] for source in sources]
    assert all(torch.equal(output, outputs[0]) for output in outputs)
    torch.testing.assert_close(outputs[0], model(x))


def test_options_are_the_commands(tmp_path):
    model, x = mlp(), torch.randn(2, 64)
    options = dict(quantize="4w", quantize_layer={"2.*": "8w"}, dtype=torch.bfloat16)
    listing = str(aten_mlx.inspect(aten_mlx.compile(model, x, **options), listing=True))
    assert "bits=4" in listing and "bits=8" in listing
    help_text = subprocess.check_output(
        [sys.executable, "-m", "aten_mlx", "compile", "-h"], text=True
    )
    flags = {
        word.strip(",")[2:].split("[")[0].replace("-", "_")
        for word in help_text.split("Examples")[0].split()
        if word[:2] == "--"
    }
    elsewhere = {"output", "weights", "constant", "calibration_calls", "dump_ir", "timings", "help"}
    assert {flag.strip(":") for flag in flags} - elsewhere == set(aten_mlx.Options.__annotations__)
    for wrong, cause in [
        ({"quantise": "4w"}, "no option"),
        ({"quantize": "7w"}, "not a quantisation"),
        ({"group_size": 32}, "applies to none"),
        ({"calibrate": True}, "use quantize= or bits="),
        ({"logits": "all"}, 'chunk= and logits="all" need llm=True'),
    ]:
        with pytest.raises(aten_mlx.InvalidInputError, match=cause):
            aten_mlx.compile(model, x, **wrong)


def test_calls_in_memory_calibrate():
    model, mix = mlp(), torch.randn(4, 64)
    calls = [(torch.randn(64, 4) @ mix,) for _ in range(4)]

    def error(**options):
        compiled = aten_mlx.compile(model, calls[0], quantize="3w", **options)
        return (aten_mlx.run(compiled, calls[0])[0] - model(*calls[0])).norm()

    assert error(calibration_calls=calls[1:]) < error() / 2


def test_verify_leaves_the_model_as_it_was_and_raises_on_a_difference():
    model = Counter()
    result = aten_mlx.verify(model, (torch.ones(3),), {"scale": torch.tensor(2.0)})
    assert result.largest_error == 0 and torch.equal(model.total, torch.ones(3))
    assert 0.01 < aten_mlx.verify(mlp(), torch.randn(2, 64), quantize="4w").rounding_error < 0.2

    class Fickle(nn.Module):
        def forward(self, x):
            return x + int(torch.compiler.is_exporting())

    with pytest.raises(aten_mlx.MismatchError, match="2 of 2 differ"):
        aten_mlx.verify(Fickle(), torch.zeros(2))


def test_weights_are_borrowed_in_their_own_layout():
    model = nn.Sequential(nn.Embedding(512, 64), nn.Linear(64, 512, bias=False), nn.Linear(512, 3))
    model[1].weight = model[0].weight
    model[2].weight = nn.Parameter(torch.randn(1024, 4).T[1:, ::2])
    ids = torch.tensor([1, 5])
    compiled = aten_mlx.compile(model, ids)
    assert len(compiled.buffer) < 1.5 * model[0].weight.nbytes
    torch.testing.assert_close(aten_mlx.run(compiled, ids)[0], model(ids), rtol=1e-4, atol=1e-2)
    with torch.no_grad():
        model[2].bias.zero_()
    with pytest.raises(aten_mlx.InvalidInputError, match="2.bias has changed"):
        compiled.write(io.BytesIO())


def test_torchao_weights_stay_packed():
    from torchao.quantization import IntxWeightOnlyConfig, PerGroup, quantize_

    model, x = mlp(), torch.randn(2, 64)
    quantize_(model, IntxWeightOnlyConfig(torch.int4, PerGroup(32)))
    aten_mlx.verify(model, x)
    assert (
        aten_mlx.inspect(aten_mlx.compile(model, x)).facts["delegates"][0]["nodes"][
            "QuantizedMatmul"
        ]
        == 2
    )


def test_errors_and_warnings_are_pythons(tmp_path):
    class Eigen(nn.Module):
        def forward(self, x):
            return torch.linalg.eigvalsh(x)

    with pytest.raises(
        aten_mlx.UnsupportedError, match=r"test_package.py:\d+: return torch.linalg"
    ):
        aten_mlx.compile(Eigen(), torch.eye(3))
    with pytest.warns(aten_mlx.CompileWarning, match="stays float32"):
        compiled = aten_mlx.compile(nn.Linear(3, 3), torch.ones(3), quantize="4w")
    with pytest.raises(OSError, match="absent"):
        compiled.save(tmp_path / "absent" / "model.pte")
    with pytest.raises(TypeError, match="bytes"):
        compiled.write(io.StringIO())
    with pytest.raises(aten_mlx.InvalidInputError, match="no data"):
        aten_mlx.compile(nn.Linear(3, 3, device="meta"), torch.ones(3, device="meta"))


def test_ctrl_c_ends_a_save_and_leaves_no_file(tmp_path):
    # A shell starts its background jobs with the signal ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    model = nn.Linear(8192, 1, bias=False)
    model.weight = nn.Parameter(torch.randn(8192).expand(1 << 18, 8192))
    compiled = aten_mlx.compile(model, torch.ones(1, 8192), quantize="2w")
    # The timer's thread can only run if the GIL is free.
    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
    start = time.monotonic()
    with pytest.raises(KeyboardInterrupt):
        compiled.save(tmp_path / "model.pte")
    assert time.monotonic() - start < 2 and not list(tmp_path.iterdir())


def test_files_need_no_torch(tmp_path):
    script = f"""
import sys
sys.modules["torch"] = None
import aten_mlx
aten_mlx.compile({str(CIRCLE)!r}, constants={{"ids": [1, 2]}}).save("c.pte", "c.ptd")
print(sum(aten_mlx.run("c.pte", method="ids", weights="c.ptd")))
"""
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True) == "3\n"
    command = [Path(sys.executable).with_name("aten-mlx"), "inspect", tmp_path / "absent.pte"]
    assert subprocess.run(command, capture_output=True).returncode == 1


def test_state_lasts_in_an_interpreter():
    x, scale = np.ones(3, np.float32), np.float32(1)
    program = aten_mlx.Interpreter(
        aten_mlx.compile(Counter(), torch.ones(3), {"scale": torch.tensor(1.0)})
    )
    assert [program.run(x, scale)[0][0] for _ in range(2)] == [2, 3]


def test_numpy_gets_bfloat16_as_float32():
    class Narrow(nn.Module):
        def forward(self, x):
            return x.bfloat16()

    compiled = aten_mlx.compile(Narrow(), torch.ones(2))
    (given,) = aten_mlx.run(compiled, np.array([1.001, -2.5], np.float32))
    assert (given.dtype, given.tolist()) == (np.float32, [1.0, -2.5])
