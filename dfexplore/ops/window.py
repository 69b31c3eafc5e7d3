"""The sliding window that convolution and pooling share. Images are NHWC or HWC."""

from __future__ import annotations

from typing import Any, NamedTuple

from dfexplore.formula.index import Index
from dfexplore.formula.tensor import Tensor
from dfexplore.ops.checks import require
from dfexplore.ops.views import padded

Pair = int | tuple[int, ...]
Padding = int | tuple[int, ...] | tuple[tuple[int, ...], ...]


class Slide(NamedTuple):
    """A window's movement along one axis."""

    extent: int
    taps: int
    stride: int
    dilation: int
    before: int
    after: int
    ceil: bool

    @property
    def span(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    @property
    def steps(self) -> int:
        room = self.before + self.extent + self.after - self.span
        count = room // self.stride + 1
        # Rounding up adds a last, partial window, unless it would start in the padding.
        partial = room % self.stride and count * self.stride < self.before + self.extent
        return count + 1 if self.ceil and partial else count

    @property
    def always_meets_image(self) -> bool:
        """Whether every window has a tap on a cell of the image."""
        if max(self.before, self.after) >= self.span or not self.extent:
            return False
        if self.dilation <= self.extent:
            return True
        # Taps this far apart may straddle the image. Where they fall repeats within `dilation`.
        steps = range(min(self.steps, self.dilation))
        return all((n * self.stride - self.before) % self.dilation < self.extent for n in steps)

    def cell(self, step: Index, tap: Index | int) -> Index:
        """Where a tap falls in the padded image."""
        return step * self.stride + tap * self.dilation

    def taps_between(self, step: Index, start: int, stop: int) -> Index:
        """How many taps fall on the padded image's cells from `start` up to `stop`."""

        def taps_below(edge: int) -> Index:
            distance = edge - self.cell(step, 0)
            return ((distance + self.dilation - 1) // self.dilation).clamp(0, self.taps)

        return taps_below(stop) - taps_below(start)


def pair(name: str, value: Pair) -> tuple[int, ...]:
    """`(along height, along width)`."""
    values = (value, value) if isinstance(value, int) else value
    require(len(values) == 2 and min(values) > 0, f"{name} must be one or two numbers from 1 up")
    return values


def require_image(x: Tensor) -> None:
    require(x.ndim in (3, 4), "x must be an image, (N, H, W, C) or (H, W, C); use ops.reshape")


def slides(
    x: Tensor, size: Pair, pad: Padding, stride: Pair, dilation: Pair, ceil: bool = False
) -> tuple[Slide, Slide]:
    """The window's movement down and across an image."""
    require_image(x)
    sides: Any = (pad,) * 4 if isinstance(pad, int) else pad
    if len(sides) == 2:
        sides = [n for side in sides for n in (side if isinstance(side, tuple) else (side, side))]
    require(
        len(sides) == 4 and all(isinstance(side, int) and side >= 0 for side in sides),
        "pad must be one number from 0 up, (height, width), or (top, bottom, left, right)",
    )
    taps, strides, gaps = pair("size", size), pair("stride", stride), pair("dilation", dilation)
    down = Slide(x.shape[-3], taps[0], strides[0], gaps[0], sides[0], sides[1], ceil)
    across = Slide(x.shape[-2], taps[1], strides[1], gaps[1], sides[2], sides[3], ceil)
    require(
        down.steps > 0 and across.steps > 0,
        f"the {down.span}x{across.span} window is larger than the padded image; add padding",
    )
    return down, across


def padded_image(x: Tensor, down: Slide, across: Slide, value: float) -> Tensor:
    """x with as much border as the window touches."""
    widths = [
        (s.before, max(0, (s.steps - 1) * s.stride + s.span - s.before - s.extent))
        for s in (down, across)
    ]
    if not any(map(any, widths)):
        return x
    return padded(x, [(0, 0)] * (x.ndim - 3) + widths + [(0, 0)], value, "padded")
