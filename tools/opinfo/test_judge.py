"""The judge must accept every valid answer, and no other."""

from typing import Any

import numpy as np
import pytest

from opinfo.cases import Sample, Tensor
from opinfo.judge import fault
from opinfo.values import STORAGE


def tensor(dtype: str, values: Any) -> Tensor:
    array = np.array(values, STORAGE[dtype])
    return Tensor(dtype, list(array.shape), array.tobytes())


def argsort_fault(index: list[int], op: str = "argsort", **kwargs: Any) -> str | None:
    source, expected = tensor("F32", [2, 1, 2, np.nan, np.nan]), tensor("I64", [1, 0, 2, 3, 4])
    sample = Sample("float32", 0, [source], [expected], ("Tensor",), kwargs)
    return fault(op, sample, [tensor("I64", index)])


def test_ties_may_come_in_any_order() -> None:
    assert argsort_fault([1, 2, 0, 4, 3]) is None


def test_a_stable_sort_keeps_its_order() -> None:
    assert argsort_fault([1, 0, 2, 3, 4], stable=True) is None
    assert argsort_fault([1, 2, 0, 3, 4], stable=True)


@pytest.mark.parametrize(
    ("index", "words"),
    [
        ([0, 1, 2, 3, 4], "other values"),
        ([1, 0, 0, 3, 4], "repeats"),
        ([1, 0, 2, 3, 5], "out of range"),
        ([1, 0, 2, 3, -1], "out of range"),
        ([1, 0, 2, 3], "not I64[5]"),
    ],
)
def test_an_invalid_index_is_wrong(index: list[int], words: str) -> None:
    assert words in (argsort_fault(index) or "")


def test_argmax_must_pick_the_first() -> None:
    sample = Sample("float32", 0, [tensor("F32", [3, 3])], [tensor("I64", 0)], ("Tensor",))
    assert fault("argmax", sample, [tensor("I64", 1)])


def test_an_index_is_read_along_its_dim_and_excuses_no_value() -> None:
    source, values = tensor("I32", [[5, 1], [5, 2], [7, 2]]), tensor("I32", [5, 2])
    sample = Sample("int32", 0, [source], [values, tensor("I64", [0, 1])], ("Tensor", 2, 0))
    assert fault("kthvalue", sample, [values, tensor("I64", [1, 2])]) is None
    assert fault("kthvalue", sample, [values, tensor("I64", [2, 2])])
    assert fault("kthvalue", sample, [tensor("I32", [5, 1]), tensor("I64", [1, 2])])


def half_fault(eager: list[float], exact: list[float], actual: list[float]) -> str | None:
    sample = Sample("float16", 0, [], [tensor("F16", eager)])
    sample.rounded_once = {0: tensor("F16", exact)}
    return fault("any", sample, [tensor("F16", actual)])


def test_a_half_result_may_be_either_of_pytorchs_but_nothing_between() -> None:
    assert half_fault([1, 1], [2, 2], [1, 1]) is None
    assert half_fault([1, 1], [2, 2], [2, 2.01]) is None
    assert half_fault([1, 1], [2, 2], [1.5, 1.5])
    assert half_fault([1, 1], [2, 2], [1, 2])


def test_an_overflow_of_the_float32_result_is_no_excuse() -> None:
    assert half_fault([65504], [np.inf], [np.inf])
