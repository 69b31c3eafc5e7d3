"""Reductions, softmax and the norms."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from dfexplore import dtypes, ops
from dfexplore.importers.builder import Builder
from dfexplore.importers.converters.registry import Integers, converts, numbers
from dfexplore.importers.onnx_nodes import FOLD_NORM
from dfexplore.importers.value import Value, significant
from dfexplore.ops.checks import checked_axes, checked_axis, require
from dfexplore.sketch.operator import Definition

_REDUCTIONS = {
    "ReduceMax": ops.max, "ReduceMean": ops.mean, "ReduceMin": ops.min, "ReduceSum": ops.sum,
    "GlobalAveragePool": ops.mean, "GlobalMaxPool": ops.max,
    "ArgMax": ops.argmax, "ArgMin": ops.argmin,
}  # fmt: skip

_LONGEST_SCAN = 8192


def reduced(
    g: Builder, op: Definition, x: Value, axes: Sequence[int], keepdims: int = 1, **options: Any
) -> Value:
    """A reduction over the model's `axes`, in the layout that x has."""
    order = x.layout
    held = sorted(order.index(axis) for axis in axes)
    axis = held[0] if len(held) == 1 else tuple(held)
    y = g.apply(op, x.transposed(order), axis, bool(keepdims), **options)
    kept = [axis for axis in order if keepdims or axis not in axes]
    return y.from_layout([sorted(kept).index(axis) for axis in kept])


