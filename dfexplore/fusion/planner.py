"""Offers each edge to the policy, merges the groups that it accepts, and records why."""

from __future__ import annotations

import gc
import heapq
import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from dfexplore import targets
from dfexplore.components import Component, ComponentGraph
from dfexplore.errors import Error
from dfexplore.fusion import explain
from dfexplore.fusion.candidate import Candidate
from dfexplore.fusion.clusters import Cluster, Partition
from dfexplore.fusion.edges import Edge, attention_spans, first_offers, named_edges
from dfexplore.fusion.placement import volume
from dfexplore.fusion.plan import Decision, Group, Plan
from dfexplore.fusion.policy import Policy, resolve
from dfexplore.fusion.refusal import Misfit, Refusal
from dfexplore.sketch.workload import Workload

MAX_PASSES = 4


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Python's cycle collector would go through the growing plan again and again."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@_collector_paused()
def make_plan(workload: Workload, policy: str | Policy, cut: Any, force: Any, target: Any) -> Plan:
    graph = ComponentGraph(workload)
    cuts, forced = named_edges(graph, "cut", cut), named_edges(graph, "force", force)
    chosen, device = resolve(policy), targets.resolve(target)
    # Forcing changes the least if the edges wait their turn. Should that fail, they go first.
    for first in ([], list(forced)):
        planner = _Planner(Partition(graph, device), chosen, cuts, forced)
        planner.run(first)
        refused = [planner.decisions[e] for e in forced if not planner.decisions[e].fused]
        if not refused:
            return Plan(graph, chosen, device, planner.groups(), tuple(planner.decisions.values()))
    pair = f"`{refused[0].producer}` and `{refused[0].consumer}`"
    raise Error(f"{pair} cannot be forced to fuse ({refused[0].rule}). {refused[0].reason}")


