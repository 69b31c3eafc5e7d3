"""A thin contraction as dot products: lanes run along the sum, where both operands lie."""

from __future__ import annotations

from dfexplore.codegen.accumulator import folded
from dfexplore.codegen.builder import KernelBuilder
from dfexplore.codegen.contraction import Contraction
from dfexplore.codegen.cpu.tile import cells, new_sums
from dfexplore.codegen.kernel import Kernel, Schedule
from dfexplore.codegen.nest import Uses, shared_loops
from dfexplore.codegen.row import fresh_lanes
from dfexplore.codegen.sampler import Sampler
from dfexplore.formula import primitives as p
from dfexplore.formula.expr import constant_read

THIN = 8
"""With fewer rows, transposing the right operand does not pay; fewer columns waste lanes."""
STEPS_PER_ITEM = 2048


def suits(k: KernelBuilder, problem: Contraction) -> bool:
    product, lanes = problem.products[0], k.target.lanes
    along = product.depth[-1]

    def lies_along(uses: Uses) -> bool:
        return all(offset.stride(along) in (0, 1) for offset in uses.offsets)

    if len(problem.products) > 1 or along.extent < 4 * lanes:
        return False
    is_packed = constant_read(product.right) is not None
    is_thin = problem.columns < min(THIN, lanes) or (problem.rows < THIN and not is_packed)
    return is_thin and lies_along(Uses.of([product.left, product.right]))


def write_dots(k: KernelBuilder, problem: Contraction) -> Kernel:
    product, lanes = problem.products[0], k.target.lanes
    *taps, along = product.depth
    rows = Sampler(problem.rows, min(problem.rows, k.target.registers // 8))
    columns, depth = Sampler(problem.columns, min(problem.columns, 4)), Sampler(along.extent, lanes)
    k.summary = f"Dot products: {rows.size} x {columns.size} at once, in vectors along the sum."
    extents = {f"batch{n or ''}": var.extent for n, var in enumerate(problem.batch)}
    extents |= {"row_tile": rows.blocks, "column_tile": columns.blocks}
    turns = min(STEPS_PER_ITEM // depth.blocks, rows.blocks * columns.blocks // k.target.units)
    with shared_loops(k, extents, max(1, turns), 1) as (*batch, row_tile, column_tile):
        top, left = k.start("top", rows, row_tile), k.start("left", columns, column_tile)
        outer = dict(zip(problem.batch, batch, strict=True))
        sums = new_sums(k, (rows.size, columns.size), lanes)
        with k.loops(taps) as steps, k.loop("block", depth.blocks) as block, k.lanes(lanes) as lane:
            step = k.start("step", depth, block) + lane
            fresh = None if depth.is_exact else fresh_lanes(k, step, block * lanes)
            with cells(k, sums) as (row, column), k.at(outer | steps | {along: step}):
                with k.at(problem.row(top + row) | {problem.column: left + column}):
                    term = k.value(product.reduction.body).widened(lanes)
                kept = term if fresh is None else f"{fresh} ? {term} : 0.0f"
                k.line(f"{k.cell(sums, row, column)} += {kept};")
        with cells(k, sums, unroll=False) as (row, column):
            with k.at(outer | problem.row(top + row) | {problem.column: left + column}):
                k.pin(
                    product.reduction, k.named(folded(k, p.ADD, k.cell(sums, row, column)), "sum")
                )
                k.store_results()
    return k.finish(Schedule(), [Schedule(m0=min(problem.rows, 4), n0=2 * lanes)])
