"""Lowers a workload's operators to a graph of components."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from dfexplore.errors import Error
from dfexplore.formula.tensor import Tensor
from dfexplore.sketch.operator import Kind, Operator
from dfexplore.sketch.workload import Workload

if TYPE_CHECKING:
    import networkx as nx


@dataclass(frozen=True, eq=False, repr=False)
class Component:
    """The part of an operator that no kernel boundary cuts through."""

    name: str
    """Unique in its graph. It is the operator's name where the operator has one component."""
    operator: Operator
    steps: tuple[Tensor, ...]
    """The tensors that it computes, each after those it reads."""
    inputs: tuple[Tensor, ...]
    """The tensors that it takes from outside; one that it is given twice appears twice."""
    results: tuple[Tensor, ...]
    """The steps that other components may read."""

    @property
    def kind(self) -> Kind:
        return self.operator.kind

    def __repr__(self) -> str:
        return f"<{self.kind.value} component {self.name}>"


class ComponentGraph:
    """The components that the outputs need, in an order that depends only on the graph."""

    def __init__(self, workload: Workload) -> None:
        if not workload.outputs:
            raise Error("The sketch has no output; add one with sketch.output(name, tensor).")
        self.workload = workload
        lowered = list(_lower(workload))
        self.producer: dict[Tensor, Component] = {s: c for c in lowered for s in c.steps}
        outputs = [component for component in lowered if component.kind is Kind.OUTPUT]
        self.components = self._needed_by(sorted(outputs, key=lambda c: c.operator.name))
        """Each comes after its producers."""
        self.readers: dict[Tensor, list[Component]] = {}
        for component in self.components:
            for tensor in dict.fromkeys(component.inputs):
                self.readers.setdefault(tensor, []).append(component)

    def sources(self, consumer: Component) -> list[tuple[Component, Tensor]]:
        """Each computed tensor that a component reads, with its producer."""
        tensors = dict.fromkeys(consumer.inputs)
        return [(self.producer[tensor], tensor) for tensor in tensors if tensor in self.producer]

    @cached_property
    def by_name(self) -> dict[str, Component]:
        return {component.name: component for component in self.components}

    @cached_property
    def dag(self) -> nx.MultiDiGraph:
        """The graph in networkx: components as nodes, and edges keyed by tensor."""
        import networkx as nx

        dag = nx.MultiDiGraph()
        dag.add_nodes_from(self.components)
        for consumer in self.components:
            dag.add_edges_from((p, consumer, t, {}) for p, t in self.sources(consumer))
        return dag

    def _needed_by(self, outputs: list[Component]) -> tuple[Component, ...]:
        ordered: list[Component] = []
        seen: set[Component] = set()
        stack = [(component, False) for component in reversed(outputs)]
        stores = {c.inputs[0]: c for c in outputs if not c.steps}
        while stack:
            component, finished = stack.pop()
            if finished:
                ordered.append(component)
                ordered += [stores[tensor] for tensor in component.results if tensor in stores]
            elif component not in seen:
                seen.add(component)
                if component.steps:
                    stack.append((component, True))
                stack += [(p, False) for p, _ in reversed(self.sources(component))]
        return tuple(ordered)


def _lower(workload: Workload) -> Iterator[Component]:
    taken = {op.name for op in workload.operators if op.kind is not Kind.OUTPUT}

    def unique(name: str) -> str:
        while name in taken:
            name += "'"
        taken.add(name)
        return name

    for operator in workload.operators:
        parts: dict[str, list[Tensor]] = {}
        for step in operator.steps:
            assert step.formula is not None
            parts.setdefault(step.formula.part, []).append(step)
        if operator.kind is Kind.OUTPUT:
            name = unique(f"output {operator.name}")
            yield Component(name, operator, operator.steps, operator.inputs, operator.steps)
        elif len(parts) == 1:
            read = _reads(operator.steps)
            inputs = tuple(tensor for tensor in operator.inputs if tensor in read)
            yield Component(operator.name, operator, operator.steps, inputs, operator.results)
        else:
            for part, steps in parts.items():
                inputs = tuple(tensor for tensor in _reads(steps) if tensor not in steps)
                wanted = {*operator.results, *_reads([s for s in operator.steps if s not in steps])}
                results = tuple(step for step in steps if step in wanted)
                name = unique(f"{operator.name}.{part}")
                yield Component(name, operator, tuple(steps), inputs, results)


def _reads(steps: tuple[Tensor, ...] | list[Tensor]) -> dict[Tensor, None]:
    return {read.tensor: None for step in steps if step.formula for read in step.formula.reads}
