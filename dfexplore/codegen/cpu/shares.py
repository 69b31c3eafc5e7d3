"""Shares a product's tiles among work-items, to keep all cores busy and the operands cached."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from dfexplore.codegen.builder import KernelBuilder
from dfexplore.codegen.cpu.tile import Tiling
from dfexplore.codegen.sampler import Sampler
from dfexplore.formula.index import Index
from dfexplore.targets import Target

ELEMENTS_PER_ITEM = 8192
"""Of a map or rows: enough to hide a work-item's start, and few enough to share evenly."""
ITEM_CYCLES = 150
"""What starting a work-item costs."""
FAR_BYTES_PER_CYCLE = 24
"""From the shared cache, while the core also computes."""


class Shares(NamedTuple):
    """The row tiles and the panels of one work-item."""

    tiles: Sampler
    panels: Sampler
    cycles: float
    """Roughly the kernel's time."""


def cache_bytes(target: Target) -> int:
    """A core's own cache. CPU drivers report it as their local memory."""
    return max(target.local_bytes, 256 << 10)


def choose_shares(
    tiling: Tiling, batch: int, target: Target, cycles: Callable[[int, int], float | None]
) -> Shares | None:
    """The quickest sharing. `cycles(tiles, panels)` is a work-item's time, or None if too big."""
    best: Shares | None = None
    for tiles in _even_cuts(tiling.rows.blocks, target.units):
        for panels in _even_cuts(tiling.panels.blocks, target.units):
            if (each := cycles(tiles.size, panels.size)) is not None:
                rounds = -(-batch * tiles.blocks * panels.blocks // target.units)
                time = rounds * (each + ITEM_CYCLES)
                if best is None or time < best.cycles:
                    best = Shares(tiles, panels, time)
    return best


def _even_cuts(count: int, units: int) -> list[Sampler]:
    parts = {n * factor for n in (1, units) for factor in (1, 2, 3, 4, 6, 8, 16, 32, 64, 256)}
    sizes = {-(-count // n) for n in parts} | {size for size in (1, 2, 4, 8) if size <= count}
    return [Sampler(count, size, "none") for size in sorted(sizes)]


@contextmanager
def within(
    k: KernelBuilder, name: str, shares: Sampler, share: Index
) -> Iterator[tuple[Index, Index]]:
    """Loops over one share. Gives the turn within the share, and the number overall."""
    first = shares.start(share)
    with k.loop(name, shares.size, stop=shares.extent - first) as turn:
        yield turn, first + turn
