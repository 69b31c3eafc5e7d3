"""A plan in numbers and words: the headline, its kernels and its decisions."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from dfexplore.display import format_bytes, format_seconds
from dfexplore.errors import unknown
from dfexplore.fusion.memory import assign_buffers
from dfexplore.fusion.plan import Cost, Decision, Plan
from dfexplore.views.diagrams import as_plan
from dfexplore.views.linking import link
from dfexplore.views.markup import (
    badge,
    format_flops,
    linked,
    name_code,
    note,
    prose,
    table,
    text,
)
from dfexplore.views.scene import main_operator, operator_types
from dfexplore.views.view import View

TONES = {"fused": "good", "illegal": "bad", "not worth it": "warn", "cut": "accent"}

_MEASURES: tuple[tuple[str, Callable[[Plan], float], Callable[[float], str]], ...] = (
    ("kernels", lambda plan: len(plan.groups), "{:,}".format),
    ("bytes moved", lambda plan: plan.cost.bytes, format_bytes),
    ("memory", lambda plan: assign_buffers(plan).peak_bytes, format_bytes),
    ("predicted time", lambda plan: plan.cost.seconds, format_seconds),
)


def headline(plan: Plan, unfused: Plan | None = None) -> View:
    """Kernels, bytes moved, memory and predicted time, each against policy "none"."""
    from dfexplore.fusion.planner import make_plan

    plan = as_plan(plan)
    if unfused is None:
        is_unfused = plan.policy.name == "none"
        unfused = plan if is_unfused else make_plan(plan.workload, "none", (), (), plan.target)
    cells, lines = [], []
    for label, measure, shown in _MEASURES:
        now, before = measure(plan), measure(unfused)
        change = round(100 * (now / before - 1)) if before else 0
        change = max(change, -99) if now else change
        against = f"{shown(before)} unfused" if now != before else "as unfused"
        tone, percent = "good" if change < 0 else "bad", f"{change:+}%".replace("-", "−")
        delta = f' <span class="dfx-{tone}">{percent}</span>' if change else ""
        cells.append(
            f"<td><small>{label}</small><br><b>{shown(now)}</b>{delta}<br>"
            f"<small>{against}</small></td>"
        )
        lines.append(f"{label} {shown(now)} ({against})")
    return View(f'<table class="dfx-headline"><tr>{"".join(cells)}</tr></table>', ", ".join(lines))


def kernel_table(plan: Plan) -> View:
    """A row for each kernel: what it holds and what the cost model expects of it."""
    groups = as_plan(plan).groups
    rows = (
        (
            link("kernel", group.index),
            (
                str(group.index),
                f"{text(operator_types(group))}<br>{name_code(main_operator(group).name, 44)}",
                group.skeleton,
                *_cost_cells(group.cost),
            ),
        )
        for group in groups
    )
    heads = (">#", "operators", "skeleton", ">moved", ">arithmetic", ">predicted")
    return View(table(heads, rows), "\n".join(map(repr, groups)))


def decisions(plan: Plan, only: str | None = None) -> View:
    """The planner's decisions in order; `only` keeps the "fused" or the "refused" ones."""
    if only not in (None, "fused", "refused"):
        raise unknown("kind of decision", only, ("fused", "refused"))
    numbered = enumerate(as_plan(plan).decisions, 1)
    return decision_table([(n, d) for n, d in numbered if not only or d.fused == (only == "fused")])


def decision_table(numbered: Sequence[tuple[int, Decision]]) -> View:
    rows = (
        (
            link("edge", d.producer, d.consumer),
            (str(number), f"{_title(d)}<br>{prose(d.reason)}{_remedy(d, ' ')}"),
        )
        for number, d in numbered
    )
    html = table((">#", "decision"), rows) if numbered else note("No decisions to show.")
    return View(html, "\n".join(str(decision) for _, decision in numbered))


def decision(plan: Plan, chosen: Decision) -> View:
    """One decision in full, with the two costs that were weighed."""
    parts = [f"<p>{_title(chosen)}</p><p>{prose(chosen.reason)}{_remedy(chosen, '<br>')}</p>"]
    if chosen.apart is not None and chosen.together is not None:
        costs = (("apart", chosen.apart), ("together", chosen.together))
        rows = ((None, (name, str(c.kernels), *_cost_cells(c))) for name, c in costs)
        heads = ("", ">kernels", ">moved", ">arithmetic", ">predicted")
        parts.append(f'<div title="For {text(plan.target.name)}">{table(heads, rows)}</div>')
    key = linked(link("edge", chosen.producer, chosen.consumer))
    words = f"{chosen} {chosen.remedy}".strip()
    return View(f'<div class="dfx-card"{key}>{"".join(parts)}</div>', words)


def _title(decision: Decision) -> str:
    sign = "&amp;" if decision.siblings else "→"
    return (
        f"{badge(decision.verdict, TONES[decision.verdict])} "
        f"<b>{name_code(decision.producer)} {sign} {name_code(decision.consumer)}</b> "
        f'<small class="dfx-rule">{text(decision.rule)}</small>'
    )


def _remedy(decision: Decision, gap: str) -> str:
    if not decision.remedy or decision.fused:
        return ""
    return f'{gap}<span class="dfx-remedy">{prose(decision.remedy)}</span>'


def _cost_cells(cost: Cost) -> tuple[str, str, str]:
    return format_bytes(cost.bytes), format_flops(cost.flops), format_seconds(cost.seconds)
