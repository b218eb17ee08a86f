"""Stands in for `executorch.exir` in a script that lowers to the MLX delegate.

    from aten_mlx.exir import to_edge_transform_and_lower

Whatever this cannot honour raises `UnsupportedError`, with its name.
"""

import dataclasses
import functools
import os
from collections.abc import Mapping
from typing import IO, Any, NoReturn, Unpack

from aten_mlx._compile import Compiled, compile
from aten_mlx._options import Options, Path
from aten_mlx.errors import InvalidInputError, UnsupportedError

__all__ = ["EdgeProgramManager", "ExecutorchProgramManager", "to_edge_transform_and_lower"]

# ExecuTorch's name for the file of `external_constants=True`.
DEFAULT_TAG = "_default_external_constant"
# Every segment and tensor starts at a multiple of this.
ALIGNMENT = 128
# These ask for, or turn off, optimisations of ExecuTorch's own graph, which is never made.
HINTS = {"remove_view_copy", "run_reinplace_pass", "reinplace_extra_ops"}
HINTS |= {"do_quant_fusion_and_const_prop", "enable_non_cpu_memory_planning"}


def __getattr__(name: str) -> Any:
    """Lets `import aten_mlx.exir as exir` find the configurations too."""
    if name not in ("EdgeCompileConfig", "ExecutorchBackendConfig"):
        raise AttributeError(f"aten_mlx.exir has no {name!r}")
    import executorch.exir

    return getattr(executorch.exir, name)


def _refuse(what: str) -> NoReturn:
    raise UnsupportedError(f"aten-mlx cannot honour {what}; leave it out, or use executorch.exir")


def _name(thing: Any) -> str:
    return str(getattr(thing, "__name__", type(thing).__name__))


def _for_method(given: Any, method: str) -> list[Any]:
    """Of what may be given once for all methods, or in a dict for each."""
    own = given.get(method) if isinstance(given, Mapping) else given
    own = getattr(own, "passes", own)
    return [] if own is None else list(own) if isinstance(own, list | tuple) else [own]


class ExecutorchProgramManager:
    """The finished program. It borrows the model's weights until it is written."""

    def __init__(self, compiled: Compiled, edge: "EdgeProgramManager", tag: str | None) -> None:
        self._compiled, self._tag = compiled, tag
        self._part = None if tag is None else "program"
        self.methods, self.config_methods = edge.methods, edge.config_methods

    @functools.cached_property
    def buffer(self) -> bytes:
        """The `.pte` file. `save` and `write_to_file` need no such copy of the weights."""
        return self._compiled._bytes(self._part)

    def write_to_file(self, open_file: IO[bytes]) -> None:
        """Streams the `.pte` file out."""
        self._compiled._write(open_file, self._part)

    def save(self, path: Path) -> None:
        """Writes the `.pte` file."""
        if self._tag is None:
            return self._compiled.save(path)
        program = self.buffer
        with open(path, "wb") as file:
            file.write(program)

    def write_tensor_data_to_file(self, outdir: Path) -> None:
        """Writes the `.ptd` file of external constants, if there is one."""
        if self._tag is not None:
            with open(os.path.join(outdir, self._tag.removesuffix(".ptd") + ".ptd"), "wb") as file:
                self._compiled._write(file, "weights")


class EdgeProgramManager:
    """Programs that wait for `to_executorch`."""

    def __init__(
        self, programs: dict[str, Any], constants: dict[str, Any], options: Options
    ) -> None:
        self._programs, self._constants, self._options = programs, constants, options
        self.methods, self.config_methods = set(programs), set(constants)

    def transform(self, *_args: Any, **_kwargs: Any) -> NoReturn:
        """Always refuses: there is no edge graph to transform."""
        _refuse("transform()")

    def to_backend(self, *_args: Any, **_kwargs: Any) -> NoReturn:
        """Always refuses: the whole program goes to MLX."""
        _refuse("to_backend()")

    def to_executorch(self, config: Any = None) -> ExecutorchProgramManager:
        """Compiles the programs, under an `ExecutorchBackendConfig`."""
        options, tag = self._options, None
        if config is not None:
            _check_backend_config(config)
            options = _memory_options(config.memory_planning_pass, self.methods) | options
            tag = self._external_tag(config.external_constants)
        compiled = compile(self._programs, constants=self._constants, **options)
        return ExecutorchProgramManager(compiled, self, tag)

    def _external_tag(self, external: Any) -> str | None:
        if not callable(external):
            return DEFAULT_TAG if external else None
        tags = set()
        for program in self._programs.values():
            given = program.graph_signature.user_inputs
            held = (
                node
                for node in program.graph.find_nodes(op="placeholder")
                if node.name not in given
            )
            tags |= {external(node) for node in held if hasattr(node.meta.get("val"), "dtype")}
        if len(tags) > 1:
            _refuse("external_constants that sends weights to different files")
        return next(iter(tags), None)


