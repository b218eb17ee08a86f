"""The stand-in for `executorch.exir`."""

import io

import pytest
import torch
from executorch.backends.mlx import MLXPartitioner
from executorch.backends.mlx.passes import get_default_passes
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir.passes import MemoryPlanningPass
from executorch.runtime import Runtime

import aten_mlx
from aten_mlx import exir

MODEL, X = torch.nn.Linear(64, 64), torch.randn(2, 64)
PROGRAM = torch.export.export(MODEL, (X,))


def lower(config=None, programs=PROGRAM, **arguments):
    arguments = {"partitioner": [MLXPartitioner()]} | arguments
    edge = exir.to_edge_transform_and_lower(programs, **arguments)
    return edge.to_executorch(config and exir.ExecutorchBackendConfig(**config))


def test_an_upstream_script_runs_as_it_is(tmp_path):
    constants = {"ids": [1, 2], "table": torch.arange(6.0).view(2, 3), "name": "x", "none": None}
    result = lower(
        dict(extract_delegate_segments=True, memory_planning_pass=MemoryPlanningPass()),
        {"a": PROGRAM, "b": PROGRAM},
        transform_passes=get_default_passes(),
        compile_config=exir.EdgeCompileConfig(_check_ir_validity=False),
        constant_methods=constants,
    )
    assert (result.methods, result.config_methods) == ({"a", "b"}, set(constants))
    result.save(tmp_path / "model.pte")
    result.write_to_file(file := io.BytesIO())
    assert result.buffer == file.getvalue() == (tmp_path / "model.pte").read_bytes()
    assert len(result.buffer) < 1.5 * MODEL.weight.nbytes
    torch.testing.assert_close(aten_mlx.run(result.buffer, X, method="b")[0], MODEL(X))
    program = Runtime.get().load_program(result.buffer)
    # A tensor comes through the delegate, which ExecuTorch's Linux wheel lacks.
    assert (
        aten_mlx.run(result.buffer, method="table")[0].tolist() == constants.pop("table").tolist()
    )
    given = {name: program.load_method(name).execute([]) for name in constants}
    assert given == {"ids": [1, 2], "name": ["x"], "none": [None]}


@pytest.mark.parametrize(
    "external, name", [(True, "_default_external_constant"), (lambda _: "w", "w")]
)
def test_external_constants_get_a_file(tmp_path, external, name):
    result = lower(dict(external_constants=external))
    result.save(tmp_path / "model.pte")
    result.write_tensor_data_to_file(tmp_path)
    assert len(result.buffer) < MODEL.weight.nbytes
    given = aten_mlx.run(tmp_path / "model.pte", X, weights=tmp_path / f"{name}.ptd")
    torch.testing.assert_close(given[0], MODEL(X))


def test_inputs_and_outputs_may_be_left_unplanned():
    def planned(**choices):
        result = lower(dict(memory_planning_pass=MemoryPlanningPass(**choices)))
        return aten_mlx.inspect(result.buffer).facts["methods"][0]["planned_bytes"]

    assert [planned(), planned(alloc_graph_input=False), planned(alloc_graph_output=False)] == [
        1024,
        512,
        512,
    ]


def my_pass(module):
    return module


@pytest.mark.parametrize(
    "arguments, name",
    [
        (dict(partitioner=[XnnpackPartitioner()]), "XnnpackPartitioner"),
        (dict(partitioner=None), "without MLXPartitioner"),
        (dict(transform_passes={"forward": [my_pass]}), "my_pass"),
        (dict(generate_etrecord=True), "generate_etrecord"),
        (dict(config=dict(passes=[my_pass])), "my_pass"),
        (dict(config=dict(segment_alignment=4096)), "segment_alignment"),
        (dict(config=dict(emit_stacktrace=True)), "emit_stacktrace"),
        (dict(config=dict(external_constants=lambda node: node.name)), "different files"),
    ],
)
def test_what_cannot_be_honoured_is_named(arguments, name):
    with pytest.raises(aten_mlx.UnsupportedError, match=name):
        lower(**arguments)


def test_each_method_has_its_own_state_as_in_executorch():
    class Counter(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(1))

        def forward(self, x):
            return self.total.add_(x) * 1

    one = torch.ones(1)
    programs = dict.fromkeys("ab", torch.export.export(Counter(), (one,)))
    with pytest.raises(aten_mlx.InvalidInputError, match="share_state=False"):
        aten_mlx.compile(programs)
    program = aten_mlx.Interpreter(lower(programs=programs).buffer)
    assert [program.run(one, method=name)[0].item() for name in "aab"] == [1, 2, 1]
