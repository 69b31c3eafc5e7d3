"""Asks Graphviz where things go. It sees only boxes, so it needs no font and no user text."""

from __future__ import annotations

import json
import threading
from functools import lru_cache
from typing import NamedTuple

from dfexplore.views.markup import text_width
from dfexplore.views.scene import Edge, Node, Scene

TITLE_SIZE, DETAIL_SIZE = 12.5, 10.5
DETAIL_HEIGHT = 13
MARGIN = 12
THOROUGH = 150
"""Up to this many nodes, Graphviz may take all the passes that it wants."""

Point = tuple[float, float]

_GRAPHVIZ = threading.Lock()  # the C library keeps global state


class Box(NamedTuple):
    x: float
    y: float
    width: float
    height: float


class Route(NamedTuple):
    curve: list[Point]
    """The points of a cubic Bézier spline."""
    tip: Point
    label: Point
    """The centre of the space kept for its label."""


class Layout(NamedTuple):
    size: Point
    nodes: list[Box]
    edges: list[Route]
    clusters: list[Box]


def node_size(node: Node) -> Point:
    title, *details = node.lines
    widths = [text_width(title, TITLE_SIZE) * 1.06, *(text_width(d, DETAIL_SIZE) for d in details)]
    if node.shape in ("input", "constant", "output", "reference"):
        return max(*widths, 16) + 30, 24 + DETAIL_HEIGHT * len(details)
    least = 200 if node.shape == "kernel" else 76
    return max(*widths, least) + 28, 25 + DETAIL_HEIGHT * len(details)


def label_size(edge: Edge) -> Point:
    lines = edge.label or ("",)
    return max(text_width(line, DETAIL_SIZE) for line in lines) + 12, 12 * len(lines)


def arrange(scene: Scene) -> Layout:
    """Places a scene, with y growing downwards."""
    members: dict[int | None, list[str]] = {}
    for number, (node, (width, height)) in enumerate(zip(scene.nodes, _sizes(scene), strict=True)):
        size = f"width={width / 72:.3f},height={height / 72:.3f}"
        members.setdefault(node.cluster, []).append(f"{number}[{size}]")
    dot = [
        "digraph{graph[nodesep=.2,ranksep=.2,labeljust=l]",
        "graph[nslimit=8,mclimit=.7]" * (len(scene.nodes) > THOROUGH),
        'node[shape=box,fixedsize=true,label=""] edge[arrowsize=.6]',
        *members.get(None, ()),
    ]
    for number, cluster in enumerate(scene.clusters):
        title = _space(text_width(f"{cluster.title} {cluster.subtitle} ", TITLE_SIZE), 9)
        dot += [f"subgraph cluster{number}{{margin=10 label={title}", *members[number], "}"]
    for number, (edge, weight) in enumerate(zip(scene.edges, _weights(scene), strict=True)):
        label = _space(*label_size(edge))
        dot.append(f"{edge.tail}->{edge.head}[id={number},weight={weight},label={label}]")
    return _solve("\n".join([*dot, "}"]))


def _sizes(scene: Scene) -> list[Point]:
    """A cluster's operators share one width, so that they line up and hold the labels between."""
    sizes = [node_size(node) for node in scene.nodes]
    widths: dict[int | None, float] = {}
    for node, (width, _) in zip(scene.nodes, sizes, strict=True):
        widths[node.cluster] = max(widths.get(node.cluster, 128), width)
    for edge in scene.edges:
        if (cluster := scene.nodes[edge.tail].cluster) == scene.nodes[edge.head].cluster:
            widths[cluster] = max(widths[cluster], 2 * label_size(edge)[0] - 8)
    return [
        size if node.cluster is None or node.shape == "output" else (widths[node.cluster], size[1])
        for node, size in zip(scene.nodes, sizes, strict=True)
    ]


def _weights(scene: Scene) -> list[int]:
    """Each node's edge from its deepest producer pulls hardest, which keeps the spine straight."""
    depth = [-1 if node.shape in ("constant", "reference") else 0 for node in scene.nodes]
    main: dict[int, int] = {}
    for edge in scene.edges:
        if edge.head not in main or depth[edge.tail] >= depth[edge.head]:
            depth[edge.head], main[edge.head] = depth[edge.tail] + 1, edge.tail
    return [12 if main[edge.head] == edge.tail else 1 for edge in scene.edges]


def _space(width: float, height: float) -> str:
    cell = f'<td fixedsize="true" width="{width:.0f}" height="{height:.0f}"></td>'
    return f'<<table border="0" cellpadding="0" cellspacing="0"><tr>{cell}</tr></table>>'


@lru_cache(maxsize=32)
def _solve(dot: str) -> Layout:
    import pygraphviz

    with _GRAPHVIZ:
        graph = pygraphviz.AGraph(string=dot)
        graph.layout("dot")
        found = json.loads(graph.draw(format="json0"))
        graph.close()
    *_, width, height = map(float, found["bb"].split(","))

    def point(pair: str) -> Point:
        x, y = pair.split(",")[-2:]
        return float(x) + MARGIN, height - float(y) + MARGIN

    nodes, clusters, edges = {}, {}, {}
    for item in found.get("objects", ()):
        if item["name"].startswith("cluster"):
            left, bottom, right, top = map(float, item["bb"].split(","))
            corner = point(f"{left},{top}")
            clusters[int(item["name"][7:])] = Box(*corner, right - left, top - bottom)
        else:
            (x, y), w, h = point(item["pos"]), float(item["width"]) * 72, float(item["height"]) * 72
            nodes[int(item["name"])] = Box(x - w / 2, y - h / 2, w, h)
    for item in found.get("edges", ()):
        tip, *curve = map(point, item["pos"].split())
        edges[int(item["id"])] = Route(curve, tip, point(item["lp"]))
    return Layout(
        (width + 2 * MARGIN, height + 2 * MARGIN),
        [nodes[number] for number in range(len(nodes))],
        [edges[number] for number in range(len(edges))],
        [clusters[number] for number in range(len(clusters))],
    )
