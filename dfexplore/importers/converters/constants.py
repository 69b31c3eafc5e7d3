"""Operators whose result is known at import."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from dfexplore.importers.builder import Builder
from dfexplore.importers.converters.registry import converts, numbers
from dfexplore.importers.value import Value


@converts("Constant")
def constant(
    g: Builder,
    *,
    value: np.ndarray | None = None,
    value_float: float | None = None,
    value_floats: list[float] | None = None,
    value_int: int | None = None,
    value_ints: list[int] | None = None,
) -> Value:
    typed: list[tuple[Any, str | None]] = [
        (value, None),
        (value_float, "float32"),
        (value_floats, "float32"),
        (value_int, "int64"),
        (value_ints, "int64"),
    ]
    (given,) = (pair for pair in typed if pair[0] is not None)
    return g.constant(*given)


@converts("ConstantOfShape")
def constant_of_shape(g: Builder, shape: Value, /, *, value: np.ndarray | None = None) -> Value:
    element = np.float32(0) if value is None else value.reshape(())
    return g.constant(np.broadcast_to(element, numbers(shape, "shape")))


@converts("Shape")
def shape_of(g: Builder, x: Value, /, *, start: int = 0, end: int | None = None) -> Value:
    return g.constant(x.shape[start:end], "int64")


@converts("Size")
def size_of(g: Builder, x: Value, /) -> Value:
    return g.constant(x.size, "int64")


@converts("Range")
def arange(
    g: Builder, start: Value, limit: Value, delta: Value, /, *, stash_type: int = 1
) -> Value:
    (first,), (stop,), (step,) = (numbers(x, "range") for x in (start, limit, delta))
    count = max(-((first - stop) // step) if isinstance(step, int) else 0, 0)
    if isinstance(step, float):
        count = max(math.ceil((stop - first) / step), 0)
    g.folder.reserve((count,), start.dtype, scratch=16 * count)
    return g.constant(first + np.arange(count) * step, start.dtype)
