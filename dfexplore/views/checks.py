"""What a check or a sanitizer run found, with a heat map of the first wrong tensor."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from dfexplore.display import plural
from dfexplore.errors import Error
from dfexplore.runtime.findings import CheckReport, Fault, SanitizeReport, TensorCheck
from dfexplore.views.chart import chart, colour
from dfexplore.views.grids import rectangles
from dfexplore.views.linking import link
from dfexplore.views.listing import snippet
from dfexplore.views.markup import (
    badge,
    folded,
    linked,
    name_code,
    note,
    prose,
    shape_text,
    table,
    text,
    verdict,
)
from dfexplore.views.view import WIDTH, Picture, View

MAX_CELLS = (96, 160)
"""Rows and columns of a heat map. Beyond them a cell shows the worst of several elements."""

# From harmless to grave, so that the worst of several elements is their maximum.
_GRADES = (
    ("panel", "right"),
    ("warn", "wrong"),
    ("bad", "over 100× the tolerance"),
    ("complex", "unwritten"),
)


def check(report: CheckReport | SanitizeReport, *, width: float = WIDTH) -> View:
    """The verdict, the faults, where the first wrong tensor is wrong, and every tensor checked."""
    if isinstance(report, SanitizeReport):
        words = repr(report).splitlines()
        head = verdict(prose(words[0]), "good") if report.ok else faults(report.faults).html
        log = folded(
            "Oclgrind's log", f"<pre>{'<br>'.join(map(text, report.log.splitlines()))}</pre>"
        )
        tail = note(text(words[-1])) * bool(report.sampled) + log * bool(report.log.strip())
        return View(head + tail, repr(report))
    parts = [verdict(f"✓ {text(report.summary)}", "good")] * report.ok
    parts.append(faults(report.faults).html)
    picture = None
    if report.first is not None:
        parts.append(verdict(f"✗ {prose(str(report.first))}", "bad"))
        if report.first.error is not None:
            picture = heat_map(report.first, width=width)
            parts.append(picture.html)
    if report.tensors:
        heads = (">kernel", "tensor", "shape", ">worst error", ">tolerance", "")
        rows = table(heads, map(_row, report.tensors))
        is_open = len(report.tensors) <= 6
        parts.append(folded(f"{plural(len(report.tensors), 'tensor')} checked", rows, is_open))
    return View("".join(parts), repr(report), picture)


def faults(found: Sequence[Fault]) -> View:
    """Faults, each with its line where that is known."""
    parts = []
    for fault in found:
        key = link("operator", fault.operator) if fault.operator else link("kernel", fault.kernel)
        words = str(fault).removesuffix(f"\n    {fault.text.strip()}").splitlines()
        parts.append(
            f'<div class="dfx-verdict dfx-bad"{linked(key)}>{badge(fault.kind, "bad")} '
            + "<br>".join(map(prose, words))
            + snippet(fault.text) * bool(fault.text.strip())
            + "</div>"
        )
    return View("".join(parts), "\n".join(map(str, found)))


def heat_map(tensor: TensorCheck, *, width: float = WIDTH) -> Picture:
    """A wrong tensor's errors, with its last axis across and all the others down."""
    from matplotlib.collections import PolyCollection
    from matplotlib.ticker import MaxNLocator

    if tensor.error is None:
        raise Error(f"`{tensor.tensor}` is right, so it has no errors to draw.")
    error = tensor.error.reshape(-1, tensor.shape[-1] if tensor.shape else 1)
    grades = (error > 1).astype(np.uint8) + (error > 100) + np.uint8(3) * np.isnan(error)
    rows, columns = grades.shape
    # Row and column boundaries: one wrong element among millions must still colour a cell.
    ys, xs = (
        np.append(np.arange(0, size, math.ceil(size / most)), size)
        for size, most in zip(grades.shape, MAX_CELLS, strict=True)
    )
    cells = np.maximum.reduceat(np.maximum.reduceat(grades, ys[:-1], 0), xs[:-1], 1)
    with chart(width, min(max(rows * 8, 24), 240) + 68, left=84, top=28) as plot:
        axes = plot.axes
        for grade, (tone, label) in enumerate(_GRADES):
            boxes = _corners((cells == grade) | (grade == 0), ys - 0.5, xs - 0.5)
            if boxes:
                style: Any = {"facecolor": colour(tone), "lw": 0, "label": label, "snap": True}
                axes.add_collection(PolyCollection(boxes, **style), autolim=False)
        worst = divmod(
            int(np.ravel_multi_index(tensor.index or (0,), tensor.shape or (1,))), columns
        )
        ring = {"marker": "o", "ms": 11, "mfc": "none", "mec": colour("ink"), "mew": 1.5, "ls": ""}
        axes.plot([worst[1]], [worst[0]], label="worst", clip_on=False, **ring)
        axes.set(xlim=(-0.5, columns - 0.5), ylim=(rows - 0.5, -0.5))
        axes.set_xlabel(f"last axis of {shape_text(tensor.shape)}")
        axes.xaxis.set_major_locator(
            MaxNLocator(9, integer=True, steps=(1, 2, 4, 8), min_n_ticks=1)
        )
        ticks = np.unique(np.linspace(0, rows - 1, 5).astype(int))
        leading = tensor.shape[:-1]
        axes.set_yticks(ticks, [_position(row, leading) for row in ticks])
        plot.legend()
        merged = note("A cell shows the worst of the elements in it.") * (cells.size < grades.size)
        return plot.picture(str(tensor), below=merged)


def _corners(marked: np.ndarray, ys: np.ndarray, xs: np.ndarray) -> list[list[tuple[float, float]]]:
    """The marked cells as polygons, given where each row and column starts."""
    return [
        [(xs[left], ys[top]), (xs[right], ys[top]), (xs[right], ys[low]), (xs[left], ys[low])]
        for top, low, left, right in rectangles(marked)
    ]


def _position(row: int, leading: tuple[int, ...]) -> str:
    return ",".join(map(str, np.unravel_index(row, leading))) if leading else ""


def _row(tensor: TensorCheck) -> tuple[str, tuple[str, ...]]:
    same = tensor.actual == tensor.expected or (tensor.ok and math.isnan(tensor.expected))
    outcome = badge("right", "good") if tensor.ok else badge(f"{tensor.wrong:,} wrong", "bad")
    return link("tensor", tensor.tensor), (
        str(tensor.kernel),
        name_code(tensor.tensor) + " <small>Virtual</small>" * tensor.virtual,
        shape_text(tensor.shape),
        f"{0 if same else abs(tensor.actual - tensor.expected):.2g}",
        f"{tensor.tolerance:.2g}",
        outcome,
    )
