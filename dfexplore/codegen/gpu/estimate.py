"""A rough model of a compute unit, by which tilings are ranked. Times are in its cycles.

The figures are fitted to 2,400 timed tilings of 80 kernels on Hopper, where the first choice
was 5% slower than the best of those tried, on average. They are for ranking, not forecasts.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable
from typing import NamedTuple, Protocol, TypeVar

from dfexplore import dtypes
from dfexplore.codegen.gpu import ptx
from dfexplore.codegen.gpu.cores import UNROLLED, Cores, Crew, TensorCores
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

LATENCY = 1060
"""From a load's start to its data."""
CACHE_BYTES, MEMORY_BYTES = 145, 22
"""What reaches a unit in one cycle."""
TENSOR_RATES = {TensorCores: (2030, 1.85), WarpGroups: (2740, 0.16)}
"""Multiply-adds in a cycle, and the cycles for reading a 16 x 8 block of an operand."""
OVERLAP = 1.65
"""A power mean's exponent. With 1 a unit's parts would take turns; with infinity, never."""
LAUNCH, BARRIER, PER_SLICE = 83, 66, 180
"""What starting a group, passing a barrier alone and adding one slice's sums cost."""
STEP_INSTRUCTIONS, GROUP_INSTRUCTIONS, RESULT_INSTRUCTIONS = 29, 75, 8
"""A work-item's overheads."""


class Scheduled(Protocol):
    @property
    def schedule(self) -> Schedule: ...


T = TypeVar("T", bound=Scheduled)


class Work(NamedTuple):
    """What a work-group does in one step, as the cycles of each part of its unit."""

    products: float = 0
    instructions: float = 0
    reads: float = 0
    """Of local memory."""
    loads: float = 0

    def __add__(self, other: Work) -> Work:  # type: ignore[override]
        return Work(*map(operator.add, self, other))


def multiplying(cores: type[Cores], crew: Crew, m0: int, n0: int, depth: int) -> Work:
    turns = depth * crew.down * crew.across
    if cores in TENSOR_RATES:
        rate, block = TENSOR_RATES[cores]
        blocks = m0 * (2 + n0 / 8) if cores is WarpGroups else 2 * m0 + n0
        return Work(turns * m0 * n0 / rate, 0, turns / (16 * ptx.WARP) * blocks * block)
    reads = sum(count / math.gcd(count, 4) for count in (m0, n0))
    # Slices within one warp share no reads.
    reads *= 1 + 1.5 * max(0, math.log2(ptx.WARP / (crew.down * crew.across)))
    return Work(0, turns * 1.03 * (m0 * n0 + reads) / ISSUE, turns * reads / ptx.WARP)


def staging(feed: Feed, dtype: str, breadth: int, depth: int, extent: int) -> Work:
    line = depth * dtypes.ITEM_BYTES[dtype]
    # Each line along the depth wastes a part of a transaction.
    loaded = min(breadth, extent) * (line + 42 * feed.along_depth)
    instructions = 1.6 * breadth * depth * feed.instructions
    return Work(0, instructions / ISSUE, breadth * line / 128, loaded / CACHE_BYTES)


def registers(cores: type[Cores], sums: int, held: float) -> float:
    """What a work-item is likely to take for its sums, and for tiles that are on their way."""
    return (1.0 if cores is WarpGroups else 1.32) * sums + 0.9 * held + 36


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
    takes_turns: bool = False
    """Whether its products and its other instructions wait for each other."""


def cycles(group: Group, count: int, target: Target, traffic: int = 0) -> float:
    """The time of the busiest unit, for `count` groups that move at least `traffic` bytes."""
    limit, items = register_limit(group.items, target), max(group.items, ptx.WARP)
    busy, alone = _times(group, spills=1 + 3.7 * max(0, group.registers / limit - 1))
    resident = min(
        int(UNIT_REGISTERS / (min(limit, group.registers) * items)),
        UNIT_ITEMS // max(items, 2 * ptx.WARP),
        UNIT_LOCAL_BYTES.get(target.nvidia, 2 * target.local_bytes) // (group.local_bytes + 1024),
    )
    waves, rest = divmod(-(-count // target.units), together := max(1, resident))
    time = waves * _wave(together, busy, alone) + _wave(rest, busy, alone)
    return _overlapped(time, traffic / (MEMORY_BYTES * target.units), power=1.4)


def _times(group: Group, spills: float) -> tuple[float, float]:
    """How long a group keeps its unit busy, and how long it takes by itself."""
    work, turns = group.work, group.items / ISSUE
    # The more warps meet at a barrier, the longer the first waits for the last.
    instructions = spills * work.instructions + (STEP_INSTRUCTIONS + 10 * turns) * turns
    finish = (GROUP_INSTRUCTIONS + group.finish) * turns
    step = _overlapped(work.products, instructions, work.reads, work.loads)
    busy = LAUNCH + group.steps * step + finish
    # By itself, it leaves schedulers empty, and waits for its code, its loads and its barriers.
    slowness = max(1, 1.36 / turns)
    arithmetic = work.products / min(1, turns), instructions * slowness
    power = 1 if group.takes_turns else OVERLAP
    step = _overlapped(_overlapped(*arithmetic, power=power), work.reads, work.loads)
    step = _overlapped(step + BARRIER, group.waits * LATENCY)
    start = 1.25 * LATENCY + 0.9 * min(UNROLLED, work.instructions / turns)
    return busy, start + group.steps * step + finish * slowness + PER_SLICE * group.slices


def _wave(groups: int, busy: float, alone: float) -> float:
    """The time of groups that share a unit. It idles only while all of them wait."""
    waiting = max(0, alone - busy)
    return groups and groups * busy + waiting * (waiting / alone) ** (0.8 * (groups - 1))


def _overlapped(*times: float, power: float = OVERLAP) -> float:
    """The time of things that go on at once: the longest, and more as others come near it."""
    return sum([time**power for time in times]) ** (1 / power)


def cores_for(halves: bool, target: Target) -> list[type[Cores]]:
    if not halves or not ptx.has_tile_operations(target):
        return [Cores]
    return [TensorCores, WarpGroups] if ptx.has_warp_groups(target) else [TensorCores]


def distance(schedule: Schedule, wish: Schedule) -> float:
    """How far a schedule is from what was asked for."""
    pairs = zip(vars(schedule).values(), vars(wish).values(), strict=True)
    return round(sum(abs(math.log2(got / wanted)) for got, wanted in pairs if got and wanted), 6)


def best(
    candidates: Iterable[T], time: Callable[[T], float], wish: Schedule, count: int, near: int = 1
) -> list[T]:
    """The `near` candidates that are nearest to the wish, and then the `count` fastest."""
    ranked = sorted(candidates, key=time)
    nearest = (
        ranked if wish == Schedule() else sorted(ranked, key=lambda c: distance(c.schedule, wish))
    )
    return list(dict.fromkeys(nearest[:near] + ranked[:count]))


def with_wish(usual: Iterable[int], wanted: int | None, unit: int, most: int) -> list[int]:
    """The usual sizes and the wished one, as a multiple of `unit`."""
    return sorted({*usual, *([min(most, -(-wanted // unit) * unit)] if wanted else [])})
