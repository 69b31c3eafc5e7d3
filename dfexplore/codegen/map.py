"""The map skeleton: each element of the result is computed by itself."""

from __future__ import annotations

import math

from dfexplore.codegen.builder import KernelBuilder
from dfexplore.codegen.kernel import Kernel, Schedule
from dfexplore.codegen.nest import Nest, Uses, named_extents, shared_loops
from dfexplore.codegen.sampler import Sampler, fit_lanes
from dfexplore.formula.index import Var
from dfexplore.fusion.placement import volume

ELEMENTS_PER_ITEM = 8192
"""On a CPU: enough to hide the cost of starting a work-item, and few enough to share evenly."""
GPU_WORK_GROUP = 256


def write_map(k: KernelBuilder, wish: Schedule) -> Kernel:
    frame, target = k.frame, k.target
    nest = Nest(frame.axes, Uses.of([], frame.stores))
    wanted = wish.n0 or default_lanes(k)
    along = nest.lane_loop(wanted)
    extent = 1 if along is None else along.extent
    columns = Sampler(extent, fit_lanes(wanted, extent))
    others = [var for var in nest.loops if var is not along]
    vectors = volume(others) * columns.blocks
    if target.kind == "cpu":
        turns = wish.m0 or max(1, min(ELEMENTS_PER_ITEM // columns.size, vectors // target.units))
        work_group = min(wish.work_group or 1, target.max_work_group)
    else:
        turns, work_group = (
            wish.m0 or 1,
            min(wish.work_group or GPU_WORK_GROUP, target.max_work_group),
        )
    turns = min(turns, vectors)

    # Where lanes gather from several rows, the innermost loop walks along those rows.
    walker = _gathered_along(nest, along) if target.kind == "cpu" else None
    outer = [var for var in others if var is not walker]
    extents = {**named_extents(outer), "block": columns.blocks}
    if walker is not None:
        extents["across"] = walker.extent
    k.summary = f"Map: a work-item computes up to {turns} x {columns.size} elements."
    with shared_loops(k, extents, turns, work_group) as counters, k.lanes(columns.size) as lane:
        values = dict(zip(outer, counters, strict=False))
        if walker is not None:
            values[walker] = counters[-1]
        if along is not None:
            values[along] = k.start("column", columns, counters[len(outer)]) + lane
        with k.at(nest.bind(values)):
            k.store_results()
    schedule = Schedule(turns, columns.size, None, work_group)
    return k.finish(schedule, _alternatives(schedule, k))


def default_lanes(k: KernelBuilder) -> int:
    """A whole register on a CPU; on a GPU, 16 bytes of the widest tensor that is streamed."""
    if k.target.kind == "cpu":
        return k.target.lanes
    tensors = (*k.frame.inputs, *k.frame.stored)
    most = max(tensor.size for tensor in tensors)
    widest = max(t.nbytes // t.size for t in tensors if t.size and t.size * 8 >= most)
    return min(8, max(k.target.lanes, 16 // widest))


def _gathered_along(nest: Nest, along: Var | None) -> Var | None:
    for offset in nest.uses.offsets if along is not None else ():
        if along is not None and abs(offset.stride(along) or 0) > 4:
            return next((var for var in nest.loops if offset.stride(var) == 1), None)
    return None


def _alternatives(schedule: Schedule, k: KernelBuilder) -> list[Schedule]:
    m0, n0, work_group = schedule.m0 or 1, schedule.n0 or 1, schedule.work_group
    if k.target.kind == "cpu":
        sizes = [(math.ceil(m0 * factor), n0) for factor in (4, 0.25, 16)]
        return [
            Schedule(m, n, None, 1) for m, n in (*sizes, (m0, min(16, n0 * 2)), (m0, -(-n0 // 2)))
        ]
    groups = [Schedule(m0, n0, None, size) for size in (128, 512, 64)]
    return groups + [Schedule(m, n, None, work_group) for m in (1, 2, 4) for n in (4, 8, 2, 1)]
