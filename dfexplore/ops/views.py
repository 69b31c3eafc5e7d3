"""Operators that only move elements. Fused into a neighbour, they become index arithmetic."""

from __future__ import annotations

import builtins
import itertools
import math
from collections.abc import Sequence
from numbers import Integral
from types import EllipsisType, NoneType
from typing import Any, Literal

from dfexplore import dtypes, limits
from dfexplore.formula import index as ix
from dfexplore.formula.expr import Bound, Expr
from dfexplore.formula.functions import guard, lookup
from dfexplore.formula.index import Index
from dfexplore.formula.tensor import Tensor, define
from dfexplore.ops.checks import (
    Axes,
    as_tuple,
    broadcast,
    checked_axes,
    checked_axis,
    common_dtype,
    literal,
    require,
)
from dfexplore.sketch.operator import Kind, operator

view = operator(Kind.COMPLEX, "view")
Ends = int | tuple[int | None, ...] | None
PIECES_PER_COMPONENT = 32  # a component must fit one kernel, and devices take about 128 arguments


def reshaped(x: Tensor, shape: Sequence[int], name: str = "") -> Tensor:
    sizes = tuple(shape)
    return define(
        sizes, x.dtype, lambda *i: x.at(*ix.unflatten(ix.flatten(i, sizes), x.shape)), name
    )


def padded(x: Tensor, widths: Sequence[tuple[int, int]], value: float, name: str = "") -> Tensor:
    def element(*position: Index) -> Expr:
        source = [i - before for i, (before, _) in zip(position, widths, strict=True)]
        bounds = [Bound(i, 0, extent) for i, extent in zip(source, x.shape, strict=True)]
        return guard(bounds, x.at(*source), literal(value, x.dtype))

    shape = [extent + sum(width) for extent, width in zip(x.shape, widths, strict=True)]
    return define(shape, x.dtype, element, name)


def _picked(x: Tensor, ranges: Sequence[range], part: str = "") -> Tensor:
    def element(*position: Index) -> Expr:
        return x.at(*(i * r.step + r.start for i, r in zip(position, ranges, strict=True)))

    return define([len(r) for r in ranges], x.dtype, element, part=part)


def _replaced(items: Sequence[Any], axis: int, *new: Any) -> tuple[Any, ...]:
    return (*items[:axis], *new, *items[axis + 1 :])


