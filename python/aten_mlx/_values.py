"""Inputs, outputs and constants, as they cross to Rust and back."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from aten_mlx.errors import InvalidInputError

Tensor = tuple[str, list[int], Any]


def is_torch(value: object, kind: str = "Tensor") -> bool:
    """Tells without importing torch, which whoever has such a value has done."""
    found: Any = sys.modules.get("torch")
    if found is None:
        return False
    for name in kind.split("."):
        found = getattr(found, name)
    return isinstance(value, found)


def dtype_name(tensor: Any) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def leaves(tree: Any) -> list[Any]:
    """In the order in which `torch.export` flattens arguments and results."""
    if sys.modules.get("torch"):
        from torch.utils._pytree import tree_leaves

        return list(tree_leaves(tree))
    if isinstance(tree, Mapping):
        return leaves(list(tree.values()))
    return (
        [leaf for item in tree for leaf in leaves(item)]
        if isinstance(tree, list | tuple)
        else [tree]
    )


def has_array(value: object) -> bool:
    return value is not None and not isinstance(value, str)


def encode(value: Any) -> Tensor:
    if is_torch(value):
        import torch

        flat = value.detach().cpu().resolve_conj().resolve_neg().reshape(-1)
        dense = flat.clone(memory_format=torch.contiguous_format)
        return dtype_name(value), list(value.shape), dense.view(torch.uint8).numpy()
    if not isinstance(value, np.ndarray | np.generic | bool | int | float):
        raise InvalidInputError(f"a {type(value).__name__} is neither a tensor nor a number")
    array = np.asarray(value)
    return (
        array.dtype.name,
        list(array.shape),
        array.astype(array.dtype.newbyteorder("<")).tobytes(),
    )


def encode_call(inputs: Any) -> list[Tensor]:
    return [encode(leaf) for leaf in leaves(inputs) if has_array(leaf)]


def encode_constant(value: Any) -> list[Any]:
    def leaf(item: Any) -> Any:
        plain = item.item() if isinstance(item, np.generic) else item
        return (
            plain if plain is None or isinstance(plain, bool | int | float | str) else encode(plain)
        )

    return [leaf(item) for item in leaves(value)]


def decode(tensor: Tensor, as_torch: bool) -> Any:
    dtype, shape, data = tensor
    if as_torch:
        import torch

        kind = getattr(torch, dtype)
        return (torch.frombuffer(data, dtype=kind) if data else torch.empty(0, dtype=kind)).reshape(
            shape
        )
    if dtype == "bfloat16":
        return (np.frombuffer(data, np.uint16).astype(np.uint32) << 16).view("f4").reshape(shape)
    return np.frombuffer(data, dtype).reshape(shape)
