"""What a diagram shows, before it has a layout: nodes, edges and clusters."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from dfexplore.components import Component, ComponentGraph
from dfexplore.display import format_bytes, plural
from dfexplore.formula.tensor import Tensor
from dfexplore.fusion.plan import Decision, Group, Memory, Plan
from dfexplore.sketch.operator import Kind, Operator
from dfexplore.sketch.workload import Workload
from dfexplore.views.linking import link
from dfexplore.views.markup import clipped, format_flops, shape_text, short_type, shortened

MAX_NODES = 800
"""Graphviz needs about a second for this many, and far longer for more."""
MAX_CONSTANTS = 6
"""With more than this, their edges tangle, so each operator lists its own in their place."""
MAX_FAN, FAR = 5, 6
"""A node with more edges than the first draws none to a reader this many nodes past its first."""


@dataclass
class Node:
    shape: str
    """A kind in lower case, or "input", "constant", "kernel", "reference" or "more"."""
    lines: tuple[str, ...]
    link: str | None = None
    tip: str = ""
    cluster: int | None = None
    mark: str = ""
    """"unused", "current", or what a graph diff found."""
    toggle: int | None = None
    holds: tuple[str, ...] = ()
    """The names that a search should find in it."""


@dataclass
class Edge:
    tail: int
    head: int
    style: str
    """A kind of memory in lower case, or "plain", "undecided" or "removed"."""
    lines: tuple[str, ...]
    link: str
    tip: str
    remark: str = ""
    """The rule that keeps its ends apart, or that the user forced them together."""
    current: bool = False

    @property
    def label(self) -> tuple[str, ...]:
        return (*self.lines, self.remark) if self.remark else self.lines


@dataclass
class Cluster:
    title: str
    subtitle: str = ""
    link: str | None = None
    tip: str = ""
    toggle: int | None = None


@dataclass
class Scene:
    nodes: list[Node] = field(default_factory=list)
    edges: list[Edge] = field(default_factory=list)
    clusters: list[Cluster] = field(default_factory=list)


@dataclass
class SceneBuilder:
    """Places components in nodes, then joins the nodes along the tensors that they read."""

    workload: Workload
    by_operator: bool
    marks: Mapping[str, str] = field(default_factory=dict)
    """By operator."""
    memory: Mapping[Tensor, Memory] = field(default_factory=dict)
    decisions: Mapping[tuple[str, str], Decision] = field(default_factory=dict)
    pending: Collection[tuple[str, str]] = ()
    """The edges that a replay has not come to."""
    current: Decision | None = None

    def __post_init__(self) -> None:
        self.scene = Scene()
        self.left_out = 0
        self._placed: list[tuple[Component, int, int | None]] = []
        self._makers: dict[tuple[str, int | None], tuple[int, str]] = {}
        """By tensor and group: the node and the component that compute it. Group None has
        the one that other groups read, since a view may be computed in several."""
        self._sources: dict[str, int] = {}
        self._read: set[str] = set()
        self._lists_constants = len(self.workload.constants) > MAX_CONSTANTS
        self._labelled: set[tuple[int, str]] = set()
        self._stores: list[tuple[int, int, Component]] = []

    @property
    def full(self) -> bool:
        return len(self.scene.nodes) >= MAX_NODES

    def add_open(
        self,
        components: Sequence[Component],
        cluster: Cluster | None = None,
        stored: Collection[Tensor] = (),
        mark: str = "",
    ) -> None:
        """Draws each of a group's components, or of components that are in no group."""
        number = None
        if cluster is not None and not self.full:
            number = len(self.scene.clusters)
            self.scene.clusters.append(cluster)
        group, nodes = len(self._placed) if cluster else None, {}
        for component in components:
            unit: Operator | Component = component.operator if self.by_operator else component
            if unit not in nodes:
                if self.full:
                    self.left_out += 1
                    continue
                nodes[unit] = self._add(self._node(component, number, mark))
            self._place(component, nodes[unit], group, stored)

    def add_collapsed(self, kernel: Group) -> None:
        """Draws a group as one node, with its outputs below it."""
        if self.full:
            self.left_out += len(kernel.operators)
            return
        group, node = len(self._placed), self._add(_kernel_node(kernel))
        for component in kernel.components:
            self._place(component, node, group, kernel.outputs)
            if component.kind is Kind.OUTPUT:
                self._stores.append((node, self._add(self._node(component, None, "")), component))

    def finish(self) -> Scene:
        drawn = set()
        for consumer, head, group in self._placed:
            for tensor in consumer.inputs:
                maker = self._makers.get((tensor.name, group))
                maker = maker or self._makers.get((tensor.name, None))
                tail, producer = maker or (self._source(tensor, head), None)
                if tail is not None and tail != head and (tail, head, tensor.name) not in drawn:
                    drawn.add((tail, head, tensor.name))
                    self._join(tail, head, tensor, producer, consumer)
        for tail, head, store in self._stores:
            self._join(tail, head, (store.results or store.inputs)[0], None, store)
        for tensor in (*self.workload.inputs.values(), *self.workload.constants.values()):
            if not self.full:
                self._source(tensor)
        self._shorten_fans()
        if self.left_out:
            lines = (f"… and {self.left_out:,} more", "too many to draw")
            self._add(Node("more", lines))
        return self.scene

    def _shorten_fans(self) -> None:
        """A mask that every layer reads would drag a rail per layer down a model's whole length.

        So each far reader gets a small node that names where the tensor comes from.
        """
        nodes, fans = self.scene.nodes, Counter(edge.tail for edge in self.scene.edges)
        if len(nodes) <= MAX_FAN * FAR:
            return
        first_reader: dict[int, int] = {}
        for edge in self.scene.edges:
            nearest, source = first_reader.setdefault(edge.tail, edge.head), nodes[edge.tail]
            if fans[edge.tail] > MAX_FAN and edge.head - nearest > FAR:
                title = f"from {source.lines[0].partition(' · ')[0]}"
                edge.tail = self._add(Node("reference", (title,), source.link, edge.tip))

    def _add(self, node: Node) -> int:
        self.scene.nodes.append(node)
        return len(self.scene.nodes) - 1

    def _place(
        self, component: Component, node: int, group: int | None, stored: Collection[Tensor]
    ) -> None:
        self._placed.append((component, node, group))
        for tensor in component.results:
            maker = (node, component.name)
            self._makers.setdefault((tensor.name, group), maker)
            if tensor in stored or (tensor.name, None) not in self._makers:
                self._makers[tensor.name, None] = maker

    def _node(self, component: Component, cluster: int | None, mark: str) -> Node:
        operator, current = component.operator, self.current
        if current and current.siblings and component.name in (current.producer, current.consumer):
            mark = "current"
        if component.kind is Kind.OUTPUT:
            key, tip = link("component", component.name), f"output {operator.name}"
            return Node("output", (shortened(operator.name),), key, tip, cluster, mark)
        name = operator.name if self.by_operator else component.name
        settings = [f"{key}={_plain(value)}" for key, value in operator.attributes.items()]
        lines = [shortened(name), clipped(" ".join([operator.type, *settings]))]
        read = (operator if self.by_operator else component).inputs
        listed = [t for t in dict.fromkeys(read) if t.data is not None and self._lists_constants]
        if listed:
            shapes = ", ".join(shape_text(tensor.shape) for tensor in listed)
            lines.append(clipped(f"constant{'s' * (len(listed) > 1)} {shapes}"))
        about = [clipped(repr(operator), 400), component.kind.value, *map(_description, listed)]
        return Node(
            component.kind.value.lower(),
            tuple(lines),
            link("operator" if self.by_operator else "component", name),
            "\n".join(about),
            cluster,
            mark or self.marks.get(operator.name, ""),
            holds=(name, operator.type, *(tensor.name for tensor in listed)),
        )

    def _source(self, tensor: Tensor, reader: int | None = None) -> int | None:
        """The node of an input or a constant, unless the constant goes without one."""
        constant = tensor.data is not None
        if reader is None:
            hidden = constant and tensor.name in self._read
        else:
            self._read.add(tensor.name)
            shape = self.scene.nodes[reader].shape
            hidden = constant and (
                shape == "kernel" or (self._lists_constants and shape != "output")
            )
        if hidden or tensor.formula is not None:
            return None
        if tensor.name not in self._sources:
            shape = "constant" if constant else "input"
            lines = [shortened(tensor.name), *[" ".join(_label(tensor))] * (reader is None)]
            tip = f"{shape} {_description(tensor)}"
            node = Node(shape, tuple(lines), link("tensor", tensor.name), tip, holds=(tensor.name,))
            self._sources[tensor.name] = self._add(node)
        return self._sources[tensor.name]

    def _join(
        self, tail: int, head: int, tensor: Tensor, producer: str | None, consumer: Component
    ) -> None:
        pair = (producer or "", consumer.name)
        decision, memory = self.decisions.get(pair), self.memory.get(tensor)
        style = memory.value.lower() if memory else "plain"
        edge = Edge(
            tail, head, style, _label(tensor), link("tensor", tensor.name), _description(tensor)
        )
        if decision is not None:
            edge.link, edge.current = link("edge", *pair), decision is self.current
        if self.scene.nodes[head].mark == "removed":
            edge.style = "removed"
        elif pair in self.pending:
            edge.style = "undecided"
        elif memory is not None:
            edge.tip += f", {memory.value}"
            if decision is not None:
                edge.tip += f"\n{decision.verdict} ({decision.rule}): {decision.reason}"
                shut = {self.scene.nodes[end].shape for end in (tail, head)} == {"kernel"}
                if decision.verdict == "cut" or not (decision.fused or shut):
                    edge.remark = f"× {clipped(decision.rule, 26)}"
                elif decision.rule == "forced":
                    edge.remark = "forced"
        # The edges that fan out of one node with one tensor need its label only once.
        if (tail, tensor.name) in self._labelled:
            edge.lines = ()
        self._labelled.add((tail, tensor.name))
        self.scene.edges.append(edge)


