"""A 3x3 convolution by Winograd's method: a 4x4 patch of results takes 36 products, not 144."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial

from dfexplore.codegen import winograd_transforms as transforms
from dfexplore.codegen.accumulator import folded
from dfexplore.codegen.builder import KernelBuilder
from dfexplore.codegen.contraction import Contraction
from dfexplore.codegen.cpu.operands import PackedRight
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
from dfexplore.codegen.patches import Patches, plain_convolution
from dfexplore.codegen.sampler import Sampler, fit_lanes
from dfexplore.codegen.syntax import Value
from dfexplore.formula import primitives as p
from dfexplore.formula.expr import Bound
from dfexplore.formula.index import ZERO, Index, Position, Var, step_number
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
    if (convolution := plain_convolution(problem)) is None:
        return None
    product = convolution.product
    schedules = [Winograd(k, Patches(convolution, side), wish) for side in (4, 2)]
    if wish.winograd is not None:
        return next((s for s in schedules if s.shares and s.side <= wish.winograd), None)
    best = min(schedules, key=lambda schedule: schedule.cycles)
    plain = tilings(problem.rows, problem.columns, k.target, wish)[0].cycles * volume(product.depth)
    is_wide = min(best.channels, problem.columns) >= MIN_CHANNELS
    return best if is_wide and best.cycles < 0.85 * plain / k.target.units else None


class Winograd:
    def __init__(self, k: KernelBuilder, patches: Patches, wish: Schedule) -> None:
        self.k, self.patches, self.wish = k, patches, wish
        self.problem, self.product, self.image, self.weights = patches.convolution
        self.side, self.span, self.points = patches.side, patches.side + 2, patches.points
        self.channels = patches.channel.extent
        self.options = tilings(patches.count, self.problem.columns, k.target, wish)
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

    def _transform_inputs(self, inputs: Tile, first: Index, held: int) -> None:
        k, span, pitch = self.k, self.span, inputs.shape[0] // self.points
        channels = Sampler(self.channels, fit_lanes(k.target.lanes, self.channels))
        (y, x, pixel), (*_, oy, ox) = self.patches.pixel(k), self.problem.m
        k.section(f"Each {span} x {span} patch of the image becomes {self.points} points.")
        with k.loop("patch", held) as number:
            corner = self.patches.corner(k, first + number)
            with k.loop("block", channels.blocks) as block, k.lanes(channels.size) as lane:
                channel = k.start("channel", channels, block)
                patch = k.tile("values", self.points, lanes=channels.size)
                with k.loop("y", span, False) as down, k.loop("x", span) as across:
                    place = {y: corner[oy] + down, x: corner[ox] + across}
                    with k.at(corner | place | {self.product.depth[-1]: channel + lane}):
                        value = k.value(pixel).widened(channels.size)
                        k.line(f"{k.cell(patch, down * span + across)} = {value};")
                self.patches.to_points(k, patch.name, patch.lanes)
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
            corner = self.patches.corner(k, first + number)
            results = k.tile("results", side * side, tiling.vectors, lanes=tiling.lanes)
            with k.loop("v", tiling.vectors) as vector, k.lanes(tiling.lanes):
                patch = k.tile("values", self.points, lanes=tiling.lanes)
                with k.loop("point", self.points, True) as point:
                    cell = k.cell(products, point, number * tiling.vectors + vector)
                    k.line(f"{k.cell(patch, point)} = {cell};")
                self.patches.from_points(k, patch.name, patch.lanes)
                self._keep(patch, results, panel, vector, corner)
            if is_transposed(k, k.frame.stores, problem.m[-1:], problem.column, side):
                with (
                    k.loop("y", side) as y,
                    down_columns(k, tiling, panel, side) as (x, place, column),
                ):
                    with k.at({problem.column: column}):
                        value = across_vectors(k, results, (y * side + x) * tiling.n0 + place)
                        self.patches.at_pixel(k, corner, y, x, partial(self._finish, value))
            else:
                with (
                    cells(k, results, unroll=False) as (pixel, vector),
                    k.lanes(tiling.lanes) as lane,
                ):
                    with k.at({problem.column: tiling.column(k, panel, vector) + lane}):
                        finish = partial(self._finish, k.cell(results, pixel, vector))
                        self.patches.at_pixel(k, corner, pixel // side, pixel % side, finish)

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
                self.patches.at_pixel(k, corner, pixel // side, pixel % side, redo)