@converts("ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum")
def reduce(
    g: Builder,
    x: Value,
    /,
    axes: Integers = None,
    *,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Value:
    op, listed = _REDUCTIONS[g.node.type], tuple(numbers(axes, "axes"))
    chosen = checked_axes(listed if listed or noop_with_empty_axes else None, x.ndim)
    if not chosen:
        return x
    if not x.size and op in (ops.max, ops.min):
        shape = [
            1 if a in chosen else n for a, n in enumerate(x.shape) if keepdims or a not in chosen
        ]
        neutral = dtypes.value_range(x.dtype)[op is ops.min]
        return g.constant(np.broadcast_to(np.array(neutral, x.dtype), shape))
    if x.dtype == "bool":
        return g.cast(
            reduced(g, op, g.cast(x, "uint8", "cast"), chosen, keepdims, part="reduce"), "bool"
        )
    return reduced(g, op, x, chosen, keepdims)


@converts("CumSum")
def running_sum(
    g: Builder, x: Value, axis: Value, /, *, exclusive: int = 0, reverse: int = 0
) -> Value:
    """A masked sum for each position. That is quadratic, which suits counting tokens."""
    if x.array is not None:
        return g.constant(g.folder.reference(g.node, [x, axis], g.opset)[0])
    along = checked_axis(numbers(axis, "axis")[0], x.ndim)
    length = x.shape[along]
    require(
        length <= _LONGEST_SCAN, f"its axis has {length:,} elements; the limit is {_LONGEST_SCAN:,}"
    )
    counted = np.tri(length, k=-1 if exclusive else 0, dtype=bool)
    mask = np.expand_dims(counted.T if reverse else counted, tuple(range(2, x.ndim - along + 1)))
    rows = g.reshape(x, (*x.shape[:along], 1, *x.shape[along:]), "rows")
    terms = g.pointwise(ops.where, g.constant(mask), rows, g.constant(0, x.dtype), part="terms")
    return reduced(g, ops.sum, terms, [along + 1], 0)


@converts("GlobalAveragePool", "GlobalMaxPool")
def global_pool(g: Builder, x: Value, /) -> Value:
    return reduced(g, _REDUCTIONS[g.node.type], x, range(2, x.ndim))


@converts("ArgMax", "ArgMin")
def arg_extreme(
    g: Builder, x: Value, /, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> Value:
    axes = [checked_axis(axis, x.ndim)]
    return reduced(g, _REDUCTIONS[g.node.type], x, axes, keepdims, last=bool(select_last_index))


@converts("Softmax", "LogSoftmax")
def softmax(g: Builder, x: Value, /, *, axis: int | None = None) -> Value:
    op = ops.softmax if g.node.type == "Softmax" else ops.log_softmax
    axis = checked_axis((-1 if g.opset >= 13 else 1) if axis is None else axis, x.ndim)
    # Before opset 13, a row runs over all the axes from `axis` on.
    axes = [axis] if g.opset >= 13 else significant(range(axis, x.ndim), x.shape) or [axis]
    if len(axes) > 1:
        rows = g.reshape(x, (*x.shape[:axis], math.prod(x.shape[axis:])), "rows")
        return g.reshape(g.apply(op, rows, part=op.name), x.shape)
    held = x.layout.index(axes[0])
    y = g.apply(op, x.transposed(x.layout), -1 if held == x.ndim - 1 else held)
    return y.from_layout(x.layout)


@converts("LayerNormalization")
def layer_norm(
    g: Builder,
    x: Value,
    scale: Value,
    bias: Value | None = None,
    /,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: Literal[1] = 1,
) -> list[Value]:
    results = [g.apply(ops.layer_norm, x, scale, bias, axis, epsilon)]
    if len(g.node.outputs) > 1:
        axes = range(checked_axis(axis, x.ndim), x.ndim)
        results += _statistics(g, g.cast(x, "float32", "cast"), axes, epsilon)[1:]
    return results


@converts("RMSNormalization")
def rms_norm(
    g: Builder,
    x: Value,
    scale: Value,
    /,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: Literal[1] = 1,
) -> Value:
    return g.apply(ops.rms_norm, x, scale, axis, epsilon)


def _statistics(g: Builder, x: Value, axes: Sequence[int], epsilon: float) -> list[Value]:
    """x less its mean, the mean, and the inverse of the standard deviation."""
    mean = reduced(g, ops.mean, x, axes, part="average")
    centered = g.pointwise(ops.sub, x, mean, part="center")
    variance = reduced(
        g, ops.mean, g.pointwise(ops.square, centered, part="square"), axes, part="variance"
    )
    padded = g.pointwise(ops.add, variance, epsilon, part="epsilon")
    return [centered, mean, g.pointwise(ops.rsqrt, padded, part="rsqrt")]


def _scaled_channels(g: Builder, x: Value, scale: Value, shift: Value, dtype: str) -> Value:
    """x * scale + shift, with one scale and one shift per channel."""
    shape = (scale.size, *[1] * (x.ndim - 2))
    scale, shift = (
        g.reshape(g.cast(v, x.dtype, "cast"), shape, "channels") for v in (scale, shift)
    )
    scaled = g.pointwise(ops.mul, x, scale, part="mul")
    return g.cast(
        g.pointwise(ops.add, scaled, shift, part="" if x.dtype == dtype else "add"), dtype
    )


@converts("InstanceNormalization")
def instance_norm(
    g: Builder, x: Value, scale: Value, bias: Value, /, *, epsilon: float = 1e-5
) -> Value:
    centered, _, inverse = _statistics(g, g.cast(x, "float32", "cast"), range(2, x.ndim), epsilon)
    normal = g.pointwise(ops.mul, centered, inverse, part="normal")
    return _scaled_channels(g, normal, scale, bias, x.dtype)


def _affine(g: Builder, statistics: Sequence[Value], epsilon: float) -> tuple[Value, Value]:
    """A batch norm as the float32 factor and shift of each channel."""
    scale, bias, mean, variance = (g.cast(v, "float32", "cast") for v in statistics)
    padded = g.pointwise(ops.add, variance, epsilon, part="epsilon")
    factor = g.pointwise(ops.div, scale, g.pointwise(ops.sqrt, padded, part="sqrt"), part="factor")
    offset = g.pointwise(ops.mul, mean, factor, part="offset")
    return factor, g.pointwise(ops.sub, bias, offset, part="shift")


@converts("BatchNormalization")
def batch_norm(
    g: Builder,
    x: Value,
    /,
    *statistics: Value,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: Literal[1] = 1,
    training_mode: Literal[0] = 0,
) -> Value:
    require(len(g.node.outputs) == 1, "training mode is not supported; export after .eval()")
    return _scaled_channels(g, x, *_affine(g, statistics, epsilon), x.dtype)


@converts(FOLD_NORM)
def batch_norm_on_weights(
    g: Builder,
    weights: Value,
    /,
    *others: Value,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: Literal[1] = 1,
    training_mode: Literal[0] = 0,
) -> list[Value]:
    """The weights and the bias of a convolution that does its batch norm's work as well."""
    factor, shift = _affine(g, others[:4], epsilon)
    for bias in others[4:]:
        shift = g.pointwise(ops.add, shift, g.pointwise(ops.mul, g.cast(bias, "float32"), factor))
    per_filter = g.reshape(factor, (weights.shape[0], *[1] * (weights.ndim - 1)))
    scaled = g.pointwise(ops.mul, g.cast(weights, "float32"), per_filter)
    return [
        replace(g.cast(value, weights.dtype), name=source.name)
        for source, value in ((weights, scaled), (others[1], shift))
    ]
