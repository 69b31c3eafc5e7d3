"""The map skeleton on a CPU: each element of the result is computed by itself."""

from __future__ import annotations

import math

from dfexplore.codegen.builder import KernelBuilder
from dfexplore.codegen.cpu.shares import ELEMENTS_PER_ITEM
from dfexplore.codegen.kernel import Kernel, Schedule
from dfexplore.codegen.nest import Nest, Uses, named_extents, shared_loops
from dfexplore.codegen.sampler import Sampler, fit_lanes
from dfexplore.fusion.placement import volume


def write_map(k: KernelBuilder, wish: Schedule) -> Kernel:
    frame, target = k.frame, k.target
    nest = Nest(frame.axes, Uses.of([], frame.stores))
    wanted = wish.n0 or target.lanes
    along = nest.lane_loop(wanted)
    extent = 1 if along is None else along.extent
    columns = Sampler(extent, fit_lanes(wanted, extent))
    others = [var for var in nest.loops if var is not along]
    vectors = volume(others) * columns.blocks
    turns = wish.m0 or max(1, min(ELEMENTS_PER_ITEM // columns.size, vectors // target.units))
    work_group = min(wish.work_group or 1, target.max_work_group)
    turns = min(turns, vectors)

    # Where lanes gather from several rows, the innermost loop walks along those rows.
    walker = nest.gathered_along(along)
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
    return k.finish(schedule, _alternatives(turns, columns.size))


def _alternatives(m0: int, n0: int) -> list[Schedule]:
    sizes = [(math.ceil(m0 * factor), n0) for factor in (4, 0.25, 16)]
    return [Schedule(m, n, None, 1) for m, n in (*sizes, (m0, min(16, n0 * 2)), (m0, -(-n0 // 2)))]
