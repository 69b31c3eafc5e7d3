"""The row skeleton: a pass along the row for each reduction, and a last one for the results."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Protocol

from dfexplore.codegen.accumulator import NAMES, Accumulator
from dfexplore.codegen.arithmetic import apply
from dfexplore.codegen.builder import KernelBuilder
from dfexplore.codegen.emitter import SCOPING
from dfexplore.codegen.memory import Tile
from dfexplore.codegen.syntax import Binding, Value
from dfexplore.formula import primitives as p
from dfexplore.formula.expr import Call, Computed, Expr, Read, Reduce, walk
from dfexplore.formula.index import Index
from dfexplore.fusion.frame import Frame, Store


@dataclass(frozen=True)
class Step:
    """One turn of a pass."""

    number: Index
    """Which of the work-item's turns it is."""
    fresh: Value | None = None
    """The lanes that no other turn covers, where turns overlap."""


class Walk(Protocol):
    """How a work-item goes along its row: the part of the skeleton that a schedule supplies."""

    steps: int
    lanes: int
    keeps: int
    """How many values of each turn it can hold on to for later passes."""
    keeps_loads: bool
    """Whether holding a loaded value beats loading it again."""

    @contextmanager
    def along(self) -> Iterator[Step]:
        """The loops of one pass, with the frame's columns bound."""

    def total(self, accumulator: Accumulator) -> Value:
        """The reduction over the whole row, from this work-item's share."""

    def store_once(self, stores: Sequence[Store]) -> None:
        """Writes the results of which the row has one."""


def write_passes(k: KernelBuilder, row: Walk) -> None:
    """Writes the passes over the row that `k.at` has set."""
    frame = k.frame
    per_row = [store for store in frame.stores if store.free.isdisjoint(frame.columns)]
    per_element = [store for store in frame.stores if store not in per_row]
    passes = [[reduction.body] for reduction in frame.reductions]
    passes.append([store.value for store in per_element])
    first_pass = _worth_keeping(frame, passes, row)
    kept: dict[Expr, Tile] = {}

    for number, (reduction, step) in enumerate(frame.reductions.items()):
        with k.owned_by(k.owners[step]):
            k.hoist(passes[number], frame.columns)
            k.section(f"Pass {number + 1}: the {NAMES[reduction.combine]} along the row.")
            new = {
                node: k.tile("kept", row.steps, lanes=row.lanes, dtype=node.dtype)
                for node, first in first_pass.items()
                if first == number
            }
            accumulator = Accumulator(k, reduction, row.lanes, row.steps)
            with row.along() as turn:
                _recall(k, kept, turn)
                value = k.value(reduction.body)
                for node, tile in new.items():
                    k.line(f"{k.cell(tile, turn.number)} = {k.value(node).widened(row.lanes)};")
                if turn.fresh is not None and reduction.combine is p.ADD:
                    value = apply(p.WHERE, [turn.fresh, value, accumulator.identity])
                accumulator.add(value, turn.number)
            k.pin(reduction, row.total(accumulator))
            kept |= new
    if per_row:
        k.hoist([store.value for store in per_row if not store.bounds], frame.columns)
        row.store_once(per_row)
    if per_element:
        k.hoist([store.value for store in per_element if not store.bounds], frame.columns)
        k.section("Last pass: the results.")
        with k.owned_by(k.owners[per_element[-1].tensor]), row.along() as turn:
            _recall(k, kept, turn)
            k.store_results(per_element)


def fresh_lanes(k: KernelBuilder, column: Index, due: Index) -> Value | None:
    """The lanes from `due` on, in a vector that may have stepped back to end at the edge."""
    repeated = due - column
    if repeated.high <= 0:
        return None
    lanes = 1 if k.lane is None else k.lane.extent
    return Value(f"{k.index(-repeated)} >= 0", "bool", lanes, Binding.COMPARISON)


def _recall(k: KernelBuilder, kept: Mapping[Expr, Tile], turn: Step) -> None:
    for node, tile in kept.items():
        k.pin(node, k.cell(tile, turn.number))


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
