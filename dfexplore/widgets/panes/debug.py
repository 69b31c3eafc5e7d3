"""The tools for one kernel: edit and run, check, sanitize, footprint, and the driver's view."""

from __future__ import annotations

import math
from typing import Any

from dfexplore import views
from dfexplore.errors import Error
from dfexplore.runtime.timings import Comparison
from dfexplore.widgets.jobs import EDIT_TIME_LIMIT
from dfexplore.widgets.panes.pane import Pane, typed
from dfexplore.widgets.state import kernel_key

VIEWS = {
    "edit": "Edit and run",
    "check": "Check",
    "sanitize": "Sanitize",
    "footprint": "Footprint",
    "resources": "Driver",
}


class Debug(Pane):
    view = "edit"
    wide_views = ("edit",)
    work_item: tuple[int, ...] = ()
    time_limit = EDIT_TIME_LIMIT

    def context(self) -> dict[str, Any]:
        explorer, state, number = self.explorer, self.explorer.state, self.kernel_number
        kernel = state.kernel(number)
        job = "try_edit" if self.view == "edit" else self.view
        outcome = explorer.outcome(job, None if job == "check" else number)
        context = {"titles": VIEWS, "kernel": kernel, "outcome": outcome}
        context["outdated"] = outcome is not None and outcome.edits != state.edits
        if self.view == "edit":
            context |= self._editor(outcome)
        if self.view == "footprint":
            sizes = kernel.window.global_size
            wanted = (*self.work_item, *[0] * len(sizes))
            item = tuple(max(0, min(i, size - 1)) for i, size in zip(wanted, sizes, strict=False))
            context |= {"work_item": item, "has_work": math.prod(sizes) > 0}
        return context

    def on_type(self, kernel: int, fields: dict[str, str]) -> None:
        self.explorer.edit_kernel(kernel, fields["source"])

    def on_try(self, kernel: int, fields: dict[str, str]) -> None:
        self.on_type(kernel, fields)
        with self.mistakes("limit"):
            limit = typed("limit", fields["limit"], float, EDIT_TIME_LIMIT)
            if not limit > 0:
                raise Error("The time limit must be above 0 seconds.")
            self.time_limit = limit
        if not self.errors:
            self.explorer.try_edit(kernel, self.time_limit)

    def on_revert(self) -> None:
        self.explorer.edit_kernel(self.kernel_number, None)

    def on_check(self, fields: dict[str, bool]) -> None:
        self.explorer.check(fields["virtual"])

    def on_sanitize(self) -> None:
        self.explorer.sanitize(self.kernel_number)

    def on_resources(self) -> None:
        self.explorer.resources(self.kernel_number)

    def on_work_item(self, fields: dict[str, str]) -> None:
        self.work_item = tuple(int(value) for _, value in sorted(fields.items()))

    def _editor(self, outcome: Any) -> dict[str, Any]:
        state, number = self.explorer.state, self.kernel_number
        source = state.numbered_edits.get(number, state.kernel(number).source)
        found = outcome and (outcome.error or outcome.value)
        faults = getattr(found, "faults", ()) if outcome and outcome.edits == state.edits else ()
        placed = {kernel_key(state.kernel(index)) for index in state.numbered_edits}
        return {
            "source": source,
            "marks": {fault.line: fault.message for fault in faults if fault.line},
            "is_timed": isinstance(found, Comparison),
            "orphans": {key: text for key, text in state.edits.items() if key not in placed},
            "text_diff": _text_diff,
        }


def _text_diff(original: str, edited: str) -> Any:
    return views.diff(original, edited, "unified", labels=("original", "edited"))
