"""The row skeleton: a pass along the row for each reduction, and a last one for the results."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass

from dfexplore.codegen.accumulator import NAMES, Accumulator
from dfexplore.codegen.arithmetic import apply
from dfexplore.codegen.builder import KernelBuilder
from dfexplore.codegen.emitter import SCOPING
from dfexplore.codegen.memory import Tile
from dfexplore.codegen.names import identifier
from dfexplore.codegen.syntax import Binding, Value
from dfexplore.formula import primitives as p
from dfexplore.formula.expr import Call, Computed, Expr, Read, Reduce, walk
from dfexplore.formula.index import ZERO, Index, Var
from dfexplore.fusion.frame import Frame, Store


@dataclass(frozen=True)
class Step:
    """One turn of a pass."""

    number: Index
    """Which of the work-item's turns it is."""
    fresh: Value | None = None
    """The lanes that no other turn covers, where turns overlap."""


class Walk(ABC):
    """How a work-item goes along its rows: the part of the skeleton that a schedule supplies."""

    steps: int
    lanes: int
    rows = 1
    """How many rows it takes side by side, so that one's arithmetic hides another's waits."""
    keeps: int
    """How many values of each turn it can hold on to for later passes."""
    keeps_loads: bool
    """Whether holding a loaded value beats loading it again."""

    @abstractmethod
    def along(self) -> AbstractContextManager[Step]:
        """The loops of one pass, with the frame's columns bound."""

    def each_row(self) -> AbstractContextManager[Index]:
        """A loop over the rows side by side, with the frame's axes bound."""
        return nullcontext(ZERO)

    def meanwhile(self, work: Expr) -> None:  # noqa: B027
        """A chance to do something in the shadow of a turn's arithmetic."""

    @abstractmethod
    def total(self, accumulator: Accumulator) -> Value:
        """The reduction over the whole row, from this work-item's share."""

    @abstractmethod
    def store_once(self, stores: Sequence[Store]) -> None:
        """Writes the results of which the row has one."""


def write_passes(k: KernelBuilder, row: Walk) -> None:
    """Writes the passes over the rows that `k.at` or `row.each_row` sets."""
    _Passes(k, row).write()


class _Passes:
    def __init__(self, k: KernelBuilder, walk: Walk) -> None:
        self.k, self.walk = k, walk
        self.kept: dict[Expr, Tile] = {}
        """Values of each turn, from earlier passes."""
        self.held: dict[Computed, Tile] = {}
        """Values of each of several rows. A single row's are plain variables."""

    def write(self) -> None:
        k, walk, frame = self.k, self.walk, self.k.frame
        per_row = [store for store in frame.stores if store.free.isdisjoint(frame.columns)]
        per_element = [store for store in frame.stores if not store.free.isdisjoint(frame.columns)]
        passes = [[reduction.body] for reduction in frame.reductions]
        passes.append([store.value for store in per_element if not store.bounds])
        first_pass = _worth_keeping(frame, passes, walk)
        self._settle(passes[0])
        for number, (reduction, step) in enumerate(frame.reductions.items()):
            with k.owned_by(k.owners[step]):
                k.section(f"Pass {number + 1}: the {NAMES[reduction.combine]} along the row.")
                keeping = [node for node, first in first_pass.items() if first == number]
                self._settle(passes[number + 1], (reduction, self._reduce(reduction, keeping)))
        if per_row:
            with self._each_row():
                walk.store_once(per_row)
        if per_element:
            k.section("Last pass: the results.")
            with k.owned_by(k.owners[per_element[-1].tensor]), self._each_element():
                k.store_results(per_element)

    @contextmanager
    def _each_row(self) -> Iterator[Index]:
        with self.walk.each_row() as row:
            for node, tile in self.held.items():
                self.k.pin(node, self.k.cell(tile, row))
            yield row

    @contextmanager
    def _each_element(self) -> Iterator[tuple[Step, Index]]:
        with self.walk.along() as turn, self._each_row() as row:
            for node, tile in self.kept.items():
                self.k.pin(node, self.k.cell(tile, turn.number * self.walk.rows + row))
            yield turn, row

    def _reduce(self, reduction: Reduce, keeping: Sequence[Expr]) -> Accumulator:
        k, walk = self.k, self.walk
        size = walk.steps * walk.rows
        new = {node: k.tile("kept", size, lanes=walk.lanes, dtype=node.dtype) for node in keeping}
        accumulator = Accumulator(k, reduction, walk.lanes, walk.steps, rows=walk.rows)
        with self._each_element() as (turn, row):
            walk.meanwhile(reduction.body)
            value = k.value(reduction.body)
            for node, tile in new.items():
                cell = k.cell(tile, turn.number * walk.rows + row)
                k.line(f"{cell} = {k.value(node).widened(walk.lanes)};")
            if turn.fresh is not None and reduction.combine is p.ADD:
                value = apply(p.WHERE, [turn.fresh, value, accumulator.identity])
            accumulator.of(row).add(value, turn.number)
        self.kept |= new
        return accumulator

    def _settle(
        self, needs: Sequence[Expr], ended: tuple[Reduce, Accumulator] | None = None
    ) -> None:
        """Finishes a reduction, and computes what stays the same throughout the next pass."""
        k, walk = self.k, self.walk
        step = None if ended is None else k.frame.reductions[ended[0]]
        nodes = [node for node in k.frame.nodes if type(node) is Computed and node.tensor is step]
        nodes += [n for n in invariants(needs, k.frame.columns) if n not in (*nodes, *self.held)]
        if not nodes:
            return
        lanes = 1 if k.lane is None else k.lane.extent
        tiles = {
            node: k.tile(
                f"all_{identifier(node.tensor.name)}", walk.rows, lanes=lanes, dtype=node.dtype
            )
            for node in nodes
            if walk.rows > 1
        }
        k.user_names.update(tile.name for tile in tiles.values())
        with self._each_row() as row:
            if ended is not None:
                k.pin(ended[0], walk.total(ended[1].of(row)))
            for node in nodes:
                value = k.value(node)
                if tiles:
                    k.line(f"{k.cell(tiles[node], row)} = {value.widened(lanes)};")
        self.held |= tiles


