"""A 3x3 convolution cut into patches, as every Winograd schedule sees it."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from dfexplore.codegen import winograd_transforms as transforms
from dfexplore.codegen.builder import KernelBuilder
from dfexplore.codegen.contraction import Contraction, Product
from dfexplore.formula.expr import Bound, Computed, Expr, Read, constant_read
from dfexplore.formula.functions import guard
from dfexplore.formula.index import Index, Var, unflatten


class Convolution(NamedTuple):
    shape: Contraction
    product: Product
    image: Computed | Read
    weights: Read


def plain_convolution(shape: Contraction) -> Convolution | None:
    """The contraction's parts, if it is one 3x3 convolution of stride 1 with constant weights."""
    product = shape.products[0]
    image, weights = product.left, constant_read(product.right)
    if len(shape.products) > 1 or shape.batch or len(shape.m) < 2 or weights is None:
        return None
    taps = [var.extent for var in product.depth[:-1]]
    if taps != [3, 3] or not isinstance(image, Computed | Read):
        return None
    (*_, oy, ox), (ky, kx, channel) = shape.m, product.depth
    is_plain = image.position[-3:] == (oy + ky, ox + kx, channel)
    return Convolution(shape, product, image, weights) if is_plain else None


class Patches:
    """Each patch of `side` x `side` results comes from products at `points` points."""

    def __init__(self, convolution: Convolution, side: int) -> None:
        self.convolution, self.side, self.points = convolution, side, (side + 2) ** 2
        *images, self.oy, self.ox = convolution.shape.m
        self.channel = convolution.product.depth[-1]
        across = (-(-var.extent // side) for var in (self.oy, self.ox))
        self.extents = (*(var.extent for var in images), *across)
        self.count = math.prod(self.extents)

    def corner(self, k: KernelBuilder, patch: Index) -> dict[Var, Index]:
        """The frame's variables at a patch's first pixel."""
        *images, down, across = unflatten(patch, self.extents)
        top, left = k.let("top", down * self.side), k.let("left", across * self.side)
        return dict(zip(self.convolution.shape.m, (*images, top, left), strict=True))

    def pixel(self, k: KernelBuilder) -> tuple[Var, Var, Expr]:
        """The image's element at two new variables; 0 where the last patches overhang."""
        image = self.convolution.image
        tensor = image.tensor
        y, x = (
            Var(f"{name}@patch", count * self.side + 2)
            for name, count in zip("yx", self.extents[-2:], strict=True)
        )
        position = (*image.position[:-3], y, x, image.position[-1])
        is_fused = isinstance(image, Computed)
        element = k.frame.element(tensor, position) if is_fused else Read(tensor, position)
        inside = [Bound(y, 0, tensor.shape[-3]), Bound(x, 0, tensor.shape[-2])]
        return y, x, guard(inside, element, 0)

    def at_pixel(
        self,
        k: KernelBuilder,
        corner: dict[Var, Index],
        y: Index,
        x: Index,
        write: Callable[[], None],
    ) -> None:
        """Writes code for a pixel of a patch, unless it overhangs the image."""
        with k.at(corner | {self.oy: corner[self.oy] + y, self.ox: corner[self.ox] + x}):
            k.under([Bound(var, 0, var.extent) for var in (self.oy, self.ox)], write)

    def to_points(self, k: KernelBuilder, array: str, lanes: int) -> None:
        """Turns a patch of the image into its points, in place."""
        self._transform(k, array, lanes, "to_points", transforms.input_function, self.side + 2)

    def from_points(self, k: KernelBuilder, array: str, lanes: int) -> None:
        """Turns the sums at the points into results, in the array's upper left corner."""
        self._transform(k, array, lanes, "from_points", transforms.output_function, self.side)

    def _transform(
        self,
        k: KernelBuilder,
        array: str,
        lanes: int,
        stem: str,
        source: Callable[[str, int, int], str],
        rows: int,
    ) -> None:
        """Applies a transform down each column of a patch, then along its first `rows` rows."""
        name, span = f"inline_{stem}{lanes}", self.side + 2
        k.include(name, source(name, self.side, lanes))
        with k.loop("x", span, True) as x:
            k.line(f"{name}({k.address(array, x)}, {span});")
        with k.loop("y", rows, True) as y:
            k.line(f"{name}({k.address(array, y * span)}, 1);")
