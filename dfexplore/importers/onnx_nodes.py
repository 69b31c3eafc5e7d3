"""A graph's nodes as plain values, in an order in which they can run."""

from __future__ import annotations

import graphlib
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import onnx

from dfexplore.errors import Error

FOLD_NORM = "BatchNormalization into Conv"
"""The type of the node that `fold_batch_norms` adds."""


@dataclass(frozen=True, eq=False)
class Node:
    """One ONNX node. An input or output that is left out has the name ""."""

    name: str
    """The node's name, or its first output's if it has none."""
    type: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, onnx.AttributeProto]

    @property
    def reads(self) -> list[str]:
        """Its inputs, and what its subgraphs take from the graph around them."""
        graphs = (a.g for a in self.attributes.values() if a.type == onnx.AttributeProto.GRAPH)
        return [*filter(None, self.inputs), *(name for g in graphs for name in _captured(g))]

    @property
    def proto(self) -> onnx.NodeProto:
        return onnx.NodeProto(
            op_type=self.type,
            input=self.inputs,
            output=self.outputs,
            attribute=self.attributes.values(),
        )


def qualified(domain: str, name: str, overload: str = "") -> str:
    """An operator's type, with its domain unless that is ONNX's own."""
    name = f"{name}:{overload}" if overload else name
    return name if domain in ("", "ai.onnx") else f"{domain}.{name}"


def parse(
    protos: Sequence[onnx.NodeProto],
    prefix: str = "",
    arguments: Mapping[str, onnx.AttributeProto] | None = None,
) -> list[Node]:
    """Nodes from their protos. In a function's body, `arguments` are the caller's attributes."""
    return [
        Node(
            f"{prefix}{proto.name or next(iter(proto.output), '') or proto.op_type}",
            qualified(proto.domain, proto.op_type, proto.overload),
            _given(proto.input),
            _given(proto.output),
            {a.name: a for a in _substituted(proto.attribute, arguments or {})},
        )
        for proto in protos
    ]


def _given(names: Sequence[str]) -> tuple[str, ...]:
    kept = list(names)
    while kept and not kept[-1]:
        kept.pop()
    return tuple(kept)


def _substituted(
    attributes: Sequence[onnx.AttributeProto], arguments: Mapping[str, onnx.AttributeProto]
) -> Iterator[onnx.AttributeProto]:
    for attribute in attributes:
        if not attribute.ref_attr_name:
            yield attribute
        elif attribute.ref_attr_name in arguments:
            renamed = onnx.AttributeProto()
            renamed.CopyFrom(arguments[attribute.ref_attr_name])
            renamed.name = attribute.name
            yield renamed


def _captured(graph: onnx.GraphProto) -> list[str]:
    nodes = parse(graph.node)
    sources: list[Any] = [*graph.input, *graph.initializer]
    own = {source.name for source in sources} | {name for n in nodes for name in n.outputs}
    read = [*(name for n in nodes for name in n.reads), *(info.name for info in graph.output)]
    return [name for name in read if name not in own]


def in_order(nodes: Sequence[Node], sources: Collection[str], results: Sequence[str]) -> list[Node]:
    """The nodes, each after those it reads; in the file's order if that is such an order."""
    producers: dict[str, int] = {}
    for index, node in enumerate(nodes):
        for name in filter(None, node.outputs):
            if name in producers:
                raise Error(f"the tensor {name!r} is computed twice")
            producers[name] = index
    needs = [node.reads for node in nodes]
    readers = [*(f"node {node.name!r}" for node in nodes), "an output"]
    for reader, names in zip(readers, [*needs, list(results)], strict=True):
        for name in names:
            if name not in producers and name not in sources:
                raise Error(f"{reader} needs the tensor {name!r}, which nothing provides")
    earlier = {i: [producers[n] for n in names if n in producers] for i, names in enumerate(needs)}
    if all(producer < index for index, found in earlier.items() for producer in found):
        return list(nodes)
    try:
        return [nodes[index] for index in graphlib.TopologicalSorter(earlier).static_order()]
    except graphlib.CycleError as error:
        names = [repr(nodes[index].name) for index in error.args[1]]
        shown = names if len(names) <= 12 else [*names[:10], "…", names[-1]]
        raise Error(f"the graph has a cycle: {' → '.join(shown)}") from None


def fold_batch_norms(
    nodes: Sequence[Node], varying: Collection[str], results: Sequence[str]
) -> list[Node]:
    """Moves each batch norm that alone reads a convolution onto that one's constant weights.

    `varying` names the tensors that are only known at run time.
    """
    readers = Counter([*results, *(name for node in nodes for name in node.reads)])
    varying = set(varying)
    convolutions: dict[str, Node] = {}
    replacements: dict[Node, list[Node]] = {}
    for node in nodes:
        if not varying.isdisjoint(node.reads):
            varying.update(filter(None, node.outputs))
        if len(node.outputs) != 1 or not varying.isdisjoint(node.inputs[1:]):
            continue
        if node.type == "Conv" and len(node.inputs) in (2, 3) and readers[node.outputs[0]] == 1:
            convolutions[node.outputs[0]] = node
        elif node.type == "BatchNormalization" and len(node.inputs) == 5:
            conv = convolutions.get(node.inputs[0])
            if conv is not None and conv.outputs == node.inputs[:1]:
                replacements[conv], replacements[node] = [], _folded(conv, node)
    return [new for node in nodes for new in replacements.get(node, [node])]


def _folded(conv: Node, norm: Node) -> list[Node]:
    x, weights, *bias = conv.inputs
    scaled = (f"{weights} × {norm.outputs[0]}", f"{norm.inputs[2]} + {norm.outputs[0]}")
    inputs = (weights, *norm.inputs[1:], *bias)
    return [
        replace(norm, type=FOLD_NORM, inputs=inputs, outputs=scaled),
        replace(conv, inputs=(x, *scaled)),
        replace(norm, type="Identity", inputs=conv.outputs, attributes={}),
    ]
