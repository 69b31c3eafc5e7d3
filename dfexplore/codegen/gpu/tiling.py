"""Picks a contraction's tiles: those that a rough model of a compute unit finishes soonest."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from dfexplore import dtypes
from dfexplore.codegen.gpu import ptx
from dfexplore.codegen.gpu.cores import Cores, Crew, TensorCores
from dfexplore.codegen.gpu.panels import panel_bytes, piece_lanes
from dfexplore.codegen.gpu.team import floor_power
from dfexplore.codegen.gpu.warp_groups import WarpGroups
from dfexplore.codegen.kernel import Schedule
from dfexplore.targets import Target

UNIT_REGISTERS = 64 << 10
UNIT_ITEMS = 2048
SCHEDULERS = 4
"""Warps that a compute unit issues an instruction for in each cycle."""
LATENCY = 700
"""Cycles from a load's start to its data."""
CACHE_BYTES_PER_CYCLE = 32
TENSOR_PRODUCTS_PER_CYCLE = 1300
MAX_SIDE = 256
KEPT = 64

SIZES = {
    Cores: ((1, 2, 4, 8, 16), (1, 4, 8, 12, 16)),
    TensorCores: ((2, 4, 8), (4, 8, 12, 16)),
    WarpGroups: ((2, 4), (8, 12, 16, 24, 32, 48, 64)),
}
"""The usual m0 and n0."""


class Problem(NamedTuple):
    batch: int
    rows: int
    columns: int
    depth: int
    halves: bool
    """Whether both operands are float16."""
    live: int
    """Products whose sums are held at once."""
    efforts: tuple[float, float, float]
    """Roughly the instructions for one element of each operand, and of the result."""


class Tiling(NamedTuple):
    m0: int
    n0: int
    k0: int
    crew: Crew
    stages: int
    """Tiles of each operand in local memory: one in use, and the others on their way."""
    cores: type[Cores]

    @property
    def rows(self) -> int:
        return self.m0 * self.crew.down

    @property
    def columns(self) -> int:
        return self.n0 * self.crew.across

    @property
    def schedule(self) -> Schedule:
        return Schedule(self.m0, self.n0, self.k0, self.crew.items)


def cores_for(halves: bool, target: Target) -> list[type[Cores]]:
    if not halves or not ptx.has_tile_operations(target):
        return [Cores]
    return [TensorCores, WarpGroups] if ptx.has_warp_groups(target) else [TensorCores]


def distance(schedule: Schedule, wish: Schedule) -> float:
    """How far a schedule is from what was asked for."""
    pairs = zip(vars(schedule).values(), vars(wish).values(), strict=True)
    return round(sum(abs(math.log2(got / wanted)) for got, wanted in pairs if got and wanted), 6)


