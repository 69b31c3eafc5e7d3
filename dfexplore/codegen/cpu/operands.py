"""Where the register tile gets its operands: memory, a packed constant, or a staged copy."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from dfexplore.codegen.builder import KernelBuilder
from dfexplore.codegen.contraction import Contraction, Product, packed_pointer
from dfexplore.codegen.cpu.staging import stage
from dfexplore.codegen.cpu.tile import Tiling
from dfexplore.codegen.syntax import Value
from dfexplore.display import plural
from dfexplore.formula.expr import Computed, Read
from dfexplore.formula.index import ZERO, Index, Var, flatten, linear
from dfexplore.fusion.placement import volume

PREFETCHED_BYTES = 128 << 10
"""Weights from this size on are likely to come from memory, so they are fetched ahead."""

LeftReader = Callable[[Index], Value]
"""The left element of a row, at the step of the sum that `k.at` has set."""


@dataclass(frozen=True)
class Window:
    """A convolution's image, whose pixels each serve several taps and so are staged only once."""

    image: Computed
    pixels: tuple[Var, ...]
    """The axes that the window slides along."""
    depth: tuple[Var, ...]

    @staticmethod
    def of(problem: Contraction, product: Product) -> Window | None:
        image, depth = product.left, product.depth
        if not isinstance(image, Computed):
            return None
        sliding = [
            i.free for i in image.position if i.free & set(depth) and i.free & set(problem.m)
        ]
        places = [n for n, var in enumerate(problem.m) if any(var in free for free in sliding)]
        return Window(image, problem.m[places[0] :], depth) if places else None

    def band(self, rows: int) -> Var:
        """Counts the image lines that some consecutive rows of the product may touch."""
        line = volume(self.pixels[1:])
        return Var("line@band", min(self.pixels[0].extent, (rows + line - 2) // line + 1))

    def moving(self, rows: int) -> list[Index]:
        """Along each axis, the part of the position that varies within a work-item."""
        varying, band = {*self.pixels, *self.depth}, {self.pixels[0]: self.band(rows)}
        parts = [linear({a: f for a, f in i.terms if a in varying}) for i in self.image.position]
        return [part.substitute(band) for part in parts]

    def floats(self, rows: int) -> int:
        return math.prod(part.high + 1 for part in self.moving(rows))


def staged_window(
    k: KernelBuilder, problem: Contraction, window: Window, first: Index, rows: int
) -> LeftReader:
    """Stages the lines of the image under `rows` rows from `first` on."""
    band, moving, top = window.band(rows), window.moving(rows), window.pixels[0]
    line = k.let("top", (first // volume(window.pixels[1:])).clamp(high=top.extent - band.extent))
    corner = dict.fromkeys((*window.pixels, *window.depth), ZERO) | {top: line}
    box = [Var(f"axis@box{axis}", part.high + 1) for axis, part in enumerate(moving)]
    position = tuple(
        index.substitute(corner) + (var if var.extent > 1 else ZERO)
        for index, var in zip(window.image.position, box, strict=True)
    )
    staged = stage(k, "image", box, k.frame.element(window.image.tensor, position), {})

    def read(row: Index) -> Value:
        pixel = problem.row(row, window.pixels)
        values = {**k.bindings, **pixel, band: pixel[top] - line}
        return staged.at(
            k, {v: part.substitute(values) for v, part in zip(box, moving, strict=True)}
        )

    return read


def staged_rows(
    k: KernelBuilder, problem: Contraction, product: Product, first: Index, rows: int
) -> LeftReader:
    """Stages `rows` rows of the left operand from `first` on."""
    within = Var("row@box", rows)
    values = problem.row(first + (within if rows > 1 else ZERO))
    staged = stage(k, "left_rows", [within, *product.depth], product.left, values)
    return lambda row: staged.at(k, {**k.bindings, within: row - first})


def direct_rows(
    k: KernelBuilder, problem: Contraction, product: Product, variables: Sequence[Var]
) -> LeftReader:
    def read(row: Index) -> Value:
        with k.at(problem.row(row, variables)):
            return k.value(product.left)

    return read


def in_panels(values: np.ndarray, tiling: Tiling) -> np.ndarray:
    """(batch, depth, columns) as (batch, panel, depth, column in the panel)."""
    batch, depth, _ = values.shape
    packed = np.empty((batch, tiling.panels.blocks, depth, tiling.n0), "float32")
    for panel in range(tiling.panels.blocks):
        for vector in range(tiling.vectors):
            first = tiling.columns.start(tiling.panels.start(ZERO + panel) + vector).constant
            lanes = slice(vector * tiling.lanes, (vector + 1) * tiling.lanes)
            packed[:, panel, :, lanes] = values[:, :, first : first + tiling.lanes]
    return packed


class PackedRight:
    """A constant right operand. Each panel is contiguous, in the order in which it is read."""

    def __init__(
        self, k: KernelBuilder, problem: Contraction, product: Product, read: Read, tiling: Tiling
    ) -> None:
        self.k, self.tiling, self.product = k, tiling, product
        self.batch = [var for var in problem.batch if var in read.free]
        depth, batch = volume(product.depth), volume(self.batch)
        self.shape = (*(v.extent for v in self.batch), tiling.panels.blocks, depth, tiling.n0)
        self.pointer = packed_pointer(
            k,
            read,
            [*self.batch, *product.depth, problem.column],
            f"{plural(tiling.panels.blocks, 'panel')} of {depth} x {tiling.n0}; in {tiling.lanes}s",
            math.prod(self.shape),
            lambda values: in_panels(values.reshape(batch, depth, -1), tiling),
        )

    def offset(self, panel: Index, step: Index, within: Index) -> Index:
        return flatten((*map(self.k.bound, self.batch), panel, step, within), self.shape)

    def prefetch(self, panel: Index, turn: Index, turns: int) -> None:
        """Asks for a little of the next panel on each of the `turns` that this one takes."""
        k, size = self.k, volume(self.product.depth) * self.tiling.n0
        if 4 * math.prod(self.shape) >= PREFETCHED_BYTES:
            ahead = self.offset(panel + 1, ZERO, turn * -(-size // turns))
            k.line(f"{k.use('PREFETCH')}({k.address(self.pointer, ahead)});  // the next panel")

    def load(self, panel: Index, step: Index, vector: Index, lane: Index) -> Value:
        self.k.note_reads(self.product.right)
        offset = self.offset(panel, step, vector * self.tiling.lanes + lane)
        return self.k.load_from(self.pointer, "float32", offset)
