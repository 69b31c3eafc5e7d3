"""The row skeleton where a team of work-items shares each row, and keeps it in registers."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from dfexplore.codegen.accumulator import NAMES, Accumulator
from dfexplore.codegen.arithmetic import apply
from dfexplore.codegen.builder import KernelBuilder
from dfexplore.codegen.gpu.map import vector_lanes
from dfexplore.codegen.gpu.team import Team, ceil_power, floor_power
from dfexplore.codegen.kernel import Kernel, Schedule
from dfexplore.codegen.nest import Nest, Uses
from dfexplore.codegen.row import Step, Walk, write_passes
from dfexplore.codegen.sampler import Sampler, fit_lanes
from dfexplore.codegen.syntax import Binding, Value
from dfexplore.formula.expr import Bound
from dfexplore.formula.index import Index, Var, unflatten
from dfexplore.fusion.frame import Store
from dfexplore.fusion.placement import volume

BYTES_PER_ITEM = 64
"""Enough loads in flight to reach the memory's speed, in few enough registers."""
MAX_KEPT = 64
"""The elements of a row that a work-item can hold. Longer shares are read again in each pass."""
WORK_GROUP = 128
ITEMS_PER_UNIT = 512
"""With fewer work-items than this, teams grow."""
SIDE_BY_SIDE = 32
"""Of rows that lie next to each other in memory, the elements that a group reads at once."""
BOARD_BYTES = 16
"""Local memory for each lane of a work-item: one value of each type that it may reduce."""


