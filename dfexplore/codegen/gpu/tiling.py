"""Picks a contraction's tiles: those that a rough model of a compute unit finishes soonest."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import NamedTuple

from dfexplore.codegen.gpu import estimate, ptx
from dfexplore.codegen.gpu.cores import Cores, Crew, TensorCores
from dfexplore.codegen.gpu.estimate import with_wish
from dfexplore.codegen.gpu.panels import panel_bytes
from dfexplore.codegen.gpu.staging import Feed
from dfexplore.codegen.gpu.team import floor_power
from dfexplore.codegen.gpu.warp_groups import WarpGroups
from dfexplore.codegen.kernel import Schedule
from dfexplore.targets import Target

MAX_SIDE = 256
SHAPES_TRIED = 48
KEPT = 32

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
    feeds: tuple[Feed, Feed]
    finishing: float
    """Roughly the instructions of one result's epilogue."""
    traffic: int
    """The bytes of all its tensors."""
    run: int
    """The depth that a step may not straddle the end of: all, or a convolution's channels."""

    def steps(self, k0: int) -> int:
        return self.depth // self.run * -(-self.run // k0)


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
    def transposes(self) -> bool:
        """Large register tiles are faster from panels that lie across the depth.

        Turning a deep tile round would cost more in bank conflicts.
        """
        return self.cores is Cores and self.k0 <= 32 and self.m0 * self.n0 > 32

    @property
    def schedule(self) -> Schedule:
        return Schedule(self.m0, self.n0, self.k0, self.crew.items)


@lru_cache(maxsize=256)
def rank(problem: Problem, target: Target, wish: Schedule) -> Sequence[Tiling]:
    """The tilings that fit the device: the nearest to the wish first, and then the fastest."""
    time = partial(cycles, problem, target)
    shapes = [
        tiling
        for cores in estimate.cores_for(problem.halves, target)
        for tiling in _shapes(problem, target, wish, cores)
    ]
    # Only the most promising shapes are tried at every depth.
    shapes = estimate.best(shapes, time, replace(wish, k0=None), SHAPES_TRIED, SHAPES_TRIED // 4)
    tilings = [tiling for shape in shapes for tiling in _depths(problem, target, wish, shape)]
    return estimate.best(tilings, time, wish, KEPT)


def _shapes(
    problem: Problem, target: Target, wish: Schedule, cores: type[Cores]
) -> Iterator[Tiling]:
    """Each way to lay a work-group over a tile, at a usual depth."""
    (down_unit, across_unit, depth_unit), (m0s, n0s) = cores.units, SIZES[cores]
    sizes = with_wish((64, 128, 256), wish.work_group, down_unit * across_unit, 1024)
    for m0, n0, items in itertools.product(
        with_wish(m0s, wish.m0, m0s[0], 16),
        with_wish(n0s, wish.n0, across_unit, 2 * n0s[-1]),
        sorted({floor_power(min(size, target.max_work_group)) for size in sizes}),
    ):
        if problem.live * m0 * n0 * 1.3 + 40 > estimate.register_limit(items, target):
            continue
        acrosses = _counts(across_unit, n0, problem.columns)[: 1 if cores is WarpGroups else None]
        for down, across in itertools.product(_counts(down_unit, m0, problem.rows), acrosses):
            rows, columns, slices = down * m0, across * n0, items // (down * across)
            groups = problem.batch * -(-problem.rows // rows) * -(-problem.columns // columns)
            if not slices or (slices > 1 and groups > 8 * target.units and rows * columns >= 256):
                continue
            if problem.live * slices * panel_bytes(1, columns, "float32") > target.local_bytes:
                continue
            unit = depth_unit * slices
            for k0 in (min(n * unit, -(-problem.run // unit) * unit) for n in (4, 2, 1)):
                stages = min(2, problem.steps(k0))
                if stages * _stage_bytes(cores, rows, columns, k0) <= target.local_bytes:
                    yield Tiling(m0, n0, k0, Crew(down, across, slices), stages, cores)
                    break


def _counts(least: int, each: int, extent: int) -> list[int]:
    """Work-items along a side. It grows only while half of it would not cover the matrix."""
    counts = [least]
    while counts[-1] * each < extent and 2 * counts[-1] * each <= MAX_SIDE:
        counts.append(2 * counts[-1])
    return counts if least * each <= MAX_SIDE else []


def _depths(problem: Problem, target: Target, wish: Schedule, shape: Tiling) -> Iterator[Tiling]:
    unit, deepest = (
        shape.cores.units[2] * shape.crew.slices,
        4 if ptx.has_tile_operations(target) else 2,
    )
    usual = [unit * n for n in (1, 2, 4, 8) if n == 1 or unit * n < 2 * problem.run]
    evenly = [-(-problem.run // (unit * parts)) * unit for parts in (1, 2, 3)]
    for k0 in with_wish(usual + [n for n in evenly if n < 8 * unit], wish.k0, unit, 16 * unit):
        room = target.local_bytes // _stage_bytes(shape.cores, shape.rows, shape.columns, k0)
        steps = problem.steps(k0)
        for stages in range(min(steps, 2), min(steps, room, deepest) + 1):
            yield shape._replace(k0=k0, stages=stages)


def _stage_bytes(kind: type[Cores], rows: int, columns: int, k0: int) -> int:
    return sum(panel_bytes(side, k0, kind.dtype, kind.swizzles) for side in (rows, columns))


def cycles(problem: Problem, target: Target, tiling: Tiling) -> float:
    m0, n0, k0, crew, stages, cores = tiling
    work, held = estimate.multiplying(cores, crew, m0, n0, k0), 0.0
    sides = (tiling.rows, problem.rows), (tiling.columns, problem.columns)
    for feed, (side, extent) in zip(problem.feeds, sides, strict=True):
        feed = feed.transposed() if tiling.transposes else feed
        work += estimate.staging(feed, cores.dtype, side, k0, extent)
        held += feed.registers * side * k0 / crew.items
    four_steps = (
        3 * m0 * (cores is Cores and problem.feeds[0].along_depth and not tiling.transposes)
    )
    group = estimate.Group(
        crew.items,
        estimate.registers(cores, problem.live * m0 * n0, held + four_steps),
        stages * _stage_bytes(cores, tiling.rows, tiling.columns, k0),
        problem.steps(k0),
        work,
        1 if held else 1 / max(1, stages - 1),
        (estimate.RESULT_INSTRUCTIONS + problem.finishing / crew.slices) * m0 * n0,
        crew.slices,
    )
    blocks = -(-problem.rows // tiling.rows) * -(-problem.columns // tiling.columns)
    return estimate.cycles(group, problem.batch * blocks, target, problem.traffic)
