"""The memory view: when each Auxiliary tensor lives, and where in the shared buffer."""

from __future__ import annotations

import math
from itertools import accumulate

from dfexplore.display import format_bytes, plural
from dfexplore.fusion.memory import Buffers, assign_buffers
from dfexplore.fusion.plan import Plan
from dfexplore.views.diagrams import as_plan
from dfexplore.views.linking import link
from dfexplore.views.markup import (
    facts,
    linked,
    note,
    shape_text,
    shortened,
    svg_rect,
    svg_text,
    svg_title,
    text_width,
)
from dfexplore.views.view import WIDTH, Picture, View, checked_width

LEFT, RIGHT, TOP, HEIGHT = 66, 10, 12, 230


def memory(value: Plan | Buffers, *, width: float = WIDTH) -> View:
    """Draws each Auxiliary tensor as a block: kernels across, bytes of the buffer upwards."""
    buffers = value if isinstance(value, Buffers) else assign_buffers(as_plan(value))
    totals = facts(
        (label, format_bytes(count))
        for label, count in (
            ("peak", buffers.peak_bytes),
            ("constants", buffers.constant_bytes),
            ("inputs and outputs", buffers.boundary_bytes),
            ("Auxiliary", buffers.auxiliary_bytes),
        )
    )
    if not buffers.auxiliary_bytes:
        words = "No Auxiliary memory: no kernel hands an intermediate tensor to another."
        return View(totals + note(words), repr(buffers))
    kernels, total = len(buffers.live), buffers.auxiliary_bytes
    across = checked_width(width) - LEFT - RIGHT
    column, scale = across / kernels, HEIGHT / total
    starts = [0, *accumulate(buffers.sizes)]
    parts = [*_byte_axis(total, across), *_kernel_axis(buffers, column)]
    for life in buffers.lifetimes:
        tensor = life.tensor
        x, span = LEFT + life.first * column, (life.last - life.first + 1) * column
        height = max(tensor.nbytes * scale, 1.5)
        y = TOP + HEIGHT - (starts[life.buffer] + life.offset) * scale - height
        tip = (
            f"{shortened(tensor.name, 200)}: {tensor.dtype} {shape_text(tensor.shape)}, "
            f"{format_bytes(tensor.nbytes)}\nwritten by kernel {life.first}, "
            f"last read by kernel {life.last}"
        )
        gap = min(1.5, span / 6, height / 6)
        block = svg_rect(x + gap, y + gap, span - 2 * gap, height - 2 * gap, "dfx-shape", 2)
        name = shortened(tensor.name, max(int(span / 6.5) - 1, 2))
        if height > 15 and span > 40:
            block += svg_text(x + span / 2, y + height / 2 + 4, name)
        key = linked(link("tensor", tensor.name))
        parts.append(f'<g class="dfx-block"{key}>{svg_title(tip)}{block}</g>')
    reuse = (
        f"{plural(len(buffers.lifetimes), 'tensor')} in {format_bytes(total)}; with a buffer "
        f"each, {format_bytes(buffers.unshared_bytes)}. A block spans the kernels from its write "
        "to its last read, and blocks at one height take turns in the same bytes."
    )
    size = (width, TOP + HEIGHT + 40)
    return Picture("".join(parts), size, repr(buffers), totals, note(reuse))


def _round_step(least: float) -> int:
    """The first of 1, 2, 5, 10, 20, ... that is at least `least`."""
    power = 10 ** max(math.floor(math.log10(least)), 0)
    return next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least)


def _byte_axis(total: int, across: float) -> list[str]:
    parts = []
    for count in range(0, total + 1, _round_step(total / 6)):
        y = TOP + HEIGHT * (1 - count / total)
        parts.append(f'<path class="dfx-grid" d="M{LEFT - 4} {y:.0f}h{across + 4}"/>')
        parts.append(svg_text(LEFT - 8, y + 4, format_bytes(count), "dfx-end"))
    return parts


def _kernel_axis(buffers: Buffers, column: float) -> list[str]:
    parts = [
        svg_text(LEFT + column * len(buffers.live) / 2, TOP + HEIGHT + 33, "kernel", "dfx-middle")
    ]
    step = _round_step((text_width(str(len(buffers.live)), 10.5) + 12) / column)
    for number, live in enumerate(buffers.live):
        x = LEFT + number * column
        tip = svg_title(f"kernel {number}: {format_bytes(live)} live")
        band = svg_rect(x, TOP, column, HEIGHT + 20, "dfx-band")
        if number % step == 0:
            band += svg_text(x + column / 2, TOP + HEIGHT + 15, str(number), "dfx-middle")
        parts.append(f"<g{linked(link('kernel', number))}>{tip}{band}</g>")
    return parts
