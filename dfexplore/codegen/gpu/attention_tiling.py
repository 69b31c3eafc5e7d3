"""Picks an attention's tiles."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

from dfexplore.codegen.gpu import estimate, ptx
from dfexplore.codegen.gpu.cores import Cores, Crew
from dfexplore.codegen.gpu.estimate import Work, with_wish
from dfexplore.codegen.gpu.panels import panel_bytes
from dfexplore.codegen.gpu.staging import Feed
from dfexplore.codegen.gpu.team import floor_power
from dfexplore.codegen.kernel import Schedule
from dfexplore.targets import Target

KEPT = 32
SCORE_INSTRUCTIONS, QUERY_INSTRUCTIONS = 14.3, 8
"""What the online softmax takes for each score, and for each query in each step."""


class Sizes(NamedTuple):
    heads: int
    queries: int
    keys: int
    depth: int
    channels: int
    halves: bool
    feeds: tuple[Feed, ...]
    """Of queries, keys and values."""


class Tiles(NamedTuple):
    m0: int
    """Queries of a work-item."""
    n0: int
    """Channels of a work-item."""
    keys: int
    depth: int
    crew: Crew
    cores: type[Cores]

    @property
    def schedule(self) -> Schedule:
        return Schedule(self.m0, self.n0, self.keys, self.crew.items)

    @property
    def panels(self) -> list[tuple[int, int]]:
        """The breadth and depth of the queries', keys' and values' panels."""
        queries, channels = self.m0 * self.crew.down, self.n0 * self.crew.across
        return [(queries, self.depth), (self.keys, self.depth), (channels, self.keys)]

    @property
    def pool_bytes(self) -> int:
        weights = [(self.m0 * self.crew.down, self.keys)] * (self.cores is Cores)
        dtype, swizzles = self.cores.dtype, self.cores.swizzles
        return sum(panel_bytes(*panel, dtype, swizzles) for panel in self.panels + weights)

    def board_bytes(self, target: Target) -> int:
        """The local memory through which a team shares its peaks."""
        shuffles = ptx.has_shuffles(target) and self.crew.items % ptx.WARP == 0
        in_warp = self.crew.across * min(2, self.crew.down) <= ptx.WARP
        return 0 if shuffles and in_warp else 4 * self.m0 * self.crew.items + 128

    @property
    def sums(self) -> int:
        """A work-item's scores and weighted sums."""
        return self.m0 * (self.n0 + self.keys // self.crew.across)


@lru_cache(maxsize=64)
def rank(sizes: Sizes, target: Target, wish: Schedule) -> Sequence[Tiles]:
    """The tiles that fit the device: the nearest to the wish first, and then the fastest."""
    kinds = estimate.cores_for(sizes.halves, target)
    found = (tiles for cores in kinds for tiles in _candidates(sizes, target, wish, cores))
    return estimate.best(found, partial(cycles, sizes, target), wish, KEPT)


def _candidates(
    sizes: Sizes, target: Target, wish: Schedule, cores: type[Cores]
) -> Iterator[Tiles]:
    (least_down, step, unit), is_plain = cores.units, cores is Cores
    whole = -(-sizes.depth // unit) * unit
    groups = with_wish((32, 64, 128, 256), wish.work_group, least_down * step, 512)
    for m0, items, across, depth in itertools.product(
        with_wish((1, 2, 4, 8) if is_plain else (2, 4), wish.m0, 1 if is_plain else 2, 8),
        sorted({floor_power(min(size, target.max_work_group)) for size in groups}),
        (1, 4, 8, 16, 32) if is_plain else (4,),
        sorted({whole, min(whole, 64), min(whole, 16)}),
    ):
        if across * least_down > items or (across == 1 and items >= 4):
            continue
        parts = (-(-sizes.channels // (across * n)) for n in (1, 2, 4))
        usual = [min(32, -(-part // size) * size) for part in parts for size in (step, 4)]
        for n0, keys in itertools.product(
            with_wish([*usual, min(8, usual[1])], wish.n0, step, 32),
            with_wish((max(16, across), 32, 64, 128), wish.k0, max(unit, across), 256),
        ):
            tiles = Tiles(m0, n0, keys, depth, Crew(items // across, across), cores)
            registers = estimate.register_limit(items, target)
            fits = tiles.pool_bytes + tiles.board_bytes(target) <= target.local_bytes
            if fits and tiles.sums + 6 * m0 + 48 <= registers:
                yield tiles


def cycles(sizes: Sizes, target: Target, tiles: Tiles) -> float:
    m0, n0, keys, depth, crew, cores = tiles
    scores, chunks = keys // crew.across, -(-sizes.depth // depth)
    softmax = (
        m0 * (SCORE_INSTRUCTIONS * scores + n0 + QUERY_INSTRUCTIONS) * crew.items / estimate.ISSUE
    )
    work = Work(0, softmax) + estimate.multiplying(cores, crew, m0, n0, keys)
    work += estimate.multiplying(cores, crew, m0, scores, chunks * depth)
    held, extents = 0.0, (sizes.queries, sizes.keys, sizes.channels)
    repeats = (chunks * (chunks > 1), chunks, 1)
    for feed, panel, extent, count in zip(sizes.feeds, tiles.panels, extents, repeats, strict=True):
        work += Work(
            *(count * part for part in estimate.staging(feed, cores.dtype, *panel, extent))
        )
        held = max(held, bool(count) * feed.registers * panel[0] * panel[1] / crew.items)
    steps = -(-sizes.keys // keys)
    group = estimate.Group(
        crew.items,
        estimate.registers(cores, tiles.sums, held) + 4 * m0 * (cores is Cores),
        tiles.pool_bytes,
        steps,
        work,
        0.64 * (1 + chunks * (1 + (chunks > 1))),
        (estimate.RESULT_INSTRUCTIONS + 4) * m0 * n0,
        takes_turns=True,
    )
    blocks = -(-sizes.queries // (m0 * crew.down)) * -(-sizes.channels // (n0 * crew.across))
    return estimate.cycles(group, sizes.heads * blocks, target)
