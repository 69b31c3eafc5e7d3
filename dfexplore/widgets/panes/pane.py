"""What all panes share. A control with `data-do="code.reset"` calls `Code.on_reset`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from markupsafe import Markup

from dfexplore import views
from dfexplore.errors import Error
from dfexplore.sketch.fields import parse_argument
from dfexplore.sketch.operator import Parameter
from dfexplore.widgets import assets
from dfexplore.widgets.forms import FieldError, blame

if TYPE_CHECKING:
    from dfexplore.widgets.screen import Screen


PLOT_WIDTH = 480
"""What a tab has beside the diagram, in JupyterLab at 1280 pixels."""


class Effect(NamedTuple):
    """Something for the browser to do after an action."""

    kind: Literal["download", "copy", "focus"]
    about: str
    """A file's name, the text to copy, or a CSS selector."""
    data: bytes = b""


class Pane:
    needs_plan = True
    """Whether it has nothing to show for an empty workload."""
    view = ""
    """Which of its views is on show, where it has several."""
    wide_views: tuple[str, ...] = ()

    def __init__(self, screen: Screen) -> None:
        self.screen, self.explorer = screen, screen.explorer
        self.errors: dict[str, str] = {}
        """Mistakes to show, by the name of their field."""

    @property
    def is_wide(self) -> bool:
        """Whether it takes the diagram's place too, unless the user says otherwise."""
        return self.view in self.wide_views

    def context(self) -> dict[str, Any]:
        """What its template needs beyond the pane, the Explorer and the state."""
        return {}

    def show(self) -> Markup:
        if self.needs_plan and self.explorer.state.is_empty:
            return self.render("empty")
        return self.render(type(self).__name__.lower(), **self.context())

    def render(self, template: str, **context: Any) -> Markup:
        explorer, screen = self.explorer, self.screen
        shared = {"pane": self, "explorer": explorer, "state": explorer.state, "views": views}
        shared |= {"screen": screen, "picture": screen.picture}
        shared["plot"] = partial(screen.picture, width=620 if screen.only else PLOT_WIDTH)
        return Markup(assets.templates().get_template(f"{template}.html").render(shared | context))

    @property
    def kernel_number(self) -> int:
        """The Explorer's kernel, or the nearest that the plan still has."""
        return max(0, min(self.explorer.kernel, len(self.explorer.plan.groups) - 1))

    def on_view(self, value: str) -> None:
        self.view, self.errors = value, {}

    @contextmanager
    def mistakes(self, field: str) -> Iterator[None]:
        """Shows the block's error beside a field: this one, unless the error names another."""
        self.errors = {}
        try:
            yield
        except FieldError as error:
            self.errors = {error.field or field: str(error)}
        except (Error, OSError) as error:
            self.errors = {field: str(error)}


def typed(name: str, text: str, annotation: Any, default: Any = None) -> Any:
    """A field's number or numbers. It is required unless None is allowed or it has a default."""
    with blame(name):
        return parse_argument(Parameter(name, annotation, default, default is None), text)
