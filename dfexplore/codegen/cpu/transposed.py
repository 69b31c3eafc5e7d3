"""An epilogue that runs down a tile's columns, for results that lie that way, as in NCHW.

It gathers each sum once from the tile, in place of scattering it and gathering its operands.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from dfexplore.codegen.builder import KernelBuilder
from dfexplore.codegen.cpu.tile import Tiling
from dfexplore.codegen.memory import Tile
from dfexplore.codegen.nest import Uses
from dfexplore.codegen.sampler import Sampler, fit_lanes
from dfexplore.codegen.syntax import Value
from dfexplore.formula.expr import Bound
from dfexplore.formula.index import ZERO, Index, Var, bind, unflatten
from dfexplore.fusion.frame import Store
from dfexplore.fusion.placement import volume

MIN_ROWS = 4


def is_transposed(
    k: KernelBuilder, stores: Sequence[Store], rows: Sequence[Var], column: Var, m0: int
) -> bool:
    """Whether the stores are cheaper in vectors of consecutive rows than of columns."""
    if min(m0, volume(rows)) < MIN_ROWS:
        return False
    row = Var("row@flat", volume(rows))
    uses = Uses.of([], stores, k.frame.reductions)
    uses = uses.substitute(bind(rows, unflatten(row, [var.extent for var in rows])))
    is_regular = None not in (offset.stride(row) for offset in uses.offsets)
    return is_regular and uses.cost(row, m0) + 0.5 < uses.cost(column, k.target.lanes)


@contextmanager
def down_columns(
    k: KernelBuilder, tiling: Tiling, panel: Index, rows: int
) -> Iterator[tuple[Index, Index, Index]]:
    """Loops over a panel's columns, with lanes down `rows` rows.

    Gives the row, the column's place in the panel, and the column.
    """
    strips = Sampler(rows, fit_lanes(rows, rows))
    with k.loop("place", tiling.n0, False) as place:
        vector = tiling.panels.start(panel) + place // tiling.lanes
        column = k.let("column", tiling.columns.start(vector) + place % tiling.lanes)
        is_new = Bound(column - vector * tiling.lanes, 0, tiling.lanes)
        with k.when([] if tiling.columns.is_exact else [is_new]):
            with k.loop("strip", strips.blocks, True) as strip, k.lanes(strips.size) as lane:
                yield strips.start(strip) + lane, place, column


def across_vectors(k: KernelBuilder, tile: Tile, offset: Index) -> Value:
    """The floats at an offset into a private tile of vectors, one for each lane."""
    lane = k.lane
    assert lane is not None
    address = k.address(f"(float *){tile.name}", offset.substitute({lane: ZERO}))
    return k.named(k.gather(address, offset.stride(lane) or 0, lane.extent, "__private"), "sum")
