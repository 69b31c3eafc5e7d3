"""The map skeleton on a GPU: neighbouring work-items take neighbouring, aligned vectors."""

from __future__ import annotations

import math

from dfexplore.codegen.builder import KernelBuilder
from dfexplore.codegen.gpu.matrix import below, spread
from dfexplore.codegen.kernel import Kernel, Schedule
from dfexplore.codegen.nest import Nest, Uses, named_extents
from dfexplore.codegen.sampler import Sampler, fit_lanes
from dfexplore.formula.expr import Bound, Reduce
from dfexplore.formula.index import ZERO, Index, Var, counter
from dfexplore.fusion.placement import volume

WORK_GROUP = 128
ITEMS_PER_UNIT = 2048
"""Work-items take several rows only while this many remain for each compute unit."""
MAX_ROWS = 16
PATCH = (16, 4)
"""In a transpose, the work-items that go side by side along the reads, and along the stores."""


def vector_lanes(k: KernelBuilder) -> int:
    """16 bytes of the widest tensor that is streamed."""
    tensors = (*k.frame.inputs, *k.frame.stored)
    most = max(tensor.size for tensor in tensors)
    widest = max(t.nbytes // t.size for t in tensors if t.size and t.size * 8 >= most)
    return min(8, max(k.target.lanes, 16 // widest))


def write_map(k: KernelBuilder, wish: Schedule) -> Kernel:
    nest = Nest(k.frame.axes, Uses.of([], k.frame.stores))
    count, work_group = (
        volume(nest.loops),
        min(wish.work_group or WORK_GROUP, k.target.max_work_group),
    )
    # A window's taps would crowd the registers with wider vectors.
    has_window = any(isinstance(node, Reduce) for node in k.frame.nodes)
    wanted = fit_lanes(wish.n0 or (4 if has_window else vector_lanes(k)), count)
    along = nest.lane_loop(4)
    if along is None or (along.extent % wanted and _is_flat(nest, wanted)):
        turns, lanes = 1, wanted
        _write_flat(k, nest, lanes, work_group)
    else:
        # Vectors that divide their axis stay aligned; more rows make up for narrow ones.
        lanes = math.gcd(wanted, along.extent)
        shares_work = has_window or bool(nest.uses.subjects)
        usual = min(4, wanted // lanes * (4 if shares_work else 1))
        usual = max(1, min(usual, count // (lanes * k.target.units * ITEMS_PER_UNIT)))
        turns = _write_rows(k, nest, along, min(wish.m0 or usual, MAX_ROWS), lanes, work_group)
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
    blocks, outer = along.extent // lanes, [var for var in nest.loops if var is not along]
    values: dict[Var, Index] = {}
    if (walker := nest.gathered_along(along)) is not None:
        outer.remove(walker)
        down, across = (
            Sampler(n, min(n, side)) for n, side in zip((walker.extent, blocks), PATCH, strict=True)
        )
        *counters, patch_down, patch_across, row, column = k.grid(
            work_group, **named_extents(outer), patch_down=down.blocks, patch_across=across.blocks,
            down=down.size, across=across.size,
        )  # fmt: skip
        values[walker], block = down.element(patch_down, row), across.element(patch_across, column)
        stepping, strips, strip = None, Sampler(1, 1), ZERO
    else:
        shifting = [var for var in outer if any(var in index.free for index in nest.uses.subjects)]
        stepping = next(iter(shifting[:1] + outer[-1:]), None)
        outer = [var for var in outer if var is not stepping]
        extent = blocks if stepping is None else stepping.extent
        strips = Sampler(extent, min(turns, extent))
        if stepping is None:
            # One long row is folded, so that each turn still reads neighbours.
            folds = Sampler(blocks, strips.blocks)
            strips, counters, strip = Sampler(folds.blocks, folds.blocks), [], ZERO
            (block,) = k.grid(work_group, block=folds.size)
        else:
            loops = [var for var in nest.loops if var is not along]
            extents, place = named_extents(loops), loops.index(stepping)
            extents[list(extents)[place]] = strips.blocks
            *counters, block = k.grid(work_group, **extents, block=blocks)
            strip = counters.pop(place)
    first = k.start("first_row", strips, strip)
    with k.loop("turn", strips.size, True) as turn, k.lanes(lanes) as lane:
        if stepping is not None:
            values[stepping] = first + turn
        elif walker is None:
            block = folds.element(turn, block)
        values[along] = k.let("column", block * lanes) + lane
        with k.at(nest.bind(values | dict(zip(outer, counters, strict=True)))):
            k.store_results()
    return strips.size