def as_components(operators: Iterable[Operator]) -> list[Component]:
    """One component for each operator, for those that no component graph holds."""
    return [
        Component(
            f"output {op.name}" if op.kind is Kind.OUTPUT else op.name,
            op,
            op.steps,
            op.inputs,
            op.results,
        )
        for op in operators
    ]


def unused(graph: ComponentGraph) -> list[Component]:
    """The operators that no output needs."""
    used = {component.operator for component in graph.components}
    return as_components(op for op in graph.workload.operators if op not in used)


def add_plan(builder: SceneBuilder, plan: Plan, opened: Collection[int] | None) -> None:
    """Draws a plan's kernels: all open, or else those in `opened`, which can be shut again."""
    for group in plan.groups:
        if opened is not None and group.index not in opened:
            builder.add_collapsed(group)
            continue
        toggle = None if opened is None else group.index
        key = link("kernel", group.index)
        cluster = Cluster(
            f"kernel {group.index}",
            group.skeleton,
            key,
            f"{group.skeleton}: {_cost(group)}",
            toggle,
        )
        builder.add_open(group.components, cluster, group.outputs)
    grouped = {component for group in plan.groups for component in group.components}
    builder.add_open([c for c in plan.graph.components if c not in grouped])
    builder.add_open(unused(plan.graph), mark="unused")


