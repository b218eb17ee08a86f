"""Hands an `ExportedProgram` to Rust: its graph as JSON, and its weights where they lie."""

from typing import Any

from aten_mlx._values import dtype_name
from aten_mlx.errors import InvalidInputError, UnsupportedError

View = tuple[str, str, int, list[int], list[int], int]


class Loan:
    """The storages that programs borrow, each once."""

    def __init__(self) -> None:
        self.storages: list[Any] = []
        self._places: dict[tuple[Any, int], int] = {}
        self._versions: list[tuple[str, Any, int]] = []

    def lend(self, program: Any) -> tuple[str, list[View]]:
        views: list[View] = []
        subclasses: dict[str, Any] = {}
        for name, tensor in (program.state_dict | program.constants).items():
            if hasattr(tensor, "__tensor_flatten__"):
                kind = type(tensor)
                described = {"class": f"{kind.__module__}.{kind.__name__}"}
                subclasses[name] = described | {"attributes": self._members(name, tensor, views)}
            elif hasattr(tensor, "untyped_storage"):
                views.append(self._view(name, tensor))
        return _graph_json(program, subclasses), views

    def check_unchanged(self) -> None:
        for name, tensor, version in self._versions:
            if tensor._version != version:
                raise InvalidInputError(
                    f"{name} has changed since the model was compiled, and its values were only "
                    "borrowed; save before running or editing the model, or compile again"
                )

    def _members(self, name: str, tensor: Any, views: list[View]) -> dict[str, Any]:
        import torch

        attributes: dict[str, Any] = {}
        for key, value in vars(tensor).items():
            if hasattr(value, "__tensor_flatten__"):
                inner = self._members(f"{name}.{key}", value, views)
                attributes[key] = f"{type(value).__module__}.{type(value).__name__}"
                attributes |= {f"{key}.{own}": item for own, item in inner.items()}
            elif isinstance(value, torch.Tensor):
                views.append(self._view(f"{name}.{key}", value))
            else:
                attributes[key] = _attribute(value)
        return attributes

    def _view(self, name: str, tensor: Any) -> View:
        import torch

        if tensor.is_meta or isinstance(tensor, torch._subclasses.FakeTensor):
            raise InvalidInputError(f"{name} has no data; export the model with its real weights")
        if tensor.layout != torch.strided or tensor.is_quantized:
            raise UnsupportedError(
                f"{name} is sparse or quantised in place; make it a plain tensor"
            )
        # Holding the tensor also keeps its address from being used again.
        if not tensor.is_inference():
            self._versions.append((name, tensor, tensor._version))
        tensor = tensor.detach().resolve_conj().resolve_neg()
        storage = tensor.untyped_storage()
        place = self._places.setdefault((tensor.device, storage.data_ptr()), len(self.storages))
        # Storages may start at one address, as an empty one and its neighbour in a mapped file do.
        if place == len(self.storages) or storage.nbytes() > self.storages[place].nbytes:
            data = torch.empty(0, dtype=torch.uint8).set_(storage.cpu()).numpy()
            self.storages[place : place + 1] = [data]
        shape, strides = list(tensor.shape), list(tensor.stride())
        return name, dtype_name(tensor), place, shape, strides, tensor.storage_offset()


def _attribute(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_attribute(item) for item in value]
    return value if value is None or isinstance(value, bool | int | float) else str(value)


def _graph_json(program: Any, subclasses: dict[str, Any]) -> str:
    from torch._export.serde import serialize

    # The serializer of whole programs would copy the tensors, and triple the time to test itself.
    # The flat inputs and outputs are all that counts, so it is given no containers to name.
    serializer = serialize.GraphModuleSerializer(program.graph_signature, [])
    try:
        document = {
            "graph_module": serializer.serialize(program.graph_module),
            "range_constraints": serialize.serialize_range_constraints(program.range_constraints),
            "guards_code": getattr(program, "_guards_code", []),
            "schema_version": {"major": serialize.SCHEMA_VERSION[0]},
            "subclasses": subclasses,
        }
    except Exception as error:
        raise UnsupportedError(f"PyTorch cannot serialize this graph: {error}") from error
    return str(serialize._to_json_bytes(document).decode())