@view
def reshape(x: Tensor, shape: int | tuple[int, ...]) -> Tensor:
    """The same elements in another shape. One size may be -1."""
    sizes = as_tuple(shape)
    known = math.prod(size for size in sizes if size != -1)
    if sizes.count(-1) == 1 and known > 0:
        sizes = _replaced(sizes, sizes.index(-1), x.size // known)
    fits = min(sizes, default=0) >= 0 and math.prod(sizes) == x.size
    require(fits, f"shape {shape} must hold exactly {x.size:,} elements, with one -1 at most")
    return reshaped(x, sizes)


@view
def flatten(x: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """The axes from start_dim to end_dim joined into one."""
    shape = x.shape or (1,)
    start, end = checked_axis(start_dim, len(shape)), checked_axis(end_dim, len(shape)) + 1
    require(start < end, "start_dim must not come after end_dim")
    return reshaped(x, (*shape[:start], math.prod(shape[start:end]), *shape[end:]))


@view
def squeeze(x: Tensor, axis: Axes = None) -> Tensor:
    """x without the given axes of size 1, or without all of them."""
    axes = checked_axes(axis, x.ndim)
    require(axis is None or all(x.shape[a] == 1 for a in axes), f"axis {axis} must have size 1")
    return reshaped(x, [n for a, n in enumerate(x.shape) if n != 1 or a not in axes])


@view
def unsqueeze(x: Tensor, axis: int | tuple[int, ...]) -> Tensor:
    """x with new axes of size 1 at the given places."""
    rank = x.ndim + len(as_tuple(axis))
    new, sizes = checked_axes(axis, rank), iter(x.shape)
    return reshaped(x, [1 if a in new else next(sizes) for a in range(rank)])


@view
def transpose(x: Tensor, axes: tuple[int, ...] | None = None) -> Tensor:
    """x with its axes in the given order, or reversed."""
    order = tuple(reversed(range(x.ndim))) if axes is None else checked_axes(axes, x.ndim)
    require(len(order) == x.ndim, f"axes {axes} must list each of the {x.ndim} axes once")
    shape = [x.shape[axis] for axis in order]
    return define(shape, x.dtype, lambda *i: x.at(*(i[order.index(a)] for a in range(x.ndim))))


@view
def slice(x: Tensor, starts: Ends, stops: Ends, axes: Axes = None, steps: Ends = None) -> Tensor:
    """`x[start:stop:step]` along each of `axes`, by default the first ones. `x[...]` works too."""
    given = [v if isinstance(v, tuple) else None if v is None else (v,) for v in (starts, stops)]
    given.append(steps if isinstance(steps, tuple | None) else (steps,))
    count = max((len(values) for values in given if values is not None), default=0)
    chosen = checked_axes(tuple(range(count)) if axes is None else axes, x.ndim)
    columns = [(None,) * len(chosen) if values is None else values for values in given]
    require(all(len(c) == len(chosen) for c in columns), "give one start, stop and step per axis")
    require(0 not in columns[2], "a step cannot be 0")
    ranges = [range(extent) for extent in x.shape]
    for axis, start, stop, step in zip(chosen, *columns, strict=True):
        ranges[axis] = ranges[axis][start:stop:step]
    return _picked(x, ranges)


@view
def split(x: Tensor, sections: int | tuple[int, ...], axis: int = 0) -> tuple[Tensor, ...]:
    """x in a number of equal parts, or in parts of the listed sizes."""
    axis = checked_axis(axis, x.ndim)
    extent, count = x.shape[axis], sections if isinstance(sections, int) else len(sections)
    require(count <= limits.MAX_PARTS, f"{count:,} parts exceed the limit of {limits.MAX_PARTS:,}")
    if isinstance(sections, int):
        divides = 0 < sections <= max(extent, 1) and extent % sections == 0
        require(divides, f"{extent} does not divide into {sections} parts; list their sizes")
        sections = (extent // sections,) * sections
    fits = min(sections, default=-1) >= 0 and sum(sections) == extent
    require(fits, f"the sizes {sections} must add up to {extent}")
    whole = [range(n) for n in x.shape]
    edges = itertools.pairwise(itertools.accumulate(sections, initial=0))
    batched = count > PIECES_PER_COMPONENT
    parts = (f"batch{n // PIECES_PER_COMPONENT}" if batched else "" for n in range(count))
    return tuple(_picked(x, _replaced(whole, axis, range(*edge)), next(parts)) for edge in edges)


@view
def expand(x: Tensor, shape: tuple[int, ...]) -> Tensor:
    """x broadcast against a shape. A size of -1 keeps x's."""
    require(min(shape, default=0) >= -1, f"shape {shape} has a negative size")
    return define(broadcast(x.shape, tuple(map(abs, shape))), x.dtype, x.at)


@view
def tile(x: Tensor, reps: int | tuple[int, ...]) -> Tensor:
    """x repeated along each axis, as `numpy.tile` does."""
    counts = (1,) * (x.ndim - len(as_tuple(reps))) + as_tuple(reps)
    require(min(counts, default=0) >= 0, "reps cannot be negative")
    sizes = (1,) * (len(counts) - x.ndim) + x.shape
    shape = [size * count for size, count in zip(sizes, counts, strict=True)]
    return define(shape, x.dtype, lambda *i: x.at(*(j % n for j, n in zip(i, sizes, strict=True))))


@view
def pad(
    x: Tensor,
    pad_width: int | tuple[int, ...] | tuple[tuple[int, ...], ...],
    mode: Literal["constant", "edge", "reflect", "wrap"] = "constant",
    value: float = 0,
) -> Tensor:
    """x with `(before, after)` more elements on each axis, as `numpy.pad` does."""
    given: Any = (pad_width, pad_width) if isinstance(pad_width, int) else pad_width
    widths = [given] * x.ndim if given and isinstance(given[0], int) else list(given)
    widths = widths * x.ndim if len(widths) == 1 else widths
    fits = len(widths) == x.ndim and all(len(w) == 2 and min(w) >= 0 for w in widths)
    require(fits, f"pad_width needs a (before, after) pair from 0 up for each of {x.ndim} axes")
    if mode == "constant":
        return padded(x, widths, value)
    require(x.size, f"an empty tensor has nothing for mode {mode!r} to repeat")

    def source(i: Index, extent: int) -> Index:
        if mode == "edge" or extent == 1 or Bound(i, 0, extent).always:
            return i.clamp(0, extent - 1)
        if mode == "wrap":
            return i % extent
        return abs((i + extent - 1) % (2 * extent - 2) - (extent - 1))

    def element(*position: Index) -> Expr:
        axes = zip(position, widths, x.shape, strict=True)
        return x.at(*(source(i - before, extent) for i, (before, _), extent in axes))

    return define([n + sum(w) for n, w in zip(x.shape, widths, strict=True)], x.dtype, element)


@view
def concat(tensors: tuple[Tensor, ...], axis: int = 0) -> Tensor:
    """The tensors joined along an axis."""
    common_dtype(*tensors)
    axis = checked_axis(axis, tensors[0].ndim)
    others = {(t.ndim, _replaced(t.shape, axis)) for t in tensors}
    require(len(others) == 1, f"the shapes must agree on every axis but {axis}")
    pieces, names = list(tensors), (f"batch{n}" for n in itertools.count())
    while len(pieces) > PIECES_PER_COMPONENT:
        firsts = range(0, len(pieces), PIECES_PER_COMPONENT)
        pieces = [_joined(pieces[n : n + PIECES_PER_COMPONENT], axis, next(names)) for n in firsts]
    return _joined(pieces, axis, part="join" if len(pieces) < len(tensors) else "")


def _joined(tensors: Sequence[Tensor], axis: int, name: str = "", part: str = "") -> Tensor:
    starts = list(itertools.accumulate((t.shape[axis] for t in tensors), initial=0))

    def among(position: Sequence[Index], low: int, high: int) -> Expr:
        """Halves the parts each time, so that many parts need few comparisons."""
        if high - low == 1:
            return tensors[low].at(*_replaced(position, axis, position[axis] - starts[low]))
        middle = (low + high) // 2
        in_first_half = Bound(position[axis], 0, starts[middle])
        return guard([in_first_half], among(position, low, middle), among(position, middle, high))

    shape = _replaced(tensors[0].shape, axis, starts[-1])
    return define(shape, tensors[0].dtype, lambda *i: among(i, 0, len(tensors)), name, part or name)


@view
def gather(x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    """The slices of x along an axis that `indices` picks, as `numpy.take` does."""
    common_dtype(indices, allowed=dtypes.INTEGERS)
    axis = checked_axis(axis, x.ndim)
    extent, end = x.shape[axis], axis + indices.ndim
    require(extent or not indices.size, f"axis {axis} is empty, so no index is in range")
    if indices.data is not None and indices.size:
        for value in (int(indices.data.min()), int(indices.data.max())):
            require(-extent <= value < extent, f"index {value} is out of range for size {extent}")

    def element(*i: Index) -> Expr:
        return lookup(indices.at(*i[axis:end]), extent, lambda k: x.at(*i[:axis], k, *i[end:]))

    return define(_replaced(x.shape, axis, *indices.shape), x.dtype, element)


def subscript(x: Tensor, key: Any) -> Tensor:
    """`x[key]`, for whole numbers, slices, None and `...`."""
    items = list(key) if isinstance(key, tuple) else [key]
    kinds = (Integral, builtins.slice, NoneType, EllipsisType)
    require(
        all(isinstance(item, kinds) and not isinstance(item, bool) for item in items),
        f"`{x.name}` takes whole numbers, slices, None and ... as indices; see ops.gather.",
    )
    unnamed = x.ndim - sum(item not in (None, ...) for item in items)
    fits = unnamed >= 0 and items.count(...) < 2
    require(fits, f"`{x.name}` {x.shape} cannot be indexed by {key!r}.")
    at = items.index(...) if ... in items else len(items)
    items[at : at + 1] = [builtins.slice(None)] * unnamed
    per_axis = [item for item in items if item is not None]
    for axis, (item, extent) in enumerate(zip(per_axis, x.shape, strict=True)):
        if not isinstance(item, builtins.slice):
            inside = -extent <= item < extent
            require(inside, f"Index {item} is out of range for `{x.name}` {x.shape}.")
            per_axis[axis] = builtins.slice(item, int(item) + 1 or None)
    if any(item != builtins.slice(None) for item in per_axis):
        ends = ([getattr(item, end) for item in per_axis] for end in ("start", "stop", "step"))
        x = slice(x, next(ends), next(ends), steps=next(ends))
    extents = iter(x.shape)
    sizes = [(1 if item is None else next(extents), item) for item in items]
    shape = tuple(size for size, item in sizes if not isinstance(item, Integral))
    return x if shape == x.shape else reshape(x, shape)
