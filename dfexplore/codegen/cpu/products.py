"""One register tile of a contraction: its sums over the whole depth, and its epilogue."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from dfexplore.codegen.builder import KernelBuilder
from dfexplore.codegen.contraction import Contraction, Product
from dfexplore.codegen.cpu.operands import LeftReader, PackedRight
from dfexplore.codegen.cpu.tile import MAX_ROWS, Tiling, cells, multiply_step, new_sums, tilings
from dfexplore.codegen.cpu.transposed import across_vectors, down_columns, is_transposed
from dfexplore.codegen.kernel import Schedule
from dfexplore.codegen.memory import Tile
from dfexplore.codegen.sampler import Sampler, fit_lanes
from dfexplore.codegen.syntax import Value
from dfexplore.formula.expr import constant_read
from dfexplore.formula.index import Index, Var, step_number
from dfexplore.fusion.placement import volume

STRIP_CYCLES = 8
"""For one vector of a transposed epilogue."""


class Tiles:
    """Writes the tiles of `rows` rows, whose numbers run through the variables `m`."""

    def __init__(
        self, k: KernelBuilder, problem: Contraction, m: Sequence[Var], rows: int, wish: Schedule
    ) -> None:
        self.k, self.problem, self.m = k, problem, m
        depth = problem.products[0].depth
        steps = depth[-1].extent
        self.unroll = min(wish.k0 or (steps if steps <= 4 else 2), steps, 16)

        def with_epilogue(tiling: Tiling) -> float:
            strips = tiling.rows.blocks * Sampler(tiling.m0, fit_lanes(16, tiling.m0)).blocks
            return tiling.cycles * volume(depth) + strips * problem.columns * STRIP_CYCLES

        self.options = tilings(rows, problem.columns, k.target, wish)
        if is_transposed(k, k.frame.stores, m, problem.column, MAX_ROWS):
            self.options.sort(key=with_epilogue)
        self.tiling = self.options[0]

    def schedules(self) -> tuple[Schedule, list[Schedule]]:
        """The schedule as it was fitted, and its rivals."""
        fitted, *others = (Schedule(t.m0, t.n0, self.unroll, 1) for t in self.options[:7])
        return fitted, others + [Schedule(fitted.m0, fitted.n0, k0, 1) for k0 in (1, 2, 4, 8)]

    @contextmanager
    def lanes(self, panel: Index, vector: Index, named: bool = True) -> Iterator[Index]:
        """Sets the column to the lanes of one of a panel's vectors."""
        k, tiling = self.k, self.tiling
        with k.lanes(tiling.lanes) as lane:
            number = tiling.panels.start(panel) + vector
            first = tiling.column(k, panel, vector) if named else tiling.columns.start(number)
            with k.at({self.problem.column: first + lane}):
                yield lane

    def multiply(
        self,
        product: Product,
        left: LeftReader,
        first_row: Index,
        panel: Index,
        staged: Tile | None = None,
        turn: Index | None = None,
    ) -> Tile:
        """A tile's sums. `turn` counts the tiles of this panel, while the next is fetched."""
        k, tiling, read = self.k, self.tiling, constant_read(product.right)
        packed = None if read is None else PackedRight(k, self.problem, product, read, tiling)

        def right(vector: Index) -> Value:
            if staged is not None:
                return k.cell(staged, step, vector)
            with self.lanes(panel, vector, named=packed is None) as lane:
                if packed is None:
                    return k.value(product.right)
                return packed.load(panel, step, vector, lane)

        k.section("The tile's sums stay in registers for the whole depth.")
        sums = new_sums(k, (tiling.m0, tiling.vectors), tiling.lanes)
        with k.loops(product.depth, self.unroll) as steps, k.at(steps):
            step, depth = step_number(steps), volume(product.depth)
            if packed is not None and turn is not None:
                packed.prefetch(panel, turn * depth + step, (turn.high + 1) * depth)
            multiply_step(k, sums, lambda row: left(first_row + row), right)
        return sums

    def finish(
        self, product: Product, sums: Mapping[Product, Tile], first_row: Index, panel: Index
    ) -> None:
        """Stores the results that are complete once this product is."""
        k, tiling, problem = self.k, self.tiling, self.problem
        if not product.stores:
            return
        tiles = {earlier.reduction: tile for earlier, tile in sums.items()}
        if is_transposed(k, product.stores, self.m, problem.column, tiling.m0):
            k.section("Epilogue: the rest of the group. Results lie along the tile's columns.")
            with down_columns(k, tiling, panel, tiling.m0) as (row, place, column):
                with k.at(problem.row(first_row + row, self.m) | {problem.column: column}):
                    for reduction, tile in tiles.items():
                        k.pin(reduction, across_vectors(k, tile, row * tiling.n0 + place))
                    k.store_results(product.stores)
            return
        k.section("Epilogue: the rest of the group, applied to each vector of sums.")
        with cells(k, sums[product], unroll=False) as (row, vector), self.lanes(panel, vector):
            with k.at(problem.row(k.let("row", first_row + row), self.m)):
                for reduction, tile in tiles.items():
                    k.pin(reduction, k.cell(tile, row, vector))
                k.store_results(product.stores)
