"""Puts decisions into words, and reads a finished plan's trace."""

from __future__ import annotations

from typing import Any

from dfexplore.display import format_bytes, format_seconds, plural
from dfexplore.formula.tensor import Tensor
from dfexplore.fusion.candidate import Candidate
from dfexplore.fusion.edges import Edge, is_view, loops
from dfexplore.fusion.plan import Decision, Memory, Plan, Verdict
from dfexplore.fusion.refusal import Refusal
from dfexplore.sketch.operator import Kind

WAYS = {
    "pointwise": "`{consumer}` takes each element of `{tensor}` as it is computed",
    "view": "`{view}` only moves elements, so it becomes index arithmetic",
    "epilogue": "`{consumer}` is applied to `{tensor}` before it leaves the registers",
    "prologue": "`{tensor}` is computed where `{consumer}` would load it",
    "halo": "`{tensor}` is computed a band of lines at a time, under the window of `{consumer}`",
    "row": "`{producer}` and `{consumer}` work on the same rows, one row at a time",
    "attention": "An online softmax turns each block of scores into a share of the result, so "
    "`{tensor}` is never stored",
    "siblings": "`{producer}` and `{consumer}` both read `{tensor}`, so one kernel loads it once",
}
"""The ways in which two components fuse. A decision to fuse names one as its rule."""


def _decision(edge: Edge, verdict: Verdict, rule: str, reason: str, **more: Any) -> Decision:
    producer, consumer, tensor = edge
    siblings = tensor not in producer.results
    return Decision(
        producer.name, consumer.name, tensor.name, verdict, rule, reason, siblings=siblings, **more
    )


def stored_output(edge: Edge) -> Decision:
    tensor, name = edge.tensor, edge.consumer.operator.name
    reason = (
        f"The kernel that computes `{tensor.name}` {tensor.shape} stores it as output `{name}`."
    )
    return _decision(edge, "fused", "output", reason)


def side_effect(edge: Edge, fused: bool) -> Decision:
    """For an edge whose outcome follows from where the copies of a view went."""
    producer, consumer, tensor = edge
    if fused:
        reason = f"Each kernel that holds `{consumer.name}` also computes `{tensor.name}`."
        return _decision(edge, "fused", "view", reason)
    reason = (
        f"`{consumer.name}` is repeated in several kernels, and not all hold `{producer.name}`."
    )
    return _decision(edge, "illegal", "computed_once", reason)


def cut(edge: Edge) -> Refusal:
    reason = (
        f"`cut=` puts a kernel boundary between `{edge.tensor.name}` and `{edge.consumer.name}`."
    )
    return Refusal("cut", reason, "Remove it from `cut=` to let the policy decide.", "cut")


def refused(candidate: Candidate, refusal: Refusal) -> Decision:
    edge = Edge(candidate.producer, candidate.consumer, candidate.tensor)
    remedy = refusal.remedy
    if refusal.verdict == "not worth it" and not candidate.siblings:
        remedy = f"{remedy} `force=[{edge.tensor.name!r}]` overrides this.".lstrip()
    costs = {}
    if "together" in vars(candidate):
        costs = {"apart": candidate.apart, "together": candidate.together}
    return _decision(edge, refusal.verdict, refusal.rule, refusal.reason, remedy=remedy, **costs)


def fused(candidate: Candidate, edge: Edge, forced: bool) -> Decision:
    producer, consumer, tensor = edge
    way = _way(candidate, edge)
    view = producer if is_view(producer) else consumer
    how = WAYS[way].format(
        producer=producer.name, consumer=consumer.name, tensor=tensor.name, view=view.name
    )
    apart, together = candidate.apart, candidate.together
    reason = (
        f"{how}. The kernel moves {format_bytes(together.bytes)} in place of "
        f"{format_bytes(apart.bytes)}: {format_seconds(together.seconds)} against "
        f"{format_seconds(apart.seconds)} apart."
    )
    remedy = "" if way == "siblings" else f"`cut=[{tensor.name!r}]` would part them."
    rule = "forced" if forced else way
    return _decision(edge, "fused", rule, reason, remedy=remedy, apart=apart, together=together)


def _way(candidate: Candidate, edge: Edge) -> str:
    producer, consumer, tensor = edge
    if tensor not in producer.results:
        return "siblings"
    if len(candidate.parts) > 2:
        return "attention"
    if candidate.union.pointwise is not None:
        return "pointwise"
    if is_view(producer) or is_view(consumer):
        return "view"
    frame = candidate.union.frame
    if frame.halo is not None and tensor is frame.halo.image:
        return "halo"
    if consumer.kind is Kind.COMPLEX and (frame.skeleton != "row" or loops(consumer) == {None}):
        return "prologue"
    if frame.skeleton == "row":
        return "row"
    if tensor in frame.placement.after_anchor or producer.kind is Kind.COMPLEX:
        return "epilogue"
    return "pointwise"


def why(plan: Plan, tensor: Tensor) -> str:
    name, memory = f"`{tensor.name}`", plan.memory.get(tensor)
    if tensor.formula is None:
        kind = "an input" if tensor.data is None else "a constant"
        return f"{name} is {kind}, so it is in User memory and no kernel computes it."
    if memory is None:
        return (
            f"No output depends on {name}, so it is never computed. Make it an output to keep it."
        )
    decisions = [d for d in plan.decisions if d.tensor == tensor.name and not d.siblings]
    decisions = [d for d in decisions if d.rule != "output"]
    producer = plan.graph.producer[tensor]
    holders = [group for group in plan.groups if producer in group.components]
    if memory is Memory.VIRTUAL:
        where = (
            f"kernel {holders[0].index}" if len(holders) == 1 else plural(len(holders), "kernel")
        )
        if not decisions:
            return f"{name} is a step inside `{producer.name}`, and never leaves {where}."
        first = decisions[0]
        return f"{name} is never stored: it stays inside {where}. {first.reason} {first.remedy}"
    writer = next(group for group in holders if tensor in group.outputs)
    text = f"{name} ({format_bytes(tensor.nbytes)}) is stored by kernel {writer.index}"
    text += ", because it is an output." if memory is Memory.USER else "."
    for decision in decisions:
        verb = "fuses" if decision.fused else "does not fuse"
        text += f" It {verb} with `{decision.consumer}`: {decision.reason}"
        text += "" if decision.fused else f" {decision.remedy}".rstrip()
    return text


def replay(plan: Plan, steps: int) -> list[tuple[str, ...]]:
    fusing = [decision for decision in plan.decisions[: max(steps, 0)] if decision.fused]
    partners: dict[str, list[str]] = {}
    for decision in fusing:
        partners.setdefault(decision.producer, []).append(decision.consumer)
    # Each final group grows by itself, so that a repeated view does not tie its readers together.
    found: dict[tuple[str, ...], None] = {}
    for group in plan.groups:
        parts = {component.name: {component.name} for component in group.components}
        for name in parts:
            for partner in partners.get(name, ()):
                if partner in parts and parts[partner] is not parts[name]:
                    joined = parts[name] | parts[partner]
                    parts.update(dict.fromkeys(joined, joined))
        members: dict[int, list[str]] = {}
        for name, part in parts.items():
            members.setdefault(id(part), []).append(name)
        found |= dict.fromkeys(map(tuple, members.values()))
    return list(found)
