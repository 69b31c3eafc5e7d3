"""What a guard's bounds mean for a vector, whose lanes may fall on both sides of them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from dfexplore.formula.expr import Bound
from dfexplore.formula.index import ZERO, Var


def splits(bounds: Iterable[Bound], lane: Var | None) -> bool:
    """Whether some lanes of a vector may be inside the bounds and others outside."""
    for subject, start, stop in bounds:
        if lane is not None and lane in subject.free:
            first = subject - lane
            edges = [edge for edge in (start, stop) if subject.low < edge <= subject.high]
            if lane in first.free or any((first - edge).alignment % lane.extent for edge in edges):
                return True
    return False


def at_lane(bounds: Iterable[Bound], lane: Var | None, number: int = 0) -> list[Bound]:
    values = {} if lane is None else {lane: ZERO + number}
    return [bound._replace(subject=bound.subject.substitute(values)) for bound in bounds]


def for_all_lanes(bounds: Sequence[Bound], lane: Var | None) -> list[Bound] | None:
    """Scalar bounds under which every lane is inside; None if there are none."""
    if lane is None or not splits(bounds, lane):
        return at_lane(bounds, lane)
    if None in (bound.subject.stride(lane) for bound in bounds):
        return None
    ends = dict.fromkeys(at_lane(bounds, lane) + at_lane(bounds, lane, lane.extent - 1))
    return None if any(bound.never for bound in ends) else list(ends)


def opposite(bounds: Sequence[Bound]) -> list[Bound]:
    """What holds where the bounds fail, if one bound can say it."""
    if len(bounds) != 1 or bounds[0].subject.low < bounds[0].start:
        return []
    subject, _, stop = bounds[0]
    return [Bound(subject, stop, subject.high + 1)]