def vector_extents(nest: Nest, along: Var | None, lanes: int) -> dict[Var, int]:
    """A nest's loops with `along` last, and counted in vectors."""
    extents = {var: var.extent for var in nest.loops if var is not along}
    return extents if along is None else extents | {along: along.extent // lanes}


def vector_at(
    nest: Nest, along: Var | None, lanes: int, number: Index, lane: Index
) -> dict[Var, Index]:
    """The frame's variables at the nest's `number`th vector."""
    extents = vector_extents(nest, along, lanes)
    values = dict(zip(extents, unflatten(number, list(extents.values())), strict=True))
    if along is not None:
        values[along] = values[along] * lanes + lane
    return nest.bind(values)


class SharedRow(Walk):
    """Member m of a team takes vectors m, m + size, ..., so that neighbours read neighbours."""

    keeps_loads = True

    def __init__(
        self, k: KernelBuilder, nest: Nest, along: Var | None, lanes: int, team: Team, member: Index
    ) -> None:
        self.k, self.nest, self.lane_loop, self.lanes = k, nest, along, lanes
        self.team, self.member = team, member
        self.vectors = math.prod(vector_extents(nest, along, lanes).values())
        self.steps = -(-self.vectors // team.size)
        registers = min(k.target.registers, (64 << 10) // team.items)
        self.is_short = self.steps * lanes <= min(MAX_KEPT, registers // 2)
        self.keeps = registers // (self.steps * lanes) if self.is_short else 0
        self.sums_left = len(k.frame.reductions)

    @contextmanager
    def along(self) -> Iterator[Step]:
        k, fresh = self.k, None
        # PoCL takes a minute to build loops between barriers that are unrolled with a remainder.
        factor = 4 if k.target.nvidia or self.steps % 4 == 0 else False
        with k.loop("turn", self.steps, self.is_short or factor) as turn:
            number = k.let("vector", turn * self.team.size + self.member)
            inside = [Bound(number, 0, self.vectors)]
            if self.sums_left and not inside[0].always:
                # Loads under an `if` would wait for each other, so the last vector is read again.
                fresh = Value(k.condition(inside).text, "bool", 1, Binding.COMPARISON)
                number, inside = k.let("inside", number.clamp(high=self.vectors - 1)), []
            with k.when(inside):
                if self.lane_loop is None:
                    with k.at(vector_at(self.nest, None, 1, number, number)):
                        yield Step(turn, fresh)
                else:
                    with k.lanes(self.lanes) as lane:
                        with k.at(vector_at(self.nest, self.lane_loop, self.lanes, number, lane)):
                            yield Step(turn, fresh)

    def total(self, accumulator: Accumulator) -> Value:
        k, self.sums_left = self.k, self.sums_left - 1
        mine = accumulator.result() if self.lane_loop is None else accumulator.across_lanes()
        if self.team.size == 1:
            return mine
        name = f"team_{NAMES[accumulator.combine]}"
        shared = k.tile(name, 1, lanes=mine.lanes, dtype=mine.dtype)
        k.line(f"{shared.name}[0] = {mine};")
        self.team.share(shared, lambda a, b: apply(accumulator.combine, [a, b]))
        return mine._replace(text=f"{shared.name}[0]")

    def store_once(self, stores: Sequence[Store]) -> None:
        with self.k.when([Bound(self.member, 0, 1)]):
            self.k.store_results(stores)


def write_row(k: KernelBuilder, wish: Schedule) -> Kernel:
    frame, target = k.frame, k.target
    rows = Nest(frame.axes, Uses.of([], frame.stores), "row")
    columns = Nest(frame.columns, rows.uses, "column")
    along, across = columns.lane_loop(4), rows.lane_loop(4)
    assert along is not None
    if across is not None and rows.uses.cost(across, 4) < columns.uses.cost(along, 4):
        along = None
    else:
        across = None
    lane_loop = across or along
    assert lane_loop is not None
    # Vectors that divide their axis stay aligned.
    lanes = math.gcd(fit_lanes(wish.n0 or vector_lanes(k), 16), lane_loop.extent)
    if across is not None and wish.n0 is None and volume(frame.axes) < target.units * SIDE_BY_SIDE:
        lanes = 1
    count = math.prod(vector_extents(rows, across, lanes).values())
    vectors = math.prod(vector_extents(columns, along, lanes).values())

    limit = min(
        target.max_work_group, target.local_bytes // (BOARD_BYTES * (lanes if across else 1))
    )
    limit = floor_power(min(limit, wish.work_group or limit))
    beside = 1 if across is None else floor_power(min(count, SIDE_BY_SIDE // lanes, limit))
    if wish.k0 is None:
        elements = BYTES_PER_ITEM * vector_lanes(k) // 16
        size = ceil_power(vectors * lanes / elements / 1.25)
        size = max(size, 1 if across else min(floor_power(vectors / 4), 8))
        while size < vectors and count * size < target.units * ITEMS_PER_UNIT:
            size *= 2
    else:
        size = ceil_power(vectors / wish.k0)
    size = min(size, limit // beside)
    usual = min(limit, wish.work_group or WORK_GROUP)
    teams = floor_power(min(count, max(beside, usual // size)))

    direction = "along the row" if across is None else "across rows"
    k.summary = f"Rows: a team of {size} shares each, in vectors of {lanes} {direction}."
    blocks = Sampler(count, teams)
    block, item = k.group_grid({"block": blocks.blocks}, {"item": teams * size})
    mine, member = (item // size, item % size) if across is None else (item % teams, item // teams)
    member = k.let("member", member)
    number = k.let("row", k.start("first_row", blocks, block) + mine)
    team = Team(k, item, size, 1 if across is None else teams)
    walk = SharedRow(k, columns, along, lanes, team, member)
    with k.lanes(1 if across is None else lanes) as lane:
        with k.at(vector_at(rows, across, lanes, number, lane)):
            write_passes(k, walk)
    steps, group = walk.steps, teams * size
    others = [(lanes, steps * 2, None), (lanes, -(-steps // 2), None), (lanes, steps, group * 2)]
    others += [(lanes, steps, max(1, group // 2)), (lanes, steps * 4, None)]
    others += [(-(-lanes // 2), steps * 2, None), (lanes, -(-steps // 4), None)]
    return k.finish(Schedule(1, lanes, steps, group), [Schedule(1, *other) for other in others])
