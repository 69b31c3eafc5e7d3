"""The edges of a component graph: as users name them, and in the order that they are offered."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from dfexplore.components import Component, ComponentGraph
from dfexplore.errors import Error
from dfexplore.formula.expr import Loop
from dfexplore.formula.tensor import Tensor
from dfexplore.fusion.placement import anchor_loop, formula_of
from dfexplore.sketch.operator import Kind

MAX_ATTENTION = 32
"""Components between an attention's two products."""


class Edge(NamedTuple):
    producer: Component
    consumer: Component
    tensor: Tensor


def named_edges(graph: ComponentGraph, option: str, given: Any) -> dict[Edge, None]:
    """The edges that `cut=` or `force=` lists: all of a tensor's, or a (producer, consumer)."""
    if isinstance(given, str | Tensor):
        given = [given]
    if not isinstance(given, Iterable):
        raise Error(f"{option}= takes a list of tensors, names or (producer, consumer) pairs.")
    edges: dict[Edge, None] = {}
    for item in given:
        is_pair = isinstance(item, tuple | list) and len(item) == 2
        found = [
            Edge(graph.producer[tensor], reader, tensor)
            for tensor in _results(graph, option, item[0] if is_pair else item)
            for reader in graph.readers.get(tensor, ())
            if tensor in graph.producer and reader.steps
        ]
        if is_pair:
            ends = _results(graph, option, item[1])
            found = [edge for edge in found if _is_named(edge.consumer, item[1], ends)]
            if not found:
                raise Error(f"{option}= names {tuple(item)!r}, but no operator edge joins the two.")
        edges |= dict.fromkeys(found)
    return edges


def _results(graph: ComponentGraph, option: str, key: Any) -> tuple[Tensor, ...]:
    if isinstance(key, str) and key in graph.by_name and key not in graph.workload.tensors:
        return graph.by_name[key].results
    tensor = graph.workload.tensor(key)
    producer = graph.producer.get(tensor)
    if producer is not None and tensor not in producer.results:
        raise Error(f"{option}= names `{tensor.name}`, which is inside `{producer.name}`.")
    return (tensor,)


def _is_named(component: Component, key: Any, results: tuple[Tensor, ...]) -> bool:
    return component.name == key or any(tensor in results for tensor in component.operator.results)


def loops(component: Component) -> set[Loop | None]:
    return {anchor_loop(step) for step in component.steps}


def is_view(component: Component) -> bool:
    return component.kind is not Kind.OUTPUT and all(formula_of(s).is_view for s in component.steps)


def attention_spans(graph: ComponentGraph) -> Iterator[list[Component]]:
    """Each contraction that leads through a reduction to one other, and to nothing else."""
    for first in graph.components:
        if Loop.CONTRACTION not in loops(first):
            continue
        span, pending, ends = {first: None}, [first], list[Component]()
        while pending and len(span) <= MAX_ATTENTION:
            results = pending.pop().results
            for reader in (r for tensor in results for r in graph.readers.get(tensor, ())):
                if reader not in span:
                    span[reader] = None
                    is_end = reader.kind is Kind.OUTPUT or Loop.CONTRACTION in loops(reader)
                    (ends if is_end else pending).append(reader)
        is_closed = not pending and len(ends) == 1 and ends[0].kind is not Kind.OUTPUT
        if is_closed and any(Loop.ROW in loops(component) for component in span):
            yield [component for component in span if component is not ends[0]] + ends


def first_offers(graph: ComponentGraph, edges: list[Edge]) -> list[Edge]:
    """The edges that are offered on the first pass, each component's latest producer first.

    A view waits for its readers, since they absorb it for free, unless it stands between
    its producer and more of an epilogue. And the square in `x / rms(x)` goes to its
    reduction before x's producer can take it, which would store both x and the square.
    """
    leads_on: set[Component] = set()
    for component in reversed(graph.components):
        readers = [r for tensor in component.results for r in graph.readers.get(tensor, ())]
        if is_view(component):
            if any(reader in leads_on for reader in readers):
                leads_on.add(component)
        elif component.kind is not Kind.COMPLEX:
            leads_on.add(component)

    def is_early(edge: Edge) -> bool:
        shared = any(len(graph.readers[tensor]) > 1 for tensor in edge.producer.inputs)
        alone = len(graph.readers[edge.tensor]) == 1 and edge.producer.kind is Kind.SIMPLE
        return shared and alone and Loop.ROW in loops(edge.consumer)

    def waits(edge: Edge) -> bool:
        if not is_view(edge.consumer) or is_view(edge.producer):
            return False
        return edge.consumer not in leads_on or len(graph.readers[edge.tensor]) > 1

    return [*filter(is_early, edges), *(edge for edge in edges if not waits(edge))]