def operator_types(group: Group) -> str:
    """A kernel's operators in short: "matmul ×3, add"."""
    operators = dict.fromkeys(c.operator for c in group.components if c.kind is not Kind.OUTPUT)
    counts = Counter(operator.type for operator in operators)
    return ", ".join(name + f" ×{n}" * (n > 1) for name, n in counts.items()) or "copy"


def main_operator(group: Group) -> Operator:
    """The operator that a kernel is best known by."""
    order = (Kind.UNFUSABLE, Kind.COMPLEX, Kind.SIMPLE, Kind.OUTPUT)
    return min(
        (component.operator for component in group.components),
        key=lambda operator: (operator.definition.category == "view", order.index(operator.kind)),
    )


def _kernel_node(group: Group) -> Node:
    lines = (
        f"kernel {group.index} · {group.skeleton}",
        clipped(operator_types(group), 40),
        shortened(main_operator(group).name, 40),
    )
    names = [clipped(name, 80) for name in group.operators[:12]]
    more = [f"… {plural(len(group.operators), 'operator')} in all"] * (len(group.operators) > 12)
    tip = "\n".join([_cost(group), *names, *more])
    holds = (*group.operators, operator_types(group), f"kernel {group.index}")
    return Node("kernel", lines, link("kernel", group.index), tip, toggle=group.index, holds=holds)


def _cost(group: Group) -> str:
    return f"{format_bytes(group.cost.bytes)} moved, {format_flops(group.cost.flops)}"


def _label(tensor: Tensor) -> tuple[str, str]:
    return shape_text(tensor.shape), f"{short_type(tensor)} · {format_bytes(tensor.nbytes)}"


def _description(tensor: Tensor) -> str:
    return f"{clipped(tensor.name, 200)}: {tensor.dtype} {tensor.shape}"


def _plain(value: object) -> str:
    if isinstance(value, tuple):
        return ",".join(map(_plain, value))
    return f"{value:.4g}" if isinstance(value, float) else str(value)
