"""The toolbar, the headline, the banners, the tabs and the status line."""

from __future__ import annotations

from typing import Any

from dfexplore import devices, targets, views
from dfexplore.errors import Error
from dfexplore.storage import Recovery, RecoveryCopy
from dfexplore.widgets.panes.pane import Pane
from dfexplore.widgets.session import OPTIONS
from dfexplore.widgets.state import State


class Frame(Pane):
    needs_plan = False
    flipped: frozenset[tuple[str, bool]] = frozenset()
    """The layouts whose width the user has changed."""
    offer: list[RecoveryCopy] | None = None

    def context(self) -> dict[str, Any]:
        explorer, state = self.explorer, self.explorer.state
        if self.offer is None:
            in_use = {other.recovery.path for other in explorer.others_on_show()}
            self.offer = [c for c in explorer.recoverable(here=True) if c.path not in in_use][:1]
        return {
            "headline": self._headline(state),
            "targets": target_choices(state),
            "target": target_name(state.target),
            "wide": self._layout[1] != (self._layout in self.flipped) and not state.is_empty,
        }

    def on_set(self, name: str, value: Any) -> None:
        if name in (*OPTIONS, "tab", "level", "kernel"):
            setattr(self.explorer, name, int(value) if name == "kernel" else value or None)

    def on_select(self, key: str | None) -> None:
        try:
            self.explorer.selection = key
        except Error:  # a diff also shows parts that the workload no longer has
            self.explorer.selection = None

    def on_go(self, tab: str, view: str | None = None) -> None:
        self.explorer.tab = tab
        if view is not None:
            self.screen.panes[tab].on_view(view)

    def on_widen(self) -> None:
        self.flipped ^= {self._layout}

    def on_undo(self) -> None:
        self.explorer.undo()

    def on_redo(self) -> None:
        self.explorer.redo()

    def on_cancel(self) -> None:
        self.explorer.cancel()

    def on_trust(self) -> None:
        self.explorer.trust()

    def on_recover(self, name: str, discard: bool = False) -> None:
        self.offer = []
        for copy in self.explorer.recoverable():
            if copy.path.stem == name and discard:
                Recovery(name).discard()
            elif copy.path.stem == name:
                self.explorer.recover(copy)
                self.explorer.tab = "build"

    def on_dismiss(self) -> None:
        self.offer = []

    @property
    def _layout(self) -> tuple[str, bool]:
        return self.explorer.tab, self.screen.panes[self.explorer.tab].is_wide

    def _headline(self, state: State) -> str | None:
        try:
            return self.screen.picture(views.headline, state.plan, state.unfused)
        except Exception:  # the diagram's place shows why there is no plan
            return None


def target_name(target: Any) -> str:
    return getattr(target, "name", target) or ""


def target_choices(state: State) -> dict[str, str]:
    own = "this device" if devices.available() else "default"
    names = [*targets.PROFILES, target_name(state.target)]
    return {"": own} | {name: name for name in names if name}
