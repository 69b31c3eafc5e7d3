"""A scene as a `graphviz.Digraph`, for people who want to restyle it or lay it out again."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import graphviz

from dfexplore.views.assets import palette
from dfexplore.views.drawing import TAGS
from dfexplore.views.markup import printable
from dfexplore.views.scene import Node, Scene

# Graphviz's shape and style, and the theme's colour.
_NODES = {
    "complex": ("box", "filled,bold", "complex"),
    "simple": ("box", "filled,rounded", "simple"),
    "unfusable": ("octagon", "filled", "warn"),
    "output": ("invtrapezium", "filled", "muted"),
    "input": ("ellipse", "filled", "muted"),
    "constant": ("note", "filled", "faint"),
    "kernel": ("box", "filled,rounded,bold", "accent"),
    "reference": ("ellipse", "filled,dashed", "faint"),
    "more": ("plaintext", "filled", "muted"),
}
_EDGES = {
    "auxiliary": ("bold", "stored"),
    "virtual": ("dashed", "good"),
    "undecided": ("dotted", "faint"),
    "removed": ("dotted", "bad"),
}


def digraph(scene: Scene) -> graphviz.Digraph:
    font = {"fontname": "Helvetica", "fontsize": "11", "fontcolor": _colour("ink")}
    graph = graphviz.Digraph(
        "dfexplore",
        graph_attr={**font, "nodesep": "0.25", "ranksep": "0.3", "labeljust": "l"},
        node_attr={**font, "height": "0.35"},
        edge_attr={**font, "fontsize": "9", "fontcolor": _colour("muted"), "arrowsize": "0.6"},
    )
    frame = {"color": _colour("accent-line"), "fillcolor": _colour("accent-soft")}
    parts = {
        number: graphviz.Digraph(
            f"cluster_{number}",
            graph_attr={
                "label": _label([f"{cluster.title} {cluster.subtitle}"]),
                "style": "filled,rounded",
                **frame,
            },
        )
        for number, cluster in enumerate(scene.clusters)
    }
    for number, node in enumerate(scene.nodes):
        owner = graph if node.cluster is None else parts[node.cluster]
        owner.node(f"n{number}", **_node_attributes(node))
    for part in parts.values():
        graph.subgraph(part)
    for edge in scene.edges:
        style, colour = _EDGES.get(edge.style, ("solid", "muted"))
        label = _label(f"  {line}" for line in edge.label)
        graph.edge(f"n{edge.tail}", f"n{edge.head}", label, style=style, color=_colour(colour))
    return graph


def _node_attributes(node: Node) -> dict[str, Any]:
    shape, style, colour = _NODES[node.shape]
    fill = f"{colour}-soft" if f"{colour}-soft" in palette() else "paper"
    label = _label([*node.lines, *filter(None, [TAGS.get(node.mark)])])
    colours = {"color": _colour(colour), "fillcolor": _colour(fill)}
    return {"label": label, "shape": shape, "style": style, **colours}


def _label(lines: Iterable[str]) -> str:
    # Graphviz gives backslashes and entities a meaning, even in a plain label.
    plain = (graphviz.escape(printable(line).replace("&", "&amp;")) for line in lines)
    return graphviz.nohtml("\\n".join(plain))


def _colour(name: str) -> str:
    return palette()[name][0]
