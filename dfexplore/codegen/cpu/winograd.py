"""A 3x3 convolution by Winograd's method: a 4x4 patch of results takes 36 products, not 144."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from dfexplore.codegen.accumulator import folded
from dfexplore.codegen.builder import KernelBuilder
from dfexplore.codegen.contraction import Contraction, constant_read
from dfexplore.codegen.cpu import winograd_transforms as transforms
from dfexplore.codegen.cpu.operands import PackedRight, step_number
from dfexplore.codegen.cpu.shares import (
    FAR_BYTES_PER_CYCLE,
    Shares,
    cache_bytes,
    choose_shares,
    within,
)
from dfexplore.codegen.cpu.staging import put
from dfexplore.codegen.cpu.tile import Tiling, cells, multiply_step, new_sums, tilings
from dfexplore.codegen.cpu.transposed import across_vectors, down_columns, is_transposed
from dfexplore.codegen.kernel import Kernel, Schedule
from dfexplore.codegen.memory import Tile
from dfexplore.codegen.sampler import Sampler, fit_lanes
from dfexplore.codegen.syntax import Value
from dfexplore.formula import primitives as p
from dfexplore.formula.expr import Bound, Computed, Expr, Read
from dfexplore.formula.functions import guard
from dfexplore.formula.index import ZERO, Index, Position, Var, unflatten
from dfexplore.fusion.placement import volume

MIN_CHANNELS = 16
"""With fewer channels on either side, the transforms cost more than the products save."""
WEIGHT_CYCLES = 2.5
"""For one vector of weights at one point."""
TILINGS_TRIED = 8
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
    schedules = [Winograd(k, problem, wish, side, image, weights) for side in (4, 2)]
    if wish.winograd is not None:
        return next((s for s in schedules if s.shares and s.side <= wish.winograd), None)
    best = min(schedules, key=lambda schedule: schedule.cycles)
    plain = tilings(problem.rows, problem.columns, k.target, wish)[0].cycles * volume(product.depth)
    is_wide = min(channel.extent, problem.columns) >= MIN_CHANNELS
    return best if is_wide and best.cycles < 0.85 * plain / k.target.units else None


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
        self.tiling, self.cycles = self.options[0], math.inf
        self.shares: Shares | None = None
        for tiling in self.options[:TILINGS_TRIED]:
            shares = choose_shares(tiling, 1, k.target, partial(self._cycles, tiling))
            if shares is not None and shares.cycles < self.cycles:
                self.tiling, self.shares, self.cycles = tiling, shares, shares.cycles

    def _cycles(self, tiling: Tiling, tiles: int, panels: int) -> float | None:
        target, channels = self.k.target, self.channels
        patches = min(tiles * tiling.m0, tiling.rows.extent)
        held = 4 * self.points * (patches * (channels + tiling.n0) + 2 * PADDING)
        held += 4 * self.span * channels * tiling.n0
        if held > target.local_bytes - 256:
            return None
        products = tiles * tiling.step_cycles + tiling.vectors * WEIGHT_CYCLES
        cycles = self.points * channels * (panels * products + patches * 6 / target.lanes)
        crowding = held + 4 * 9 * channels * tiling.n0 - cache_bytes(target) * 3 // 4
        return cycles + max(crowding, 0) * 3 * panels / FAR_BYTES_PER_CYCLE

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
        self.packed = PackedRight(k, self.problem, self.product, self.weights, tiling)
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

    def _transform_weights(self, panel: Index, line: Index) -> Tile:
        """One line of points. Transformed in advance, weights would take four times the memory."""
        k, tiling = self.k, self.tiling
        name, spread = f"inline_weights_to_points{tiling.lanes}", f"inline_spread{self.side}"
        k.include(name, transforms.weight_function(name, self.side, tiling.lanes))
        k.include(spread, transforms.weight_table(spread, self.side))
        filters = k.tile(
            "filters", self.span, self.channels * tiling.vectors + 1, lanes=tiling.lanes, local=True
        )
        k.section(f"The 3 x 3 weights become this line's {self.span} points.")
        with k.loop("channel", self.channels) as channel, k.loop("v", tiling.vectors) as vector:
            taps = k.tile("taps", self.span, lanes=tiling.lanes)
            with k.loop("x", 3, True) as x, k.lanes(tiling.lanes) as lane:
                k.line(f"{k.cell(taps, x)} = 0.0f;")
                with k.loop("y", 3, True) as y:
                    weight = self._weight(panel, vector, lane, (y, x, channel))
                    k.line(f"{k.cell(taps, x)} += {spread}[{k.index(line * 3 + y)}] * {weight};")
            k.line(f"{name}({taps.name}, 1);")
            with k.loop("x", self.span, True) as x:
                cell = k.cell(filters, x, channel * tiling.vectors + vector)
                k.line(f"{cell} = {k.cell(taps, x)};")
        return filters

    def _weight(self, panel: Index, vector: Index, lane: Index, tap: Position) -> Value:
        tiling, steps = self.tiling, dict(zip(self.product.depth, tap, strict=True))
        column = tiling.columns.start(tiling.panels.start(panel) + vector) + lane
        with self.k.at(steps | {self.problem.column: column}):
            return self.packed.load(panel, step_number(steps), vector, lane)

    def _multiply(self, inputs: Tile, products: Tile, held: int, panel: Index) -> None:
        k, tiling, channels, span = self.k, self.tiling, self.channels, self.span
        pitch, tiles = inputs.shape[0] // self.points, Sampler(held, tiling.m0)

        def right(vector: Index) -> Value:
            return k.cell(filters, x, channel * tiling.vectors + vector)

        def left(row: Index) -> Value:
            return k.cell(inputs, point * pitch + (first + row) * channels + channel)

        with k.loop("line", span, False) as line:
            filters = self._transform_weights(panel, line)
            k.section("At each point, patches x channels times channels x filters, in tiles.")
            with k.loop("x", span, False) as x, k.loop("tile", tiles.blocks) as tile:
                point, first = k.let("point", line * span + x), k.start("first_row", tiles, tile)
                sums = new_sums(k, (tiling.m0, tiling.vectors), tiling.lanes)
                with k.loop("channel", channels, self._unroll) as channel:
                    turn = (point * tiles.blocks + tile) * channels + channel
                    self.packed.prefetch(panel, turn, self.points * tiles.blocks * channels)
                    multiply_step(k, sums, left, right)
                with cells(k, sums) as (row, vector):
                    cell = k.cell(products, point, (first + row) * tiling.vectors + vector)
                    k.line(f"{cell} = {k.cell(sums, row, vector)};")

    def _transform_results(
        self, products: Tile, first: Index, held: int, due: Index, panel: Index
    ) -> None:
        k, tiling, side, problem = self.k, self.tiling, self.side, self.problem
        k.section(f"The points become {side} x {side} results, which the epilogue takes.")
        with k.loop("patch", held) as number, k.when([Bound(first + number - due, 0, held)]):
            corner = self._corner(first + number)
            results = k.tile("results", side * side, tiling.vectors, lanes=tiling.lanes)
            with k.loop("v", tiling.vectors) as vector, k.lanes(tiling.lanes):
                patch = k.tile("values", self.points, lanes=tiling.lanes)
                with k.loop("point", self.points, True) as point:
                    cell = k.cell(products, point, number * tiling.vectors + vector)
                    k.line(f"{k.cell(patch, point)} = {cell};")
                self._transform(patch, "from_points", transforms.output_function, side)
                self._keep(patch, results, panel, vector, corner)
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

    def _keep(
        self, patch: Tile, results: Tile, panel: Index, vector: Index, corner: dict[Var, Index]
    ) -> None:
        k, side = self.k, self.side
        check = Value(k.name("check"), "float32", patch.lanes)
        k.line(f"{check.type} {check} = 0.0f;")
        with k.loop("y", side, True) as y, k.loop("x", side, True) as x:
            result = k.cell(patch, y * self.span + x)
            k.line(f"{k.cell(results, y * side + x, vector)} = {result};")
            k.line(f"{check} += {result} * 0.0f;")

        def redo() -> None:
            result = k.cell(results, pixel, vector)
            k.line(f"{result} = 0.0f;")
            with k.loops(self.product.depth) as steps, k.at(steps):
                weight = self._weight(panel, vector, k.lane or ZERO, tuple(steps.values()))
                k.line(f"{result} += {k.value(self.image).within()} * {weight};")

        k.line("// The transforms spread a NaN or an infinity, so such a patch is summed plainly.")
        with k.block(f"if ({folded(k, p.ADD, check)} != 0.0f)"), k.plainly():
            with k.loop("pixel", side * side, False) as pixel:
                self._at_pixel(corner, pixel // side, pixel % side, redo)
