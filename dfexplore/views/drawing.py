"""Paints a scene as SVG. Colours and strokes come from picture.css."""

from __future__ import annotations

import math
from collections.abc import Sequence

from dfexplore.views.assets import unlinked
from dfexplore.views.layout import (
    DETAIL_HEIGHT,
    DETAIL_SIZE,
    MARGIN,
    TITLE_SIZE,
    Box,
    Layout,
    Point,
    Route,
    label_size,
)
from dfexplore.views.markup import (
    attribute,
    linked,
    svg_rect,
    svg_text,
    svg_title,
    text,
    text_width,
)
from dfexplore.views.scene import Cluster, Edge, Node, Scene
from dfexplore.views.view import Picture, View

KINDS = (
    ("complex", "Complex"),
    ("simple", "Simple"),
    ("unfusable", "Unfusable"),
    ("output", "Output"),
    ("input", "input"),
    ("constant", "constant"),
)
MEMORY = (
    ("user", "User: the caller's"),
    ("auxiliary", "Auxiliary: between kernels"),
    ("virtual", "Virtual: in registers"),
)
TAGS = {
    "added": "+ added",
    "removed": "− removed",
    "changed": "changed",
    "regrouped": "regrouped",
    "unused": "unused",
}
_BEZIER_WEIGHTS = [
    ((1 - t) ** 3, 3 * t * (1 - t) ** 2, 3 * t * t * (1 - t), t**3)
    for t in (step / 12 for step in range(13))
]


def paint(scene: Scene, layout: Layout) -> str:
    """Clusters lie at the back, and their titles in front of the edges that enter them."""
    clusters = list(zip(scene.clusters, layout.clusters, strict=True))
    # The arrow keys follow the order of elements, so each node comes after its edges.
    arriving: dict[int, list[str]] = {}
    entering: dict[int | None, list[Route]] = {}
    for edge, route in zip(scene.edges, layout.edges, strict=True):
        if (cluster := scene.nodes[edge.head].cluster) != scene.nodes[edge.tail].cluster:
            entering.setdefault(cluster, []).append(route)
        arriving.setdefault(edge.head, []).append(_edge(edge, route))
    order = sorted(range(len(scene.nodes)), key=lambda n: _reading_order(layout.nodes[n]))
    parts = [_cluster(*each) for each in clusters]
    for number in order:
        parts += [*arriving.get(number, ()), _node(scene.nodes[number], layout.nodes[number])]
    parts += [_cluster_title(*each, entering.get(n, ())) for n, each in enumerate(clusters)]
    return "".join(parts)


def legend(memory: bool = True) -> View:
    """The key to a diagram's shapes and, with `memory`, to its lines. It wraps to fit."""
    items = "".join(
        f"<span>{unlinked(Picture(sample, (28, 16), words).html)}{text(words)}</span>"
        for row in _legend_rows(memory)
        for sample, words in row
    )
    return View(f'<div class="dfx-legend">{items}</div>', repr(legend_picture(memory)))


def legend_picture(memory: bool) -> Picture:
    """The legend as one picture, for a file or a cell."""
    rows = _legend_rows(memory)
    parts, width = [], 0.0
    for number, row in enumerate(rows):
        x, y = float(MARGIN), 6 + 22 * number
        for sample, words in row:
            parts.append(f'<g transform="translate({x:.0f} {y})">{sample}</g>')
            parts.append(svg_text(x + 33, y + 12, words, "dfx-key"))
            x += 46 + text_width(words, 11)
        width = max(width, x)
    words = ", ".join(words for row in rows for _, words in row)
    return Picture("".join(parts), (width, 4 + 22 * len(rows)), f"Legend: {words}")


def _legend_rows(memory: bool) -> list[list[tuple[str, str]]]:
    shapes = [(_shape_sample(shape), words) for shape, words in KINDS]
    return [shapes, *[[(_line_sample(style), words) for style, words in MEMORY]] * memory]


def _reading_order(box: Box) -> Point:
    return round(box.y + box.height / 2), box.x


def _shape_sample(shape: str) -> str:
    return f'<g class="dfx-node dfx-{shape}">{_outline(shape, Box(1, 1, 26, 14))}</g>'


def _line_sample(style: str) -> str:
    route = Route([(1, 8), (5, 8), (10, 8), (21, 8)], (27, 8), (0, 0))
    wire = f'<path class="dfx-wire" d="{_curve(route.curve)}"/>'
    return f'<g class="dfx-edge dfx-{style}">{wire}{_arrowhead(route, style)}</g>'