class _Planner:
    def __init__(
        self, partition: Partition, policy: Policy, cuts: dict[Edge, None], forced: dict[Edge, None]
    ) -> None:
        self.partition, self.graph, self.policy = partition, partition.graph, policy
        self.cuts, self.forced = cuts, forced
        self.decisions: dict[Edge, Decision] = {}
        self.tried: set[tuple[Edge, int, int]] = set()
        self.merges = 0
        place = {component: n for n, component in enumerate(self.graph.components)}
        self.edges = [
            Edge(producer, consumer, tensor)
            for consumer in self.graph.components
            for producer, tensor in sorted(self.graph.sources(consumer), key=lambda s: -place[s[0]])
        ]

    def run(self, first: Sequence[Edge]) -> None:
        for edge in self.edges:
            if not edge.consumer.steps:
                self.decisions[edge] = explain.stored_output(edge)
        for span in attention_spans(self.graph):
            self._offer_span(span)
        for edge in [*first, *first_offers(self.graph, self.edges)]:
            self._offer(edge)
        self._settle()
        if self.policy.siblings:
            self._offer_siblings()
            self._settle()
        for edge in self.edges:
            loaders = self._loaders(edge)
            if edge not in self.decisions or self.decisions[edge].fused == bool(loaders):
                self._record(edge, explain.side_effect(edge, fused=not loaders))

    def groups(self) -> tuple[Group, ...]:
        """The clusters in launch order: as near to the graph's own order as their inputs allow."""
        clusters = self.partition.clusters
        number = {cluster: n for n, cluster in enumerate(clusters)}
        waiting = {cluster: set(self.partition.sources(cluster)) for cluster in clusters}
        ready = [(max(c.members.values()), number[c]) for c in clusters if not waiting[c]]
        heapq.heapify(ready)
        groups: list[Group] = []
        while ready:
            cluster = clusters[heapq.heappop(ready)[1]]
            groups.append(Group(len(groups), cluster.components, cluster.frame, cluster.cost))
            for reader in {r for t in cluster.stored for r in self.partition.readers.get(t, ())}:
                waiting[reader].remove(cluster)
                if not waiting[reader]:
                    heapq.heappush(ready, (max(reader.members.values()), number[reader]))
        assert len(groups) == len(clusters)
        return tuple(groups)

    def _settle(self) -> None:
        """Offers the open edges again, since a merge can remove the reason for a refusal."""
        for _ in range(MAX_PASSES):
            merges = self.merges
            for edge in reversed(self.edges):
                self._offer(edge)
            if merges == self.merges:
                break

    def _loaders(self, edge: Edge) -> list[Cluster]:
        """The consumer's clusters that load the edge's tensor from memory."""
        return [c for c in self.partition.holders[edge.consumer] if edge.tensor in c.inputs]

    def _offer(self, edge: Edge) -> None:
        partition = self.partition
        for loader in self._loaders(edge):
            source = partition.home[edge.producer]
            attempt = (edge, source.serial, loader.serial)
            if loader not in partition.holders[edge.consumer] or attempt in self.tried:
                continue
            self.tried.add(attempt)
            repeats = (
                self.policy.repeat_views
                and source.only_views
                and partition.outputs.isdisjoint(source.stored)
                and any(r is not loader for t in source.stored for r in partition.readers[t])
            )
            self._decide(Candidate(partition, [source, loader], *edge, repeats))

    def _offer_span(self, span: Sequence[Component]) -> None:
        """An attention fuses all at once or not at all: no part of it makes a kernel."""
        parts = [self.partition.home[component] for component in span]
        edges = [e for e in self.graph.sources(span[-1]) if e[0] in span]
        if all(len(part.members) == 1 for part in parts[:-1]):
            candidate = Candidate(self.partition, parts, edges[0][0], span[-1], edges[0][1])
            if self._refusal(candidate) is None:
                self._merge(candidate)

    def _offer_siblings(self) -> None:
        for tensor, readers in self.graph.readers.items():
            if tensor.data is not None or len(readers) < 2:
                continue
            latest: dict[tuple[str, int], Component] = {}
            for reader in readers:
                cluster = self.partition.home[reader]
                if cluster not in self.partition.readers.get(tensor, ()):
                    continue
                kind = (cluster.frame.skeleton, volume(cluster.frame.axes))
                other, latest[kind] = latest.get(kind, reader), reader
                pair = sorted([other, reader], key=lambda c: self.partition.home[c].rank)
                first, second = (self.partition.home[component] for component in pair)
                if first is not second and first not in self.partition.sources(second):
                    candidate = Candidate(self.partition, [first, second], pair[0], pair[1], tensor)
                    if first.stored and self._can_run_together(candidate):
                        self._decide(candidate)

    def _can_run_together(self, candidate: Candidate) -> bool:
        try:
            _ = candidate.ahead
        except Misfit:
            return False
        return True

    def _decide(self, candidate: Candidate) -> None:
        if (refusal := self._refusal(candidate)) is None:
            self._merge(candidate)
        else:
            edge = Edge(candidate.producer, candidate.consumer, candidate.tensor)
            self._record(edge, explain.refused(candidate, refusal))

    def _refusal(self, candidate: Candidate) -> Refusal | None:
        is_forced = False
        if self.cuts or self.forced:
            joined = list(self._joined(candidate))
            if cut := next((edge for edge in joined if edge in self.cuts), None):
                return explain.cut(cut)
            is_forced = any(edge in self.forced for edge in joined)
        try:
            for rule in self.policy.rules:
                name, refusal = getattr(rule, "__name__", "rule"), rule(candidate)
                if refusal is not None and not isinstance(refusal, Refusal):
                    allowed = "None, dfx.illegal(reason) or dfx.not_worth_it(reason)"
                    raise Error(f"Rule `{name}` returned {refusal!r}; it must return {allowed}.")
                if refusal is not None and not (is_forced and refusal.verdict == "not worth it"):
                    return replace(refusal, rule=name)
            candidate.check()
        except Misfit as misfit:
            return misfit.refusal
        return None

    def _joined(self, candidate: Candidate) -> Iterator[Edge]:
        """The edges that would no longer go through memory."""
        for part in candidate.parts:
            for tensor in part.inputs:
                if tensor not in candidate.union.inputs:
                    readers = min(self.graph.readers[tensor], part.members, key=len)
                    for reader in readers:
                        if reader in part.members and tensor in reader.inputs:
                            yield Edge(self.graph.producer[tensor], reader, tensor)

    def _merge(self, candidate: Candidate) -> None:
        offered = Edge(candidate.producer, candidate.consumer, candidate.tensor)
        for edge in dict.fromkeys(itertools.chain([offered], self._joined(candidate))):
            self._record(edge, explain.fused(candidate, edge, edge in self.forced))
        parts = candidate.parts
        is_pair = len(parts) == 2 and not candidate.repeats
        rank = parts[0].rank if is_pair else parts[-1].rank
        leaving = parts[1:] if candidate.repeats else parts
        self.partition.replace(leaving, candidate.union, rank, candidate.ahead)
        self.merges += 1

    def _record(self, edge: Edge, decision: Decision) -> None:
        if decision.fused:
            self.decisions.pop(edge, None)
        self.decisions[edge] = decision
