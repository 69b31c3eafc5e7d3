"""Image resizing. Source coordinates are exact fractions, so no device rounds them its own way."""

from __future__ import annotations

import math
from fractions import Fraction
from typing import Literal, NamedTuple

from dfexplore import dtypes
from dfexplore.formula.expr import Expr, IndexValue
from dfexplore.formula.index import Index
from dfexplore.formula.tensor import Tensor, define
from dfexplore.ops.checks import common_dtype, require
from dfexplore.ops.window import Pair, pair, require_image
from dfexplore.sketch.operator import Kind, operator

HALF = Fraction(1, 2)


class _Mapping(NamedTuple):
    """Output pixel `o` samples the source at `o * step + shift`."""

    extent: int
    step: Fraction
    shift: Fraction

    def split(self, pixel: Index, nudge: Fraction = Fraction(0)) -> tuple[Index, int]:
        """The coordinate plus `nudge`, as a numerator and a denominator."""
        shift = self.shift + nudge
        denominator = math.lcm(self.step.denominator, shift.denominator)
        return pixel * int(self.step * denominator) + int(shift * denominator), denominator

    def nearest(self, pixel: Index, rounding: str) -> Index:
        nudge = {"half_up": HALF, "half_down": -HALF}.get(rounding, Fraction(0))
        numerator, denominator = self.split(pixel, nudge)
        upward = denominator - 1 if rounding in ("ceil", "half_down") else 0
        return ((numerator + upward) // denominator).clamp(0, self.extent - 1)

    def neighbours(self, pixel: Index) -> tuple[Index, Index, Expr]:
        """The cells on either side of the coordinate, and the second one's weight."""
        numerator, denominator = self.split(pixel)
        first, last = numerator // denominator, self.extent - 1
        weight = IndexValue(numerator % denominator, "float32") * (1 / denominator)
        return first.clamp(0, last), (first + 1).clamp(0, last), weight


@operator(Kind.COMPLEX, "image")
def resize(
    x: Tensor,
    size: Pair,
    mode: Literal["bilinear", "nearest"] = "bilinear",
    sampling: Literal["center", "top_left"] = "center",
    align_corners: bool = False,
    rounding: Literal["auto", "floor", "ceil", "half_up", "half_down"] = "auto",
    scale: tuple[float, ...] | None = None,
) -> Tensor:
    """An NHWC image resampled to `size`, (height, width).

    `align_corners` maps corner pixels onto each other, whatever the sampling. `rounding` picks
    the nearest pixel; "auto" floors under plain top_left sampling and else rounds half up.
    `scale` replaces the ratios of the output's sizes to the input's.
    """
    dtype = common_dtype(x, allowed=dtypes.FLOATS if mode == "bilinear" else dtypes.ALL)
    require_image(x)
    sizes = pair("size", size)
    require(min(x.shape[-3:-1]) > 0, "an empty image has no pixel to sample")
    require(
        scale is None or (len(scale) == 2 and all(1e-5 < s < 1e5 for s in scale)),
        "scale must be two positive numbers",
    )
    if rounding == "auto":
        rounding = "floor" if sampling == "top_left" and not align_corners else "half_up"

    def mapping(axis: int) -> _Mapping:
        extent = x.shape[axis - 3]
        length = Fraction(sizes[axis])
        if scale is not None:
            length = extent * Fraction(scale[axis]).limit_denominator(100_000)
        if align_corners:
            step = (extent - 1) / (length - 1) if length > 1 else Fraction(0)
            return _Mapping(extent, step, Fraction(0))
        step = extent / length
        return _Mapping(extent, step, step / 2 - HALF if sampling == "center" else Fraction(0))

    down, across = mapping(0), mapping(1)

    def element(*position: Index) -> Expr:
        *n, oy, ox, channel = position
        if mode == "nearest":
            return x.at(*n, down.nearest(oy, rounding), across.nearest(ox, rounding), channel)
        (top, bottom, dy), (left, right, dx) = down.neighbours(oy), across.neighbours(ox)

        def blend(row: Index) -> Expr:
            return x.at(*n, row, left, channel) * (1 - dx) + x.at(*n, row, right, channel) * dx

        return blend(top) * (1 - dy) + blend(bottom) * dy

    return define((*x.shape[:-3], *sizes, x.shape[-1]), dtype, element)
