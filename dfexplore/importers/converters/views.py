"""Operators that only move elements. Those that change nothing add no operator."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from dfexplore import ops
from dfexplore.importers.builder import Builder
from dfexplore.importers.converters.registry import Integers, converts, numbers
from dfexplore.importers.value import Value, common_layout
from dfexplore.ops.checks import broadcast, checked_axes, checked_axis, require


@converts("Reshape")
def reshape(g: Builder, x: Value, shape: Value, /, *, allowzero: int = 0) -> Value:
    given = enumerate(numbers(shape, "shape"))
    sizes = [size if size or allowzero else x.shape[axis] for axis, size in given]
    if sizes.count(-1) == 1 and 0 not in sizes:
        sizes[sizes.index(-1)] = x.size // -math.prod(sizes)
    return g.reshape(x, sizes)


@converts("Flatten")
def flatten(g: Builder, x: Value, /, *, axis: int = 1) -> Value:
    require(abs(axis) <= x.ndim, f"axis {axis} is out of range for rank {x.ndim}")
    return g.reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@converts("Squeeze")
def squeeze(g: Builder, x: Value, /, axes: Integers = None) -> Value:
    ones = [axis for axis, extent in enumerate(x.shape) if extent == 1]
    dropped = checked_axes(tuple(numbers(axes, "axes")), x.ndim) or ones
    return g.reshape(x, [extent for axis, extent in enumerate(x.shape) if axis not in dropped])


@converts("Unsqueeze")
def unsqueeze(g: Builder, x: Value, /, axes: Integers) -> Value:
    listed = tuple(numbers(axes, "axes"))
    rank, sizes = x.ndim + len(listed), iter(x.shape)
    new = checked_axes(listed, rank)
    return g.reshape(x, [1 if axis in new else next(sizes) for axis in range(rank)])


@converts("Transpose")
def transpose(g: Builder, x: Value, /, *, perm: Sequence[int] | None = None) -> Value:
    axes = checked_axes(tuple(reversed(range(x.ndim)) if perm is None else perm), x.ndim)
    require(len(axes) == x.ndim, f"perm {perm} must list each of the {x.ndim} axes once")
    return (
        x.transposed(axes) if x.array is not None else replace(x.transposed(axes), name=g.node.name)
    )


def expanded(g: Builder, x: Value, sizes: Sequence[int]) -> Value:
    """x broadcast against a shape."""
    shape = broadcast(x.shape, tuple(sizes))
    if x.array is not None:
        return x.holding(np.broadcast_to(x.array, shape))
    if math.prod(shape) == x.size > 0:
        return g.reshape(x, shape)
    if len(shape) > x.ndim:
        return g.apply(ops.expand, x, shape)
    held_shape = tuple(shape[axis] for axis in x.layout)
    return g.apply(ops.expand, x.transposed(x.layout), held_shape).from_layout(x.layout)


@converts("Expand")
def expand(g: Builder, x: Value, shape: Value, /) -> Value:
    return expanded(g, x, numbers(shape, "shape"))


@converts("Tile")
def tile(g: Builder, x: Value, repeats: Value, /) -> Value:
    counts = numbers(repeats, "repeats")
    require(len(counts) == x.ndim, f"repeats {counts} must have a count for each of {x.ndim} axes")
    if all(
        count == 1 or (extent == 1 and count > 0)
        for count, extent in zip(counts, x.shape, strict=True)
    ):
        return expanded(g, x, counts)
    held = tuple(counts[axis] for axis in x.layout)
    return g.apply(ops.tile, x.transposed(x.layout), held).from_layout(x.layout)


def sliced(g: Builder, x: Value, ranges: Mapping[int, range], part: str = "") -> Value:
    """The elements of x at the given positions along some axes."""
    cuts = {
        axis: slice(r.start, None if r.stop < 0 else r.stop, r.step) if r else slice(0, 0, 1)
        for axis, r in ranges.items()
        if r != range(x.shape[axis])
    }
    if not cuts:
        return x
    if x.array is not None:
        return x.holding(x.array[tuple(cuts.get(axis, slice(None)) for axis in range(x.ndim))])
    starts, stops, steps = zip(*((c.start, c.stop, c.step) for c in cuts.values()), strict=True)
    axes, strided = tuple(map(x.layout.index, cuts)), steps if set(steps) != {1} else None
    y = g.apply(ops.slice, x.transposed(x.layout), starts, stops, axes, strided, part=part)
    return y.from_layout(x.layout)


@converts("Slice")
def slice_(
    g: Builder,
    x: Value,
    /,
    starts: Integers,
    ends: Integers,
    axes: Integers = None,
    steps: Integers = None,
) -> Value:
    firsts = numbers(starts, "starts")
    chosen = checked_axes(tuple(numbers(axes, "axes") or range(len(firsts))), x.ndim)
    strides = numbers(steps, "steps") or [1] * len(firsts)
    ranges = {}
    for axis, start, end, step in zip(chosen, firsts, numbers(ends, "ends"), strides, strict=True):
        # Unlike Python, ONNX clamps a start before the first element even when stepping back.
        picked = range(x.shape[axis])[max(start, -x.shape[axis]) : end : step]
        ranges[axis] = picked if len(picked) != 1 else range(picked[0], picked[0] + 1)
    return sliced(g, x, ranges)


@converts("Split")
def split(
    g: Builder,
    x: Value,
    /,
    split: Integers = None,
    *,
    axis: int = 0,
    num_outputs: int | None = None,
) -> Sequence[Value]:
    axis, count = checked_axis(axis, x.ndim), len(g.node.outputs)
    extent, most = x.shape[axis], -(-x.shape[axis] // count)
    sizes = numbers(split, "split") or [min(max(extent - i * most, 0), most) for i in range(count)]
    fits = (
        len(sizes) == count == (num_outputs or count) and sum(sizes) == extent and min(sizes) >= 0
    )
    require(fits, f"size {extent} does not split into {count} parts of {sizes}")
    if x.array is not None or count == 1:
        edges = itertools.pairwise(itertools.accumulate(sizes, initial=0))
        return [sliced(g, x, {axis: range(*edge)}) for edge in edges]
    parts = g.apply(ops.split, x.transposed(x.layout), tuple(sizes), x.layout.index(axis))
    return [part.from_layout(x.layout) for part in parts]


@converts("Concat")
def concat(g: Builder, *operands: Value, axis: int) -> Value:
    parts = [x for x in operands if x.size] or list(operands)
    axis = checked_axis(axis, parts[0].ndim)
    if len(parts) == 1:
        return parts[0]
    require(len({(x.ndim, x.dtype) for x in parts}) == 1, "the operands differ in rank or dtype")
    arrays = [x.array for x in parts if x.array is not None]
    if len(arrays) == len(parts):
        g.folder.reserve((sum(x.size for x in parts),), parts[0].dtype)
        return g.constant(np.concatenate(arrays, axis))
    order = common_layout(parts)
    y = g.apply(ops.concat, [x.transposed(order) for x in parts], order.index(axis))
    return y.from_layout(order)


def gathered(g: Builder, x: Value, indices: Value, axis: int, part: str = "") -> Value:
    """`numpy.take`. Evenly spaced constant indices become a slice, which needs no lookup."""
    extent = x.shape[axis]
    shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    if x.array is not None and indices.array is not None:
        g.folder.reserve(shape, x.dtype, scratch=8 * indices.size)
        return g.constant(x.array[(slice(None),) * axis + (indices.array,)])
    if indices.array is not None and 0 < indices.size <= extent:
        g.folder.require_room(indices.shape, 32 * indices.size)
        flat = indices.array.ravel().astype("int64")
        picks = np.where(flat < 0, flat + extent, flat)
        step = int(picks[1] - picks[0]) if len(picks) > 1 else 1
        if step and 0 <= picks.min() <= picks.max() < extent and (np.diff(picks) == step).all():
            run = range(int(picks[0]), int(picks[-1]) + (1 if step > 0 else -1), step)
            return g.reshape(
                sliced(g, x, {axis: run}, part if indices.ndim == 1 else "slice"), shape, part
            )
    new = range(axis, axis + indices.ndim)
    order = [b for a in x.layout for b in (new if a == axis else [a + (len(new) - 1) * (a > axis)])]
    y = g.apply(ops.gather, x.transposed(x.layout), indices, x.layout.index(axis), part=part)
    return y.from_layout(order)


@converts("Gather")
def gather(g: Builder, x: Value, indices: Value, /, *, axis: int = 0) -> Value:
    return gathered(g, x, indices, checked_axis(axis, x.ndim))


@converts("GatherElements")
def gather_elements(g: Builder, x: Value, indices: Value, /, *, axis: int = 0) -> Value:
    """`torch.gather`, as a gather from the flattened tensor."""
    axis, sizes = checked_axis(axis, x.ndim), zip(indices.shape, x.shape, strict=True)
    fits = all(a == axis or count <= extent for a, (count, extent) in enumerate(sizes))
    require(fits, f"indices of shape {indices.shape} do not fit {x.shape}")
    g.folder.reserve((x.shape[axis] + indices.size,), "int64", scratch=8 * indices.size)
    strides = [math.prod(x.shape[a + 1 :]) for a in range(x.ndim)]
    grid = np.indices([1 if a == axis else n for a, n in enumerate(indices.shape)], sparse=True)
    starts = g.constant(sum(map(np.multiply, grid, strides)), "int64")
    # Looking the offsets up checks each index, and counts negative ones from the end.
    steps = g.constant(np.arange(x.shape[axis]) * strides[axis], "int64")
    offsets = g.pointwise(ops.add, gathered(g, steps, indices, 0, "steps"), starts, part="offsets")
    return gathered(g, g.reshape(x, (x.size,), "flat"), offsets, 0)


@converts("GatherND")
def gather_nd(g: Builder, x: Value, indices: Value, /, *, batch_dims: Literal[0] = 0) -> Value:
    """PyTorch's `x[rows, columns]`, as a gather from the joined axes."""
    depth = indices.shape[-1]
    g.folder.reserve(indices.shape, "int64", scratch=16 * indices.size)
    coordinates, sizes = indices.known("indices"), x.shape[:depth]
    positive = np.where(coordinates < 0, coordinates + sizes, coordinates)
    rows = np.ravel_multi_index(tuple(np.moveaxis(positive, -1, 0)), sizes)
    joined = g.reshape(x, (math.prod(sizes), *x.shape[depth:]), "rows")
    return gathered(g, joined, indices.holding(rows), 0)


