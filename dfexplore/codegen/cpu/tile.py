"""The register tile: the inner loop of every product on a CPU, and the choice of its shape."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from dfexplore.codegen.builder import KernelBuilder
from dfexplore.codegen.kernel import Schedule
from dfexplore.codegen.memory import Tile
from dfexplore.codegen.sampler import Sampler, fit_lanes
from dfexplore.codegen.syntax import Value
from dfexplore.formula.index import Index
from dfexplore.targets import Target

MAX_ROWS = 8
"""Each row needs a pointer, and more of them spill out of the scalar registers."""
MAX_WISHED_SUMS = 64
"""Vectors in a tile that a user asks for: enough to see spilling, and still quick to build."""


@dataclass(frozen=True)
class Tiling:
    """A matrix of results in tiles of `m0` rows by `vectors` vectors. The last ones overlap."""

    rows: Sampler
    columns: Sampler
    """Columns in vectors."""
    panels: Sampler
    """Vectors in tile widths."""

    @staticmethod
    def of(rows: int, columns: int, m0: int, vectors: int, lanes: int) -> Tiling:
        across = Sampler(columns, lanes)
        panels = Sampler(across.blocks, min(vectors, across.blocks))
        return Tiling(Sampler(rows, min(m0, rows)), across, panels)

    @property
    def m0(self) -> int:
        return self.rows.size

    @property
    def vectors(self) -> int:
        return self.panels.size

    @property
    def lanes(self) -> int:
        return self.columns.size

    @property
    def n0(self) -> int:
        return self.vectors * self.lanes

    @property
    def step_cycles(self) -> float:
        """One step of one tile: two multiply-adds a cycle, if their latency and loads allow."""
        busy = max(self.m0 * self.vectors / 2, 4, self.vectors * 2, (self.m0 + self.vectors) * 0.6)
        return busy + (self.m0 + 3 * self.vectors) / 16

    @property
    def cycles(self) -> float:
        """One step of all tiles."""
        return self.rows.blocks * self.panels.blocks * self.step_cycles

    def column(self, k: KernelBuilder, panel: Index, vector: Index) -> Index:
        """The first column of one of a panel's vectors."""
        return k.start("column", self.columns, self.panels.start(panel) + vector)


def tilings(rows: int, columns: int, target: Target, wish: Schedule) -> list[Tiling]:
    """The tilings that fit the registers and the wish, the fastest first."""
    lanes = fit_lanes(min(wish.n0 or target.lanes, max(target.lanes, 4)), columns)
    found = {}
    for vectors in [min(wish.n0 // lanes, 16)] if wish.n0 else range(1, 9):
        # Beside the sums, registers hold a row of the right operand and one left element.
        room = max(1, min((target.registers - vectors - 1) // vectors, MAX_ROWS))
        for m0 in [min(wish.m0, MAX_WISHED_SUMS // vectors)] if wish.m0 else range(1, room + 1):
            tiling = Tiling.of(rows, columns, m0, vectors, lanes)
            found[tiling] = (tiling.cycles * (1 if m0 <= room else 4), -tiling.m0)
    return sorted(found, key=found.__getitem__)


@contextmanager
def cells(k: KernelBuilder, tile: Tile, unroll: bool = True) -> Iterator[tuple[Index, Index]]:
    """Loops over a tile's rows and vectors."""
    rows, vectors = tile.shape
    if unroll:
        with k.loop("r", rows, True) as row, k.loop("v", vectors, True) as vector:
            yield row, vector
    else:
        # LLVM takes two nested loops for hotter than the product's one, and then gives
        # the sums' registers to their constants.
        with k.loop("cell", rows * vectors, False) as cell:
            yield k.let("r", cell // vectors), k.let("v", cell % vectors)


def new_sums(
    k: KernelBuilder,
    shape: Sequence[int],
    lanes: int,
    start: Callable[[Index, Index], str] = lambda row, vector: "0.0f",
) -> Tile:
    sums = k.tile("sums", *shape, lanes=lanes)
    with cells(k, sums) as cell:
        k.line(f"{k.cell(sums, *cell)} = {start(*cell)};")
    return sums


def multiply_step(
    k: KernelBuilder, sums: Tile, left: Callable[[Index], Value], right: Callable[[Index], Value]
) -> None:
    """Adds to the sums one column of the left operand times one row of the right."""
    rows, vectors = sums.shape
    held = k.tile("right", vectors, lanes=sums.lanes)
    with k.loop("v", vectors, True) as vector:
        k.line(f"{k.cell(held, vector)} = {right(vector).widened(sums.lanes)};")
    with k.loop("r", rows, True) as row:
        element = k.named(left(row), "left")
        with k.loop("v", vectors, True) as vector:
            k.line(f"{k.cell(sums, row, vector)} += {element} * {k.cell(held, vector)};")
