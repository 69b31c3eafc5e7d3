"""Fused expressions seen as a matrix, and the direction in which its memory is read best."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from dfexplore.codegen.nest import Uses
from dfexplore.codegen.sampler import Sampler
from dfexplore.codegen.source import Source
from dfexplore.formula.expr import Bound
from dfexplore.formula.index import ZERO, Index, Var, bind, counter, unflatten

SECTOR = 8
"""Elements this far apart share no memory transaction, so a longer jump costs no more."""


def spread(variables: Sequence[Var], number: Index) -> dict[Var, Index]:
    """The variables at their `number`th point."""
    return bind(variables, unflatten(number, [var.extent for var in variables]))


def blocks_of(extent: int, size: int) -> Sampler:
    """An axis in tiles. The last steps back to end at the edge; a lone one may stick out."""
    return Sampler(extent, size, "overlap" if size <= extent else "none")


class Grain(NamedTuple):
    axis: int
    """The axis along which neighbouring work-items should go: 0 or 1."""
    is_vector: bool
    """Whether whole vectors can be taken along it."""


@dataclass(frozen=True)
class Matrix:
    uses: Uses
    extents: tuple[int, int]
    bind: Callable[[Index, Index], dict[Var, Index]]
    """The frame's variables at a position."""
    gaps: tuple[int, int] | None = None
    """Of every `gaps[1]` positions along the second axis, only the first `gaps[0]` exist."""

    def grain(self, lanes: int) -> Grain:
        axis = min((1, 0), key=self._jumps)
        if (self.gaps[0] if axis and self.gaps else self.extents[axis]) % lanes:
            return Grain(axis, False)
        lane, values = self.in_vectors(axis, lanes)
        uses = self.uses.substitute(values)
        regular = all(index.stride(lane) is not None for index in uses)
        moving = [offset for offset in uses.offsets if lane in offset.free]
        aligned = [o.stride(lane) == 1 and (o - lane).alignment % lanes == 0 for o in moving]
        gathers = any(lane in offset.free for offset in uses.choices)
        return Grain(axis, regular and not gathers and 2 * sum(aligned) >= len(aligned))

    def in_vectors(self, axis: int, lanes: int) -> tuple[Var, dict[Var, Index]]:
        """A lane, and the frame's variables at that lane of any vector along an axis."""
        lane = Var("lane@grain", lanes)
        position = [counter(f"axis{n}@grain", extent) for n, extent in enumerate(self.extents)]
        position[axis] = counter("vector@grain", self.extents[axis] // lanes) * lanes + lane
        return lane, self.bind(*position)

    def inside(self, *position: Index) -> list[Bound]:
        bounds = [Bound(i, 0, extent) for i, extent in zip(position, self.extents, strict=True)]
        bounds += [Bound(position[1] % self.gaps[1], 0, self.gaps[0])] if self.gaps else []
        return [bound for bound in bounds if not bound.always]

    def _jumps(self, axis: int) -> float:
        """How far the offsets move in one step along an axis."""
        if self.extents[axis] == 1:
            return float("inf")
        position = [Var(f"axis{n}@grain", extent) for n, extent in enumerate(self.extents)]
        total = 0.0
        for offset in self.uses.substitute(self.bind(*position)).offsets:
            here = dict.fromkeys(offset.free, 0)
            jump = abs(offset.evaluate(here | {position[axis]: 1}) - offset.evaluate(here))
            # What only one axis moves, such as a bias, stays in the cache.
            total += min(jump, SECTOR) * (1 if offset.free.issuperset(position) else 0.01)
        return total


@contextmanager
def shared_tile(
    k: Source, item: Index, counts: tuple[int, int], fastest: int, unroll: int | bool = True
) -> Iterator[tuple[Index, Index, Index]]:
    """Deals the cells of a grid out to a work-group: yields the turn, and that turn's cell."""
    items, cells = item.high + 1, counts[0] * counts[1]
    with k.loop("turn", -(-cells // items), unroll) as turn:
        number = turn * items + item
        with k.when([Bound(number, 0, cells)]):
            slow, fast = number // counts[fastest], number % counts[fastest]
            yield (turn, slow, fast) if fastest else (turn, fast, slow)


@contextmanager
def below(k: Source, step: Index, stop: int) -> Iterator[Index]:
    """An `if (step < stop)`. It yields the counter with its smaller range, which drops guards."""
    with k.when([Bound(step, 0, stop)]):
        if stop == 1 or not isinstance(step, Var):
            yield ZERO
        elif step.extent == stop:
            yield step
        else:
            narrow = k.counter(k.variables[step], stop)
            if step in k.trace.coordinates:
                k.trace.coordinates[narrow] = k.trace.coordinates[step]
            yield narrow
