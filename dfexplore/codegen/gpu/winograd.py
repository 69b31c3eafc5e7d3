"""A 3x3 convolution by Winograd's method: each slice of a work-group multiplies at one point."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from dfexplore.codegen import winograd_transforms as transforms
from dfexplore.codegen.contraction import packed_pointer
from dfexplore.codegen.gpu import estimate, ptx
from dfexplore.codegen.gpu.builder import GpuBuilder
from dfexplore.codegen.gpu.cores import Cores, Crew
from dfexplore.codegen.gpu.matrix import blocks_of, shared_tile
from dfexplore.codegen.gpu.panels import Panel, Pool, panel_bytes
from dfexplore.codegen.gpu.pipeline import sum_up
from dfexplore.codegen.gpu.results import result_matrix, strips
from dfexplore.codegen.gpu.staging import Feed, Operand
from dfexplore.codegen.gpu.tiling import Problem, Tiling
from dfexplore.codegen.kernel import Kernel, Schedule
from dfexplore.codegen.memory import Tile
from dfexplore.codegen.patches import Convolution, Patches
from dfexplore.codegen.sampler import Sampler
from dfexplore.codegen.syntax import Value
from dfexplore.formula.expr import Bound
from dfexplore.formula.index import ZERO, Index, Var, flatten
from dfexplore.targets import Target

MAX_EXTRA_WEIGHTS = 0.025
"""Transformed weights are larger. They may add this share of the bytes that the kernel moves."""


def side_of(tiling: Tiling) -> int:
    return math.isqrt(tiling.crew.slices) - 2


def schedule_of(tiling: Tiling) -> Schedule:
    return Schedule(tiling.m0, tiling.n0, tiling.k0, tiling.crew.items, side_of(tiling))


def ranked(
    convolution: Convolution, problem: Problem, target: Target, wish: Schedule
) -> list[tuple[float, Tiling]]:
    """The tilings that fit, with their cycles: the nearest to the wish, then the fastest."""
    weights = convolution.weights.tensor.nbytes
    if wish.winograd is None:
        extra = MAX_EXTRA_WEIGHTS * problem.traffic
        sides = [side for side in (2, 4) if weights * ((side + 2) ** 2 / 9 - 1) <= extra]
    else:
        sides = [side for side in (2, 4) if side <= wish.winograd][-1:]
    found = [
        (_cycles(Patches(convolution, side), problem, target, tiling), tiling)
        for side in sides
        for tiling in _tilings(side, target)
    ]
    return sorted(found, key=lambda t: (estimate.distance(schedule_of(t[1]), wish), t[0]))


def _local_bytes(tiling: Tiling) -> int:
    depth = tiling.k0 * tiling.crew.slices
    return 2 * sum(
        panel_bytes(n, depth, "float32", across=True) for n in (tiling.rows, tiling.columns)
    )


def _tilings(side: int, target: Target) -> Iterator[Tiling]:
    points = (side + 2) ** 2
    for (m0, n0), down, across, k0 in itertools.product(
        ((4, 4), (4, 8), (8, 8), (8, 12), (8, 16), (16, 8)), (1, 2, 4, 8), (1, 2, 4, 8), (4, 8)
    ):
        tiling = Tiling(m0, n0, k0, Crew(down, across, points), 2, Cores)
        items = tiling.crew.items
        registers = estimate.register_limit(items, target)
        fits = items <= target.max_work_group and _local_bytes(tiling) <= target.local_bytes
        if fits and tiling.rows * k0 <= 2 * items and m0 * n0 + points + 40 <= registers:
            yield tiling


def _cycles(patches: Patches, problem: Problem, target: Target, tiling: Tiling) -> float:
    m0, n0, k0, crew, *_ = tiling
    depth, turns = k0 * crew.slices, -(-tiling.rows * k0 // crew.items)
    work = estimate.multiplying(Cores, crew, m0, n0, depth)
    work += estimate.staging(
        Feed(patches.side + 3, 0, False), "float32", tiling.rows, depth, patches.count
    )
    work += estimate.staging(problem.feeds[1], "float32", tiling.columns, depth, problem.columns)
    group = estimate.Group(
        crew.items,
        estimate.registers(Cores, m0 * n0, turns * crew.slices),
        _local_bytes(tiling),
        -(-patches.channel.extent // k0),
        work,
        1,
        m0
        * n0
        * (estimate.RESULT_INSTRUCTIONS + problem.finishing * patches.side**2 / crew.slices),
    )
    count = -(-patches.count // tiling.rows) * -(-problem.columns // tiling.columns)
    return estimate.cycles(group, count, target, problem.traffic)


def _depth(channel: Index, point: Index, points: int) -> Index:
    """Where a channel lies in a panel, so that slice s of the multiplication meets point s."""
    return (channel // 4 * points + point) * 4 + channel % 4


class _Image:
    """Stages patches: a work-item loads one channel of a patch, and stashes its points."""

    is_direct = False

    def __init__(self, k: GpuBuilder, patches: Patches, panel: Panel, item: Index) -> None:
        self.k, self.patches, self.panel, self.item = k, patches, panel, item
        self.counts = panel.breadth, panel.depth // patches.points
        product = patches.convolution.product
        operand = Operand(product.left, patches.convolution.shape.m, product.depth)
        self.axis = operand.matrix.grain(1).axis
        turns = -(-math.prod(self.counts) // (item.high + 1))
        self.held = k.tile("pixels", turns, patches.points)

    def fetch(self, first: Index, first_depth: Index, copy: Index = ZERO) -> None:
        k, patches, span = self.k, self.patches, self.patches.side + 2
        y, x, pixel = patches.pixel(k)
        with shared_tile(k, self.item, self.counts, self.axis) as (turn, patch, channel):
            # Patches past the end are never stored, and channels past the end meet zeros.
            corner = patches.corner(
                k, k.let("patch", (first + patch).clamp(high=patches.count - 1))
            )
            channel = k.let("channel", first_depth + channel)
            inside = Bound(channel, 0, patches.channel.extent)
            with k.loop("y", span, True) as down, k.loop("x", span, True) as across:
                cell = k.cell(self.held, turn, down * span + across)
                place = {y: corner[patches.oy] + down, x: corner[patches.ox] + across}
                if not inside.always:
                    k.line(f"{cell} = 0.0f;")
                with k.when([inside]), k.at(corner | place | {patches.channel: channel}):
                    k.line(f"{cell} = {k.value(pixel)};")

    def stash(self, copy: Index = ZERO) -> None:
        k, patches = self.k, self.patches
        with shared_tile(k, self.item, self.counts, self.axis) as (turn, patch, channel):
            patches.to_points(k, k.cell(self.held, turn).text, 1)
            with k.loop("point", patches.points, True) as point:
                target = self.panel.at(k, patch, _depth(channel, point, patches.points), copy)
                k.line(f"{target} = {k.cell(self.held, turn, point)};")


class _Weights:
    """Stages weights that the Prepare stage has transformed and cut into panels."""

    def __init__(
        self,
        k: GpuBuilder,
        patches: Patches,
        panel: Panel,
        item: Index,
        blocks: Sampler,
        block: Index,
    ) -> None:
        self.k, self.patches, self.panel, self.item = k, patches, panel, item
        self.blocks, self.block = blocks, block
        self.is_direct = ptx.has_tile_operations(k.target)
        convolution, k0 = patches.convolution, panel.depth // patches.points
        channels = -(-patches.channel.extent // k0) * k0
        self.shape = (blocks.blocks, channels * patches.points, blocks.size)
        layout = f"{self.shape[0]} panels of {channels} x {patches.points} points x {blocks.size}"
        variables = [*convolution.product.depth, convolution.shape.column]
        self.pointer = packed_pointer(
            k, convolution.weights, variables, layout, math.prod(self.shape), self._pack
        )

    def _pack(self, weights: np.ndarray) -> np.ndarray:
        matrix, points = transforms.weight_matrix(self.patches.side), self.patches.points
        with np.errstate(all="ignore"):
            values = np.tensordot(
                np.kron(matrix, matrix), weights.reshape(9, *weights.shape[2:]), 1
            )
        short = (
            self.shape[1] // points - values.shape[1],
            max(0, self.blocks.size - values.shape[2]),
        )
        values = np.pad(values, [(0, 0), (0, short[0]), (0, short[1])])
        lines = values.reshape(points, -1, 4, values.shape[2]).swapaxes(0, 1)
        starts = (self.blocks.start(ZERO + n).constant for n in range(self.blocks.blocks))
        return np.stack([lines[..., start : start + self.blocks.size] for start in starts])

    def fetch(self, first: Index, first_depth: Index, copy: Index = ZERO) -> None:
        k, panel, patches = self.k, self.panel, self.patches
        with shared_tile(k, self.item, (panel.breadth // 4, panel.depth), 0) as (_, piece, depth):
            offset = flatten(
                (self.block, first_depth * patches.points + depth, piece * 4), self.shape
            )
            self._note(
                first + piece * 4, first_depth + depth // (4 * patches.points) * 4 + depth % 4
            )
            source = k.address(self.pointer, offset)
            if self.is_direct:
                target = panel.at(k, piece * 4, depth, copy)
                k.line(f"{ptx.use(k, 'inline_copy')}(&{target}, {source}, true);")
            else:
                k.line(f"{panel.vector(k, 4, piece * 4, depth, copy)} = vload4(0, {source});")

    def stash(self, copy: Index = ZERO) -> None:
        """`fetch` has done it all."""

    def _note(self, first: Index, channel: Index) -> None:
        k, convolution = self.k, self.patches.convolution
        values = {self.patches.channel: channel, convolution.shape.column: first + Var("lane", 4)}
        with k.at(values), k.assuming(Bound(index, 0, var.extent) for var, index in values.items()):
            k.note_reads(convolution.weights)


def write_winograd(
    k: GpuBuilder, convolution: Convolution, tiling: Tiling, alternatives: list[Schedule]
) -> Kernel:
    patches, shape = Patches(convolution, side_of(tiling)), convolution.shape
    side, steps = patches.side, -(-patches.channel.extent // tiling.k0)
    k.summary = (
        f"Winograd convolution: a work-group computes {tiling.rows} patches of {side} x {side} "
        f"pixels for {tiling.columns} filters, as {patches.points} small matrix products."
    )
    rows, columns = blocks_of(patches.count, tiling.rows), blocks_of(shape.columns, tiling.columns)
    row_block, column_block, item = k.group_grid(
        {"patch_block": rows.blocks, "column_block": columns.blocks}, {"item": tiling.crew.items}
    )
    corner = k.start("first_patch", rows, row_block), k.start("first_column", columns, column_block)
    pool, cores = Pool(k, False), Cores(k, item, tiling.crew)
    k.section(f"Tiles of {tiling.k0} channels at every point, and this work-item's sums.")
    left, right = (
        pool.panel(name, size, tiling.k0 * patches.points, False, copies=min(2, steps))
        for name, size in (("patch_tile", rows.size), ("weight_tile", columns.size))
    )
    stagings = (
        _Image(k, patches, left, item),
        _Weights(k, patches, right, item, columns, column_block),
    )
    sums = {convolution.product.reduction: sum_up(cores, stagings, corner, steps, tiling.k0)}

    axis = result_matrix(k.frame, k.frame.stores, shape.m, [shape.column]).grain(1).axis
    with strips(pool, cores, sums, axis) as (first, panels):
        (panel,) = panels.values()
        with shared_tile(k, item, (panel.breadth, panel.depth), axis, False) as (_, row, column):
            patch, filter_ = k.let("patch", corner[0] + first + row), corner[1] + column
            inside = [Bound(patch, 0, patches.count), Bound(filter_, 0, shape.columns)]
            with k.when(inside), k.at({shape.column: k.let("column", filter_)}):
                values = k.tile("values", patches.points)
                with k.loop("point", patches.points, True) as point:
                    k.line(f"{k.cell(values, point)} = {panel.at(k, row, column, point)};")
                patches.from_points(k, values.name, 1)
                in_vectors = axis == 0 and patches.ox.extent % side == 0
                _finish(k, patches, values, patches.corner(k, patch), side if in_vectors else 1)
    return k.finish(schedule_of(tiling), alternatives)


def _finish(
    k: GpuBuilder, patches: Patches, values: Tile, corner: dict[Var, Index], lanes: int
) -> None:
    """Runs the epilogue on a patch of results."""
    side, check = patches.side, k.name("check")

    def store(result: Value) -> None:
        k.pin(patches.convolution.product.reduction, k.named(result, "sum"))
        k.store_results()

    k.line(f"float {check} = 0.0f;")
    with k.loop("y", side, True) as y, k.loop("x", side, True) as x:
        k.line(f"{check} += {k.cell(values, y * (side + 2) + x)} * 0.0f;")
    with k.block(f"if ({check} == 0.0f)"):
        with k.loop("y", side, True) as y, k.loop("x", side // lanes, True) as x:
            result = k.vector_of(
                [k.cell(values, y * (side + 2) + x * lanes + n) for n in range(lanes)]
            )
            with k.lanes(lanes) as lane:
                patches.at_pixel(k, corner, y, x * lanes + lane, partial(store, result))
    with k.block("else"), k.plainly():
        k.line("// The transforms spread a NaN or an infinity, so such a patch is summed plainly.")
        with k.loop("pixel", side * side, False) as pixel:
            patches.at_pixel(k, corner, pixel // side, pixel % side, k.store_results)
