"""`dfexplore explain`: a model's plan as text, JSON, a diagram or an HTML report."""

from __future__ import annotations

import argparse
import json
import sys
from collections import Counter
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from dfexplore.cli import models
from dfexplore.display import format_bytes, format_seconds, plural

if TYPE_CHECKING:
    from dfexplore.codegen.kernel import Code
    from dfexplore.fusion.plan import Plan
    from dfexplore.storage import Document

LISTED_REFUSALS = 12
"""With more refusals than this, the text counts them by rule, unless `--all` is given."""


def add_options(parser: argparse.ArgumentParser) -> None:
    models.add_options(parser, required=True)
    add = parser.add_argument
    add("--policy", help="auto, acl or none (default: the file's, else auto)")
    add("--target", help="a device or a profile, such as gpu (default: the best device)")
    several: Any = {"action": "append", "default": [], "metavar": "TENSOR"}
    add("--cut", help="force a kernel boundary at this tensor", **several)
    add("--force", help="fuse at this tensor, whatever the cost model says", **several)
    add("--why", help="say only why this tensor is stored or not", **several)
    add("--all", action="store_true", help="list every decision")
    add("--json", action="store_true", help="print JSON in place of text")
    add("--html", metavar="FILE", help="also write a self-contained report")
    add("--diagram", metavar="FILE", help="also write the diagram, as .svg, .png or .dot")
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    from dfexplore import views
    from dfexplore.fusion.planner import make_plan
    from dfexplore.views.markup import printable

    document = models.open_model(options.model, dict(options.shape))
    plan = make_plan(
        document.workload,
        options.policy or document.policy,
        [*document.cuts, *options.cut],
        [*document.forces, *options.force],
        options.target or document.target,
    )
    unfused = make_plan(plan.workload, "none", (), (), plan.target)
    answers = {name: plan.why(name) for name in options.why}
    if options.diagram:
        print(f"Wrote {views.diagram(plan).save(options.diagram)}", file=sys.stderr)
    if options.html:
        report = views.report(_code(plan, document), title=options.model.name)
        print(f"Wrote {report.save(options.html)}", file=sys.stderr)
    if options.json:
        facts = {"model": str(options.model), **as_json(plan, unfused)}
        print(json.dumps(facts | ({"why": answers} if answers else {}), indent=2))
    else:
        head = f"{options.model.name}: policy {plan.policy.name}, target {plan.target.name}"
        lines = [head, repr(views.headline(plan, unfused)), "", *_kernels(plan), ""]
        lines += _decisions(plan, options.all)
        print("\n".join(map(printable, answers.values() or lines)))


def as_json(plan: Plan, unfused: Plan) -> dict[str, Any]:
    """A plan as plain data. Sizes are in bytes and times in predicted seconds."""
    from dfexplore.fusion.memory import assign_buffers

    def totals(each: Plan) -> dict[str, Any]:
        return {**asdict(each.cost), "peak_bytes": assign_buffers(each).peak_bytes}

    return {
        "policy": plan.policy.name,
        "target": plan.target.name,
        "total": totals(plan),
        "unfused": totals(unfused),
        "kernels": [
            {
                "index": group.index,
                "skeleton": group.skeleton,
                "operators": group.operators,
                "components": [component.name for component in group.components],
                "inputs": [tensor.name for tensor in group.inputs],
                "outputs": [tensor.name for tensor in group.outputs],
                "cost": asdict(group.cost),
            }
            for group in plan.groups
        ],
        "decisions": [{**asdict(d), "fused": d.fused} for d in plan.decisions],
        "tensors": [
            {"name": t.name, "shape": t.shape, "dtype": t.dtype, "memory": where.value}
            for t, where in plan.memory.items()
        ],
    }


def _code(plan: Plan, document: Document) -> Code:
    keys = {group.index: tuple(c.name for c in group.components) for group in plan.groups}
    saved = {n: document.schedules[key] for n, key in keys.items() if key in document.schedules}
    return plan.generate(document.writer, schedules=saved)


def _kernels(plan: Plan) -> list[str]:
    from dfexplore.views.scene import main_operator, operator_types

    rows = [("#", "skeleton", "moved", "predicted", "operators")]
    for group in plan.groups:
        moved, time = format_bytes(group.cost.bytes), format_seconds(group.cost.seconds)
        held = f"{main_operator(group).name}: {operator_types(group)}"
        rows.append((str(group.index), group.skeleton, moved, time, held))
    width = len(str(len(rows)))
    return [f"{n:>{width}}  {a:<11}  {b:>8}  {c:>9}  {held}" for n, a, b, c, held in rows]


def _decisions(plan: Plan, everything: bool) -> list[str]:
    refused = [decision for decision in plan.decisions if not decision.fused]
    lines = [f"{plural(len(plan.decisions), 'decision')}, {len(refused):,} against fusing"]
    if everything or len(refused) <= LISTED_REFUSALS:
        listed = plan.decisions if everything else refused
        return lines + [f"  {d}{'' if d.fused else f' {d.remedy}'}".rstrip() for d in listed]
    first = {decision.rule: decision for decision in reversed(refused)}
    for rule, count in Counter(decision.rule for decision in refused).most_common():
        lines += [f"  {count:,} by rule {rule}, such as", f"    {first[rule]}"]
    return [*lines, "--all lists every decision, and --why TENSOR explains one tensor."]
