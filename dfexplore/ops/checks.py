"""Checks on operands and attributes that several operators share."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from dfexplore import dtypes
from dfexplore.errors import Error
from dfexplore.formula.expr import Const
from dfexplore.formula.tensor import Shape, Tensor

Axes = int | tuple[int, ...] | None


def require(condition: object, problem: str) -> None:
    if not condition:
        raise Error(problem)


def common_dtype(*operands: Tensor | float | None, allowed: Sequence[str] = dtypes.ALL) -> str:
    """The one dtype of the tensors among `operands`."""
    found = list(dict.fromkeys(x.dtype for x in operands if isinstance(x, Tensor)))
    require(len(found) < 2, f"the operands mix {' and '.join(found)}; use ops.cast on one of them")
    dtype = found[0] if found else "float32"
    require(dtype in allowed, f"it takes {', '.join(allowed)}, not {dtype}; use ops.cast first")
    return dtype


def literal(value: float, dtype: str) -> Const:
    """A Python number as an element of `dtype`."""
    low, high = dtypes.value_range(dtype)
    exact = dtype in dtypes.FLOATS or (low <= value <= high and value == int(value))
    require(exact, f"{dtype} cannot hold the number {value}; use ops.cast on the tensor first")
    with np.errstate(over="ignore"):
        return Const(np.dtype(dtype).type(value).item(), dtype)


def broadcast(*shapes: Shape) -> Shape:
    """The shape that NumPy's broadcasting gives."""
    if len(set(shapes)) == 1:
        return shapes[0]
    from_last = itertools.zip_longest(*map(reversed, shapes), fillvalue=1)
    sizes = [set(along_axis) - {1} for along_axis in from_last]
    if any(len(found) > 1 for found in sizes):
        listed = " and ".join(map(str, shapes))
        problem = f"shapes {listed} do not broadcast: counted from the last axis, sizes must be"
        raise Error(f"{problem} equal or 1; use ops.reshape to line them up")
    return tuple(max(found, default=1) for found in reversed(sizes))


def checked_axis(axis: int, rank: int) -> int:
    require(-rank <= axis < rank, f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def checked_axes(axes: Axes, rank: int) -> tuple[int, ...]:
    """The given axes as non-negative numbers; all axes for None."""
    if axes is None:
        return tuple(range(rank))
    checked = tuple(checked_axis(axis, rank) for axis in as_tuple(axes))
    require(len(set(checked)) == len(checked), f"axes {axes} name an axis twice")
    return checked


def as_tuple(value: int | tuple[int, ...]) -> tuple[int, ...]:
    return value if isinstance(value, tuple) else (value,)
