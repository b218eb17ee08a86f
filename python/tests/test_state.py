"""State across methods, written inputs, and graphs that were quantised for other back ends."""

import pytest
import torch
from torch import nn
from torch.export import Dim, export
from torchao import quantization as ao

import aten_mlx

pytestmark = pytest.mark.filterwarnings("ignore::aten_mlx.CompileWarning")


class Cache:
    def __init__(self, total):
        self.total = total


class Stateful(nn.Module):
    """Holds one tensor twice, and computes what it is given."""

    def __init__(self, step, start=0.0):
        super().__init__()
        self.register_buffer("total", torch.full((3,), start))
        self.cache, self.step = Cache(self.total), step

    def forward(self, x):
        return self.step(self, x)


def prefill(self, x):
    self.cache.total.copy_(x.sum(0))
    return x * self.total


def decode(self, x):
    self.total.mul_(2).add_(x[0])
    return x + self.cache.total


def through_files(programs, folder):
    for name, program in programs.items():
        torch.export.save(program, folder / f"{name}.pt2")
    return {name: folder / f"{name}.pt2" for name in programs}


@pytest.mark.parametrize("is_saved", [False, True])
def test_one_signature_becomes_one_method(tmp_path, is_saved):
    programs = {
        "prefill": export(
            Stateful(prefill, 1.0), (torch.ones(4, 3),), dynamic_shapes=[{0: Dim("n", max=8)}]
        ),
        "decode": export(Stateful(decode, 1.0), (torch.ones(1, 3),)),
    }
    with pytest.warns(aten_mlx.CompileWarning, match="become one"):
        compiled = aten_mlx.compile(
            through_files(programs, tmp_path) if is_saved else programs, share_state=True
        )
    program, eager = aten_mlx.Interpreter(compiled), Stateful(None, 1.0)
    for rows in (1, 5, 1, 1, 2, 1):
        x = torch.randn(rows, 3)
        torch.testing.assert_close(program.run(x)[0], (decode if rows == 1 else prefill)(eager, x))


def test_other_signatures_share_host_memory():
    def read(self, x):
        return self.total.sum() * x

    def programs(start):
        steps = {"write": (decode, torch.ones(1, 3)), "read": (read, torch.ones(2))}
        return {name: export(Stateful(step, start), (x,)) for name, (step, x) in steps.items()}

    with pytest.warns(aten_mlx.CompileWarning, match="share_memory_arenas"):
        compiled = aten_mlx.compile(programs(0.0), share_state=True)
    assert not aten_mlx.inspect(compiled).facts["problems"]
    program = aten_mlx.Interpreter(compiled)
    for total in (3, 9):
        program.run(torch.ones(1, 3), method="write")
        assert program.run(torch.ones(2), method="read")[0].tolist() == [total] * 2
    with pytest.raises(aten_mlx.UnsupportedError, match="starts as zeros"):
        aten_mlx.compile(programs(1.0), share_state=True)


class Loose(nn.Module):
    """Its state is in an object, with a count of calls that nothing reads."""

    def __init__(self, count, has_literal=False):
        super().__init__()
        self.cache, self.has_literal = Cache(torch.zeros(3)), has_literal
        self.cache.count = torch.tensor(count)

    def forward(self, x):
        self.cache.count.add_(1)
        x = x * torch.tensor([1.0, 1.0, 1.0]) if self.has_literal else x
        return self.cache.total.add_(x.sum(0)) * 2


def test_state_that_is_no_buffer_is_matched_by_order_or_refused():
    def programs(has_literal):
        prompt = export(Loose(5, has_literal), (torch.ones(4, 3),))
        return {"prompt": prompt, "step": export(Loose(0), (torch.ones(1, 3),))}

    program = aten_mlx.Interpreter(aten_mlx.compile(programs(False), share_state=True))
    assert [program.run(torch.ones(rows, 3))[0][0] for rows in (4, 1)] == [8, 10]
    with pytest.raises(aten_mlx.UnsupportedError, match="register them as buffers"):
        aten_mlx.compile(programs(True), share_state=True)


