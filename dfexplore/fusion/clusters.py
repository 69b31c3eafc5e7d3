"""Groups while they are being formed, and the order that keeps them free of cycles."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from dfexplore.components import Component, ComponentGraph
from dfexplore.formula.tensor import Shape, Tensor
from dfexplore.fusion.cost import estimate, frame_cost
from dfexplore.fusion.edges import is_view
from dfexplore.fusion.frame import Frame, arrange
from dfexplore.fusion.placement import formula_of
from dfexplore.fusion.plan import Cost
from dfexplore.fusion.refusal import Misfit
from dfexplore.sketch.operator import Kind
from dfexplore.targets import Target

MAX_SEARCH = 256
"""Kernels to look through for a cycle. The bound keeps planning near-linear."""


class Pointwise(NamedTuple):
    """The work of pointwise operators of one shape. They always fit a kernel, and costs add."""

    shape: Shape
    flops: int
    instructions: int


@dataclass(eq=False)
class Cluster:
    """Components that share a kernel, or would."""

    members: dict[Component, int]
    """Each with its place in the graph's order."""
    inputs: dict[Tensor, None]
    stored: tuple[Tensor, ...]
    target: Target
    pointwise: Pointwise | None
    only_views: bool
    serial: int = field(default_factory=itertools.count().__next__, init=False)
    rank: tuple[int, ...] = field(default=(), init=False)
    """Higher than that of every cluster that it reads from."""

    @cached_property
    def components(self) -> tuple[Component, ...]:
        return tuple(sorted(self.members, key=self.members.__getitem__))

    @cached_property
    def frame(self) -> Frame:
        steps = [step for component in self.components for step in component.steps]
        stored = set(self.stored)
        return arrange(steps, [step for step in steps if step in stored])

    @cached_property
    def cost(self) -> Cost:
        if self.pointwise is None:
            return frame_cost(self.frame, self.target)
        moved = sum(tensor.nbytes for tensor in (*self.inputs, *self.stored))
        return estimate(moved, self.pointwise.flops, self.pointwise.instructions, self.target)

    def stop_storing(self, tensor: Tensor) -> None:
        self.stored = tuple(other for other in self.stored if other is not tensor)
        for stale in ("frame", "cost"):
            vars(self).pop(stale, None)