def with_wish(usual: Iterable[int], wanted: int | None, unit: int, most: int) -> list[int]:
    """The usual sizes and the wished one, as a multiple of `unit`."""
    return sorted({*usual, *([min(most, -(-wanted // unit) * unit)] if wanted else [])})


@lru_cache(maxsize=256)
def rank(problem: Problem, target: Target, wish: Schedule) -> Sequence[Tiling]:
    """The tilings that fit the device: the nearest to the wish first, and then the fastest."""
    kinds = cores_for(problem.halves, target)
    found = (tiling for kind in kinds for tiling in _tilings(problem, target, wish, kind))
    tilings = sorted(found, key=lambda tiling: cycles(problem, target, tiling))
    if tilings and wish != Schedule():
        tilings.insert(0, min(tilings, key=lambda tiling: distance(tiling.schedule, wish)))
    return tilings[:KEPT]


def _tilings(
    problem: Problem, target: Target, wish: Schedule, kind: type[Cores]
) -> Iterator[Tiling]:
    (down_unit, across_unit, depth_unit), (m0s, n0s) = kind.units, SIZES[kind]
    sizes = with_wish((64, 128, 256), wish.work_group, down_unit * across_unit, 1024)
    powers = [1 << n for n in range(9)]
    for m0, n0, items in itertools.product(
        with_wish(m0s, wish.m0, m0s[0], 16),
        with_wish(n0s, wish.n0, across_unit, 2 * n0s[-1]),
        sorted({floor_power(min(size, target.max_work_group)) for size in sizes}),
    ):
        if problem.live * m0 * n0 * 1.3 + 40 > min(target.registers, UNIT_REGISTERS // items):
            continue
        # A side grows only while half of it would not cover the matrix.
        downs = [n for n in powers if n == down_unit or down_unit < n < 2 * problem.rows / m0]
        acrosses = [
            n for n in powers if n == across_unit or across_unit < n < 2 * problem.columns / n0
        ]
        for down, across in itertools.product(
            downs, acrosses[:1] if kind is WarpGroups else acrosses
        ):
            rows, columns, slices = down * m0, across * n0, items // (down * across)
            if not slices or max(rows, columns) > MAX_SIDE:
                continue
            groups = problem.batch * -(-problem.rows // rows) * -(-problem.columns // columns)
            if slices > 1 and groups > 16 * target.units and rows * columns >= 256:
                continue
            if problem.live * slices * panel_bytes(1, columns, "float32") > target.local_bytes:
                continue
            unit = depth_unit * slices
            usual = [unit * n for n in (1, 2, 4, 8) if n == 1 or unit * n < 2 * problem.depth]
            if problem.depth < 8 * unit:
                usual.append(-(-problem.depth // unit) * unit)
            for k0 in with_wish(usual, wish.k0, unit, 16 * unit):
                room = target.local_bytes // _stage_bytes(kind, rows, columns, k0)
                steps, deepest = (
                    -(-problem.depth // k0),
                    4 if ptx.has_tile_operations(target) else 2,
                )
                for stages in range(min(steps, 2), min(steps, room, deepest) + 1):
                    yield Tiling(m0, n0, k0, Crew(down, across, slices), stages, kind)


def _stage_bytes(kind: type[Cores], rows: int, columns: int, k0: int) -> int:
    return sum(panel_bytes(side, k0, kind.dtype, kind.swizzles) for side in (rows, columns))


def cycles(problem: Problem, target: Target, tiling: Tiling) -> float:
    """The time that the busiest compute unit takes."""
    m0, n0, k0, crew, stages, kind = tiling
    rows, columns, warps = tiling.rows, tiling.columns, crew.items / ptx.WARP
    depth = k0 / crew.slices
    staged = k0 * (rows * problem.efforts[0] + columns * problem.efforts[1]) / crew.items
    moved = k0 * (min(rows, problem.rows) + min(columns, problem.columns))
    moved *= dtypes.ITEM_BYTES[kind.dtype]
    if kind is WarpGroups:
        products, reads = (
            depth * m0 * n0 * ptx.WARP * SCHEDULERS / 2000,
            depth / 16 * m0 * (2 + n0 / 8) * SCHEDULERS,
        )
    elif kind is TensorCores:
        products = depth * m0 * n0 * ptx.WARP * SCHEDULERS / TENSOR_PRODUCTS_PER_CYCLE
        reads = depth / 16 * (m0 * 2 + n0) * SCHEDULERS
    else:
        products, reads = depth * m0 * n0, depth * (m0 + max(n0, 4)) / 2 * SCHEDULERS
    # One warp's cycles in one step. Products and reads overlap, but not perfectly.
    step = math.hypot(products, reads) + staged + 40
    # A step shallower than a cache line's worth wastes a part of each transaction.
    moved *= max(1, 2 * piece_lanes(kind.dtype) / k0)
    steps, finish = -(-problem.depth // k0), 100 + (4 + problem.efforts[2] / crew.slices) * m0 * n0
    busy = steps * max(step * warps / SCHEDULERS, moved / CACHE_BYTES_PER_CYCLE)
    busy += finish * warps / SCHEDULERS
    alone = (
        steps * (300 + max(step * max(1, warps / 4), LATENCY / max(1, stages - 1)))
        + 2 * finish
        + 2 * LATENCY
    )

    groups = problem.batch * -(-problem.rows // rows) * -(-problem.columns // columns)
    local = stages * _stage_bytes(kind, rows, columns, k0)
    resident = max(
        1,
        min(
            UNIT_REGISTERS // ((problem.live * m0 * n0 * 1.4 + 36) * crew.items),
            UNIT_ITEMS // crew.items,
            unit_local_bytes(target) // (local + 1024),
        ),
    )
    turns = -(-groups // target.units)
    return ((turns * busy) ** 3 + (-(-turns // resident) * alone) ** 3) ** (1 / 3)


def unit_local_bytes(target: Target) -> int:
    """The local memory that the work-groups on one compute unit share."""
    return {80: 164 << 10, 90: 228 << 10, 100: 228 << 10}.get(target.nvidia, 2 * target.local_bytes)
