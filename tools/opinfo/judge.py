"""Decides whether a sample's results are right, where PyTorch's are not the only right ones."""

import numpy as np

from .cases import Sample, Tensor
from .values import difference, elements

# The ops that do not promise which of equal elements they pick, and the place of `dim` among their
# arguments. Their last output is the index. `argmax`, `max` and their like promise the first.
FREE_AMONG_TIES = {
    "sort": 1,
    "argsort": 1,
    "topk": 2,
    "kthvalue": 2,
    "median": 1,
    "nanmedian": 1,
    "mode": 1,
}


def fault(op: str, sample: Sample, results: list[Tensor]) -> str | None:
    """What is wrong with the first wrong result, if there is one."""
    for place, (expected, actual) in enumerate(zip(sample.outputs, results, strict=True)):
        message = difference(expected, actual)
        if message and (actual.dtype, actual.shape) == (expected.dtype, expected.shape):
            if _is_free_index(op, sample, place):
                message = _index_fault(op, sample, actual)
            elif _is_rounded_once(sample, place, actual):
                message = None
        if message:
            return f"output {place} {message}"
    return None


def _is_free_index(op: str, sample: Sample, place: int) -> bool:
    # Without `dim`, a median has no index.
    index_place = 0 if op == "argsort" else 1
    return op in FREE_AMONG_TIES and place == index_place and not sample.kwargs.get("stable")


def _index_fault(op: str, sample: Sample, actual: Tensor) -> str | None:
    at = FREE_AMONG_TIES[op]
    dim = sample.args[at] if at < len(sample.args) else sample.kwargs.get("dim", -1)
    source = elements(sample.inputs[0]).reshape(sample.inputs[0].shape or [1])
    shape = list(source.shape)
    shape[dim] = -1
    got, want = (elements(index).reshape(shape) for index in (actual, sample.outputs[-1]))
    if got.min() < 0 or got.max() >= source.shape[dim]:
        return "has an index out of range"
    if (np.diff(np.sort(got, dim), axis=dim) == 0).any():
        return "repeats an index"
    picked, wanted = (np.take_along_axis(source, index, dim) for index in (got, want))
    if not np.array_equal(picked, wanted, equal_nan=True):
        return "selects other values than PyTorch's index"
    return None


def _is_rounded_once(sample: Sample, place: int, actual: Tensor) -> bool:
    """Whether it is the float32 result, where PyTorch rounds to a half type along the way."""
    exact = sample.rounded_once.get(place)
    if exact is None:
        return False
    # `nan_to_num` gives its type's largest number, and float32's rounds to infinity.
    overflows = np.isinf(elements(exact)) & np.isfinite(elements(sample.outputs[place]))
    return not overflows.any() and difference(exact, actual) is None
