"""The contraction skeleton on a GPU: a work-group multiplies tiles held in local memory."""

from __future__ import annotations

import math
from dataclasses import replace

from dfexplore.codegen.contraction import Contraction, Product
from dfexplore.codegen.gpu import estimate, winograd
from dfexplore.codegen.gpu.builder import GpuBuilder, is_half
from dfexplore.codegen.gpu.cores import Sums
from dfexplore.codegen.gpu.map import write_map
from dfexplore.codegen.gpu.matrix import blocks_of, spread
from dfexplore.codegen.gpu.panels import Pool, piece_lanes
from dfexplore.codegen.gpu.pipeline import sum_up
from dfexplore.codegen.gpu.results import epilogue, needed_by, write_results
from dfexplore.codegen.gpu.staging import Operand, Staging
from dfexplore.codegen.gpu.team import BARRIER
from dfexplore.codegen.gpu.tiling import Problem, Tiling, cycles, rank
from dfexplore.codegen.kernel import Kernel, Schedule
from dfexplore.codegen.patches import plain_convolution
from dfexplore.formula.expr import Call, Convert, Read, Reduce
from dfexplore.fusion.frame import Frame
from dfexplore.fusion.placement import volume

BAND = 8
"""Row blocks that take their turns together, so that the columns' tiles are still in the cache."""
MIN_PADDED = 12
"""Padding fewer channels to a whole step would waste too many products."""
WINOGRAD_MARGIN = 0.85
"""Winograd's method rounds a little more, so it must promise this share of the time or less."""


def write_contraction(k: GpuBuilder, wish: Schedule) -> Kernel:
    shape, target = Contraction(k), k.target
    problem = _problem(k, shape)
    tilings = rank(problem, target, replace(wish, winograd=None))
    if not tilings or any(product.reduction.dtype != "float32" for product in shape.products):
        return write_map(k, wish)
    others = list(dict.fromkeys(tiling.schedule for tiling in tilings))[: estimate.ALTERNATIVES]
    convolution = plain_convolution(shape)
    if convolution is not None and not problem.halves:
        others = [replace(schedule, winograd=1) for schedule in others]
        if patched := winograd.ranked(convolution, problem, target, wish):
            (time, tiling), schedules = (
                patched[0],
                [winograd.schedule_of(t) for _, t in patched[:6]],
            )
            if wish.winograd or time < WINOGRAD_MARGIN * cycles(problem, target, tilings[0]):
                return winograd.write_winograd(k, convolution, tiling, schedules + others[:2])
            others[2:2] = schedules[:2]
    _write(k, shape, tilings[0])
    return k.finish(others[0], others)


def _operands(shape: Contraction, product: Product, dtype: str, k0: int = 1) -> list[Operand]:
    left = Operand(product.left, shape.m, product.depth)
    right = Operand(product.right, [shape.column], product.depth)
    *taps, channel = product.depth
    if not taps or channel.extent < MIN_PADDED or left.matrix.grain(piece_lanes(dtype)).is_vector:
        return [left, right]
    # Each step then keeps to one tap of a convolution. Else every load would divide to find it.
    return [operand._replace(period=-(-channel.extent // k0) * k0) for operand in (left, right)]


def _problem(k: GpuBuilder, shape: Contraction) -> Problem:
    halves = all(is_half(product.left) and is_half(product.right) for product in shape.products)
    dtype, frame = estimate.cores_for(halves, k.target)[0].dtype, k.frame
    longest = max(shape.products, key=lambda product: product.reduction.length)
    left, right = _operands(shape, longest, dtype)
    return Problem(
        volume(shape.batch),
        shape.rows,
        shape.columns,
        longest.reduction.length,
        halves,
        _most_live(k, shape),
        (left.feed(dtype, k.target, may_pack=True), right.feed(dtype, k.target, may_pack=True)),
        _finishing(frame),
        sum(tensor.nbytes for tensor in (*frame.inputs, *frame.stored)),
        left.period or longest.reduction.length,
    )


def _write(k: GpuBuilder, shape: Contraction, tiling: Tiling) -> None:
    k0, dtype = tiling.k0, tiling.cores.dtype
    k.summary = (
        f"Contraction: a work-group computes {tiling.rows} x {tiling.columns} results, and a "
        f"work-item {tiling.m0} x {tiling.n0}{tiling.cores.where}."
    )
    rows, columns = blocks_of(shape.rows, tiling.rows), blocks_of(shape.columns, tiling.columns)
    band = math.gcd(rows.blocks, BAND) if columns.blocks > BAND else 1
    groups = {"batch": volume(shape.batch), "band": rows.blocks // band}
    batch, upper, column_block, lower, item = k.group_grid(
        groups | {"column_block": columns.blocks, "in_band": band}, {"item": tiling.crew.items}
    )
    blocks = {"left": (rows, upper * band + lower), "right": (columns, column_block)}
    corner = k.start("first_row", *blocks["left"]), k.start("first_column", *blocks["right"])
    pool, cores = Pool(k, tiling.cores.swizzles), tiling.cores(k, item, tiling.crew)
    sums: dict[Reduce, Sums] = {}
    for product in shape.products:
        with k.at(spread(shape.batch, batch)), k.owned_by(product.owner):
            operands = dict(zip(blocks, _operands(shape, product, dtype, k0), strict=True))
            steps = -(-operands["left"].matrix.extents[1] // k0)
            k.section(f"Tiles of both operands, {k0} deep, and this work-item's sums.")
            pool.clear()
            stagings = [
                Staging(
                    k, pool, item, name, operand, (blocks[name][0].size, k0), dtype,
                    min(tiling.stages, steps), blocks[name], tiling.transposes,
                )
                for name, operand in operands.items()
            ]  # fmt: skip
            sums[product.reduction] = sum_up(cores, stagings, corner, steps, k0)
            if product.stores:
                needed = needed_by(k.frame, product.stores) or [product.reduction]
                variables, taken = (shape.m, [shape.column]), {r: sums[r] for r in needed}
                write_results(k, pool, cores, taken, product.stores, variables, corner)
                if product is not shape.products[-1]:
                    k.line(BARRIER)


def _most_live(k: GpuBuilder, shape: Contraction) -> int:
    """The most products whose sums wait in registers at one time."""
    places = {product.reduction: place for place, product in enumerate(shape.products)}
    last_use = dict(places)
    for place, product in enumerate(shape.products):
        last_use |= dict.fromkeys(needed_by(k.frame, product.stores), place)
    return max(sum(places[r] <= now <= last_use[r] for r in places) for now in places.values())


def _finishing(frame: Frame) -> float:
    nodes = epilogue(frame, frame.stores)
    work = sum(node.primitive.cost for node in nodes if isinstance(node, Call))
    return work + 2 * sum(isinstance(node, Read | Convert) for node in nodes)
