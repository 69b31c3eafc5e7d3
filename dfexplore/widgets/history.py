"""The states that undo and redo walk through, each with what led to it."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

from dfexplore.sketch.operator import Kind
from dfexplore.sketch.workload import Workload
from dfexplore.widgets.state import State

LONGEST = 500
KEPT_PLANS = 8
"""Older states drop their plans and kernels, which are quick to make again."""


class Step(NamedTuple):
    number: int
    label: str
    state: State


class History:
    def __init__(self, state: State) -> None:
        self.steps = [Step(0, "start", state)]
        """Up to the present one."""
        self.undone: list[Step] = []

    @property
    def state(self) -> State:
        return self.steps[-1].state

    def push(self, label: str, state: State, merge: bool = False) -> None:
        """Adds a step. With `merge`, it takes the place of a last step with the same label."""
        if merge and self.steps[-1].label == label:
            self.steps.pop()
        self.steps.append(Step(self.steps[-1].number + 1, label, state))
        self.undone.clear()
        del self.steps[:-LONGEST]
        if len(self.steps) > KEPT_PLANS:
            old = self.steps[-KEPT_PLANS - 1]
            self.steps[-KEPT_PLANS - 1] = old._replace(state=replace(old.state))

    def forget(self) -> None:
        """Makes the present state the first."""
        self.steps = [Step(0, "start", self.state)]

    def undo(self) -> None:
        if len(self.steps) > 1:
            self.undone.append(self.steps.pop())

    def redo(self) -> None:
        if self.undone:
            self.steps.append(self.undone.pop())


def describe_change(before: Workload, after: Workload) -> str:
    """A few words for an edit, such as "add relu_1". Empty if nothing changed."""
    old, new = _parts(before), _parts(after)
    changes = {
        "add": [name for name in new if name not in old],
        "delete": [name for name in old if name not in new],
        "edit": [name for name in new if name in old and new[name] != old[name]],
    }
    if len(changes["add"]) == len(changes["delete"]) == 1:
        return f"replace {changes['delete'][0]} by {changes['add'][0]}"
    for verb, names in changes.items():
        if names:
            more = f" and {len(names) - 1} more" if len(names) > 1 else ""
            return f"{verb} {names[0 if verb == 'edit' else -1]}{more}"
    return ""


def _parts(workload: Workload) -> dict[str, Any]:
    sources = {**workload.inputs, **workload.constants}
    parts: dict[str, Any] = {name: (t.shape, t.dtype, id(t.data)) for name, t in sources.items()}
    for operator in workload.operators:
        name = f"output {operator.name}" if operator.kind is Kind.OUTPUT else operator.name
        names = [tensor.name for tensor in operator.inputs]
        parts[name] = (operator.definition, names, repr(operator.attributes))
    return parts
