"""A rough model of a compute unit, by which tilings are ranked. Times are in its cycles.

The rates are fitted to timings of an H100. Other GPUs differ mostly in scale, which leaves
the order alone.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

from dfexplore import dtypes
from dfexplore.codegen.gpu import ptx
from dfexplore.codegen.gpu.cores import Cores, Crew, TensorCores
from dfexplore.codegen.gpu.staging import Feed
from dfexplore.codegen.gpu.warp_groups import WarpGroups
from dfexplore.codegen.kernel import Schedule
from dfexplore.targets import Target

UNIT_REGISTERS = 64 << 10
UNIT_ITEMS = 2048
UNIT_LOCAL_BYTES = {80: 164 << 10, 90: 228 << 10, 100: 228 << 10}
"""By compute capability. Elsewhere, a unit is taken to hold two work-groups' worth."""
ALTERNATIVES = 12
"""The runners-up that tuning tries."""
ISSUE = 128
"""Work-items that start an instruction in each cycle."""

P = dict(
    mma=1.51e03,
    wgmma=4.34e03,
    read=0.32,
    mma_read=1.47,
    wgmma_read=0.278,
    cache=69.2,
    line=35.8,
    step=29.8,
    stage=1.67,
    held=1.07,
    finish=6.76,
    start=79.5,
    latency=1.07e03,
    barrier=47.3,
    lone=1.69,
    launch=93.3,
    regs=1.45,
    regs0=32.6,
    tregs=1.36,
    spill=2.04,
    mix=2,
    blend=1.92,
    ends=1.25,
    memory=19,
    score=15.4,
    rescale=8.54,
    aregs=4.15,
    wg=60,
    lds=1.33,
    narrow=0.678,
    collect=80.8,
    code=1,
    port=113,
    rate=0.813,
    fscore=15.8,
    ahead=0.822,
)


class Work(NamedTuple):
    """What a work-group does in one step, as the cycles of each part of its unit."""

    products: float = 0
    instructions: float = 0
    reads: float = 0
    """Of local memory."""
    loads: float = 0

    def __add__(self, other: Work) -> Work:  # type: ignore[override]
        return Work(*(a + b for a, b in zip(self, other, strict=True)))


def multiplying(cores: type[Cores], crew: Crew, m0: int, n0: int, depth: int) -> Work:
    turns = depth * crew.down * crew.across
    if cores is WarpGroups:
        return Work(
            turns * m0 * n0 / P["wgmma"], 0, turns * m0 * (2 + n0 / 8) * P["wgmma_read"] / 512
        )
    if cores is TensorCores:
        return Work(turns * m0 * n0 / P["mma"], 0, turns * (2 * m0 + n0) * P["mma_read"] / 512)
    reads = sum(count / math.gcd(count, 4) for count in (m0, n0))
    # Slices within one warp share no reads.
    reads *= 1 + P["narrow"] * max(0, math.log2(ptx.WARP / (crew.down * crew.across)))
    return Work(
        0, turns * (m0 * n0 * P["rate"] + P["lds"] * reads) / ISSUE, turns * reads * P["read"] / 8
    )


def staging(feed: Feed, dtype: str, breadth: int, depth: int, extent: int) -> Work:
    line = depth * dtypes.ITEM_BYTES[dtype]
    # A line shorter than a transaction wastes the rest of it.
    loaded = min(breadth, extent) * (line + P["line"] * feed.along_depth)
    return Work(
        0,
        breadth * depth * feed.instructions * P["stage"] / ISSUE,
        breadth * line / 128,
        loaded / P["cache"],
    )


def registers(cores: type[Cores], sums: int, held: float) -> float:
    """What a work-item is likely to take for its sums, and for tiles that are on their way."""
    return sums * (P["regs"] if cores is Cores else P["tregs"]) + held * P["held"] + P["regs0"]


def register_limit(items: int, target: Target) -> int:
    """The most that a work-item can have. Each scheduler holds whole warps."""
    return min(target.registers, UNIT_REGISTERS // (-(-items // ISSUE) * ISSUE))


class Group(NamedTuple):
    """A work-group's needs."""

    items: int
    registers: float
    local_bytes: int
    steps: int
    work: Work
    waits: float
    """In each step, as a share of the time that a load takes."""
    finish: float
    """A work-item's instructions after the last step."""
    slices: int = 1


def cycles(group: Group, count: int, target: Target, traffic: int = 0) -> float:
    """The time of the busiest unit, for `count` groups that move at least `traffic` bytes."""
    items, work = group.items, group.work
    limit = register_limit(items, target)
    spills = 1 + P["spill"] * max(0, group.registers / limit - 1)
    instructions = spills * work.instructions + P["step"] * items / ISSUE
    step = _overlapped(P["mix"], work.products, instructions, work.reads, work.loads)
    finish = (P["start"] + group.finish) * items / ISSUE
    busy = group.steps * step + finish + P["launch"]
    # By itself, a group leaves schedulers empty, and waits for its loads and barriers.
    lone = max(1, P["lone"] * ISSUE / items)
    products, loads = work.products * max(1, ISSUE / items), work.loads * P["cache"] / P["port"]
    step = _overlapped(P["mix"], products, instructions * lone, work.reads, loads)
    step = _overlapped(P["mix"], step + P["barrier"], group.waits * P["latency"])
    first = (
        P["ends"] * P["latency"]
        + P["ahead"] * loads
        + P["code"] * min(4096, work.instructions * ISSUE / items)
    )
    alone = first + group.steps * step + finish * lone + P["collect"] * group.slices
    resident = min(
        UNIT_REGISTERS // (min(limit, group.registers) * max(items, ptx.WARP)),
        UNIT_ITEMS // max(items, 2 * ptx.WARP),
        UNIT_LOCAL_BYTES.get(target.nvidia, 2 * target.local_bytes) // (group.local_bytes + 1024),
    )
    turns = -(-count // target.units)
    waves = -(-turns // max(1, resident))
    return _overlapped(
        P["blend"], turns * busy, waves * alone, traffic / (P["memory"] * target.units)
    )


def _overlapped(power: float, *times: float) -> float:
    """The time of things that go on at once: the longest, and more as others come near it."""
    return sum(time**power for time in times) ** (1 / power)


def cores_for(halves: bool, target: Target) -> list[type[Cores]]:
    if not halves or not ptx.has_tile_operations(target):
        return [Cores]
    return [TensorCores, WarpGroups] if ptx.has_warp_groups(target) else [TensorCores]


def distance(schedule: Schedule, wish: Schedule) -> float:
    """How far a schedule is from what was asked for."""
    pairs = zip(vars(schedule).values(), vars(wish).values(), strict=True)
    return round(sum(abs(math.log2(got / wanted)) for got, wanted in pairs if got and wanted), 6)


def with_wish(usual: Iterable[int], wanted: int | None, unit: int, most: int) -> list[int]:
    """The usual sizes and the wished one, as a multiple of `unit`."""
    return sorted({*usual, *([min(most, -(-wanted // unit) * unit)] if wanted else [])})
