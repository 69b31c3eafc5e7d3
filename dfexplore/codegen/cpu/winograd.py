"""A 3x3 convolution by Winograd's method: a 4x4 patch of results takes 36 products, not 144."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from dfexplore.codegen.accumulator import folded
from dfexplore.codegen.builder import KernelBuilder
from dfexplore.codegen.contraction import Contraction, constant_read, packed_pointer
from dfexplore.codegen.cpu import winograd_transforms as transforms
from dfexplore.codegen.cpu.operands import in_panels
from dfexplore.codegen.cpu.shares import FAR_BYTES_PER_CYCLE, cache_bytes, choose_shares, within
from dfexplore.codegen.cpu.staging import put
from dfexplore.codegen.cpu.tile import cells, multiply_step, new_sums, tilings
from dfexplore.codegen.cpu.transposed import across_vectors, down_columns, is_transposed
from dfexplore.codegen.kernel import Kernel, Schedule
from dfexplore.codegen.memory import Tile
from dfexplore.codegen.sampler import Sampler, fit_lanes
from dfexplore.codegen.syntax import Value
from dfexplore.formula import primitives as p
from dfexplore.formula.expr import Bound, Computed, Expr, Read
from dfexplore.formula.functions import guard
from dfexplore.formula.index import Index, Var, flatten, unflatten
from dfexplore.fusion.placement import volume

MIN_CHANNELS = 16
"""With fewer channels on either side, the transforms cost more than the products save."""
MIN_PATCHES = 32
"""With fewer patches, reading the larger weights costs more than the products save."""
PADDING = 16
"""Floats between the points' arrays, which would otherwise fall on the same cache sets."""


