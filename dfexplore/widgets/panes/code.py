"""One kernel's source, its schedule, and for the template writer how it was stitched."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from dfexplore.codegen.kernel import Schedule
from dfexplore.widgets.forms import blame
from dfexplore.widgets.panes.pane import Effect, Pane, typed
from dfexplore.widgets.state import group_key

SIZES = {
    "m0": "Rows that a work-item computes at once",
    "n0": "Lanes that a work-item computes at once",
    "k0": "Steps of a reduction that are taken as one block",
    "work_group": "Work-items in a group",
    "winograd": "The side of a Winograd patch: 2 or 4, or 1 for plain sums",
}


class Code(Pane):
    view = "source"

    @property
    def is_wide(self) -> bool:
        return self.view == "templates" and self.explorer.writer == "template"

    def context(self) -> dict[str, Any]:
        state = self.explorer.state
        kernel = state.kernel(self.kernel_number)
        asked = state.schedules.get(group_key(kernel.group), Schedule())
        fitted = asdict(kernel.schedule)
        used = [name for name in fitted if fitted[name] or getattr(asked, name)]
        sizes = {name: SIZES.get(name, "") for name in used}
        return {"kernel": kernel, "sizes": sizes, "asked": asdict(asked), "fitted": fitted}

    def on_schedule(self, fields: dict[str, str]) -> None:
        with self.mistakes(next(iter(fields))):
            sizes = {name: typed(name, text, int | None) for name, text in fields.items()}
            for name, size in sizes.items():
                with blame(name):
                    Schedule(**{name: size})
            self.explorer.set_schedule(self.kernel_number, **sizes)

    def on_reset(self) -> None:
        self.errors = {}
        self.explorer.set_schedule(self.kernel_number)

    def on_copy(self) -> Effect:
        self.explorer.say("Copied the kernel's source.", "good")
        return Effect("copy", self.explorer.state.kernel(self.kernel_number).source)
