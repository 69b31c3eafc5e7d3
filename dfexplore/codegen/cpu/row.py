"""The row skeleton where one work-item has a row to itself."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from dfexplore.codegen.accumulator import Accumulator
from dfexplore.codegen.builder import KernelBuilder
from dfexplore.codegen.kernel import Kernel, Schedule
from dfexplore.codegen.nest import Nest, Uses, named_extents, shared_loops
from dfexplore.codegen.row import Step, fresh_lanes, write_passes
from dfexplore.codegen.sampler import Sampler, fit_lanes
from dfexplore.codegen.syntax import Value
from dfexplore.formula.index import Var, flatten
from dfexplore.fusion.frame import Store
from dfexplore.fusion.placement import volume

ELEMENTS_PER_ITEM = 8192
KEPT_BYTES = 64 << 10
"""Private memory for values that later passes need. Much more overflows a runtime's stack."""


class WholeRow:
    """Walks a row in vectors along `along`, or element by element while lanes are other rows."""

    keeps_loads = False

    def __init__(self, k: KernelBuilder, nest: Nest, along: Var | None, lanes: int) -> None:
        self.k, self.nest, self.lane_loop, self.lanes = k, nest, along, lanes
        self.outer = [var for var in nest.loops if var is not along]
        self.columns = Sampler(along.extent, lanes) if along is not None else Sampler(1, 1)
        self.steps = volume(self.outer) * self.columns.blocks
        self.keeps = KEPT_BYTES // (self.steps * lanes * 4) if k.tuned else 0

    @contextmanager
    def along(self) -> Iterator[Step]:
        k, columns = self.k, self.columns
        with ExitStack() as stack:
            values = {v: stack.enter_context(k.loop("column", v.extent)) for v in self.outer}
            block = stack.enter_context(k.loop("block", columns.blocks))
            extents = (*(var.extent for var in self.outer), columns.blocks)
            number, fresh = flatten((*values.values(), block), extents), None
            if self.lane_loop is not None:
                lane = stack.enter_context(k.lanes(self.lanes))
                column = values[self.lane_loop] = k.start("column", columns, block) + lane
                fresh = None if columns.is_exact else fresh_lanes(k, column, block * self.lanes)
            stack.enter_context(k.at(self.nest.bind(values)))
            yield Step(number, fresh)

    def total(self, accumulator: Accumulator) -> Value:
        return accumulator.result() if self.lane_loop is None else accumulator.across_lanes()

    def store_once(self, stores: Sequence[Store]) -> None:
        self.k.store_results(stores)


def write_row(k: KernelBuilder, wish: Schedule) -> Kernel:
    frame, target = k.frame, k.target
    rows = Nest(frame.axes, Uses.of([], frame.stores), "row")
    columns = Nest(frame.columns, rows.uses, "column")
    wanted = wish.n0 or target.lanes
    along, across = columns.lane_loop(wanted), rows.lane_loop(wanted)
    assert along is not None
    # Combining the lanes of a vector costs about as much as four more turns.
    folding = 4 * math.log2(fit_lanes(wanted, along.extent)) / volume(frame.columns)
    if (
        across is not None
        and rows.uses.cost(across, wanted) >= columns.uses.cost(along, wanted) + folding
    ):
        across = None
    lanes = fit_lanes(wanted, (across or along).extent)
    strips = Sampler(across.extent, lanes) if across is not None else Sampler(1, 1)
    outer = [var for var in rows.loops if var is not across]
    count, length = volume(outer) * strips.blocks, volume(frame.columns) * strips.size
    turns = min(count, wish.m0 or max(1, min(ELEMENTS_PER_ITEM // length, count // target.units)))
    work_group = min(wish.work_group or 1, target.max_work_group)

    direction = "along the row" if across is None else "across rows"
    k.summary = f"Rows: a work-item takes up to {turns}, in vectors of {lanes} {direction}."
    extents = {**named_extents(outer), "strip": strips.blocks}
    with shared_loops(k, extents, turns, work_group) as counters, k.lanes(strips.size) as lane:
        values = dict(zip(outer, counters, strict=False))
        if across is not None:
            values[across] = k.start("first_row", strips, counters[-1]) + lane
        with k.at(rows.bind(values)):
            write_passes(k, WholeRow(k, columns, along if across is None else None, lanes))
    sizes = [(turns * 4, lanes), (-(-turns // 4), lanes), (turns, min(16, lanes * 2))]
    return k.finish(Schedule(turns, lanes, None, work_group), [Schedule(m, n) for m, n in sizes])
