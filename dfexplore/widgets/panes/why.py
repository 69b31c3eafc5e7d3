"""The planner's decisions, one step at a time, with the user's cuts and forces."""

from __future__ import annotations

from typing import Any

from dfexplore.widgets.panes.pane import Pane


class Why(Pane):
    view = "all"

    def context(self) -> dict[str, Any]:
        state = self.explorer.state
        overrides = [("cut", edge) for edge in state.cuts] + [("force", e) for e in state.forces]
        return {"overrides": overrides, "last": len(state.plan.decisions)}

    def on_step(self, value: int | str | None) -> None:
        self.explorer.step = None if value is None else int(value)
