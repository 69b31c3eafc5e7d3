"""The widget's side of the conversation with the browser.

A click arrives as the name of a pane's action. The answer is the screen's HTML, in which large
pictures are only numbered. None of it is widget state, so none of it is saved in a notebook.
"""

from __future__ import annotations

import traceback
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import anywidget
from markupsafe import Markup

from dfexplore import views
from dfexplore.errors import Error
from dfexplore.widgets import assets
from dfexplore.widgets.panes import PANES
from dfexplore.widgets.panes.pane import Effect
from dfexplore.widgets.pictures import Pictures

if TYPE_CHECKING:
    from dfexplore.widgets.explorer import Explorer


class Screen(anywidget.AnyWidget):
    """A whole Explorer, or one of its panes."""

    _esm = assets.script()
    _css = assets.stylesheet()

    def _connect(self, explorer: Explorer, only: str | None, height: int) -> None:
        self.explorer, self.only, self.height = explorer, only, height
        self.picture = Pictures()
        self.panes = {name: pane(self) for name, pane in PANES.items()}
        self.viewers: set[str] = set()
        """The places on pages where it is on show."""
        self._told = False
        self._linked: str | None = None
        explorer.listeners.append(self._outdated)
        self.on_msg(self._receive)

    def close(self) -> None:
        """Takes the widget off the page."""
        if self.comm is not None and hasattr(self, "viewers"):
            self.explorer.listeners.remove(self._outdated)
            self.viewers.clear()
        super().close()

    def show(self, name: str) -> Markup:
        """One pane's HTML. If it cannot be drawn, the rest of the screen still works."""
        try:
            return self.panes[name].show()
        except Exception as error:
            return self.panes[name].render("problem", problem=_explained(error))

    def _outdated(self) -> None:
        # The browser asks when it is ready, so a burst of changes is drawn once.
        if self.viewers and not self._told:
            self._told = True
            self.send({"outdated": True})

    def _receive(self, _: Any, message: dict[str, Any], buffers: list[Any]) -> None:
        view, name = message["view"], message["action"]
        if name == "leave":
            self.viewers.discard(view)
            if not (self.only or self.viewers or self.explorer.running):
                self.explorer.worker.close()  # its cell was cleared or run again
            return
        explorer, is_new = self.explorer, view not in self.viewers
        self.viewers.add(view)
        with explorer.lock:
            self._told, before = True, explorer.state.work
            effect = None if name == "refresh" else self._act(name, message["args"], buffers)
            links = self._links()
            self._told = False
            answer = {"view": view, "html": self.show("frame"), "links": links}
            answer["selection"] = explorer.selection
            answer["pictures"] = self.picture.news(everything=is_new)
        if effect is None:
            self.send(answer)
        else:
            self.send({**answer, "effect": effect.kind, "about": effect.about}, [effect.data])
        # Only now, since writing it would slow the answer down.
        if name != "refresh" and explorer.state.work != before:
            explorer.keep_recovery_copy()

    def _act(self, name: str, arguments: dict[str, Any], buffers: list[Any]) -> Effect | None:
        explorer = self.explorer
        explorer.notice = ("", "")
        try:
            return self._action(name)(*buffers, **arguments)
        except Exception as error:
            explorer.say(_explained(error), "bad")
            return None

    def _action(self, name: str) -> Callable[..., Effect | None]:
        pane, _, action = name.partition(".")
        return getattr(self.panes[pane], f"on_{action}")

    def _links(self) -> str | None:
        """What the browser needs for linked highlighting; a new plan moves the selection too."""
        try:
            links = self.picture(views.links, self.explorer.plan)
        except Exception:  # the frame shows why there is no plan
            return None
        if links != self._linked:
            self._linked = links
            self.explorer.follow_selection()
        return links


class LonePane(Screen):
    """One pane in a cell of its own, linked to its Explorer. `Explorer.pane` makes it."""

    def __init__(self, explorer: Explorer, name: str, height: int) -> None:
        super().__init__()
        self._connect(explorer, name, height)


def _explained(error: Exception) -> str:
    if isinstance(error, Error | OSError):
        return str(error)
    # A user's own rule or operator may be the cause, so its place is worth showing.
    place = traceback.extract_tb(error.__traceback__)[-1]
    return f"Unexpected {type(error).__name__}: {error} (in {place.filename}, line {place.lineno})"