def invariants(roots: Sequence[Expr], variables: Sequence[Var]) -> list[Computed]:
    """What the roots are sure to need, and `variables` do not change."""

    def moves(node: Expr) -> bool:
        return not node.free.isdisjoint(variables)

    nodes = walk(*roots, enter=lambda node: moves(node) and not isinstance(node, SCOPING))
    return [node for node in nodes if isinstance(node, Computed) and not moves(node)]


def fresh_lanes(k: KernelBuilder, column: Index, due: Index) -> Value | None:
    """The lanes from `due` on, in a vector that may have stepped back to end at the edge."""
    repeated = due - column
    if repeated.high <= 0:
        return None
    lanes = 1 if k.lane is None else k.lane.extent
    return Value(f"{k.index(-repeated)} >= 0", "bool", lanes, Binding.COMPARISON)


def _worth_keeping(frame: Frame, passes: Sequence[Sequence[Expr]], row: Walk) -> dict[Expr, int]:
    """The values that a later pass needs again, each with the pass that computes it first."""
    first_pass: dict[Expr, int] = {}
    kept: dict[Expr, int] = {}

    def varies(node: Expr) -> bool:
        return not node.free.isdisjoint(frame.columns)

    def is_open(node: Expr) -> bool:
        return varies(node) and not isinstance(node, SCOPING) and node not in kept

    def effort(root: Expr) -> int:
        nodes = [node for node in walk(root, enter=is_open) if varies(node)]
        loads = sum(isinstance(node, Read) and node not in kept for node in nodes)
        work = sum(n.primitive.cost for n in nodes if isinstance(n, Call) and n not in kept)
        work += sum(4 for node in nodes if isinstance(node, SCOPING))
        return work + loads * (3 if row.keeps_loads else 1)

    for number, roots in enumerate(passes):
        earlier = set(first_pass)
        for node in walk(*roots, enter=lambda n: is_open(n) and n not in earlier):  # noqa: B023
            if not varies(node) or not isinstance(node, Computed | Read | Reduce):
                continue
            if node not in earlier:
                first_pass[node] = number
            elif node not in kept and len(kept) < row.keeps and effort(node) > 2:
                kept[node] = first_pass[node]
    return kept