@converts("Pad")
def pad(
    g: Builder,
    x: Value,
    /,
    pads: Integers,
    value: Value | float | None = None,
    axes: Value | None = None,
    *,
    mode: Literal["constant", "edge", "reflect", "wrap"] = "constant",
) -> Value:
    chosen = checked_axes(tuple(numbers(axes, "axes")) if axes else None, x.ndim)
    amounts, widths, crops = numbers(pads, "pads"), [(0, 0)] * x.ndim, {}
    require(len(amounts) == 2 * len(chosen), f"pads {amounts} must have two numbers for each axis")
    for axis, before, after in zip(chosen, amounts, amounts[len(chosen) :], strict=False):
        # A negative amount crops.
        size = before + x.shape[axis] + after
        require(size >= 0, f"pads {amounts} crop more than there is")
        crops[axis] = range(max(-before, 0), x.shape[axis] + min(after, 0))
        leading = min(max(before, 0), size)
        widths[axis] = (leading, size - leading - len(crops[axis]))
    if not any(map(any, widths)):
        return sliced(g, x, crops)
    x = sliced(g, x, crops, "crop")

    def padded(source: Value, fill: Any, part: str = "") -> Value:
        held = tuple(widths[axis] for axis in source.layout)
        y = g.apply(ops.pad, source.transposed(source.layout), held, mode, fill, part=part)
        return y.from_layout(source.layout)

    if mode == "constant" and isinstance(value, Value) and value.array is None:
        inside = padded(g.constant(np.broadcast_to(True, x.shape)), False)
        return g.pointwise(ops.where, inside, padded(x, 0, "pad"), value)
    given = numbers(value, "value") if isinstance(value, Value) and mode == "constant" else []
    (fill,) = given or [value if isinstance(value, float) else 0]
    return padded(x, fill)


@converts("DepthToSpace")
def depth_to_space(
    g: Builder, x: Value, /, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR"
) -> Value:
    (batch, channels, height, width), side = x.shape, blocksize
    depth = channels // side**2
    block, axes = (side, side, depth), (0, 3, 4, 1, 5, 2)
    if mode == "CRD":
        block, axes = (depth, side, side), (0, 1, 4, 2, 5, 3)
    blocks = g.reshape(x, (batch, *block, height, width), "blocks").transposed(axes)
    return g.reshape(blocks, (batch, depth, height * side, width * side))


@converts("SpaceToDepth")
def space_to_depth(
    g: Builder, x: Value, /, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR"
) -> Value:
    (batch, channels, height, width), side = x.shape, blocksize
    blocks = g.reshape(x, (batch, channels, height // side, side, width // side, side), "blocks")
    blocks = blocks.transposed((0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4))
    return g.reshape(blocks, (batch, channels * side**2, height // side, width // side))
