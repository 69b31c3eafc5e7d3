"""Operators that summarise a small neighbourhood."""

from __future__ import annotations

from typing import Literal

from dfexplore import dtypes
from dfexplore.formula import functions as f
from dfexplore.formula.expr import Bound, Expr, IndexValue, Loop
from dfexplore.formula.index import Index
from dfexplore.formula.tensor import Tensor, define
from dfexplore.ops.checks import common_dtype, require
from dfexplore.ops.window import Padding, Pair, Slide, padded_image, slides
from dfexplore.sketch.operator import Kind, operator


@operator(Kind.COMPLEX, "image")
def pool2d(
    x: Tensor,
    mode: Literal["max", "average", "avg"] = "max",
    size: Pair = 2,
    stride: Pair = 1,
    pad: Padding = 0,
    dilation: Pair = 1,
    count_padding: bool = False,
    ceil_mode: bool = False,
) -> Tensor:
    """The largest value or the average in each window of an NHWC image.

    An average divides by the cells inside the image, or with `count_padding` by the padded ones.
    """
    dtype = common_dtype(x, allowed=dtypes.NUMBERS if mode == "max" else dtypes.FLOATS)
    down, across = slides(x, size, pad, stride, dilation, ceil_mode)
    require(
        down.always_meets_image and across.always_meets_image,
        "a window would lie wholly in the padding; use less padding than the window's size",
    )
    image = padded_image(x, down, across, dtypes.value_range(dtype)[0] if mode == "max" else 0)

    def cells(slide: Slide, step: Index) -> Expr:
        start, stop = slide.before, slide.before + slide.extent
        counted = (0, stop + slide.after) if count_padding else (start, stop)
        return IndexValue(slide.taps_between(step, *counted), "float32")

    def element(*position: Index) -> Expr:
        *n, oy, ox, channel = position
        value = (f.largest if mode == "max" else f.total)(
            {"ky": down.taps, "kx": across.taps},
            lambda ky, kx: image.at(*n, down.cell(oy, ky), across.cell(ox, kx), channel),
            Loop.WINDOW,
        )
        return value if mode == "max" else value / (cells(down, oy) * cells(across, ox))

    return define((*x.shape[:-3], down.steps, across.steps, x.shape[-1]), dtype, element)


@operator(Kind.COMPLEX, "normalization")
def local_response_norm(
    x: Tensor, size: int = 5, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> Tensor:
    """x / (k + alpha * the mean square of `size` neighbouring channels) ** beta.

    Channels are the last axis. An even size reaches one channel further up than down, as in ONNX.
    """
    dtype = common_dtype(x, allowed=dtypes.FLOATS)
    require(x.ndim and size > 0, "it needs a channel axis and a size from 1 up")

    def element(*position: Index) -> Expr:
        def square(tap: Index) -> Expr:
            channel = position[-1] + tap - (size - 1) // 2
            return f.guard([Bound(channel, 0, x.shape[-1])], x.at(*position[:-1], channel) ** 2, 0)

        energy = f.total({"tap": size}, square, Loop.WINDOW)
        return x.at(*position) / (k + alpha / size * energy) ** beta

    return define(x.shape, dtype, element)