def _outline(shape: str, box: Box) -> str:
    x, y, w, h = (round(value) for value in box)
    cut = min(9, h // 3)
    if shape == "unfusable":
        across, down = w - 2 * cut, h - 2 * cut
        path = f"M{x + cut} {y}h{across}l{cut} {cut}v{down}l-{cut} {cut}h-{across}l-{cut}-{cut}"
        return f'<path class="dfx-shape" d="{path}v-{down}z"/>'
    if shape == "output":
        return f'<path class="dfx-shape" d="M{x} {y}h{w}l-{cut} {h}h-{w - 2 * cut}z"/>'
    if shape == "constant":
        path = f"M{x} {y}h{w - cut}l{cut} {cut}v{h - cut}h-{w}zm{w - cut} 0v{cut}h{cut}"
        return f'<path class="dfx-shape" d="{path}"/>'
    if shape == "complex":
        bars = f"m4 0v{h}m{w - 8} 0v-{h}"
        return f'<path class="dfx-shape" d="M{x} {y}h{w}v{h}h-{w}z{bars}"/>'
    return svg_rect(
        x, y, w, h, "dfx-shape", h // 2 if shape in ("input", "reference") else min(7, h // 4)
    )


def _node(node: Node, box: Box) -> str:
    title, *details = node.lines
    x, y = box.x + box.width / 2, box.y + 16.4
    parts = [svg_title(node.tip), _outline(node.shape, box), svg_text(x, y, title, "dfx-name")]
    parts += [svg_text(x, y + DETAIL_HEIGHT * n, line) for n, line in enumerate(details, 1)]
    if node.toggle is not None:
        parts.append(_sign(box.x + box.width - 12, box.y + 12, plus=True))
    if node.mark in TAGS:
        width = text_width(TAGS[node.mark], DETAIL_SIZE - 1) + 12
        left, top = box.x - 6, box.y + box.height - 5
        parts.append(svg_rect(left, top, width, 13, "dfx-tag", 6))
        parts.append(svg_text(left + width / 2, top + 10, TAGS[node.mark], "dfx-tag-text"))
    style = f"dfx-node dfx-{node.shape}" + f" dfx-{node.mark}" * bool(node.mark)
    holds = attribute(" ".join(node.holds or node.lines))
    return (
        f'<g class="{style}"{linked(node.link)}{_toggle(node.toggle)} data-search="{holds}">'
        f"{''.join(parts)}</g>"
    )


def _edge(edge: Edge, route: Route) -> str:
    (width, height), (x, y), path = label_size(edge), route.label, _curve(route.curve)
    x, y = x - width / 2 + 7, y - height / 2 + 9
    parts = [
        svg_title(edge.tip),
        f'<path class="dfx-hit" d="{path}"/><path class="dfx-wire" d="{path}"/>',
        _arrowhead(route, edge.style),
        *(svg_text(x, y + 12 * number, line) for number, line in enumerate(edge.lines)),
    ]
    if edge.remark:
        parts.append(svg_text(x, y + 12 * len(edge.lines), edge.remark, "dfx-remark"))
    style = f"dfx-edge dfx-{edge.style}" + " dfx-current" * edge.current
    return f'<g class="{style}"{linked(edge.link)}>{"".join(parts)}</g>'


def _curve(points: Sequence[Point]) -> str:
    first, *rest = (f"{x:.0f} {y:.0f}" for x, y in points)
    return f"M{first}C{' '.join(rest)}"


def _arrowhead(route: Route, style: str) -> str:
    (x, y), (tip_x, tip_y) = (round(value) for value in route.curve[-1]), route.tip
    length = math.hypot(tip_x - x, tip_y - y) or 1
    half = (4.5 if style == "auxiliary" else 3.2) / length
    dx, dy = (tip_y - y) * half, (x - tip_x) * half
    corners = f"M{x + dx:.1f} {y + dy:.1f}L{tip_x:.0f} {tip_y:.0f} {x - dx:.1f} {y - dy:.1f}z"
    return f'<path class="dfx-arrow" d="{corners}"/>'


def _cluster(cluster: Cluster, box: Box) -> str:
    frame = svg_rect(*box, "dfx-frame", 10)
    return f'<g class="dfx-cluster"{linked(cluster.link)}>{svg_title(cluster.tip)}{frame}</g>'


def _cluster_title(cluster: Cluster, box: Box, routes: Sequence[Route]) -> str:
    """The title goes as far left, and the subtitle as far right, as the edges leave room."""
    left, right, y = box.x + 10, box.x + box.width - 10, box.y + 16
    parts = []
    if cluster.toggle is not None:
        parts.append(_sign(right - 3, y - 4, plus=False))
        right -= 15
    wires = [x for route in routes for x, height in _along(route) if y - 11 < height < y + 3]

    def clear(places: range, width: float) -> int | None:
        return next((x for x in places if not any(x - 3 < w < x + width + 3 for w in wires)), None)

    width = text_width(cluster.title, TITLE_SIZE)
    start = clear(range(round(left), round(right - width), 2), width) or round(left)
    parts.append(svg_text(start, y, cluster.title, "dfx-name"))
    after, width = round(start + width + 4), text_width(cluster.subtitle, DETAIL_SIZE)
    if place := clear(range(round(right - width), after, -2), width):
        parts.append(svg_text(place + width, y, cluster.subtitle, "dfx-end"))
    key = cluster.link if cluster.toggle is not None else None
    return f'<g class="dfx-heading"{linked(key)}{_toggle(cluster.toggle)}>{"".join(parts)}</g>'


def _along(route: Route) -> list[Point]:
    """Points on a route's last two pieces, which is where it enters a cluster."""
    points, curve = [route.tip], route.curve[-7:]
    for first in range(0, len(curve) - 1, 3):
        (ax, ay), (bx, by), (cx, cy), (dx, dy) = curve[first : first + 4]
        points += [
            (a * ax + b * bx + c * cx + d * dx, a * ay + b * by + c * cy + d * dy)
            for a, b, c, d in _BEZIER_WEIGHTS
        ]
    return points


def _sign(x: float, y: float, plus: bool) -> str:
    strokes = f"M{x - 3:.0f} {y:.0f}h6" + "m-3-3v6" * plus
    return f'<g class="dfx-sign"><circle cx="{x:.0f}" cy="{y:.0f}" r="6"/><path d="{strokes}"/></g>'


def _toggle(kernel: int | None) -> str:
    return "" if kernel is None else f' data-toggle="{kernel}"'
