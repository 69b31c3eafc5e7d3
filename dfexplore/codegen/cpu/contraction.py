"""The contraction skeleton on a CPU: register tiles, run over panels that stay in the cache."""

from __future__ import annotations

from dfexplore.codegen.builder import KernelBuilder
from dfexplore.codegen.contraction import Contraction, Product
from dfexplore.codegen.cpu import dots, halo, operands, winograd
from dfexplore.codegen.cpu.operands import LeftReader, Window
from dfexplore.codegen.cpu.products import Tiles
from dfexplore.codegen.cpu.shares import (
    FAR_BYTES_PER_CYCLE,
    Shares,
    cache_bytes,
    choose_shares,
    within,
)
from dfexplore.codegen.cpu.staging import is_plain
from dfexplore.codegen.kernel import Kernel, Schedule
from dfexplore.codegen.memory import Tile
from dfexplore.codegen.nest import Uses
from dfexplore.formula.expr import Expr, constant_read
from dfexplore.formula.index import Index, step_number
from dfexplore.fusion.placement import volume

FIRST_CACHE_BYTES = 16 << 10
"""The share of the first-level cache that the left operand can count on."""


def write_contraction(k: KernelBuilder, wish: Schedule) -> Kernel:
    if k.frame.halo is not None and halo.fits(k, k.frame.halo, wish):
        return halo.write_halo(k, k.frame.halo, wish)
    problem = Contraction(k)
    if (transformed := winograd.fitted(k, problem, wish)) is not None:
        return transformed.write()
    if wish.m0 is None and wish.n0 is None and dots.suits(k, problem):
        return dots.write_dots(k, problem)
    first = problem.products[0]
    needs_staging = [p for p in problem.products if not is_plain(p.left, p.depth)]
    window = Window.of(problem, first) if needs_staging and len(problem.products) == 1 else None
    # Each way needs less local memory than the one before, and the last needs none.
    ways = [(window, True, True), (None, True, True), (None, True, False), (None, False, False)]
    schedules = (_Schedule(k, problem, wish, *way) for way in ways[window is None :])
    return next(schedule for schedule in schedules if schedule.shares is not None).write()


class _Schedule:
    def __init__(
        self,
        k: KernelBuilder,
        problem: Contraction,
        wish: Schedule,
        window: Window | None,
        may_stage_left: bool,
        may_stage_right: bool,
    ) -> None:
        self.k, self.problem, self.window = k, problem, window
        self.m = problem.m if window is None else window.pixels
        self.outer = problem.batch + problem.m[: len(problem.m) - len(self.m)]
        self.tiles = Tiles(k, problem, self.m, volume(self.m), wish)
        self.tiling, products = self.tiles.tiling, problem.products
        self.staged_left = {
            p.left: p for p in products if may_stage_left and not is_plain(p.left, p.depth)
        }
        is_reused = may_stage_right and self.tiling.rows.blocks > 1
        self.staged_right = [p for p in products if is_reused and constant_read(p.right) is None]
        self.shares = choose_shares(self.tiling, volume(self.outer), k.target, self._cycles)

    def _cycles(self, tiles: int, panels: int) -> float | None:
        """Roughly a work-item's time, or None if its staged operands do not fit."""
        tiling, target, products = self.tiling, self.k.target, self.problem.products
        rows = min(tiles * tiling.m0, tiling.rows.extent)
        depth = sum(volume(p.depth) for p in products)
        left = rows * sum(volume(p.depth) for p in {p.left: p for p in products}.values())
        staged = rows * sum(volume(p.depth) for p in self.staged_left.values())
        if self.window is not None:
            left = staged = self.window.floats(rows)
        panel = tiling.n0 * sum(volume(p.depth) for p in self.staged_right)
        if 4 * (staged + panel) + 64 * 2 * len(products) > target.local_bytes:
            return None
        cycles = tiles * panels * depth * tiling.step_cycles + staged * 3 / target.lanes
        for product in self.staged_right:
            each = Uses.of([product.right]).cost(self.problem.column, tiling.lanes)
            cycles += panels * tiling.n0 * volume(product.depth) * each / 2
        cache, right = cache_bytes(target), 4 * depth * tiling.n0
        far = 4 * left * (panels if 4 * left + right > cache * 3 // 4 else 1)
        far += right * panels * (right * tiling.panels.blocks > cache // 2)
        near = 4 * (left * panels + 8 * staged) * (4 * left > FIRST_CACHE_BYTES)
        return cycles + far / FAR_BYTES_PER_CYCLE + near / 256

    def write(self) -> Kernel:
        k, problem, tiling = self.k, self.problem, self.tiling
        assert self.shares is not None
        shares: Shares = self.shares
        k.summary = (
            f"Contraction: a work-item computes {shares.tiles.size} x {shares.panels.size} "
            f"register tiles of {tiling.m0} x {tiling.n0} results."
        )
        *outer, row_share, column_share = k.grid(
            **{f"batch{n or ''}": var.extent for n, var in enumerate(self.outer)},
            row_share=shares.tiles.blocks,
            column_share=shares.panels.blocks,
        )
        with k.at(dict(zip(self.outer, outer, strict=True))):
            lefts = self._left_readers(row_share)
            with within(k, "panel", shares.panels, column_share) as (_, panel):
                panels = {
                    product: self._stage_right(product, panel) for product in self.staged_right
                }
                with within(k, "tile", shares.tiles, row_share) as (turn, tile):
                    first_row = k.start("first_row", tiling.rows, tile)
                    sums: dict[Product, Tile] = {}
                    for product in problem.products:
                        with k.owned_by(product.owner):
                            left, staged = lefts[product.left], panels.get(product)
                            sums[product] = self.tiles.multiply(
                                product, left, first_row, panel, staged, turn
                            )
                            self.tiles.finish(product, sums, first_row, panel)
        return k.finish(*self.tiles.schedules())

    def _left_readers(self, row_share: Index) -> dict[Expr, LeftReader]:
        k, problem, tiling = self.k, self.problem, self.tiling
        assert self.shares is not None
        readers = {p.left: operands.direct_rows(k, problem, p, self.m) for p in problem.products}
        rows = min(self.shares.tiles.size * tiling.m0, tiling.rows.extent)
        for product in self.staged_left.values():
            with k.owned_by(product.owner):
                k.section("Prologue: this work-item's part of the left operand, computed once.")
                first = k.let(
                    "first_staged", (row_share * rows).clamp(high=tiling.rows.extent - rows)
                )
                if self.window is not None:
                    reader = operands.staged_window(k, problem, self.window, first, rows)
                else:
                    reader = operands.staged_rows(k, problem, product, first, rows)
                readers[product.left] = reader
        return readers

    def _stage_right(self, product: Product, panel: Index) -> Tile:
        k, tiling = self.k, self.tiling
        with k.owned_by(product.owner):
            k.section("This panel of the right operand, in the order in which the tiles read it.")
            shape = (volume(product.depth), tiling.vectors)
            staged = k.tile("right_panel", *shape, lanes=tiling.lanes, local=True)
            with k.loop("v", tiling.vectors) as vector, self.tiles.lanes(panel, vector):
                with k.loops(product.depth) as steps, k.at(steps):
                    value = k.value(product.right).widened(tiling.lanes)
                    k.line(f"{k.cell(staged, step_number(steps), vector)} = {value};")
        return staged
