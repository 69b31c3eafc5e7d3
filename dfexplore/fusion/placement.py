"""Finds, for each tensor of a group, the element that belongs to each point of the loop nest."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache

from dfexplore.formula.expr import Bound, Loop, Read
from dfexplore.formula.index import (
    ZERO,
    Index,
    Position,
    Var,
    bind,
    digit,
    flatten,
    step_number,
    unflatten,
)
from dfexplore.formula.tensor import Formula, Tensor


def volume(variables: Iterable[Var]) -> int:
    """How many points some loop variables span."""
    return math.prod(var.extent for var in variables)


def variables_of(position: Iterable[Index]) -> tuple[Var, ...]:
    return tuple(index for index in position if isinstance(index, Var))


def free_in(position: Iterable[Index]) -> frozenset[Var]:
    return frozenset().union(*(index.free for index in position))


def formula_of(step: Tensor) -> Formula:
    assert step.formula is not None
    return step.formula


def in_step(targets: Sequence[Var], sources: Sequence[Var]) -> dict[Var, Index]:
    """Runs `targets` through their values as `sources` run through theirs."""
    offset = step_number({var: var for var in sources})
    return bind(targets, unflatten(offset, [var.extent for var in targets]))


def anchor_loop(step: Tensor) -> Loop | None:
    """The loop that a kernel must be built around to compute this step, if any."""
    loop = formula_of(step).loop
    return None if loop is Loop.WINDOW else loop


@lru_cache(maxsize=1 << 12)
def _counts_through(offset: Index, size: int) -> bool:
    """Whether an offset takes each value below `size` once, as its variables count."""
    covered = 1
    for atom, step in reversed(offset.terms):
        if not isinstance(atom, Var) or step != covered:
            return False
        covered *= atom.extent
    return offset.constant == 0 and covered == size


def covers(read: Read) -> bool:
    """Whether a formula reads every element of the tensor, in whatever order."""
    return _counts_through(read.offset, read.tensor.size)


class Placement:
    """Spreads positions from one tensor of a group to the others, along reads that cover."""

    def __init__(
        self,
        steps: Sequence[Tensor],
        anchors: Collection[Tensor],
        axes: Sequence[Var],
        columns: Sequence[Var],
    ) -> None:
        self.anchors = anchors
        """The steps whose reductions the kernel is built around."""
        self.steps, self.axes, self.columns = steps, tuple(axes), tuple(columns)
        self.positions: dict[Tensor, Position] = {}
        self.windows: dict[Tensor, tuple[Bound, ...]] = {}
        """For slices and what follows them, the points at which their positions are valid."""
        self.after_anchor: set[Tensor] = set()
        """The steps that follow from a reduction, and so cannot be computed just anywhere."""
        for step in steps:
            reads = formula_of(step).reads
            if step in anchors or any(read.tensor in self.after_anchor for read in reads):
                self.after_anchor.add(step)

    def spread(self, seeds: Iterable[Tensor]) -> None:
        self.positions.update({seed: formula_of(seed).axes for seed in seeds})
        placed = 0
        while placed < len(self.positions):
            placed = len(self.positions)
            for step in reversed(self.steps):
                if step in self.positions and step not in self.windows:
                    self._place_operands(step)
            for step in self.steps:
                if step not in self.positions:
                    self._place_result(step)

    def loop_values(self, step: Tensor) -> dict[Var, Index]:
        """A reduction's own counters, as the kernel's columns, where it runs along those."""
        reduction = formula_of(step).reduction
        if reduction is None or not self.columns or reduction.length != volume(self.columns):
            return {}
        is_shared = reduction.loop is Loop.ROW or reduction.variables == self.columns
        return in_step(reduction.variables, self.columns) if is_shared else {}

    def exact(self, tensor: Tensor) -> Position | None:
        """A tensor's position, if that passes over each element exactly once."""
        position = None if tensor in self.windows else self.positions.get(tensor)
        return (
            position if position is not None and volume(free_in(position)) == tensor.size else None
        )

    def somewhere(self, tensor: Tensor) -> tuple[Position, tuple[Bound, ...]] | None:
        """A position for a tensor that no read ties to the loops, and where it is valid."""
        extents = [extent for extent in tensor.shape if extent > 1]
        for variables in (self.axes, self.axes + self.columns):
            pairs = list(zip(variables, extents, strict=False))
            if len(extents) == len(variables) and all(var.extent >= n for var, n in pairs):
                counters = iter(variables)
                position = tuple(next(counters) if n > 1 else ZERO for n in tensor.shape)
                return position, tuple(Bound(var, 0, n) for var, n in pairs if var.extent > n)
            if volume(variables) >= tensor.size:
                offset = step_number({var: var for var in variables})
                inside = Bound(offset, 0, tensor.size)
                return unflatten(offset, tensor.shape), () if inside.always else (inside,)
        return None

    def _place_operands(self, step: Tensor) -> None:
        formula = formula_of(step)
        values = bind(formula.axes, self.positions[step]) | self.loop_values(step)
        for read in formula.certain_reads:
            if read.tensor not in self.positions and read.free <= values.keys() and covers(read):
                self.positions[read.tensor] = tuple(i.substitute(values) for i in read.position)

    def _place_result(self, step: Tensor) -> None:
        formula = formula_of(step)
        reads = [r for r in formula.certain_reads if r.tensor in self.positions and covers(r)]
        if not reads and isinstance(formula.body, Read):
            self._place_slice(step, formula.body)
        if not reads or formula.loop is Loop.CONTRACTION:
            return
        read = max(reads, key=lambda r: (r.tensor in self.after_anchor, r.tensor.size))
        tensor, axes = read.tensor, variables_of(formula.axes)
        offset = flatten(self.positions[tensor], tensor.shape)
        as_they_are = dict(zip(read.position, self.positions[tensor], strict=True))
        values = {
            var: as_they_are.get(var)
            or digit(offset, read.offset.stride(var) or 0, var.extent, tensor.size)
            for var in axes
            if var in read.free
        }
        # The axes along which the operand is broadcast take up the loops that it leaves over.
        if rest := [var for var in axes if var not in values]:
            unused = [var for var in self.axes + self.columns if var not in offset.free]
            if volume(rest) != volume(unused):
                return
            values |= in_step(rest, unused)
        self.positions[step] = tuple(axis.substitute(values) for axis in formula.axes)
        if tensor in self.windows:
            self.windows[step] = self.windows[tensor]

    def _place_slice(self, step: Tensor, read: Read) -> None:
        """A slice of a reduction's result is stored by the points that fall inside it."""
        source, axes = read.tensor, formula_of(step).axes
        is_placed = source in self.windows or self.exact(source) is not None
        if source not in self.after_anchor or not is_placed or len(axes) != source.ndim:
            return
        starts = [index - axis for index, axis in zip(read.position, axes, strict=True)]
        is_kept = all(
            n > 1 or whole == 1 for n, whole in zip(step.shape, source.shape, strict=True)
        )
        if is_kept and not any(start.terms for start in starts):
            position = tuple(
                i - start for i, start in zip(self.positions[source], starts, strict=True)
            )
            inside = (Bound(index, 0, n) for index, n in zip(position, step.shape, strict=True))
            self.positions[step] = position
            self.windows[step] = (*self.windows.get(source, ()), *inside)
