"""Two variants side by side: any earlier state, under any policy, writer, target or schedule."""

from __future__ import annotations

from typing import Any

from dfexplore import views
from dfexplore.codegen import WRITERS
from dfexplore.widgets.panes.frame import target_choices, target_name
from dfexplore.widgets.panes.pane import Pane
from dfexplore.widgets.state import State

MANY_KERNELS = 12
"""With more than this, the diff starts with the chosen kernel alone."""


class Diff(Pane):
    """Until the user picks sides, it shows the last change, or else unfused against fused."""

    view = "code"
    wide_views = ("code", "graph", "plans")
    layout = "split"
    everything = False
    picked: dict[str, dict[str, str]] | None = None
    _sides: tuple[Any, list[State]] = (None, [])

    def context(self) -> dict[str, Any]:
        explorer = self.explorer
        steps = [step for step in explorer.history.steps if not step.state.is_empty]
        moments = {"now": "now"} | {str(s.number): f"{s.number}: {s.label}" for s in steps[-2::-1]}
        choices = self._choices(moments)
        key = (explorer.state, choices)
        if self._sides[0] != key:
            self._sides = (key, [self._variant(**choice) for choice in choices.values()])
        a, b = self._sides[1]
        is_large = max(len(a.plan.groups), len(b.plan.groups)) > MANY_KERNELS
        kernel = min(self.kernel_number, len(b.plan.groups) - 1)
        only = (kernel,) if is_large and not self.everything else None
        return {
            "sides": {
                name: self._fields(choice, side, moments)
                for (name, choice), side in zip(choices.items(), (a, b), strict=True)
            },
            "a": a,
            "b": b,
            "labels": tuple(
                f"{name}, {_moment(choice['step'])}" for name, choice in choices.items()
            ),
            "is_large": is_large,
            "only": only,
            "code_diff": _code_diff,
        }

    def on_pick(self, side: str, name: str, value: str) -> None:
        picked = {key: dict(choice) for key, choice in self._sides[0][1].items()}
        picked[side] = {"step": value} if name == "step" else {**picked[side], name: value}
        self.picked = picked

    def on_swap(self) -> None:
        choices = self._sides[0][1]
        self.picked = {"A": choices["B"], "B": choices["A"]}

    def on_latest(self) -> None:
        self.picked = None

    def on_policies(self, value: str) -> None:
        """Puts another policy's plan beside the present one."""
        self.picked = {"A": {"step": "now", "policy": value}, "B": {"step": "now"}}
        self.view, self.explorer.tab = "plans", "diff"

    def on_layout(self, value: str) -> None:
        self.layout = value

    def on_everything(self, value: bool) -> None:
        self.everything = value

    def _choices(self, moments: dict[str, str]) -> dict[str, dict[str, str]]:
        if self.picked and all(choice["step"] in moments for choice in self.picked.values()):
            return self.picked
        history, state = self.explorer.history, self.explorer.state
        # Editing a kernel's text changes no generated code, and another file has none in common.
        for before in history.steps[-2::-1]:
            if before.state.is_empty or before.state.origin is not state.origin:
                break
            if before.state.results is not state.results:
                return {"A": {"step": str(before.number)}, "B": {"step": "now"}}
        other = "auto" if state.policy == "none" else "none"
        return {"A": {"step": "now", "policy": other}, "B": {"step": "now"}}

    def _variant(self, step: str, schedules: str = "set", **options: Any) -> State:
        if "target" in options:
            own = self.explorer.target
            options["target"] = own if options["target"] == target_name(own) else options["target"]
            options["target"] = options["target"] or None
        options |= {"schedules": {}} if schedules == "default" else {}
        return self.explorer.variant(None if step == "now" else int(step), **options)

    def _fields(self, choice: dict[str, str], side: State, moments: dict[str, str]) -> list[Any]:
        """Each list's name, options and value."""
        schedules = {"set": "as set", "default": "default"}
        return [
            ("step", moments, choice["step"]),
            ("policy", {name: name for name in self.explorer.policies}, side.policy_name),
            ("writer", {name: name for name in WRITERS}, side.writer),
            ("target", target_choices(side), target_name(side.target)),
            ("schedules", schedules, choice.get("schedules", "set")),
        ]


def _moment(step: str) -> str:
    return step if step == "now" else f"step {step}"


def _code_diff(a: State, b: State, layout: str, labels: Any, only: Any) -> Any:
    return views.diff(a.code, b.code, layout, labels=labels, kernels=only)
