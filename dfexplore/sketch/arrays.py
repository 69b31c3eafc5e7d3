"""Turns arrays, as people have them, into the exact arrays that tensors stand for."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from dfexplore import dtypes
from dfexplore.errors import Error, unknown
from dfexplore.formula.tensor import Tensor


def as_array(label: str, value: Any) -> np.ndarray:
    """`value` as an array of real numbers or bools, without a copy where it already is one."""
    try:
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise Error(f"{label} is not an array of numbers: {error}") from None
    if array.dtype.kind not in "biuf":
        raise Error(f"{label} must hold real numbers, not {array.dtype} values.")
    return array


def converted(label: str, array: np.ndarray, dtype: str) -> np.ndarray:
    """A contiguous, aligned array of `dtype`. Floats may be rounded; integers must be exact."""
    if dtype not in dtypes.FLOATS and array.dtype != dtype and array.size:
        if array.dtype.kind == "f":
            raise Error(f"{label} is {dtype}, but got {array.dtype} values; use .astype() first.")
        low, high = dtypes.value_range(dtype)
        for value in (int(array.min()), int(array.max())):
            if not low <= value <= high:
                raise Error(f"{label} is {dtype}, which cannot hold the value {value}.")
    with np.errstate(over="ignore"):
        return np.require(array, dtype, ["C_CONTIGUOUS", "ALIGNED", "ENSUREARRAY"])


def checked_input(tensor: Tensor, value: Any) -> np.ndarray:
    """The array for one input."""
    label = f"Input {tensor.name!r}"
    array = as_array(label, value)
    if array.shape != tensor.shape:
        raise Error(f"{label} must have shape {tensor.shape}, not {array.shape}.")
    return converted(label, array, tensor.dtype)


def check_names(inputs: Mapping[str, Tensor], given: Any) -> None:
    """Raises unless `given` maps exactly the inputs' names."""
    if not isinstance(given, Mapping):
        example = ", ".join(f"{name!r}: array" for name in inputs)
        raise Error(f"Inputs go in a dict by name, as in {{{example}}}.")
    for name in given:
        if name not in inputs:
            raise unknown("input", name, inputs)
    if missing := [f"{n!r} {t.shape}" for n, t in inputs.items() if n not in given]:
        raise Error(f"Missing input: {', '.join(missing)}.")


def checked_inputs(inputs: Mapping[str, Tensor], given: Any) -> dict[str, np.ndarray]:
    """The arrays for all inputs."""
    check_names(inputs, given)
    return {name: checked_input(tensor, given[name]) for name, tensor in inputs.items()}
