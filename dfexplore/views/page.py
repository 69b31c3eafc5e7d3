"""The report: one HTML file with the diagram, decisions, code and results, all linked."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any

from dfexplore.codegen.kernel import Code
from dfexplore.fusion.plan import Plan
from dfexplore.runtime.findings import CheckReport
from dfexplore.runtime.timings import Ceilings, Comparison, Profile
from dfexplore.sketch.sketch import Sketch
from dfexplore.views import assets, bars, buffers, checks, diagrams, listing, plots, summary
from dfexplore.views.drawing import legend
from dfexplore.views.linking import links
from dfexplore.views.markup import attribute, facts, text
from dfexplore.views.view import View, whole_page


class Report(View):
    """A whole page. In a cell it shows inside a frame."""

    def bundle(self) -> dict[str, Any]:
        page = attribute(self.html)
        frame = f'<iframe sandbox="allow-scripts" width="100%" height="720" srcdoc="{page}">'
        return {"text/html": f"{frame}</iframe>", "text/plain": repr(self)}

    def _writers(self) -> dict[str, Callable[[], str | bytes]]:
        return dict.fromkeys((".html", ".htm"), lambda: self.html)


def report(
    value: Any,
    profile: Profile | Comparison | None = None,
    check: CheckReport | None = None,
    title: str = "Fusion report",
    ceilings: Ceilings | None = None,
) -> Report:
    """One HTML page for a sketch, a plan, code or a program. It needs no server or network.

    `profile`, `check` and the `ceilings` for a roofline add what was measured. The page holds
    names, shapes and kernel text, and no weights.

    >>> views.report(program, program.profile(), program.check()).save("report.html")
    """
    value = value.fuse() if isinstance(value, Sketch) else getattr(value, "code", value)
    plan = diagrams.as_plan(value)
    code = value if isinstance(value, Code) else plan.generate()
    panes = {
        "Code": listing.code(code).html,
        "Decisions": summary.decisions(plan).html,
        "Kernels": summary.kernel_table(plan).html,
        "Memory": buffers.memory(plan).html,
        "Timing": _timing(profile, ceilings),
        "Check": "" if check is None else checks.check(check).html,
    }
    panes = {name: html for name, html in panes.items() if html}
    tabs = "".join(f'<button data-tab="{name}">{name}</button>' for name in panes)
    bodies = "".join(f'<div data-pane="{name}">{html}</div>' for name, html in panes.items())
    body = (
        f"<header><div><h1>{text(title)}</h1>{facts(listing.options(code).items())}</div>"
        f"{summary.headline(plan).html}</header>"
        f'<div class="dfx-halves">{_graph(plan)}'
        f"<section><nav>{tabs}</nav>{bodies}</section></div>"
    )
    # "<" would let a name close the script element.
    table = json.dumps(links(plan), separators=(",", ":")).replace("<", "\\u003c")
    program = f"{assets.script()}\n{assets.read('page.js')}\nstartReport(document.body, {table});"
    page = whole_page(title, body, f'<script type="module">{program}</script>')
    return Report(page, f"{title}: {', '.join(panes).lower()}. Write it with .save('report.html').")


def _graph(plan: Plan) -> str:
    drawn = {level: diagrams.diagram(plan, level) for level in diagrams.LEVELS}
    first = diagrams.default_level(plan)
    buttons = "".join(
        f'<button data-level="{level}" aria-pressed="{str(level == first).lower()}">'
        f"{level.capitalize()}</button>"
        for level in drawn
    )
    stored = "".join(
        f'<template data-diagram="{level}">{picture.html}</template>'
        for level, picture in drawn.items()
    )
    return (
        f'<section><nav>{buttons}<input type="search" placeholder="Search" aria-label="Search">'
        '<button data-zoom="0.8" aria-label="Zoom out">−</button>'
        '<button data-zoom="1.25" aria-label="Zoom in">+</button><button data-fit>Fit</button>'
        f'</nav><div class="dfx-canvas"></div>{stored}{legend().html}</section>'
    )


def _timing(measured: Profile | Comparison | None, ceilings: Ceilings | None) -> str:
    if measured is None:
        return ""
    if isinstance(measured, Comparison):
        parts = [bars.comparison(measured), bars.timings(measured.profiles[measured.subject])]
    else:
        parts = [bars.timings(measured)]
    more = [plots.predicted(measured), *([plots.roofline(measured, ceilings)] if ceilings else [])]
    return "".join(part.html for part in (*parts, *more))
