"""The diagram. Pan, zoom, search and highlighting happen in the browser."""

from __future__ import annotations

from typing import Any

from dfexplore import gallery, views
from dfexplore.widgets.panes.pane import Pane
from dfexplore.widgets.session import LEVELS

STARTERS = ("conv_add_clamp", "attention", "fusion_loses")


class Graph(Pane):
    needs_plan = False

    def context(self) -> dict[str, Any]:
        explorer, state, picture = self.explorer, self.explorer.state, self.screen.picture
        if state.is_empty:
            return {"starters": [gallery.EXAMPLES[name] for name in STARTERS]}
        level = explorer.level
        if level == "auto":
            level = "components" if len(state.plan.graph.components) <= views.LARGE else "kernels"
        expanded = tuple(k for k in explorer.expanded if k < len(state.plan.groups))
        step = explorer.step and max(0, min(explorer.step, len(state.plan.decisions)))
        diagram = picture(views.diagram, state.plan, level, expanded, step)
        return {"levels": LEVELS, "level": level, "diagram": diagram}

    def on_toggle(self, kernel: int) -> None:
        self.explorer.expanded = {*self.explorer.expanded} ^ {kernel}
