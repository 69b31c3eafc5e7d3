"""The palette, the forms with their previews, and the list of the workload's parts."""

from __future__ import annotations

from typing import Any

from dfexplore import custom
from dfexplore.components import Component
from dfexplore.errors import Error
from dfexplore.formula.tensor import Tensor
from dfexplore.sketch.operator import REGISTRY, Definition, Kind, Operator
from dfexplore.sketch.sketch import Sketch
from dfexplore.sketch.workload import Workload
from dfexplore.widgets.forms import Form, OutputForm, SourceForm, type_text
from dfexplore.widgets.operator_form import OperatorForm
from dfexplore.widgets.panes.pane import Effect, Pane

COMMON = (
    "conv2d", "depthwise_conv2d", "matmul", "add", "sub", "mul", "clamp", "relu", "sigmoid",
    "tanh", "gelu", "cast", "softmax", "layer_norm", "pool2d", "resize", "reshape", "transpose",
)  # fmt: skip
MAX_ROWS = 400
_FIRST_FIELD = Effect("focus", ".dfxe-form [name]")


class Build(Pane):
    needs_plan = False
    view = "common"
    query = ""
    form: Form | None = None
    blocker: str | None = None
    """The part that could not be deleted alone."""
    refusal = ""
    _preview: tuple[Any, dict[str, Any]] = (None, {})

    def context(self) -> dict[str, Any]:
        if self.form is not None:
            try:
                fields = self.form.fields(self.explorer.sketch)
                return {"fields": fields, **self._previewed(self.form)}
            except Error:  # an undo or a cell removed the part that it edits
                self.form = None
        workload = self.explorer.state.workload
        return {"palette": self._palette(), "parts": self.screen.picture(self._parts, workload)}

    def on_find(self, value: str) -> None:
        self.query = value

    def on_first(self, fields: dict[str, str]) -> Effect | None:
        """Enter in the search field takes the best match."""
        self.query = fields["query"]
        matches = [d.name for group in self._palette().values() for d in group]
        best = min(matches, key=lambda name: (self.query not in name, len(name)), default=None)
        return self.on_add(best) if best and self.query.strip() else None

    def on_add(self, name: str) -> Effect:
        self.form = OperatorForm(REGISTRY[name], self.explorer.sketch, self._selected_tensor())
        return self._opened()

    def on_add_source(self, kind: str) -> Effect:
        self.form = SourceForm.adding(kind, self.explorer.sketch)
        return self._opened()

    def on_add_output(self) -> Effect:
        sketch = self.explorer.sketch
        self.form = OutputForm.of(sketch, self._selected_tensor() or [*sketch.tensors.values()][-1])
        return self._opened()

    def on_edit(self, name: str, is_output: bool = False) -> Effect:
        sketch, part = self.explorer.sketch, self._part(name, is_output)
        if isinstance(part, Tensor):
            self.form = SourceForm.changing(part)
        elif is_output:
            self.form = OutputForm.of(sketch, part.inputs[0], name)
        else:
            self.form = OperatorForm(part.definition, sketch, part)
        return self._opened()

    def on_delete(self, name: str, is_output: bool = False, cascade: bool = False) -> None:
        part, self.blocker = self._part(name, is_output), None
        try:
            self.explorer.sketch.delete(part, cascade)
        except Error as error:
            self.explorer.tab, self.form, self.blocker = "build", None, name
            self.refusal = str(error).partition(" Rewire it first")[0]

    def on_draft(self, fields: dict[str, Any]) -> None:
        if self.form is not None:
            self.form.update(self.explorer.sketch, fields)

    def on_commit(self, fields: dict[str, Any]) -> Effect | None:
        form, sketch = self.form, self.explorer.sketch
        if form is None:
            return None
        form.update(sketch, fields)
        if self._previewed(form)["errors"]:
            return Effect("focus", ".dfxe-form [aria-invalid]")
        with sketch.transaction():
            form.apply(sketch, preview=False)
        self.explorer.selection = None
        return self.on_close()

    def on_close(self) -> Effect:
        self.form, self.query, self.blocker = None, "", None
        return Effect("focus", "[name=query]")

    def on_define(self, fields: dict[str, str]) -> Effect | None:
        with self.mistakes("formula"):
            definition = custom.from_text(fields["operator"].strip(), fields["formula"])
            return self.on_add(definition.name)
        return None

    def _opened(self) -> Effect:
        self.explorer.tab, self.blocker = "build", None
        return _FIRST_FIELD

    def _part(self, name: str, is_output: bool) -> Tensor | Operator:
        sketch = self.explorer.sketch
        if is_output:
            return next(o for o in sketch.operators if (o.name, o.kind) == (name, Kind.OUTPUT))
        return sketch.inputs.get(name) or sketch.constants.get(name) or sketch.operator(name)

    def _selected_tensor(self) -> Tensor | None:
        part = self.explorer.selected
        if isinstance(part, Component):
            part = part.operator
        if isinstance(part, Operator):
            part = (part.results or part.inputs)[0]
        return self.explorer.sketch.tensors.get(part.name) if isinstance(part, Tensor) else None

    def _palette(self) -> dict[str, list[Definition]]:
        words = self.query.strip().lower()
        if not words and self.view == "common":
            return {"common": [REGISTRY[name] for name in COMMON], "custom": [*custom.defined()]}
        groups: dict[str, list[Definition]] = {}
        for definition in REGISTRY.values():
            if words in f"{definition.name} {definition.category}".lower():
                groups.setdefault(definition.category, []).append(definition)
        return dict(sorted(groups.items()))

    def _parts(self, workload: Workload) -> str:
        sources = [*workload.inputs.values(), *workload.constants.values()]
        hidden = max(0, len(sources) - MAX_ROWS) + max(0, len(workload.operators) - MAX_ROWS)
        rows = {"sources": sources[:MAX_ROWS], "operators": workload.operators[:MAX_ROWS]}
        return str(self.render("parts", **rows, hidden=hidden, type_text=type_text))

    def _previewed(self, form: Form) -> dict[str, Any]:
        """What the form would do, tried on a copy of the sketch."""
        state = self.explorer.state
        key = (state, form, dict(form.values))
        if self._preview[0] != key:
            outcome: dict[str, Any] = {"result": None, "decisions": [], "kernels": None}
            with self.mistakes(""):
                trial = Sketch.from_workload(state.workload)
                part = form.apply(trial, preview=True)
                results = part.results if isinstance(part, Operator) else (part,)
                outcome["result"] = ", ".join(map(type_text, results))
                if trial.operators:
                    plan = state.changed(workload=trial.snapshot()).plan
                    own = {c.name for c in plan.graph.components if c.operator is part}
                    entering = (d for d in plan.decisions if d.consumer in own and not d.siblings)
                    outcome["decisions"] = [d for d in entering if d.producer not in own]
                    before = 0 if state.is_empty else len(state.plan.groups)
                    outcome["kernels"] = (before, len(plan.groups))
            self._preview = (key, {**outcome, "errors": self.errors})
        return self._preview[1]
