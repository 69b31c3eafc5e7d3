"""How each of the engine's values shows itself as a cell's result."""

from __future__ import annotations

from functools import partial
from typing import Any

from dfexplore.codegen.footprint import Footprint
from dfexplore.codegen.kernel import Code, Kernel
from dfexplore.display import plural
from dfexplore.errors import Error
from dfexplore.fusion.memory import Buffers
from dfexplore.fusion.plan import Plan
from dfexplore.runtime.findings import CheckReport, SanitizeReport
from dfexplore.runtime.timings import Comparison, Profile, Sweep, Tuning
from dfexplore.sketch.sketch import Sketch
from dfexplore.sketch.workload import Workload
from dfexplore.views import bars, buffers, checks, diagrams, footprints, listing, plots, summary
from dfexplore.views.markup import facts, folded, note
from dfexplore.views.view import View

MAX_DECISIONS = 100
"""How many of each sort a plan's cell lists, so that a model does not swell the notebook."""
MAX_LINES = 2000
"""Likewise for the lines of code."""


def show(value: Any) -> View:
    """The usual view of a sketch, a plan, code, a kernel, or a result of the runtime."""
    if isinstance(value, View):
        return value
    for kinds, draw in _VIEWS:
        if isinstance(value, kinds):
            return draw(value)
    raise Error(f"There is no view of a value of type {type(value).__name__}.")


def mime_bundle(value: Any) -> dict[str, Any]:
    """A value as HTML that survives without styles and scripts, and as plain text."""
    return show(value).bundle()


def _plan(plan: Plan) -> View:
    lists: list[str] = []
    for fused, word in ((False, "refusal"), (True, "fusion")):
        found = [(n, d) for n, d in enumerate(plan.decisions, 1) if d.fused == fused]
        rest = len(found) - MAX_DECISIONS
        body = summary.decision_table(found[:MAX_DECISIONS]).html
        body += note(f"{rest:,} more are in <code>plan.decisions</code>.") * (rest > 0)
        is_open = not lists and len(found) <= 12
        lists += [folded(plural(len(found), word), body, is_open)] * bool(found)
    chosen = facts([("policy", plan.policy.name), ("target", plan.target.name)])
    side = f"<div>{chosen}{''.join(lists)}</div>"
    diagram = diagrams.diagram(plan)
    columns = f'<div class="dfx-columns">{diagram.framed}{side}</div>'
    return View(summary.headline(plan).html + columns, repr(plan), diagram)


_VIEWS: tuple[tuple[Any, Any], ...] = (
    (Sketch | Workload, diagrams.diagram),
    (Plan, _plan),
    (Code, partial(listing.code, max_lines=MAX_LINES)),
    (Kernel, listing.kernel),
    (Footprint, footprints.footprint),
    (Buffers, buffers.memory),
    (Profile, bars.timings),
    (Comparison, bars.comparison),
    (Tuning, bars.trials),
    (Sweep, plots.sweep),
    (CheckReport | SanitizeReport, checks.check),
)