def fitted(k: KernelBuilder, problem: Contraction, wish: Schedule) -> Winograd | None:
    """The Winograd schedule, if the contraction is a plain 3x3 convolution that gains by it."""
    product = problem.products[0]
    image, weights = product.left, constant_read(product.right)
    if len(problem.products) > 1 or problem.batch or len(problem.m) < 2 or weights is None:
        return None
    if [var.extent for var in product.depth[:-1]] != [3, 3] or not isinstance(
        image, Computed | Read
    ):
        return None
    (*_, oy, ox), (ky, kx, channel) = problem.m, product.depth
    if image.position[-3:] != (oy + ky, ox + kx, channel):
        return None
    if wish.winograd == 1 or weights.tensor.dtype != "float32":
        return None
    for side in (4, 2):
        patches = volume(problem.m[:-2]) * math.prod(-(-var.extent // side) for var in (oy, ox))
        pays = patches >= MIN_PATCHES and min(channel.extent, problem.columns) >= MIN_CHANNELS
        if pays if wish.winograd is None else wish.winograd >= side:
            schedule = Winograd(k, problem, wish, side, image, weights)
            if schedule.shares is not None:
                return schedule
    return None


class Winograd:
    def __init__(
        self,
        k: KernelBuilder,
        problem: Contraction,
        wish: Schedule,
        side: int,
        image: Computed | Read,
        weights: Read,
    ) -> None:
        self.k, self.problem, self.wish, self.side = k, problem, wish, side
        self.image, self.weights, self.product = image, weights, problem.products[0]
        self.span, self.channels = side + 2, self.product.depth[-1].extent
        self.points = self.span**2
        *images, oy, ox = problem.m
        self.patches = (*(v.extent for v in images), -(-oy.extent // side), -(-ox.extent // side))
        self.options = tilings(math.prod(self.patches), problem.columns, k.target, wish)
        self.tiling = self.options[0]
        self.shares = choose_shares(self.tiling, 1, k.target, self._cycles)

    def _cycles(self, tiles: int, panels: int) -> float | None:
        tiling, target = self.tiling, self.k.target
        patches = min(tiles * tiling.m0, tiling.rows.extent)
        held = 4 * self.points * (patches * (self.channels + tiling.n0) + 2 * PADDING)
        if held > target.local_bytes - 256:
            return None
        weights = 4 * self.points * self.channels * tiling.n0
        cycles = self.points * tiles * panels * self.channels * tiling.step_cycles
        cycles += self.points * patches * self.channels * 6 / target.lanes
        is_cached = weights * tiling.panels.blocks + held < cache_bytes(target) * 7 // 8
        far = 0 if is_cached else weights * panels
        far += held * panels * (held > cache_bytes(target) * 3 // 4)
        return cycles + far / FAR_BYTES_PER_CYCLE + weights * panels / 128

    def write(self) -> Kernel:
        k, tiling, shares, side = self.k, self.tiling, self.shares, self.side
        assert shares is not None
        held = min(shares.tiles.size * tiling.m0, tiling.rows.extent)
        k.summary = (
            f"Winograd convolution: a work-item computes {held} patches of {side} x {side} pixels, "
            f"as {self.points} small matrix products."
        )
        row_share, column_share = k.grid(
            row_share=shares.tiles.blocks, column_share=shares.panels.blocks
        )
        first = k.let("first_patch", (row_share * held).clamp(high=tiling.rows.extent - held))
        inputs = k.tile("inputs", self.points * (held * self.channels + PADDING), local=True)
        products = k.tile(
            "products", self.points, held * tiling.vectors + 1, lanes=tiling.lanes, local=True
        )
        self._transform_inputs(inputs, first, held)
        with within(k, "panel", shares.panels, column_share) as (_, panel):
            self._multiply(inputs, products, held, panel)
            self._transform_results(products, first, held, row_share * held, panel)
        schedule = Schedule(tiling.m0, tiling.n0, self._unroll, 1, side)
        others = [replace(schedule, m0=t.m0, n0=t.n0) for t in self.options[1:5]]
        return k.finish(schedule, [Schedule(winograd=n) for n in (1, 2, 4) if n != side] + others)

    @property
    def _unroll(self) -> int:
        return min(self.wish.k0 or 2, self.channels, 16)

    def _corner(self, patch: Index) -> dict[Var, Index]:
        """The frame's variables at a patch's first pixel."""
        *images, down, across = unflatten(patch, self.patches)
        top, left = self.k.let("top", down * self.side), self.k.let("left", across * self.side)
        return dict(zip(self.problem.m, (*images, top, left), strict=True))

    def _pixel(self) -> tuple[Var, Var, Expr]:
        """The image's element at two new variables; 0 where the last patches overhang."""
        tensor = self.image.tensor
        y, x = (
            Var(f"{n}@patch", count * self.side + 2)
            for n, count in zip("yx", self.patches[-2:], strict=True)
        )
        position = (*self.image.position[:-3], y, x, self.image.position[-1])
        is_fused = isinstance(self.image, Computed)
        element = self.k.frame.element(tensor, position) if is_fused else Read(tensor, position)
        inside = [Bound(y, 0, tensor.shape[-3]), Bound(x, 0, tensor.shape[-2])]
        return y, x, guard(inside, element, 0)

    def _transform(
        self, patch: Tile, stem: str, source: Callable[[str, int, int], str], rows: int
    ) -> None:
        """Applies a transform down each column of a patch, then along its first `rows` rows."""
        k, name = self.k, f"inline_{stem}{patch.lanes}"
        k.include(name, source(name, self.side, patch.lanes))
        with k.loop("x", self.span, True) as x:
            k.line(f"{name}({k.address(patch.name, x)}, {self.span});")
        with k.loop("y", rows, True) as y:
            k.line(f"{name}({k.address(patch.name, y * self.span)}, 1);")

    def _transform_inputs(self, inputs: Tile, first: Index, held: int) -> None:
        k, span, pitch = self.k, self.span, inputs.shape[0] // self.points
        channels = Sampler(self.channels, fit_lanes(k.target.lanes, self.channels))
        (y, x, pixel), (*_, oy, ox) = self._pixel(), self.problem.m
        k.section(f"Each {span} x {span} patch of the image becomes {self.points} points.")
        with k.loop("patch", held) as number:
            corner = self._corner(first + number)
            with k.loop("block", channels.blocks) as block, k.lanes(channels.size) as lane:
                channel = k.start("channel", channels, block)
                patch = k.tile("values", self.points, lanes=channels.size)
                with k.loop("y", span, False) as down, k.loop("x", span) as across:
                    place = {y: corner[oy] + down, x: corner[ox] + across}
                    with k.at(corner | place | {self.product.depth[-1]: channel + lane}):
                        value = k.value(pixel).widened(channels.size)
                        k.line(f"{k.cell(patch, down * span + across)} = {value};")
                self._transform(patch, "to_points", transforms.input_function, span)
                with k.loop("point", self.points, True) as point:
                    offset = point * pitch + number * self.channels + channel
                    put(k, inputs, offset, k.cell(patch, point))

    def _multiply(self, inputs: Tile, products: Tile, held: int, panel: Index) -> None:
        k, tiling, channels = self.k, self.tiling, self.channels
        shape = (tiling.panels.blocks, self.points, channels, tiling.n0)
        layout = f"winograd: panel, point, channel, filter = {shape}; in {tiling.lanes}s"
        variables = [*self.product.depth, self.problem.column]
        weights = packed_pointer(k, self.weights, variables, layout, math.prod(shape), self._pack)
        pitch, tiles = inputs.shape[0] // self.points, Sampler(held, tiling.m0)

        def right(vector: Index) -> Value:
            with k.lanes(tiling.lanes) as lane:
                column = tiling.columns.start(tiling.panels.start(panel) + vector) + lane
                with k.at({self.product.depth[-1]: channel, self.problem.column: column}):
                    k.note_reads(self.weights)
                offset = flatten((panel, point, channel, vector * tiling.lanes + lane), shape)
                return k.load_from(weights, "float32", offset)

        def left(row: Index) -> Value:
            return k.cell(inputs, point * pitch + (first + row) * channels + channel)

        k.section("At each point, patches x channels times channels x filters, in register tiles.")
        with k.loop("point", self.points) as point, k.loop("tile", tiles.blocks) as tile:
            first = k.start("first_row", tiles, tile)
            sums = new_sums(k, (tiling.m0, tiling.vectors), tiling.lanes)
            with k.loop("channel", channels, self._unroll) as channel:
                ahead = (tile * channels + channel) * -(-tiling.n0 // tiles.blocks)
                ahead = flatten((panel, point + 2, channel * 0, ahead), shape)
                k.line(f"{k.use('PREFETCH')}({k.address(weights, ahead)});  // two points ahead")
                multiply_step(k, sums, left, right)
            with cells(k, sums) as (row, vector):
                cell = k.cell(products, point, (first + row) * tiling.vectors + vector)
                k.line(f"{cell} = {k.cell(sums, row, vector)};")

    def _pack(self, weights: np.ndarray) -> np.ndarray:
        matrix = transforms.weight_matrix(self.side)
        with np.errstate(all="ignore"):
            points = np.kron(matrix, matrix).astype("float32") @ weights.reshape(9, -1)
        return in_panels(points.reshape(1, -1, self.problem.columns), self.tiling)

    def _transform_results(
        self, products: Tile, first: Index, held: int, due: Index, panel: Index
    ) -> None:
        k, tiling, side, problem = self.k, self.tiling, self.side, self.problem
        k.section(f"The points become {side} x {side} results, which the epilogue takes.")
        with k.loop("patch", held) as number, k.when([Bound(first + number - due, 0, held)]):
            corner = self._corner(first + number)
            results = k.tile("results", side * side, tiling.vectors, lanes=tiling.lanes)
            with k.loop("v", tiling.vectors) as vector, k.lanes(tiling.lanes) as lane:
                patch = k.tile("values", self.points, lanes=tiling.lanes)
                with k.loop("point", self.points, True) as point:
                    cell = k.cell(products, point, number * tiling.vectors + vector)
                    k.line(f"{k.cell(patch, point)} = {cell};")
                self._transform(patch, "from_points", transforms.output_function, side)
                with k.at({problem.column: tiling.column(k, panel, vector) + lane}):
                    self._keep(patch, results, vector, corner)
            if is_transposed(k, k.frame.stores, problem.m[-1:], problem.column, side):
                with (
                    k.loop("y", side) as y,
                    down_columns(k, tiling, panel, side) as (x, place, column),
                ):
                    with k.at({problem.column: column}):
                        value = across_vectors(k, results, (y * side + x) * tiling.n0 + place)
                        self._at_pixel(corner, y, x, partial(self._finish, value))
            else:
                with (
                    cells(k, results, unroll=False) as (pixel, vector),
                    k.lanes(tiling.lanes) as lane,
                ):
                    with k.at({problem.column: tiling.column(k, panel, vector) + lane}):
                        finish = partial(self._finish, k.cell(results, pixel, vector))
                        self._at_pixel(corner, pixel // side, pixel % side, finish)

    def _at_pixel(
        self, corner: dict[Var, Index], y: Index, x: Index, write: Callable[[], None]
    ) -> None:
        """Writes code for a pixel of a patch, unless it overhangs the image."""
        *_, oy, ox = self.problem.m
        pixel = corner | {oy: corner[oy] + y, ox: corner[ox] + x}
        with self.k.at(pixel):
            self.k.under([Bound(var, 0, var.extent) for var in (oy, ox)], write)

    def _finish(self, result: Value) -> None:
        k = self.k
        k.pin(self.product.reduction, result)
        k.store_results()

    def _keep(self, patch: Tile, results: Tile, vector: Index, corner: dict[Var, Index]) -> None:
        k, side = self.k, self.side
        check = Value(k.name("check"), "float32", patch.lanes)
        k.line(f"{check.type} {check} = 0.0f;")
        with k.loop("y", side, True) as y, k.loop("x", side, True) as x:
            result = k.cell(patch, y * self.span + x)
            k.line(f"{k.cell(results, y * side + x, vector)} = {result};")
            k.line(f"{check} += {result} * 0.0f;")

        def redo() -> None:
            value = k.value(self.product.reduction).widened(patch.lanes)
            k.line(f"{k.cell(results, pixel, vector)} = {value};")

        k.line("// The transforms spread a NaN or an infinity, so such a patch is summed plainly.")
        with k.block(f"if ({folded(k, p.ADD, check)} != 0.0f)"), k.plainly():
            with k.loop("pixel", side * side, False) as pixel:
                self._at_pixel(corner, pixel // side, pixel % side, redo)
