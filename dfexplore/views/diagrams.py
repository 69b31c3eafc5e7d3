"""Diagrams of a workload, of a plan at any step, and of what changed between two plans."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from functools import cached_property
from numbers import Integral
from typing import TYPE_CHECKING, Any

from dfexplore.components import ComponentGraph
from dfexplore.display import plural
from dfexplore.errors import Error, unknown
from dfexplore.fusion.plan import Decision, Memory, Plan
from dfexplore.sketch.operator import Kind, Operator
from dfexplore.sketch.sketch import Sketch
from dfexplore.sketch.workload import Workload
from dfexplore.views import drawing
from dfexplore.views.layout import arrange
from dfexplore.views.markup import printable, svg_text
from dfexplore.views.scene import Cluster, Scene, SceneBuilder, add_plan, as_components, unused
from dfexplore.views.view import Picture

if TYPE_CHECKING:
    import graphviz

LEVELS = ("operators", "components", "kernels")
LARGE = 60
"""A plan with more components than this is drawn as kernels, unless a level is asked for."""


class Diagram(Picture):
    """A graph with its layout. `save` writes .svg, .png, .dot and .html."""

    def __init__(self, scene: Scene, level: str, text: str, planned: bool) -> None:
        self.scene, self.level, self._planned = scene, level, planned
        if scene.nodes:
            layout = arrange(scene)
            super().__init__(drawing.paint(scene, layout), layout.size, text)
        else:
            super().__init__(svg_text(12, 28, "The sketch is empty.", "dfx-key"), (130, 48), text)

    @cached_property
    def legend(self) -> Picture:
        return drawing.legend_picture(memory=self._planned)

    @property
    def graphviz(self) -> graphviz.Digraph:
        """The same graph for the `graphviz` package. Rendering that needs `dot` installed."""
        from dfexplore.views.dot import digraph

        return digraph(self.scene)

    @property
    def framed(self) -> str:
        """Markup for a page with no panning: a box that scrolls, and the legend under it."""
        key = self.legend.html if self.scene.nodes else ""
        return f'<div class="dfx-figure"><div class="dfx-scroll">{self.html}</div>{key}</div>'

    def _for_cell(self) -> str:
        return self.framed

    def _exported(self) -> Picture:
        (width, height), (key_width, key_height) = self.size, self.legend.size
        whole = max(width, key_width)
        body = (
            f'<g transform="translate({(whole - width) // 2})">{self.body}</g>'
            f'<g transform="translate({(whole - key_width) // 2} {height})">{self.legend.body}</g>'
        )
        return Picture(body, (whole, height + key_height + 6), repr(self))

    def _writers(self) -> dict[str, Callable[[], str | bytes]]:
        return {**super()._writers(), ".dot": lambda: self.graphviz.source}


def diagram(
    value: Sketch | Workload | Plan,
    level: str = "auto",
    expand: Iterable[int] = (),
    step: int | None = None,
) -> Diagram:
    """Draws a sketch, or a plan with its kernels as clusters.

    `level` is "operators", "components" or "kernels"; "auto" goes by the plan's size.
    At "kernels", those whose numbers are in `expand` are drawn open. `step` shows the
    groups as they stood after that many of the planner's decisions.

    >>> views.diagram(plan, "kernels", expand=[3]).save("plan.svg")
    """
    if level not in (*LEVELS, "auto"):
        raise unknown("level", level, (*LEVELS, "auto"))
    if isinstance(value, Sketch | Workload):
        return _unplanned(value, level)
    plan = as_plan(value)
    if step is not None and not (isinstance(step, Integral) and 0 <= step <= len(plan.decisions)):
        raise Error(f"step must be a whole number from 0 to {len(plan.decisions)}, not {step!r}.")
    if level == "auto":
        level = default_level(plan)
    builder = _builder(plan, by_operator=level == "operators")
    builder.current = plan.decisions[step - 1] if step else None
    if step is not None and step < len(plan.decisions):
        _add_replay(builder, plan, step)
        level = "operators" if level == "operators" else "components"
    else:
        opened = set(expand) if isinstance(expand, Iterable) else {expand}
        if not all(isinstance(number, Integral) for number in opened):
            raise Error(f"expand takes kernel numbers, as in expand=[0, 3], not {expand!r}.")
        add_plan(builder, plan, opened if level == "kernels" else None)
    return Diagram(builder.finish(), level, repr(plan), planned=True)


def default_level(plan: Plan) -> str:
    return "kernels" if len(plan.graph.components) > LARGE else "components"


def graph_diff(before: Any, after: Any) -> Diagram:
    """Draws the second plan, with operators marked as added, removed, changed or regrouped.

    In a large plan, the kernels in which nothing happened stay collapsed.
    """
    old, new = as_plan(before), as_plan(after)
    changes = operator_changes(old, new)
    builder = _builder(new, by_operator=True)
    builder.marks = changes
    touched = {group.index for group in new.groups if changes.keys() & set(group.operators)}
    add_plan(builder, new, touched if default_level(new) == "kernels" else None)
    gone = [op for name, op in _operators(old).items() if changes.get(name) == "removed"]
    builder.add_open(as_components(gone), mark="removed")
    lines = [describe_changes(changes), *(f"  {how}: {printable(n)}" for n, how in changes.items())]
    return Diagram(builder.finish(), "operators", "\n".join(lines), planned=True)


def operator_changes(old: Plan, new: Plan) -> dict[str, str]:
    """What became of each operator that is not as it was, by name."""
    before, after = _operators(old), _operators(new)
    kept = before.keys() & after.keys()
    mates_before, mates_after = _mates(old, kept), _mates(new, kept)
    changes = {}
    for name, operator in after.items():
        if name not in kept:
            changes[name] = "added"
        elif _meaning(operator) != _meaning(before[name]):
            changes[name] = "changed"
        elif mates_before.get(name) != mates_after.get(name):
            changes[name] = "regrouped"
    return changes | {name: "removed" for name in before if name not in kept}


def describe_changes(changes: dict[str, str]) -> str:
    counts = Counter(changes.values()).items()
    words = ", ".join(f"{plural(count, 'operator')} {how}" for how, count in counts)
    return words or "The same operators, in the same groups"


def as_plan(value: Any) -> Plan:
    """The plan of a plan, of its code or of a program."""
    plan = getattr(getattr(value, "code", value), "plan", value)
    if not isinstance(plan, Plan):
        raise Error(f"Expected a plan, as from sketch.fuse(), not {type(value).__name__}.")
    return plan


def _unplanned(value: Sketch | Workload, level: str) -> Diagram:
    workload = value.snapshot() if isinstance(value, Sketch) else value
    by_operator = level != "components" or not workload.outputs
    builder = SceneBuilder(workload, by_operator)
    if by_operator:
        builder.add_open(as_components(workload.operators))
    else:
        graph = ComponentGraph(workload)
        builder.add_open(graph.components)
        builder.add_open(unused(graph), mark="unused")
    text = repr(value) if isinstance(value, Sketch) else plural(len(workload.operators), "operator")
    level = "operators" if by_operator else "components"
    return Diagram(builder.finish(), level, text, planned=False)


def _builder(plan: Plan, by_operator: bool) -> SceneBuilder:
    decisions = _by_edge(plan.decisions)
    return SceneBuilder(plan.workload, by_operator, memory=plan.memory, decisions=decisions)


def _by_edge(decisions: Iterable[Decision]) -> dict[tuple[str, str], Decision]:
    return {(d.producer, d.consumer): d for d in decisions if not d.siblings}


def _add_replay(builder: SceneBuilder, plan: Plan, step: int) -> None:
    builder.pending = _by_edge(plan.decisions[step:])
    # A tensor is in registers until a decision made so far says otherwise.
    stored = {decision.tensor for decision in plan.decisions[:step] if not decision.fused}
    builder.memory = {
        tensor: Memory.VIRTUAL if where is Memory.AUXILIARY and tensor.name not in stored else where
        for tensor, where in plan.memory.items()
    }
    for names in plan.replay(step):
        components = [plan.graph.by_name[name] for name in names]
        builder.add_open(components, Cluster("group") if len(components) > 1 else None)


def _operators(plan: Plan) -> dict[str, Operator]:
    computing = (c.operator for c in plan.graph.components if c.kind is not Kind.OUTPUT)
    return {operator.name: operator for operator in computing}


def _meaning(operator: Operator) -> tuple[Any, ...]:
    """What an operator does, whichever tensors it reads. As text, so that NaN equals NaN."""
    results = [(tensor.shape, tensor.dtype) for tensor in operator.results]
    return operator.type, repr(operator.attributes), results


def _mates(plan: Plan, among: set[str]) -> dict[str, list[frozenset[str]]]:
    mates: dict[str, list[frozenset[str]]] = {}
    for group in plan.groups:
        members = frozenset(among.intersection(group.operators))
        for name in members:
            mates.setdefault(name, []).append(members)
    return mates
