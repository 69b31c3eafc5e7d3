"""A tile's epilogue. Sums pass through local memory, so that any layout is written coalesced."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from dfexplore import dtypes
from dfexplore.codegen.builder import KernelBuilder
from dfexplore.codegen.gpu.cores import Cores, Sums, cells
from dfexplore.codegen.gpu.matrix import Matrix, shared_tile, spread
from dfexplore.codegen.gpu.panels import PIECE_BYTES, Panel, Pool, panel_bytes
from dfexplore.codegen.gpu.team import BARRIER
from dfexplore.codegen.memory import Memory
from dfexplore.codegen.nest import Uses
from dfexplore.codegen.syntax import Value
from dfexplore.formula.expr import Bound, Expr, Read, Reduce, walk
from dfexplore.formula.index import ZERO, Index, Var, flatten
from dfexplore.fusion.frame import Frame, Store
from dfexplore.fusion.placement import volume

STRIP_BYTES = 16 << 10
"""Local memory that results may take even if the operands took less."""
UNROLL = 4


def needed_by(frame: Frame, stores: Sequence[Store]) -> list[Reduce]:
    """The frame's reductions that some stores take."""
    nodes = set(epilogue(frame, stores))
    return [reduction for reduction in frame.reductions if reduction in nodes]


def epilogue(frame: Frame, stores: Sequence[Store]) -> list[Expr]:
    return list(walk(*(s.value for s in stores), enter=lambda node: node not in frame.reductions))


def write_results(
    k: KernelBuilder,
    pool: Pool,
    cores: Cores,
    sums: Mapping[Reduce, Sums],
    stores: Sequence[Store],
    variables: tuple[Sequence[Var], Sequence[Var]],
    corner: tuple[Index, Index],
) -> None:
    """Stores the tile that starts at `corner`. The group must have just passed a barrier."""
    matrix = result_matrix(k.frame, stores, *variables)
    axis = matrix.grain(1).axis
    with strips(pool, cores, sums, axis) as (first, panels):
        panel = next(iter(panels.values()))
        axis, counts = int(panel.along_depth), [panel.breadth, panel.depth]
        lanes = _lanes(matrix, stores, axis, counts[axis])
        counts[axis] //= lanes
        with shared_tile(k, cores.item, (counts[0], counts[1]), axis, UNROLL) as (_, *cell):
            cell[axis] *= lanes
            position = [
                k.let("row", corner[0] + first + cell[0]),
                k.let("column", corner[1] + cell[1]),
            ]
            with k.when(matrix.inside(*position)), k.lanes(lanes) as lane:
                position[axis] += lane
                with k.at(matrix.bind(*position)):
                    for reduction, panel in panels.items():
                        k.pin(reduction, _collect(k, panel, lanes, *cell))
                    k.store_results(stores)


@contextmanager
def strips(
    pool: Pool, cores: Cores, sums: Mapping[Reduce, Sums], axis: int
) -> Iterator[tuple[Index, dict[Reduce, Panel]]]:
    """A loop over strips of a tile's rows: yields a strip's first row, and panels of its sums.

    The panels have a copy for each slice, and lie along `axis` if their size allows.
    """
    k, crew, (m0, n0) = cores.k, cores.crew, next(iter(sums.values())).tile.shape
    rows, columns = crew.down * m0, crew.across * n0
    room = min(max(pool.size, STRIP_BYTES), pool.capacity) // (len(sums) * crew.slices)
    fitting = (n for n in range(rows, 1, -1) if rows % n == 0)
    height = next((n for n in fitting if panel_bytes(n, columns, "float32") <= room), 1)
    along_columns = axis == 1 or height % 4 != 0
    k.section("The sums change hands, so that neighbours finish and store neighbouring results.")
    pool.clear()
    panels = {
        reduction: pool.panel("results", height, columns, along_columns, copies=crew.slices)
        for reduction in sums
    }
    with k.loop("strip", rows // height, False) as strip:
        for reduction, panel in panels.items():
            _post(k, sums[reduction], panel, strip * height, cores.slice)
        k.line(BARRIER)
        yield strip * height, panels
        if rows > height:
            k.line(BARRIER)


def result_matrix(
    frame: Frame, stores: Sequence[Store], rows: Sequence[Var], columns: Sequence[Var]
) -> Matrix:
    reads = [node.offset for node in epilogue(frame, stores) if isinstance(node, Read)]
    writes = [flatten(store.position, store.tensor.shape) for store in stores]
    return Matrix(
        Uses((*reads, *writes, *writes), (), ()),
        (volume(rows), volume(columns)),
        lambda row, column: spread(rows, row) | spread(columns, column),
    )


def _lanes(matrix: Matrix, stores: Sequence[Store], axis: int, length: int) -> int:
    """The widest stores that stay aligned along an axis."""
    lanes = PIECE_BYTES // max(2, *(dtypes.ITEM_BYTES[store.tensor.dtype] for store in stores))
    while lanes > 1 and (length % lanes or matrix.grain(lanes) != (axis, True)):
        lanes //= 2
    return lanes


def _post(k: Memory, sums: Sums, panel: Panel, first: Index, copy: Index) -> None:
    """Writes those of a work-item's sums that fall into the strip from row `first` on."""
    m0, n0 = sums.tile.shape
    run = sums.columns.run if panel.along_depth else 1
    with k.loop("i", m0, True) as i:
        row = k.let("in_strip", sums.rows.place(i) - first)
        with k.when([Bound(row, 0, panel.breadth)]), k.loop("j", n0 // run, True) as j:
            target = panel.vector(k, run, row, sums.columns.place(j * run), copy)
            k.line(f"{target} = {cells(k, sums.tile, i, j * run, run)};")


def _collect(k: KernelBuilder, panel: Panel, lanes: int, row: Index, column: Index) -> Value:
    """A vector of finished sums: those of all slices, added up."""

    def read(copy: Index) -> str:
        if lanes <= 4:
            return panel.vector(k, lanes, row, column, copy).text
        further = (row, column + 4) if panel.along_depth else (row + 4, column)
        low, high = panel.vector(k, 4, row, column, copy), panel.vector(k, 4, *further, copy)
        return f"(float8)({low}, {high})"

    total = Value(k.name("sum"), "float32", lanes)
    k.line(f"{total.type} {total} = {read(ZERO)};")
    if panel.copies > 1:
        with k.loop("other", panel.copies - 1, 8) as other:
            k.line(f"{total} += {read(other + 1)};")
    return total
