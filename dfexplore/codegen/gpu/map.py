"""The map skeleton on a GPU: neighbouring work-items take neighbouring, aligned vectors."""

from __future__ import annotations

import math

from dfexplore.codegen.builder import KernelBuilder
from dfexplore.codegen.gpu.matrix import below, spread
from dfexplore.codegen.kernel import Kernel, Schedule
from dfexplore.codegen.nest import Nest, Uses, named_extents
from dfexplore.codegen.sampler import Sampler, fit_lanes
from dfexplore.formula.expr import Bound, Reduce
from dfexplore.formula.index import Index, Var, counter
from dfexplore.fusion.placement import volume

WORK_GROUP = 128
ITEMS_PER_UNIT = 2048
"""Work-items take several rows only while this many remain for each compute unit."""
USUAL_ROWS, MAX_ROWS = 4, 16
PATCH = (16, 4)
"""In a transpose, the work-items that go side by side along the reads, and along the stores."""


def vector_lanes(k: KernelBuilder) -> int:
    """16 bytes of the widest tensor that is streamed."""
    tensors = (*k.frame.inputs, *k.frame.stored)
    most = max(tensor.size for tensor in tensors)
    widest = max(t.nbytes // t.size for t in tensors if t.size and t.size * 8 >= most)
    return min(8, max(k.target.lanes, 16 // widest))


def write_map(k: KernelBuilder, wish: Schedule) -> Kernel:
    nest, target = Nest(k.frame.axes, Uses.of([], k.frame.stores)), k.target
    count, work_group = (
        volume(nest.loops),
        min(wish.work_group or WORK_GROUP, target.max_work_group),
    )
    # A window's taps would crowd the registers with wider vectors.
    has_window = any(isinstance(node, Reduce) for node in k.frame.nodes)
    lanes = wanted = fit_lanes(wish.n0 or (4 if has_window else vector_lanes(k)), count)
    along, turns = nest.lane_loop(4), 1
    if along is None or (along.extent % wanted and _is_flat(nest, wanted)):
        _write_flat(k, nest, lanes, work_group)
    else:
        # Vectors that divide their axis stay aligned; more rows make up for narrow ones.
        lanes = math.gcd(wanted, along.extent)
        if (walker := nest.gathered_along(along)) is not None:
            _write_patches(k, nest, along, walker, lanes, work_group)
        else:
            usual = USUAL_ROWS if has_window or nest.uses.subjects else wanted // lanes
            usual = min(usual, USUAL_ROWS, count // (lanes * target.units * ITEMS_PER_UNIT))
            write = _write_rows if len(nest.loops) > 1 else _write_folded
            turns = write(k, nest, along, min(wish.m0 or usual or 1, MAX_ROWS), lanes, work_group)
    k.summary = f"Map: a work-item computes up to {turns} x {lanes} elements."
    others = [Schedule(m0, n0, None, work_group) for n0 in (lanes, 4, 2) for m0 in (1, 2, 4, 8)]
    others[4:4] = [Schedule(turns, lanes, None, size) for size in (256, 512, 64)]
    return k.finish(Schedule(turns, lanes, None, work_group), others)


def _is_flat(nest: Nest, lanes: int) -> bool:
    """Whether vectors can run on from one row into the next, in all tensors but broadcast ones."""
    lane = Var("lane@flat", lanes)
    values = spread(nest.loops, counter("vector@flat", volume(nest.loops) // lanes) * lanes + lane)
    whole = [offset for offset in nest.uses.offsets if offset.free.issuperset(nest.loops)]
    return not nest.uses.subjects and all(o.substitute(values).stride(lane) == 1 for o in whole)


def _write_flat(k: KernelBuilder, nest: Nest, lanes: int, work_group: int) -> None:
    vectors, rest = divmod(volume(nest.loops), lanes)
    (number,) = k.grid(work_group, vector=vectors + rest)
    with below(k, number, vectors) as vector, k.lanes(lanes) as lane:
        with k.at(nest.bind(spread(nest.loops, vector * lanes + lane))):
            k.store_results()
    if rest:
        k.section("The last elements fill no vector.")
        with k.when([Bound(number, vectors, vectors + rest)]):
            element = k.let("element", (number - vectors).clamp(low=0) + vectors * lanes)
            with k.at(nest.bind(spread(nest.loops, element))):
                k.store_results()


def _write_rows(
    k: KernelBuilder, nest: Nest, along: Var, turns: int, lanes: int, work_group: int
) -> int:
    """A work-item takes the same vector of consecutive rows, which share loads and indices."""
    outer = [var for var in nest.loops if var is not along]
    shifting = [var for var in outer if any(var in index.free for index in nest.uses.subjects)]
    stepping = shifting[0] if shifting else outer[-1]
    strips, extents = Sampler(stepping.extent, min(turns, stepping.extent)), named_extents(outer)
    extents[list(extents)[outer.index(stepping)]] = strips.blocks
    *counters, block = k.grid(work_group, **extents, block=along.extent // lanes)
    values = dict(zip(outer, counters, strict=True))
    first = k.start("first_row", strips, values[stepping])
    with k.loop("turn", strips.size, True) as turn:
        _store_vector(k, nest, values | {stepping: first + turn}, along, block, lanes)
    return strips.size


def _write_folded(
    k: KernelBuilder, nest: Nest, along: Var, turns: int, lanes: int, work_group: int
) -> int:
    """One long row is folded into `turns`, so that each turn still reads neighbours."""
    blocks = along.extent // lanes
    folds = Sampler(blocks, -(-blocks // turns))
    (block,) = k.grid(work_group, block=folds.size)
    with k.loop("turn", folds.blocks, True) as turn:
        _store_vector(k, nest, {}, along, folds.element(turn, block), lanes)
    return folds.blocks


def _write_patches(
    k: KernelBuilder, nest: Nest, along: Var, walker: Var, lanes: int, work_group: int
) -> None:
    """A transpose: neighbours form a patch, which is whole sectors to both reads and stores."""
    outer = [var for var in nest.loops if var not in (along, walker)]
    extents = walker.extent, along.extent // lanes
    down, across = (Sampler(n, min(n, side)) for n, side in zip(extents, PATCH, strict=True))
    patches = {**named_extents(outer), "patch_down": down.blocks, "patch_across": across.blocks}
    *counters, patch_down, patch_across, row, column = k.grid(
        work_group, **patches, down=down.size, across=across.size
    )
    values = dict(zip(outer, counters, strict=True)) | {walker: down.element(patch_down, row)}
    _store_vector(k, nest, values, along, across.element(patch_across, column), lanes)


def _store_vector(
    k: KernelBuilder, nest: Nest, values: dict[Var, Index], along: Var, block: Index, lanes: int
) -> None:
    column = k.let("column", block * lanes)
    with k.lanes(lanes) as lane, k.at(nest.bind(values | {along: column + lane})):
        k.store_results()
