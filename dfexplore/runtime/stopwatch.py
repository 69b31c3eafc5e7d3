"""Times single kernels by events, apart from any program."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from dfexplore.runtime import builds, progress
from dfexplore.runtime.manifest import Launch
from dfexplore.runtime.session import Region, Session
from dfexplore.runtime.timings import Timing

MIN_ROUNDS, MAX_ROUNDS = 5, 1000

Entrant = tuple[Launch, Mapping[int, np.ndarray]]
"""A launch, and the values of the arguments that it reads."""


def race(session: Session, entrants: Sequence[Entrant], seconds: float) -> list[Timing]:
    """Times kernels in turns, for about this long in all."""
    with session.reporting():
        kernels = builds.build(session, [launch for launch, _ in entrants])
        regions = []
        for kernel, (launch, operands) in zip(kernels, entrants, strict=True):
            for at, slot in enumerate(launch.arguments):
                regions.append(Region(session, slot.nbytes))
                regions[-1].write(0, operands.get(at, np.zeros(slot.nbytes, np.uint8)))
                kernel.set_arg(at, regions[-1].part(0, slot.nbytes))
        samples: list[list[float]] = [[] for _ in entrants]
        for _ in rounds(None, seconds):
            for kernel, (launch, _), own in zip(kernels, entrants, samples, strict=True):
                own.append(span(session.launch(kernel, launch.window, timed=True)))
    return [Timing(tuple(own[1:])) for own in samples]


def rounds(stage: str | None, seconds: float) -> Iterator[None]:
    """Turns of a loop that lasts about this long. Very slow work gets as few as two."""
    start = reported = time.perf_counter()
    for count in range(1, MAX_ROUNDS + 1):
        yield
        now = time.perf_counter()
        enough = count >= MIN_ROUNDS or (count > 1 and now - start > max(10 * seconds, 1))
        if enough and now - start >= seconds:
            return
        if stage and now - reported > 0.1:
            reported = now
            progress.report(stage, min(now - start, seconds), seconds)


def span(event: Any) -> float:
    """The seconds that a finished command took on the device."""
    return (event.profile.end - event.profile.start) * 1e-9
