"""The contraction skeleton on a GPU: a work-group multiplies tiles that pass through local memory."""

from __future__ import annotations

import math
from collections.abc import Sequence

from dfexplore.codegen.contraction import Contraction
from dfexplore.codegen.gpu import estimate
from dfexplore.codegen.gpu.builder import GpuBuilder, is_half
from dfexplore.codegen.gpu.cores import Cores, Sums
from dfexplore.codegen.gpu.map import write_map
from dfexplore.codegen.gpu.matrix import below, blocks_of, spread
from dfexplore.codegen.gpu.panels import Pool, piece_lanes
from dfexplore.codegen.gpu.results import epilogue, needed_by, write_results
from dfexplore.codegen.gpu.staging import Operand, Staging, wait_for
from dfexplore.codegen.gpu.team import BARRIER
from dfexplore.codegen.gpu.tiling import Problem, Tiling, rank
from dfexplore.codegen.kernel import Kernel, Schedule
from dfexplore.formula.expr import Bound, Call, Convert, Read, Reduce
from dfexplore.formula.index import Index
from dfexplore.fusion.frame import Frame
from dfexplore.fusion.placement import volume

BAND = 8
"""Row blocks that take their turns together, so that the columns' tiles are still in the cache."""
MIN_PADDED = 12
"""Padding fewer channels to a whole step would waste too many products."""


def write_contraction(k: GpuBuilder, wish: Schedule) -> Kernel:
    shape, target = Contraction(k), k.target
    operands = [
        (Operand(p.left, shape.m, p.depth), Operand(p.right, [shape.column], p.depth))
        for p in shape.products
    ]
    halves = all(is_half(operand.value) for pair in operands for operand in pair)
    dtype, frame = estimate.cores_for(halves, target)[0].dtype, k.frame
    left, right = max(operands, key=lambda pair: volume(pair[0].depth))
    problem = Problem(
        volume(shape.batch),
        shape.rows,
        shape.columns,
        volume(left.depth),
        halves,
        _most_live(k, shape),
        (left.feed(dtype, target, True), right.feed(dtype, target, True)),
        _finishing(frame),
        sum(tensor.nbytes for tensor in (*frame.inputs, *frame.stored)),
        left.depth[-1].extent if _pads_channels(left, dtype) else volume(left.depth),
    )
    tilings = rank(problem, target, wish)
    if not tilings or any(product.reduction.dtype != "float32" for product in shape.products):
        return write_map(k, wish)
    tiling, kind = tilings[0], tilings[0].cores

    k.summary = (
        f"Contraction: a work-group computes {tiling.rows} x {tiling.columns} results, and a "
        f"work-item {tiling.m0} x {tiling.n0}{kind.where}."
    )
    rows, columns = blocks_of(shape.rows, tiling.rows), blocks_of(shape.columns, tiling.columns)
    band = math.gcd(rows.blocks, BAND) if columns.blocks > BAND else 1
    groups = {"batch": problem.batch, "band": rows.blocks // band, "column_block": columns.blocks}
    batch, upper, column_block, lower, item = k.group_grid(
        groups | {"in_band": band}, {"item": tiling.crew.items}
    )
    blocks = (rows, upper * band + lower), (columns, column_block)
    corner = k.start("first_row", *blocks[0]), k.start("first_column", *blocks[1])
    pool, cores = Pool(k, kind.swizzles), kind(k, item, tiling.crew)
    sums: dict[Reduce, Sums] = {}
    with k.at(spread(shape.batch, batch)):
        for product, pair in zip(shape.products, operands, strict=True):
            with k.owned_by(product.owner):
                if _pads_channels(pair[0], dtype):
                    period = -(-product.depth[-1].extent // tiling.k0) * tiling.k0
                    pair = pair[0]._replace(period=period), pair[1]._replace(period=period)
                steps = -(-pair[0].matrix.extents[1] // tiling.k0)
                k.section(f"Tiles of both operands, {tiling.k0} deep, and this work-item's sums.")
                pool.clear()
                stagings = [
                    Staging(
                        k, pool, item, name, operand, (sampler.size, tiling.k0), kind.dtype,
                        min(tiling.stages, steps), (sampler, block),
                    )
                    for name, operand, (sampler, block) in zip(("left", "right"), pair, blocks, strict=True)
                ]  # fmt: skip
                sums[product.reduction] = _sum_up(k, cores, tiling, stagings, corner, steps)
                if product.stores:
                    needed = needed_by(k.frame, product.stores) or [product.reduction]
                    variables, taken = (shape.m, [shape.column]), {r: sums[r] for r in needed}
                    write_results(k, pool, cores, taken, product.stores, variables, corner)
                    if product is not shape.products[-1]:
                        k.line(BARRIER)
    schedules = list(dict.fromkeys(other.schedule for other in tilings))
    return k.finish(tiling.schedule, schedules[: estimate.ALTERNATIVES])


def _sum_up(
    k: GpuBuilder,
    cores: Cores,
    tiling: Tiling,
    stagings: Sequence[Staging],
    corner: tuple[Index, Index],
    steps: int,
) -> Sums:
    left, right = (staging.panel for staging in stagings)
    sums, copies = cores.sums("sums", left, right), left.copies
    # With four stages, tensor cores that work in the background are left one step behind.
    behind = int(cores.swizzles and copies >= 4)
    ahead = max(1, copies - 1 - behind)

    def fetch() -> None:
        with below(k, step, steps) as narrowed:
            for staging, first in zip(stagings, corner, strict=True):
                staging.fetch(first, narrowed * tiling.k0, step % copies)

    k.section("Each step loads later tiles while it multiplies earlier ones.")
    with k.loop("stage", steps + ahead, False) as step:
        if not cores.swizzles:
            fetch()
        with k.when([Bound(step, ahead, steps + ahead)]):
            cores.multiply(sums, left, right, (step + (copies - ahead)) % copies)
        if cores.swizzles:
            fetch()
        if not all(staging.is_direct for staging in stagings):
            with k.when([Bound(step, 0, steps)]):
                for staging in stagings:
                    staging.stash(step % copies)
        cores.settle(sums, behind)
        wait_for(cores, stagings, ahead - 1)
    if behind:
        cores.settle(sums)
        k.line(BARRIER)
    return sums


def _most_live(k: GpuBuilder, shape: Contraction) -> int:
    """The most products whose sums wait in registers at one time."""
    places = {product.reduction: place for place, product in enumerate(shape.products)}
    last_use = dict(places)
    for place, product in enumerate(shape.products):
        last_use |= dict.fromkeys(needed_by(k.frame, product.stores), place)
    return max(sum(places[r] <= now <= last_use[r] for r in places) for now in places.values())


def _pads_channels(left: Operand, dtype: str) -> bool:
    """Whether each step keeps to one tap of a convolution. Else each load divides to find it."""
    is_vector = left.matrix.grain(piece_lanes(dtype)).is_vector
    return len(left.depth) > 1 and left.depth[-1].extent >= MIN_PADDED and not is_vector


def _finishing(frame: Frame) -> float:
    nodes = epilogue(frame, frame.stores)
    work = sum(node.primitive.cost for node in nodes if isinstance(node, Call))
    return work + 2 * sum(isinstance(node, Read | Convert) for node in nodes)
