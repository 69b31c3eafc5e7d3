"""Convolution and pooling, which run with the channels last.

A 1-D batch (N, L, C) is taken as one image of N rows, under a window that is one row high.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from dfexplore import ops
from dfexplore.importers.builder import Builder
from dfexplore.importers.converters.registry import converts
from dfexplore.importers.value import Value, channels_last
from dfexplore.ops.checks import require

AutoPad = Literal["NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"]
Sizes = Sequence[int] | None


class _Axis(NamedTuple):
    """A window along one axis."""

    taps: int = 1
    stride: int = 1
    dilation: int = 1
    pad: tuple[int, int] = (0, 0)


def _window(
    x: Value, kernel: Sequence[int], strides: Sizes, dilations: Sizes, pads: Sizes, auto_pad: str
) -> list[_Axis]:
    rank = x.ndim - 2
    strides, dilations = strides or [1] * rank, dilations or [1] * rank
    pads = pads if pads and auto_pad == "NOTSET" else [0] * 2 * rank
    fits = len(kernel) == len(strides) == len(dilations) == len(pads) / 2 == rank > 0
    require(fits, f"the window's attributes do not fit an input of shape {x.shape}")
    axes = []
    for axis, extent in enumerate(x.shape[2:]):
        taps, stride, dilation = kernel[axis], strides[axis], dilations[axis]
        pad = (pads[axis], pads[rank + axis])
        if auto_pad.startswith("SAME"):
            total = max((extent - 1) // stride * stride + (taps - 1) * dilation + 1 - extent, 0)
            pad = (total // 2, total - total // 2)
        axes.append(_Axis(taps, stride, dilation, pad[::-1] if auto_pad == "SAME_LOWER" else pad))
    return axes


def _options(axes: Sequence[_Axis]) -> dict[str, Any]:
    """The window as an operator's arguments, in their shortest form."""
    down, across = [_Axis(), *axes][-2:]
    options = {
        "size": (down.taps, across.taps),
        "stride": (down.stride, across.stride),
        "dilation": (down.dilation, across.dilation),
        "pad": (*down.pad, *across.pad),
    }
    return {name: sizes[0] if len(set(sizes)) == 1 else sizes for name, sizes in options.items()}


@converts("Conv")
def conv(
    g: Builder,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    /,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Sizes = None,
    group: int = 1,
    kernel_shape: Sizes = None,
    pads: Sizes = None,
    strides: Sizes = None,
) -> Value:
    require(x.ndim in (3, 4), f"a {x.ndim - 2}-D convolution is not supported, only 1-D and 2-D")
    filters, depth, *kernel = weights.shape
    require(list(kernel_shape or kernel) == kernel, f"kernel_shape is not the weights' {kernel}")
    require(x.shape[1] == depth * group, f"{x.shape} does not fit the weights {weights.shape}")
    options = _options(_window(x, kernel, strides, dilations, pads, auto_pad))
    del options["size"]
    taps, order = [1, *kernel][-2:], channels_last(x.ndim)
    if depth == 1 and group > 1:
        op = ops.depthwise_conv2d
        weights = g.reshape(weights, (filters, *taps), "weights").transposed((1, 2, 0))
    else:
        op, options["groups"] = ops.conv2d, group
        weights = g.reshape(weights, (filters, depth, *taps), "weights").transposed((0, 2, 3, 1))
    return g.apply(op, x.transposed(order), weights, bias, **options).from_layout(order)


def _pooled(g: Builder, x: Value, axes: Sequence[_Axis], **options: Any) -> Value:
    require(len(axes) <= 3, f"{len(axes)}-D pooling is not supported, only 1-D to 3-D")
    order = channels_last(x.ndim)
    image = x.transposed(order)
    if len(axes) < 3:
        return g.apply(ops.pool2d, image, **_options(axes), **options).from_layout(order)
    # A box is pooled in two steps: within each plane, then across the planes.
    batch, depth, *plane, channels = image.shape
    planes = g.reshape(image, (batch * depth, *plane, channels), "planes")
    planes = g.apply(ops.pool2d, planes, **_options(axes[1:]), **options, part="within")
    _, height, width, _ = planes.shape
    columns = g.reshape(planes, (batch, depth, height * width, channels), "columns")
    y = g.apply(ops.pool2d, columns, **_options([axes[0], _Axis()]), **options, part="across")
    return g.reshape(y, (batch, y.shape[1], height, width, channels)).from_layout(order)


@converts("MaxPool", "AveragePool")
def pool(
    g: Builder,
    x: Value,
    /,
    *,
    kernel_shape: Sequence[int],
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Sizes = None,
    pads: Sizes = None,
    storage_order: int = 0,
    strides: Sizes = None,
) -> Value:
    # `storage_order` only concerns MaxPool's second output, which is refused if it is read.
    axes = _window(x, kernel_shape, strides, dilations, pads, auto_pad)
    require(
        not (ceil_mode and count_include_pad and any(axis.dilation > 1 for axis in axes)),
        "dilations with ceil_mode and count_include_pad are not supported, "
        "as ONNX's tests and ONNX Runtime disagree on the divisor",
    )
    return _pooled(
        g,
        x,
        axes,
        mode="max" if g.node.type == "MaxPool" else "average",
        count_padding=bool(count_include_pad),
        ceil_mode=bool(ceil_mode),
    )


@converts("LRN")
def local_response_norm(
    g: Builder,
    x: Value,
    /,
    *,
    size: int,
    alpha: float = 1e-4,
    beta: float = 0.75,
    bias: float = 1.0,
) -> Value:
    order = channels_last(x.ndim)
    y = g.apply(ops.local_response_norm, x.transposed(order), size, alpha, beta, bias)
    return y.from_layout(order)