def test_a_file_that_may_hold_a_tensor_twice_needs_an_answer(tmp_path):
    x = torch.ones(1, 3)
    aten_mlx.verify(Stateful(decode), x)
    files = through_files({"forward": export(Stateful(decode), (x,))}, tmp_path)
    with pytest.raises(aten_mlx.InvalidInputError, match="stored twice"):
        aten_mlx.compile(files)
    for share, expected in ((True, 2), (False, 1)):
        assert aten_mlx.run(aten_mlx.compile(files, share_state=share), x)[0][0, 0] == expected


class KeysFirst(nn.Module):
    """Holds two tensors that only their order tells apart."""

    def __init__(self):
        super().__init__()
        self.keys, self.values = Cache(torch.zeros(3)), Cache(torch.zeros(3))

    def forward(self, x):
        return self.keys.total.add_(x.sum(0)) - self.values.total.add_(2 * x.sum(0))


class ValuesFirst(KeysFirst):
    def forward(self, x):
        return -self.values.total.add_(2 * x.sum(0)) + self.keys.total.add_(x.sum(0))


def test_lookalikes_are_shared_only_if_the_same_lines_use_them():
    def programs(step):
        prompt = export(KeysFirst(), (torch.ones(4, 3),))
        return {"prompt": prompt, "step": export(step(), (torch.ones(1, 3),))}

    program = aten_mlx.Interpreter(aten_mlx.compile(programs(KeysFirst), share_state=True))
    assert [program.run(torch.ones(rows, 3))[0][0] for rows in (4, 1)] == [-4, -5]
    with pytest.raises(aten_mlx.UnsupportedError, match="different lines"):
        aten_mlx.compile(programs(ValuesFirst), share_state=True)


class Writer(nn.Module):
    def forward(self, x, past):
        past.add_(x)
        return past.sum(), past


def test_a_written_input_is_the_callers_own_or_else_state():
    args = (torch.ones(4), torch.zeros(4))
    facts = aten_mlx.inspect(aten_mlx.compile(Writer(), args)).facts
    assert not facts["problems"] and len(facts["methods"][0]["outputs"]) == 2
    aten_mlx.verify(Writer(), args)
    aten_mlx.verify(Writer(), args, keep_on_cpu="add")
    program = aten_mlx.Interpreter(aten_mlx.compile(Writer(), args, state_inputs="pa*"))
    assert [program.run(args[0]) for _ in range(2)] == [[4], [8]]


def nodes(compiled):
    return aten_mlx.inspect(compiled).facts["delegates"][0]["nodes"]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    "config",
    [
        ao.Int8WeightOnlyConfig(),
        ao.Int8WeightOnlyConfig(granularity=ao.PerGroup(32)),
        ao.Float8WeightOnlyConfig(),
        ao.Int8DynamicActivationIntxWeightConfig(torch.int4, ao.PerGroup(32)),
    ],
)
def test_weights_stay_packed(config, dtype):
    model, x = nn.Sequential(nn.Linear(256, 256, dtype=dtype)), torch.randn(3, 256, dtype=dtype)
    ao.quantize_(model, config)
    aten_mlx.verify(model, x)
    compiled = aten_mlx.compile(model, x)
    assert nodes(compiled)["QuantizedMatmul"] == 1 and len(compiled.buffer) < 1.4 * 256 * 256


def test_the_rounding_of_activations_can_be_dropped():
    model, x = nn.Sequential(nn.Linear(64, 8, bias=False)), torch.randn(3, 64)
    ao.quantize_(model, ao.Int8DynamicActivationIntxWeightConfig(torch.int4, ao.PerGroup(32)))
    compiled = aten_mlx.compile(model, x, float_activations=True)
    assert nodes(compiled) == {"QuantizedMatmul": 1}
    torch.testing.assert_close(aten_mlx.run(compiled, x)[0], x @ model[0].weight.dequantize().T)
