"""The row skeleton where one work-item has a row to itself."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

from dfexplore.codegen.accumulator import Accumulator
from dfexplore.codegen.builder import KernelBuilder
from dfexplore.codegen.cpu.shares import ELEMENTS_PER_ITEM
from dfexplore.codegen.kernel import Kernel, Schedule
from dfexplore.codegen.nest import Nest, Uses, named_extents, shared_loops
from dfexplore.codegen.row import Step, Walk, fresh_lanes, write_passes
from dfexplore.codegen.sampler import Sampler, fit_lanes
from dfexplore.codegen.syntax import Value
from dfexplore.formula.expr import Call, Expr, Read, walk
from dfexplore.formula.index import ZERO, Index, Var, flatten
from dfexplore.fusion.frame import Frame, Store
from dfexplore.fusion.placement import volume

ROWS_AT_ONCE = 4
STRIPS_AT_ONCE = 8
"""Where lanes are rows, each turn jumps far in memory, so it should take much from there."""
SHORT_ROW = 2048
"""Up to this length, the wait at the end of each pass matters, and a few rows fit the cache."""
HEAVY_PASS = 10
"""Instructions per element from which a pass leaves the memory idle."""
KEPT_BYTES = 64 << 10
"""Private memory for values that later passes need. Much more overflows a runtime's stack."""


class WholeRow(Walk):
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


class RowTile(WholeRow):
    """Walks several rows side by side, and fetches the next ones during a heavy pass."""

    def __init__(
        self, whole: WholeRow, rows: int, bind: Callable[[Index], dict[Var, Index]]
    ) -> None:
        super().__init__(whole.k, whole.nest, whole.lane_loop, whole.lanes)
        self.rows, self.bind, self.keeps = rows, bind, whole.keeps // rows
        self.row, self.has_fetched = ZERO, False

    @contextmanager
    def each_row(self) -> Iterator[Index]:
        with self.k.loop("r", self.rows, True) as self.row, self.k.at(self.bind(self.row)):
            yield self.row

    def meanwhile(self, work: Expr) -> None:
        k, frame = self.k, self.k.frame
        nodes = walk(work, enter=lambda node: k.known(node) is None)
        effort = sum(n.primitive.cost for n in nodes if isinstance(n, Call))
        if self.has_fetched or effort < HEAVY_PASS or k.lane is None or self.lane_loop is None:
            return
        self.has_fetched = True
        places = [(node.tensor, node.offset) for node in frame.nodes if isinstance(node, Read)]
        places += [(s.tensor, flatten(s.position, s.tensor.shape)) for s in frame.stores]
        with k.at(self.bind(self.row + self.rows)):
            for tensor, offset in dict.fromkeys(places):
                is_stream = offset.free == {*frame.axes, *frame.columns}
                if is_stream and k.bound(offset).stride(k.lane) == 1:
                    first = k.bound(offset).substitute({k.lane: ZERO})
                    address = k.address(k.pointer(tensor), first)
                    k.line(f"{k.use('PREFETCH')}({address});  // the next rows")


def _rows_at_once(frame: Frame) -> int:
    """Rows side by side hide the wait after each pass, but confuse the CPU's own prefetcher."""
    effort = sum(
        node.primitive.cost
        for node in frame.nodes
        if isinstance(node, Call) and node.free & set(frame.columns)
    )
    longest = SHORT_ROW if effort > HEAVY_PASS else SHORT_ROW // 8
    is_short = volume(frame.columns) <= longest
    return ROWS_AT_ONCE if is_short and volume(frame.axes) >= 4 * ROWS_AT_ONCE else 1


def write_row(k: KernelBuilder, wish: Schedule) -> Kernel:
    frame, target = k.frame, k.target
    rows = Nest(frame.axes, Uses.of([], frame.stores), "row")
    columns = Nest(frame.columns, rows.uses, "column")
    wanted, length = wish.n0 or target.lanes, volume(frame.columns)
    along, across = columns.lane_loop(wanted), rows.lane_loop(wanted)
    assert along is not None
    # Combining the lanes of a vector costs about as much as four more turns.
    cost_along = columns.uses.cost(along, wanted) + 4 * math.log2(wanted) / length
    if across is not None and rows.uses.cost(across, wanted) < cost_along:
        tiled, lanes = across, fit_lanes(wanted, across.extent)
        usual = min(STRIPS_AT_ONCE, volume(frame.axes) // lanes // target.units) or 1
        row_lanes, direction = lanes, "across them"
    else:
        tiled, lanes = (rows.loops or [Var("alone", 1)])[-1], fit_lanes(wanted, along.extent)
        usual, across, row_lanes, direction = _rows_at_once(frame), None, 1, "along them"
    m0 = min(wish.m0 or usual, tiled.extent // row_lanes, 16)
    strips = Sampler(tiled.extent, m0 * row_lanes)
    outer = [var for var in rows.loops if var is not tiled]
    count = volume(outer) * strips.blocks
    turns = max(1, min(ELEMENTS_PER_ITEM // (length * strips.size), count // target.units))
    work_group = min(wish.work_group or 1, target.max_work_group)

    k.summary = f"Rows: a work-item takes {strips.size} at once, in vectors of {lanes} {direction}."
    extents = {**named_extents(outer), "strip": strips.blocks}
    with shared_loops(k, extents, turns, work_group) as counters, k.lanes(row_lanes) as lane:
        values = dict(zip(outer, counters, strict=False))
        first = k.start("first_row", strips, counters[-1])

        def bind(row: Index) -> dict[Var, Index]:
            return rows.bind(values | {tiled: first + row * row_lanes + lane})

        whole = WholeRow(k, columns, along if across is None else None, lanes)
        write_passes(k, RowTile(whole, m0, bind))
    others = [Schedule(m, lanes, None, 1) for m in (1, 2, 4, 8)]
    return k.finish(Schedule(m0, lanes, None, work_group), [*others, Schedule(m0, -(-lanes // 2))])
