"""Turns a matplotlib figure into a picture that follows the theme and takes part in linking."""

from __future__ import annotations

import io
import math
import re
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from dfexplore.views.assets import palette
from dfexplore.views.markup import linked, svg_title
from dfexplore.views.view import Picture, checked_width

CHARACTER_WIDTH, LEGEND_ROW = 5.5, 17
"""Points, roughly."""
SERIES = ("accent", "stored", "good", "complex", "bad", "muted")
MARKERS = "osD^vP"

_RC_PARAMS = threading.Lock()  # matplotlib's settings are global
# In a page, matplotlib's style sheet would apply to everything, and its ids would collide.
# The ids of markers stay: they are hashes, so two that are equal stand for the same shape.
_DROPPED_ELEMENTS = re.compile(r"<(style|clipPath).*?</\1>|(?<=>)\s+(?=<)", re.S)
_DROPPED_ATTRIBUTES = re.compile(
    r' clip-path="[^"]*"| id="(?!m[0-9a-f]{10}"|dfx)[^"]*"'
    r'| transform="rotate\(-?0 [^"]*"|font-family: [^;"]*;? ?'
)


def colour(name: str) -> str:
    """A colour of the theme. In the picture it becomes the theme's variable again."""
    return palette()[name][0]


class Chart:
    """One pair of axes, with margins in points."""

    def __init__(self, width: float, height: float, left: float, right: float, top: float) -> None:
        from matplotlib.figure import Figure

        self.size = (width, height)
        self.figure = Figure(figsize=(width / 72, height / 72), dpi=72, frameon=False)
        box = (left / width, 40 / height, 1 - (left + right) / width, 1 - (40 + top) / height)
        self.axes: Any = self.figure.add_axes(box)
        self._ties: list[tuple[str, str]] = []

    def tie(self, artist: Any, key: str | None, tip: str, style: str = "dfx-mark") -> None:
        """Gives an artist a selection key and a tooltip."""
        artist.set_gid(f"dfx{len(self._ties)}")
        self._ties.append((f'class="{style}"{linked(key)}', svg_title(tip)))

    def scale(self, axis: str, shown: Callable[[float], str], log: bool = False) -> None:
        """Labels the "x" or "y" axis with `shown`. Call it once the limits are set."""
        from matplotlib import ticker

        line = getattr(self.axes, f"{axis}axis")
        if log:
            low, high = line.get_view_interval()
            getattr(self.axes, f"set_{axis}scale")("log")
            steps = (1.0,) if high > 200 * low else (1.0, 2.0, 5.0)
            line.set_major_locator(ticker.LogLocator(subs=steps, numticks=12))
        else:
            line.set_major_locator(ticker.MaxNLocator(5, steps=(1, 2, 5, 10)))
        line.set_minor_locator(ticker.NullLocator())
        line.set_major_formatter(lambda value, _: shown(value) if value else "0")
        line.grid(True)

    def legend(self) -> None:
        """Lists the labelled artists above the axes, which give way if that takes several rows."""
        (width, height), box = self.size, self.axes.get_position()
        labels = self.axes.get_legend_handles_labels()[1]
        entries = [(len(label) + 5) * CHARACTER_WIDTH for label in labels]

        def fits(columns: int) -> bool:
            return sum(map(max, np.array_split(entries, columns))) <= (1 - box.x0) * width

        columns = max(filter(fits, range(1, len(labels) + 1)), default=1)
        more = (math.ceil(len(labels) / columns) - 1) * LEGEND_ROW / height
        self.axes.set_position((box.x0, box.y0, box.width, box.height - more))
        self.axes.legend(loc="lower left", bbox_to_anchor=(0, 1.02), ncols=columns, borderaxespad=0)

    def picture(self, text: str, above: str = "", below: str = "") -> Picture:
        buffer = io.StringIO()
        self.figure.savefig(buffer, format="svg", dpi=72)
        body = buffer.getvalue().partition("</metadata>")[2].rpartition("</svg>")[0]
        variables = {light: f"var(--dfx-{name})" for name, (light, _) in palette().items()}

        def themed(match: re.Match[str]) -> str:
            tag = _DROPPED_ATTRIBUTES.sub("", match[0]).replace("xlink:href", "href")
            tag = re.sub(r"#[0-9a-f]{6}\b", lambda code: variables.get(code[0], code[0]), tag)
            return " ".join(re.sub(r"(\.\d\d)\d+", r"\1", tag).split())

        def tied(match: re.Match[str]) -> str:
            attributes, title = self._ties[int(match[1])]
            return f"<g {attributes}>{title}"

        body = re.sub(r"<[^>]+>", themed, _DROPPED_ELEMENTS.sub("", body))
        body = re.sub(r'<g id="dfx(\d+)">', tied, body)
        return Picture(f'<g class="dfx-chart">{body}</g>', self.size, text, above, below)


@contextmanager
def chart(
    width: float, height: float, left: float = 62, right: float = 16, top: float = 12
) -> Iterator[Chart]:
    """A chart to draw on, untouched by the user's matplotlib settings and leaving them alone."""
    import matplotlib

    muted, line = colour("muted"), colour("line")
    settings: Any = {
        **{key: value for key, value in matplotlib.rcParamsDefault.items() if key != "backend"},
        "svg.fonttype": "none",
        "svg.hashsalt": "dfexplore",
        "text.parse_math": False,
        "text.color": colour("ink"),
        "font.size": 11,
        "axes.facecolor": "none",
        "axes.edgecolor": line,
        "axes.labelcolor": muted,
        "axes.axisbelow": True,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "grid.color": line,
        "grid.linewidth": 0.5,
        "legend.frameon": False,
        "legend.labelcolor": muted,
        "legend.borderpad": 0,
        "legend.handlelength": 1.4,
        "legend.handletextpad": 0.5,
        "legend.columnspacing": 1.2,
        **{f"{axis}tick.color": muted for axis in "xy"},
        **{f"{axis}tick.major.size": 0 for axis in "xy"},
        **{f"{axis}tick.major.pad": 6 for axis in "xy"},
    }
    with _RC_PARAMS, matplotlib.rc_context(settings), warnings.catch_warnings():
        # The browser sets the text, so a letter that matplotlib's font lacks does no harm.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield Chart(checked_width(width), height, left, right, top)