def _is_alike(given: Any, usual: Any) -> bool:
    if not hasattr(usual, "__dict__") or type(given) is not type(usual):
        return bool(given == usual)
    plain = (key for key, value in vars(usual).items() if isinstance(value, bool | int | str))
    return all(getattr(given, key) == getattr(usual, key) for key in plain)


def _check_backend_config(config: Any) -> None:
    usual, free = type(config)(), HINTS | {"memory_planning_pass", "external_constants"}
    for name in (field.name for field in dataclasses.fields(config)):
        given = getattr(config, name)
        if name == "passes" and given:
            _refuse(f"the pass {_name(given[0])}")
        elif name.endswith("alignment"):
            if ALIGNMENT % (given or 1):
                _refuse(f"{name}={given}")
        elif name not in free and not _is_alike(given, getattr(usual, name)):
            _refuse(f"{name}={given!r}")


def _memory_options(planning: Any, methods: set[str]) -> Options:
    from executorch.exir.passes import MemoryPlanningPass

    usual, choices = MemoryPlanningPass(), set()
    for own in ((_for_method(planning, method) or [usual])[0] for method in methods):
        if type(own) is not MemoryPlanningPass:
            _refuse(f"the memory planning pass {_name(own)}")
        for name in ("alloc_mutable_buffers", "share_mutable_buffers", "alignment"):
            if getattr(own, name) != getattr(usual, name):
                _refuse(f"{name}={getattr(own, name)}")
        choices.add((own.alloc_graph_input, own.alloc_graph_output))
    if len(choices) > 1:
        _refuse("memory planning that differs between methods")
    inputs, outputs = choices.pop()
    return {"unplanned_inputs": not inputs, "unplanned_outputs": not outputs}


def to_edge_transform_and_lower(
    programs: Any,
    transform_passes: Any = None,
    partitioner: Any = None,
    constant_methods: Mapping[str, Any] | None = None,
    compile_config: Any = None,
    generate_etrecord: bool = False,
    **options: Unpack[Options],
) -> EdgeProgramManager:
    """Takes what ExecuTorch's function of this name takes, and the options of `aten_mlx.compile`.

    Each method needs `MLXPartitioner`. The MLX backend's default passes give way to the compiler's
    own, and `compile_config` only concerns an edge graph, which is never made.
    """
    from executorch.backends.mlx import MLXPartitioner
    from executorch.backends.mlx.passes import get_default_passes

    named = dict(programs) if isinstance(programs, Mapping) else {"forward": programs}
    if not named:
        raise InvalidInputError("there is no program to lower")
    if generate_etrecord:
        _refuse("generate_etrecord=True")
    usual = {type(default) for default in get_default_passes()}
    for method in named:
        partitioners = _for_method(partitioner, method)
        if not partitioners:
            _refuse(f"the method {method!r} without MLXPartitioner")
        for own in partitioners:
            if type(own) is not MLXPartitioner:
                _refuse(f"the partitioner {_name(own)}")
            for spec in own.compile_specs:
                _refuse(f"the compile spec {spec.key!r}")
        for own in _for_method(transform_passes, method):
            if type(own) not in usual:
                _refuse(f"the pass {_name(own)}")
    # In ExecuTorch each method has its own state.
    options.setdefault("share_state", False)
    return EdgeProgramManager(named, dict(constant_methods or {}), options)
