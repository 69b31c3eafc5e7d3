"""Turns arrays, as people have them, into the exact arrays that tensors stand for."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from dfexplore import dtypes, limits
from dfexplore.errors import Error, unknown
from dfexplore.formula.tensor import Shape, Tensor


class Recipe(NamedTuple):
    """How a random constant is drawn."""

    seed: int
    scale: float

    def values(self, shape: Shape, dtype: str) -> np.ndarray:
        """Normal floats with deviation `scale`, whole numbers from 0 to 9, or fair bools."""
        random = np.random.default_rng(self.seed)
        if dtype not in dtypes.FLOATS:
            return random.integers(0, 2 if dtype == "bool" else 10, shape, dtype)
        values = np.asarray(random.standard_normal(shape, np.float32))
        with np.errstate(over="ignore"):
            values *= np.float32(self.scale)
            return values.astype(dtype, copy=False)


def source_tensor(name: str, shape: Any, dtype: Any) -> Tensor:
    """An input or a constant, from a shape and a dtype as a caller gives them."""
    extents = list(shape) if np.iterable(shape) and not isinstance(shape, str) else [shape]
    if not all(
        isinstance(n, Integral) and not isinstance(n, bool) and int(n) >= 0 for n in extents
    ):
        raise Error(f"The shape of {name!r} must be whole numbers from 0 up, not {shape!r}.")
    dtype = dtypes.parse(dtype)
    try:
        return Tensor(name, tuple(map(int, extents)), dtype)
    except Error as error:
        raise Error(f"{name!r} is too large: {error}.") from None


def constant_tensor(name: str, values: Any, dtype: Any = None) -> Tensor:
    """A constant that holds a copy of `values`. float64 becomes float32."""
    label = f"Constant {name!r}"
    array = as_array(label, values)
    if dtype is None:
        dtype = "float32" if array.dtype.name == "float64" else array.dtype
    tensor = source_tensor(name, array.shape, dtype)
    limits.require_memory(tensor.nbytes, label)
    data = converted(label, array, tensor.dtype)
    owner: Any = data
    while isinstance(owner, np.ndarray) and owner.base is not None:
        owner = owner.base
    # Nobody can change `bytes`, so an imported model's weights need no second copy.
    shared = np.may_share_memory(data, array) and not isinstance(owner, bytes)
    tensor.data = data.copy() if shared or not data.size else data
    return tensor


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
