"""The card that describes the selection, and offers what can be done to it."""

from __future__ import annotations

from typing import Any

from markupsafe import Markup

from dfexplore.components import Component
from dfexplore.formula.tensor import Tensor
from dfexplore.fusion.plan import Decision, Group
from dfexplore.sketch.operator import Kind
from dfexplore.widgets import selection
from dfexplore.widgets.forms import type_text
from dfexplore.widgets.panes.pane import Pane


class Inspector(Pane):
    def show(self) -> Markup:
        if self.explorer.state.is_empty or self.explorer.selected is None:
            return Markup()
        return super().show()

    def context(self) -> dict[str, Any]:
        state, part = self.explorer.state, self.explorer.selected
        plan = state.plan
        if isinstance(part, Decision):
            return {"kind": "edge", "decision": part, **self._overrides(part)}
        if isinstance(part, Group):
            return {"kind": "kernel", "group": part}
        kernels = selection.kernels_of(plan, part)
        if isinstance(part, Tensor) and part in plan.graph.producer:
            part = plan.graph.producer[part]
        if isinstance(part, Tensor):
            kind = "input" if part.data is None else "constant"
            return {"kind": kind, "tensor": part, "type": type_text(part), "kernels": kernels}
        operator = part.operator if isinstance(part, Component) else part
        tensor = (part.results or part.inputs)[0]
        is_output = operator.kind is Kind.OUTPUT
        return {
            "kind": "output" if is_output else "operator",
            "operator": operator,
            "is_loose": is_output and operator.name not in state.workload.outputs,
            "tensor": tensor,
            "type": type_text(tensor),
            "kernels": kernels,
            "why": plan.why(tensor) if tensor in plan.graph.producer else "No output needs it.",
        }

    def on_override(self, verb: str, edge: str | list[str]) -> None:
        actions = {"cut": self.explorer.cut, "force": self.explorer.force}
        ends = [edge] if isinstance(edge, str) else edge
        actions.get(verb, self.explorer.release)(*ends)

    def on_cut_out(self, kernel: int) -> None:
        self.explorer.cut_out(kernel)

    def _overrides(self, decision: Decision) -> dict[str, Any]:
        state, pair = self.explorer.state, (decision.producer, decision.consumer)
        held = [e for e in (*state.cuts, *state.forces) if e in (pair, decision.tensor)]
        is_edge = not decision.siblings and state.plan.graph.by_name[decision.consumer].steps
        return {"pair": pair, "held": held[0] if held else None, "can_change": bool(is_edge)}
