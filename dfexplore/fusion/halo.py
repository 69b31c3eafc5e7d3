"""A halo: a pointwise convolution computed for a band of lines, under the window that reads it.

A depthwise convolution needs its neighbours' pixels, so neighbouring bands both compute the
lines between them. In return the wide image in the middle of a mobile block stays in the cache.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from dfexplore.formula.expr import Loop, Read, bare, constant_read
from dfexplore.formula.index import Var
from dfexplore.formula.tensor import Tensor
from dfexplore.fusion.placement import formula_of, volume
from dfexplore.targets import Target

if TYPE_CHECKING:
    from dfexplore.fusion.frame import Frame

CACHE_SHARE = 0.55
"""Of a core's cache, what a band may take. The rest is for weights, inputs and results."""


@dataclass(frozen=True)
class Halo:
    first: Frame
    """It stores the image."""
    second: Frame
    """It reads the image through a window, as its left operand's prologue."""
    image: Tensor
    stride: int
    reach: range
    """The image's lines that the first line of results reads."""

    @property
    def line(self) -> Var:
        """The axis of the results that is cut into bands."""
        return self.second.roles.m[-2]

    def held(self, band: int) -> int:
        """The image's lines under a band of results."""
        return min(self.image.shape[-3], (band - 1) * self.stride + len(self.reach))

    def band(self, target: Target) -> int | None:
        """The lines of results that a work-item takes; None where the device has no room."""
        line_bytes = 4 * math.prod(self.image.shape[-2:])
        images, lines = volume(self.second.roles.m[:-2]), self.line.extent
        room = target.local_bytes * CACHE_SHARE if target.kind == "cpu" else 0

        def time(band: int) -> float:
            rounds = math.ceil(images * math.ceil(lines / band) / target.units)
            return rounds * (self.held(band) / self.stride + band)

        fitting = (band for band in range(2, lines + 1) if self.held(band) * line_bytes <= room)
        return min(fitting, key=time, default=None)


def image_between(steps: Sequence[Tensor], product: Tensor) -> Tensor | None:
    """The end of a product's pointwise epilogue, if a window follows."""
    image, reached = product, {product}
    for step in steps:
        formula = formula_of(step)
        if any(read.tensor in reached for read in formula.reads):
            if formula.loop is not None:
                return image if formula.loop is Loop.WINDOW else None
            reached.add(step)
            image = step if formula.is_pointwise else image
    return None


def halo_of(first: Frame, second: Frame, image: Tensor) -> Halo | None:
    """The halo, if both frames are plain convolutions and the window slides down the lines."""
    if not all(map(_is_pointwise_convolution, (first, second))) or image.dtype != "float32":
        return None
    (inner,), (*images, line, _) = first.reductions, second.roles.m
    source = bare(inner.body.children[0])
    is_plain = isinstance(source, Read) and source.tensor.dtype == "float32"
    if not is_plain or [var.extent for var in first.axes] != [n for n in image.shape if n > 1]:
        return None
    if first.stores[0].position != formula_of(image).axes or min(image.shape[-3:], default=1) < 2:
        return None
    reads = [node for node in second.nodes if isinstance(node, Read) and node.tensor is image]
    if len(reads) != 1 or [index for index in reads[0].position[:-3] if index.terms] != images:
        return None
    down = reads[0].position[-3]
    stride = down.stride(line) or 0
    taps = down - line * stride
    (outer,) = second.reductions
    if stride < 1 or not taps.free.isdisjoint((*second.axes, *outer.variables)):
        return None
    return Halo(first, second, image, stride, range(taps.low, taps.high + 1))


def _is_pointwise_convolution(frame: Frame) -> bool:
    if len(frame.reductions) != 1 or frame.roles.batch or len(frame.roles.n) != 1:
        return False
    (reduction,) = frame.reductions
    is_constant = constant_read(reduction.body.children[1]) is not None
    return is_constant and len(reduction.variables) == 1 and len(frame.roles.m) >= 2
