"""A tile's epilogue. Sums pass through local memory, so that any layout is written coalesced."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from dfexplore import dtypes
from dfexplore.codegen.builder import KernelBuilder
from dfexplore.codegen.gpu.cores import Cores, Sums
from dfexplore.codegen.gpu.matrix import Matrix, shared_tile, spread
from dfexplore.codegen.gpu.panels import PIECE_BYTES, Panel, Pool, panel_bytes
from dfexplore.codegen.gpu.team import BARRIER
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
    crew, (m0, n0) = cores.crew, next(iter(sums.values())).tile.shape
    rows, columns = crew.down * m0, crew.across * n0
    room = min(max(pool.size, STRIP_BYTES), pool.capacity) // (len(sums) * crew.slices)
    fitting = (n for n in range(rows, 1, -1) if rows % n == 0)
    height = next((n for n in fitting if panel_bytes(n, columns, "float32") <= room), 1)
    matrix = _matrix(k.frame, stores, *variables)
    axis, lanes = _direction(matrix, stores, (height, columns))

    k.section("The sums change hands, so that neighbours finish and store neighbouring results.")
    pool.clear()
    panels = {
        reduction: pool.panel("results", height, columns, axis == 1, copies=crew.slices)
        for reduction in sums
    }
    with k.loop("strip", rows // height, False) as strip:
        for reduction, panel in panels.items():
            _post(k, sums[reduction], panel, strip * height, cores.slice)
        k.line(BARRIER)
        counts = (height, columns // lanes) if axis else (height // lanes, columns)
        with shared_tile(k, cores.item, counts, axis, UNROLL) as (_, *cell):
            cell[axis] *= lanes
            position = [
                k.let("row", corner[0] + strip * height + cell[0]),
                k.let("column", corner[1] + cell[1]),
            ]
            with k.when(matrix.inside(*position)), k.lanes(lanes) as lane:
                position[axis] += lane
                with k.at(matrix.bind(*position)):
                    for reduction, panel in panels.items():
                        k.pin(reduction, _collect(k, panel, lanes, *cell))
                    k.store_results(stores)
        if rows > height:
            k.line(BARRIER)


def _matrix(
    frame: Frame, stores: Sequence[Store], rows: Sequence[Var], columns: Sequence[Var]
) -> Matrix:
    reads = [node.offset for node in epilogue(frame, stores) if isinstance(node, Read)]
    writes = [flatten(store.position, store.tensor.shape) for store in stores]
    return Matrix(
        Uses((*reads, *writes, *writes), (), ()),
        (volume(rows), volume(columns)),
        lambda row, column: spread(rows, row) | spread(columns, column),
    )


def _direction(matrix: Matrix, stores: Sequence[Store], size: tuple[int, int]) -> tuple[int, int]:
    """The axis that results are stored along, and the lanes of a store."""
    widest = max(2, *(dtypes.ITEM_BYTES[store.tensor.dtype] for store in stores))
    axis, lanes = matrix.grain(1).axis, PIECE_BYTES // widest
    if axis == 0 and size[0] % 4:
        return 1, 1
    while lanes > 1 and (size[axis] % lanes or not matrix.grain(lanes).is_vector):
        lanes //= 2
    return axis, lanes


def _post(k: KernelBuilder, sums: Sums, panel: Panel, first: Index, copy: Index) -> None:
    """Writes those of a work-item's sums that fall into the strip from row `first` on."""
    m0, n0 = sums.tile.shape
    run = sums.columns.run if panel.along_depth else 1
    with k.loop("i", m0, True) as i:
        row = sums.rows.place(i) - first
        with k.when([Bound(row, 0, panel.breadth)]), k.loop("j", n0 // run, True) as j:
            cell = k.cell(sums.tile, i, j * run)
            value = cell.text if run == 1 else f"vload{run}(0, &{cell})"
            k.line(f"{panel.vector(k, run, row, sums.columns.place(j * run), copy)} = {value};")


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
        with k.loop("other", panel.copies - 1) as other:
            k.line(f"{total} += {read(other + 1)};")
    return total
