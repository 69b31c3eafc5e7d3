"""What one work-item reads and writes, drawn on each tensor."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from dfexplore.codegen.footprint import Footprint, Region
from dfexplore.codegen.kernel import Kernel
from dfexplore.display import plural
from dfexplore.views.grids import rectangles
from dfexplore.views.linking import link
from dfexplore.views.markup import (
    clipped,
    linked,
    note,
    shape_text,
    shortened,
    svg_rect,
    svg_text,
    svg_title,
    text_width,
    verdict,
)
from dfexplore.views.view import WIDTH, Picture, View, checked_width

PLANE = 136
"""The longest side of a tensor's face, in points."""
MAX_CELL = 14
MAX_PLANES = 2


def footprint(
    kernel: Kernel | Footprint, work_item: int | Sequence[int] = 0, *, width: float = WIDTH
) -> View:
    """Draws the elements that the work-item with this global id reads and writes.

    A tensor is shown by its last two axes. One of higher rank is also shown by the two
    before its last, which for an NHWC image are its rows and columns.
    """
    found = kernel.footprint(work_item) if isinstance(kernel, Kernel) else kernel
    regions = sorted((r for r in found.regions if len(r.offsets)), key=lambda r: r.access)
    counts = {
        access: sum(len(region.offsets) for region in regions if region.access == access)
        for access in ("read", "write")
    }
    head = (
        f"Work-item {found.work_item} reads {plural(counts['read'], 'element')} "
        f"and writes {counts['write']:,}."
    )
    if not regions:
        return View(note(f"{head} It lies beyond the edge of the work."), head)
    parts, lines = [], [head]
    x = y = 12.0
    right = bottom = 0.0
    for region in regions:
        body, across, height, words = _panel(region)
        if x > 12 and x + across > checked_width(width) - 12:
            x, y = 12, bottom + 18
        key = linked(link("tensor", region.tensor.name))
        place = f'transform="translate({x:.0f} {y:.0f})"'
        parts.append(f'<g class="dfx-{region.access}" {place}{key}>{svg_title(words)}{body}</g>')
        lines.append(f"  {words}")
        right, bottom, x = max(right, x + across), max(bottom, y + height), x + across + 24
    return Picture(
        "".join(parts), (right + 12, bottom + 8), "\n".join(lines), verdict(head, "plain")
    )


def _panel(region: Region) -> tuple[str, float, float, str]:
    tensor = region.tensor
    shape = (1,) * (2 - tensor.ndim) + tensor.shape
    position = np.unravel_index(region.offsets, shape)
    ranges = ", ".join(_span(along) for along in position[len(shape) - tensor.ndim :])
    title = f"{region.access}s {shortened(tensor.name, 24)}"
    details = [
        f"{len(region.offsets):,} of {shape_text(tensor.shape)}",
        f"[{clipped(ranges, 48)}]",
        *[f"address mode: {', '.join(region.modes)}"] * bool(region.modes),
    ]
    parts = [svg_text(0, 12, title, "dfx-name")]
    parts += [svg_text(0, 27 + 13 * number, line) for number, line in enumerate(details)]
    top, left, height = 26.0 + 13 * len(details), 0.0, 0.0
    for down, across in _faces(shape):
        cells = (position[down], position[across])
        body, width, tall = _face(cells, (shape[down], shape[across]), left, top)
        axes = [axis - len(shape) + tensor.ndim for axis in (down, across)]
        caption = f"axis {axes[0]} ↓ {axes[1]} →" if tensor.ndim > 2 else ""
        parts += [body, svg_text(left, top + tall + 13, caption, "dfx-faint")]
        left, height = left + max(width, text_width(caption, 10.5)) + 12, max(height, tall + 16)
    width = max(left - 12, text_width(title, 13.5), *(text_width(line, 10.5) for line in details))
    return "".join(parts), width, top + height, f"{title}: {', '.join(details)}"


def _faces(shape: tuple[int, ...]) -> list[tuple[int, int]]:
    """The pairs of axes to show; axes of size 1 have nothing to tell."""
    axes = [axis for axis, size in enumerate(shape) if size > 1]
    if len(axes) < 2:
        last = axes[0] if axes else len(shape) - 1
        return [(last - 1 if last else 1, last)]
    return list(pairwise(axes))[-MAX_PLANES:]


def _face(
    cells: tuple[Any, Any], shape: tuple[int, int], left: float, top: float
) -> tuple[str, float, float]:
    """A grid with the touched cells filled. On a long axis, a cell stands for several."""
    unit = min(MAX_CELL, PLANE / max(shape))
    sides = [max(size * unit, min(size * 6, 36)) for size in shape]
    counts = [min(size, math.floor(side / 2)) for size, side in zip(shape, sides, strict=True)]
    touched = np.zeros(counts, bool)
    touched[cells[0] * counts[0] // shape[0], cells[1] * counts[1] // shape[1]] = True
    (height, width), tall, wide = sides, sides[0] / counts[0], sides[1] / counts[1]
    filled = [
        f"M{left + start * wide:.1f} {top + first * tall:.1f}H{left + stop * wide:.1f}"
        f"V{top + last * tall:.1f}H{left + start * wide:.1f}z"
        for first, last, start, stop in rectangles(touched)
    ]
    grid = []
    if wide >= 4:
        grid += [f"M{left + n * wide:.1f} {top}v{height:.1f}" for n in range(1, counts[1])]
    if tall >= 4:
        grid += [f"M{left:.1f} {top + n * tall:.1f}h{width:.1f}" for n in range(1, counts[0])]
    body = (
        svg_rect(left, top, width, height, "dfx-face")
        + f'<path class="dfx-touched" d="{"".join(filled)}"/>'
        + f'<path class="dfx-mesh" d="{"".join(grid)}"/>' * bool(grid)
    )
    return body, width, height


def _span(along: np.ndarray) -> str:
    """The indices touched on one axis, as a slice where they are evenly spaced."""
    values = np.unique(along)
    first, last, steps = values[0], values[-1], np.unique(np.diff(values))
    if len(steps) != 1:
        return f"{first}" if len(values) == 1 else f"{len(values)} in {first}:{last + 1}"
    return f"{first}:{last + 1}" + f":{steps[0]}" * int(steps[0] > 1)
