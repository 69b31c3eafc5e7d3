"""`dfx.Explorer`: the session, its files, its jobs and its screen in one object."""

from __future__ import annotations

import weakref
from contextlib import suppress
from pathlib import Path
from typing import Any

from IPython import get_ipython

from dfexplore import runtime, views
from dfexplore.display import plural
from dfexplore.errors import Error, unknown
from dfexplore.sketch.sketch import Sketch
from dfexplore.views.view import View
from dfexplore.widgets.files import PathLike, Shapes
from dfexplore.widgets.jobs import Jobs
from dfexplore.widgets.screen import LonePane, Screen
from dfexplore.widgets.session import TABS
from dfexplore.widgets.state import State

MAX_STILL_BYTES = 150_000
"""A larger diagram is left out of the saved notebook."""

_open: weakref.WeakSet[Explorer] = weakref.WeakSet()


class Explorer(Jobs, Screen):
    """Builds a workload, and shows how it fuses, why, what code comes out and how fast it runs.

    >>> explorer = dfx.Explorer(sketch)      # or a .dfx or .onnx path, or nothing
    >>> explorer                             # as a cell's last line
    >>> explorer.policy = "acl"              # whatever a click does, a cell can do
    >>> explorer.selection = "conv2d_1"
    >>> explorer.run().result().verdict

    Keywords set traits, as in `Explorer(sketch, policy="acl", tab="code")`. `shapes` is for an
    ONNX model's inputs, and `height` is in pixels.
    """

    def __init__(
        self,
        sketch: Sketch | PathLike | None = None,
        *,
        shapes: Shapes | None = None,
        height: int = 640,
        **traits: Any,
    ) -> None:
        if not isinstance(sketch, Sketch | str | Path | None):
            given = type(sketch).__name__
            raise Error(f"An Explorer takes a Sketch, a file's path or nothing, not a {given}.")
        settable = Jobs.class_trait_names()
        for name in traits.keys() - set(settable):
            raise unknown("Explorer option", name, settable)
        super().__init__()
        self._begin(sketch if isinstance(sketch, Sketch) else Sketch())
        self._connect(self, None, height)
        _open.add(self)
        if shell := get_ipython():
            shell.events.register("post_run_cell", self._after_cell)
        try:
            if isinstance(sketch, str | Path):
                self.load(sketch, shapes)
            self.tab = "build" if self.state.is_empty else "code"
            for name, value in traits.items():
                setattr(self, name, value)
        except BaseException:
            self.close()
            raise
        self.history.forget()

    def pane(self, name: str, height: int = 440) -> LonePane:
        """One pane for a cell of its own: "graph", or a tab's name. It stays linked to the rest."""
        if name not in ("graph", *TABS):
            raise unknown("pane", name, ("graph", *TABS))
        return LonePane(self, name, height)

    def diagram(self) -> Any:
        """The diagram as it is on show. It has `.svg`, `.png()`, `.graphviz` and `.save(path)`."""
        state = self.state
        if state.is_empty:
            return views.diagram(state.workload)
        return views.diagram(state.plan, self.level, self.expanded, self.step)

    def diff(self, a: State, b: State | None = None, layout: str = "split") -> View:
        """The kernels of one `variant()` against another's, or against the present ones."""
        return views.diff(a.code, (b or self.state).code, layout)

    def report(self) -> View:
        """A self-contained HTML page, with the last run's times; `.save(path)` writes it."""
        run = self.outcome("run")
        if run is None or run.value is None:
            return views.report(self.code)
        label = self.state.label
        return views.report(self.code, run.value.profiles[label], run.value.checks[label])

    def cut_out(self, kernel: int) -> None:
        """Makes one kernel the whole workload. Undo brings the rest back."""
        self.state.kernel(kernel)
        self._adopt_sketch(f"cut out kernel {kernel}", runtime.extract(self.plan, kernel))
        self.say(f"Kernel {kernel} is now the whole workload. Undo brings the rest back.")

    def export(self, folder: PathLike) -> Path:
        """Writes the .cl files, a manifest, and a script that needs only pyopencl and numpy."""
        code = self.program().code if self.state.numbered_edits else self.code
        return runtime.export(code, Path(folder).expanduser())

    def others_on_show(self) -> list[Explorer]:
        """The other Explorers of this kernel that are on a page now."""
        return [other for other in _open if other is not self and other.viewers]

    def close(self) -> None:
        """Takes the Explorer off the page, ends its worker and lets go of the sketch."""
        if self in _open:
            _open.remove(self)
            self.cancel()
            self.worker.close()
            self.sketch.observers.remove(self._sketch_changed)
            if shell := get_ipython():
                shell.events.unregister("post_run_cell", self._after_cell)
        super().close()

    def _after_cell(self, _: Any) -> None:
        """Makes each cell's changes one step to undo, and shows operators that it defined."""
        _ = self.state
        self.announce()

    def _repr_mimebundle_(self, **options: Any) -> Any:
        data, metadata = super()._repr_mimebundle_(**options) or ({}, {})
        # Where no kernel runs, as on GitHub, the diagram stands in for the widget.
        if 0 < len(self.state.workload.operators) <= views.LARGE:
            with suppress(Error):
                still = self.diagram().bundle()["text/html"]
                data |= {"text/html": still} if len(still) < MAX_STILL_BYTES else {}
        return data, metadata

    def __repr__(self) -> str:
        state = self.state
        operators = len(state.workload.operators) - len(state.workload.outputs)
        return f"<Explorer: {plural(operators, 'operator')}, policy {state.policy_name}>"