class Partition:
    """Every component's cluster. It starts with a cluster each; an output joins its producer."""

    def __init__(self, graph: ComponentGraph, target: Target) -> None:
        self.graph, self.target = graph, target
        self.outputs = set(graph.workload.outputs.values())
        self.home: dict[Component, Cluster] = {}
        """The cluster that stores a component's results for the others."""
        self.holders: dict[Component, dict[Cluster, None]] = {c: {} for c in graph.components}
        self.readers: dict[Tensor, dict[Cluster, None]] = {}
        """The clusters that load a tensor from memory."""
        for place, component in enumerate(graph.components):
            if component.steps:
                cluster = self._single(component, place)
                self._enter(cluster)
            else:
                cluster = self.home[graph.producer[component.inputs[0]]]
                cluster.members[component] = place
                self.holders[component][cluster] = None
            self.home[component] = cluster

    @property
    def clusters(self) -> list[Cluster]:
        return list({cluster: None for held in self.holders.values() for cluster in held})

    def sources(self, cluster: Cluster) -> list[Cluster]:
        producers = (self.graph.producer.get(tensor) for tensor in cluster.inputs)
        return [self.home[producer] for producer in producers if producer is not None]

    def union(self, parts: Sequence[Cluster], staying: Cluster | None = None) -> Cluster:
        """What the parts would be as one. The part `staying` is copied, and lives on."""
        members: dict[Component, int] = {}
        for part in parts:
            members |= part.members
        leaving = [part for part in parts if part is not staying]
        producer = self.graph.producer
        inputs = {t: None for part in parts for t in part.inputs if producer.get(t) not in members}
        stored = tuple(t for part in leaving for t in part.stored if self._is_wanted(t, leaving))
        works = [part.pointwise for part in parts if part.pointwise is not None]
        pointwise = None
        if len(works) == len(parts) and len({work.shape for work in works}) == 1:
            flops, instructions = sum(w.flops for w in works), sum(w.instructions for w in works)
            pointwise = Pointwise(works[0].shape, flops, instructions)
        only_views = all(part.only_views for part in parts)
        return Cluster(members, inputs, stored, self.target, pointwise, only_views)

    def between(self, first: Cluster, last: Cluster) -> list[Cluster]:
        """The clusters after `first` that `last` waits for. Raises Misfit if they form a cycle."""
        found = {c: None for c in self.sources(last) if c.rank > first.rank}
        pending = list(found)
        while pending:
            cluster = pending.pop()
            for source in self.sources(cluster):
                if source is first:
                    raise _cycle(first, cluster, last)
                if source.rank > first.rank and source not in found:
                    found[source] = None
                    pending.append(source)
            if len(found) > MAX_SEARCH:
                raise Misfit("no_cycle", f"Over {MAX_SEARCH} kernels run between the two.")
        return sorted(found, key=lambda cluster: cluster.rank)

    def replace(
        self, parts: Sequence[Cluster], union: Cluster, rank: tuple[int, ...], ahead: list[Cluster]
    ) -> None:
        """Puts a union in place of its parts, at `rank`, with the clusters `ahead` before it."""
        for place, cluster in enumerate([*ahead, union]):
            cluster.rank = (*rank, place) if ahead else rank
        self._enter(union)
        for part in parts:
            for component in part.members:
                if self.home[component] is part:
                    self.home[component] = union
        for part in parts:
            self._leave(part)

    def _single(self, component: Component, place: int) -> Cluster:
        formulas = [formula_of(step) for step in component.steps]
        pointwise, step = None, component.steps[0]
        if len(formulas) == 1 and formulas[0].is_pointwise:
            instructions = formulas[0].instructions + len(formulas[0].reads)
            pointwise = Pointwise(
                step.shape, formulas[0].flops * step.size, instructions * step.size
            )
        only_views = is_view(component)
        stored = tuple(tensor for tensor in component.results if tensor in self.graph.readers)
        inputs = dict.fromkeys(component.inputs)
        if component.kind is Kind.OUTPUT:
            stored = component.results
        cluster = Cluster({component: place}, inputs, stored, self.target, pointwise, only_views)
        cluster.rank = (place,)
        return cluster

    def _is_wanted(self, tensor: Tensor, besides: Collection[Cluster] = ()) -> bool:
        readers: Iterable[Cluster] = self.readers.get(tensor, ())
        return tensor in self.outputs or any(reader not in besides for reader in readers)

    def _enter(self, cluster: Cluster) -> None:
        for component in cluster.members:
            self.holders[component][cluster] = None
        for tensor in cluster.inputs:
            self.readers.setdefault(tensor, {})[cluster] = None

    def _leave(self, cluster: Cluster) -> None:
        for component in cluster.members:
            del self.holders[component][cluster]
        for tensor in cluster.inputs:
            del self.readers[tensor][cluster]
            if tensor in self.graph.producer and not self._is_wanted(tensor):
                # Every reader now has its own copy of the view that gave this tensor.
                home = self.home[self.graph.producer[tensor]]
                if tensor in home.stored:
                    home.stop_storing(tensor)
                    if not home.stored:
                        self._leave(home)


def _cycle(first: Cluster, middle: Cluster, last: Cluster) -> Misfit:
    before, between, after = (cluster.components[0].name for cluster in (first, middle, last))
    return Misfit(
        "no_cycle",
        f"`{between}` needs the kernel of `{before}`, and the kernel of `{after}` waits for it: "
        "fused, that kernel would have to run both before and after it.",
        f"They could fuse only together with `{between}`.",
    )
