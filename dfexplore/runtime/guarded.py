"""Runs one kernel on poisoned buffers between guard zones, to see what it really wrote."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from dfexplore.display import plural
from dfexplore.runtime import builds, progress
from dfexplore.runtime.findings import Fault
from dfexplore.runtime.manifest import Launch, Slot
from dfexplore.runtime.session import PAGE, Region, Session, as_bytes

GUARD_BYTES = 16 * PAGE
READ_POISON = 0xFF
"""Around what a kernel reads. It is NaN, so that a stray read spoils the result."""
WRITE_POISONS = (0xFE, 0x7D)
"""In and around what it writes. An element that keeps both, in two runs, was not written."""


class Outcome(NamedTuple):
    """By the places of the written arguments."""

    results: dict[int, np.ndarray]
    unwritten: dict[int, np.ndarray]
    faults: list[Fault]


def run_guarded(
    session: Session, launch: Launch, operands: Mapping[int, np.ndarray], twice: bool = True
) -> Outcome:
    """Runs a kernel on the values of the arguments that it reads, given by place."""
    with session.reporting():
        (kernel,) = builds.build(session, [launch])
        outcome = _attempt(session, launch, kernel, operands, WRITE_POISONS[0])
        if twice and not outcome.faults and any(mask.any() for mask in outcome.unwritten.values()):
            again = _attempt(session, launch, kernel, operands, WRITE_POISONS[1])
            unwritten = {at: mask & again.unwritten[at] for at, mask in outcome.unwritten.items()}
            return Outcome(outcome.results, unwritten, again.faults)
    return outcome


def _attempt(
    session: Session, launch: Launch, kernel: Any, operands: Mapping[int, np.ndarray], poison: int
) -> Outcome:
    fills = [poison if at in launch.written else READ_POISON for at in range(kernel.num_args)]
    regions = [Region(session, slot.nbytes + 2 * GUARD_BYTES) for slot in launch.arguments]
    for at, (slot, region) in enumerate(zip(launch.arguments, regions, strict=True)):
        image = np.full(region.size, fills[at], np.uint8)
        if at not in launch.written:
            image[GUARD_BYTES:-GUARD_BYTES] = as_bytes(operands[at]) if at in operands else 0
        region.write(0, image)
        kernel.set_arg(at, region.part(GUARD_BYTES, slot.nbytes))
    if not launch.is_empty:
        with progress.watched(launch.index, launch.time_limit):
            session.launch(kernel, launch.window)

    outcome = Outcome({}, {}, [])
    for at, (slot, region) in enumerate(zip(launch.arguments, regions, strict=True)):
        image = region.read()
        inner = image[GUARD_BYTES:-GUARD_BYTES]
        problems = _trespasses(slot, image, fills[at])
        if slot.role == "status":
            launch.require_clear(inner.view(slot.dtype))
        elif at in launch.written:
            bits = inner.view(f"u{np.dtype(slot.dtype).itemsize}").reshape(slot.shape)
            outcome.results[at] = bits.view(slot.dtype)
            outcome.unwritten[at] = bits == np.full(8, poison, np.uint8).view(bits.dtype)[0]
        elif not np.array_equal(inner, as_bytes(operands[at])):
            problems.append(f"it wrote into `{slot.name}`, which it should only read.")
        outcome.faults.extend(Fault("stray write", launch.index, text) for text in problems)
    return outcome


def _trespasses(slot: Slot, image: np.ndarray, fill: int) -> list[str]:
    """What was written in the guard zones, in words."""
    item, problems = np.dtype(slot.dtype).itemsize, []
    for side, zone, start in (
        ("before the start", image[:GUARD_BYTES], -GUARD_BYTES),
        ("past the end", image[-GUARD_BYTES:], slot.nbytes),
    ):
        offsets = np.unique((np.flatnonzero(zone != fill) + start) // item)
        if offsets.size:
            problems.append(
                f"it wrote {plural(offsets.size, 'element')} {side} of `{slot.name}` {slot.shape}, "
                f"from offset {offsets[0]:,}."
            )
    return problems
