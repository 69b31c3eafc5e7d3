"""Convolutions over NHWC images."""

from __future__ import annotations

from dfexplore import dtypes
from dfexplore.formula.expr import Expr, Loop
from dfexplore.formula.functions import total
from dfexplore.formula.index import ZERO, Index
from dfexplore.formula.tensor import Tensor, define
from dfexplore.ops.checks import common_dtype, require
from dfexplore.ops.views import reshaped
from dfexplore.ops.window import Padding, Pair, padded_image, slides
from dfexplore.sketch.operator import Kind, operator

convolution = operator(Kind.COMPLEX, "convolution")


def _check_bias(bias: Tensor | None, channels: int) -> None:
    require(bias is None or bias.shape == (channels,), f"the bias must have shape ({channels},)")


@convolution
def conv2d(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    pad: Padding = 0,
    stride: Pair = 1,
    dilation: Pair = 1,
    groups: int = 1,
) -> Tensor:
    """Convolves an NHWC image with weights (Cout, Kh, Kw, Cin / groups).

    `pad` is one number, (height, width), or (top, bottom, left, right).
    """
    dtype = common_dtype(x, weights, bias, allowed=dtypes.FLOATS)
    require(weights.ndim == 4, "the weights must have shape (Cout, Kh, Kw, Cin)")
    filters, height, width, depth = weights.shape
    down, across = slides(x, (height, width), pad, stride, dilation)
    require(groups > 0 and filters % groups == 0, f"groups must divide the {filters} filters")
    require(
        x.shape[-1] == depth * groups,
        f"x has {x.shape[-1]} channels but the weights take {depth * groups}; "
        "images are NHWC and weights are (Cout, Kh, Kw, Cin)",
    )
    _check_bias(bias, filters)
    image, per_group = padded_image(x, down, across, 0), filters // groups
    loop = Loop.CONTRACTION if per_group > 1 else Loop.WINDOW

    def element(*position: Index) -> Expr:
        *n, oy, ox, group, member = position
        channel = group * per_group + member

        def product(ky: Index, kx: Index, c: Index) -> Expr:
            pixel = image.at(*n, down.cell(oy, ky), across.cell(ox, kx), group * depth + c)
            return pixel * weights.at(channel, ky, kx, c)

        value = total({"ky": height, "kx": width, "k": depth}, product, loop)
        return value if bias is None else value + bias.at(channel)

    pixels = (*x.shape[:-3], down.steps, across.steps)
    if groups == 1:
        return define((*pixels, filters), dtype, lambda *i: element(*i[:-1], ZERO, i[-1]))
    # With the group as an axis of its own, each group is an ordinary contraction.
    grouped = define((*pixels, groups, per_group), dtype, element, "grouped")
    return reshaped(grouped, (*pixels, filters))


@convolution
def depthwise_conv2d(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    pad: Padding = 0,
    stride: Pair = 1,
    dilation: Pair = 1,
    multiplier: int | None = None,
) -> Tensor:
    """Convolves each channel of an NHWC image alone, with weights (Kh, Kw, C * multiplier).

    Output channel o reads input channel o // multiplier, which the weights imply by default.
    """
    dtype = common_dtype(x, weights, bias, allowed=dtypes.FLOATS)
    require(weights.ndim == 3, "the weights must have shape (Kh, Kw, C * multiplier)")
    height, width, filters = weights.shape
    down, across = slides(x, (height, width), pad, stride, dilation)
    copies = max(filters // max(x.shape[-1], 1), 1) if multiplier is None else multiplier
    require(
        copies > 0 and filters == x.shape[-1] * copies,
        f"the weights have {filters} channels, not x's {x.shape[-1]} times the multiplier {copies}",
    )
    _check_bias(bias, filters)
    image = padded_image(x, down, across, 0)

    def element(*position: Index) -> Expr:
        *n, oy, ox, channel = position

        def product(ky: Index, kx: Index) -> Expr:
            pixel = image.at(*n, down.cell(oy, ky), across.cell(ox, kx), channel // copies)
            return pixel * weights.at(ky, kx, channel)

        value = total({"ky": height, "kx": width}, product, Loop.WINDOW)
        return value if bias is None else value + bias.at(channel)

    return define((*x.shape[:-3], down.steps, across.steps, filters), dtype, element)
