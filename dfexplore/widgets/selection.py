"""Turns what a cell selects into a link key, and a key into the parts of a plan."""

from __future__ import annotations

from typing import Any

from dfexplore import views
from dfexplore.components import Component
from dfexplore.errors import Error, unknown
from dfexplore.formula.tensor import Tensor
from dfexplore.fusion.plan import Decision, Group, Plan
from dfexplore.sketch.operator import Kind, Operator
from dfexplore.widgets.state import State


def key_for(state: State, value: Any) -> str:
    """The key of a name, a tensor, an operator, a kernel number, a decision, a pair or a key."""
    if isinstance(value, Group):
        value = value.index
    elif isinstance(value, Decision):
        value = (value.producer, value.consumer)
    elif isinstance(value, Tensor | Operator | Component):
        value = value.name
    if isinstance(value, int):
        keys = [views.link("kernel", value)]
    elif isinstance(value, tuple | list) and len(value) == 2:
        keys = [views.link("edge", *value)]
    elif isinstance(value, str):
        keys = [value, *(views.link(kind, value) for kind in ("operator", "component", "tensor"))]
    else:
        raise Error(f"Select a name, a kernel number or a (producer, consumer), not {value!r}.")
    for key in keys:
        if find(state, key) is not None:
            return key
    raise unknown("operator, tensor, kernel or edge", value, state.workload.tensors)


def find(state: State, key: str) -> Operator | Component | Tensor | Group | Decision | None:
    """What a key stands for, or None if this state has no such thing."""
    try:
        kind, value = views.parse_link(key)
    except Error:
        return None
    workload = state.workload
    if kind == "tensor":
        return workload.tensors.get(value)
    if kind == "operator":
        named = [operator for operator in workload.operators if operator.name == value]
        return min(named, key=lambda operator: operator.kind is Kind.OUTPUT, default=None)
    if state.is_empty:
        return None
    plan = state.plan
    if kind == "component":
        return plan.graph.by_name.get(value)
    if kind == "kernel":
        return plan.groups[value] if 0 <= value < len(plan.groups) else None
    pairs = [d for d in plan.decisions if (d.producer, d.consumer) == value]
    return min(pairs, key=lambda decision: decision.siblings, default=None)


def kernels_of(plan: Plan, part: Any) -> list[int]:
    """The kernels that hold, write or read a part that `find` gave."""
    if isinstance(part, Group):
        return [part.index]
    if isinstance(part, Decision):
        part = plan.graph.by_name[part.consumer]
    return [
        group.index
        for group in plan.groups
        if part in group.inputs
        or any(part in (c, *c.steps) or _is_operator(part, c) for c in group.components)
    ]


def _is_operator(part: Any, component: Component) -> bool:
    return isinstance(part, Operator) and part.name == component.operator.name
