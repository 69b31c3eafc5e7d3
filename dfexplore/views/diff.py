"""What changed between two variants of a workload's code."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from dfexplore.codegen.kernel import Code, Kernel
from dfexplore.display import plural
from dfexplore.errors import Error, unknown
from dfexplore.fusion.plan import Plan
from dfexplore.sketch.sketch import Sketch
from dfexplore.views import diagrams, diff_rows
from dfexplore.views.alignment import Entry, Row, align, entries, pair_kernels
from dfexplore.views.linking import link
from dfexplore.views.listing import OPEN_KERNELS, launch, line_owners, options
from dfexplore.views.markup import (
    clipped,
    folded,
    note,
    printable,
    roving,
    shape_text,
    short_type,
    text,
)
from dfexplore.views.scene import operator_types
from dfexplore.views.view import View

Side = Code | Kernel | str

LAYOUTS = ("split", "unified")
MAX_ROWS = 3000
"""A page gets slow beyond this, so later pairs are only named. The text form has them all."""
MAX_PLAIN = 600
"""Lines of the text form that a cell shows where its styles were stripped."""


@dataclass(frozen=True, eq=False, repr=False)
class Pair:
    """The kernels on each side that hold the same operators, line against line."""

    before: tuple[Kernel, ...]
    after: tuple[Kernel, ...]
    rows: list[Row]

    @cached_property
    def removed(self) -> list[str]:
        return [r.before.text for r in self.rows if r.before and r.before.number and not r.same]

    @cached_property
    def added(self) -> list[str]:
        return [r.after.text for r in self.rows if r.after and r.after.number and not r.same]

    @cached_property
    def launches(self) -> str:
        """Where one kernel stands against one, how their launches differ."""
        if len(self.before) != 1 or len(self.after) != 1:
            return ""
        old, new = launch(self.before[0]), launch(self.after[0])
        changed = (name for name in old if old[name] != new[name])
        return "; ".join(f"{n} {old[n] or 'default'} → {new[n] or 'default'}" for n in changed)

    @property
    def changed(self) -> bool:
        return bool(self.removed or self.added or self.launches)

    def __repr__(self) -> str:
        return f"{_numbers(self.before)} → {_numbers(self.after)}"


class Diff(View):
    """The outcome of `dfx.diff`. It prints as a unified diff."""

    def __init__(
        self,
        sides: tuple[Side, Side],
        pairs: list[Pair],
        layout: str,
        context: int,
        labels: Sequence[str],
    ) -> None:
        super().__init__("", "")  # both forms are made when they are asked for
        self.sides, self.pairs, self.layout, self.context = sides, pairs, layout, context
        self._names, self._options = labels, [_options(*sides), _options(*reversed(sides))]

    @property
    def added(self) -> list[str]:
        """The lines that only the second side has."""
        return [line for pair in self.pairs for line in pair.added]

    @property
    def removed(self) -> list[str]:
        """The lines that only the first side has."""
        return [line for pair in self.pairs for line in pair.removed]

    @property
    def identical(self) -> bool:
        return not any(pair.changed for pair in self.pairs)

    @property
    def labels(self) -> tuple[str, ...]:
        """Each side's name and options."""
        return tuple(
            ", ".join([*filter(None, [name]), *(f"{k} {v}" for k, v in chosen.items())]) or default
            for name, chosen, default in zip(self._names, self._options, "ab", strict=True)
        )

    @property
    def graph(self) -> diagrams.Diagram:
        """The diagram of the operators that were added, removed, changed or regrouped."""
        return diagrams.graph_diff(*self.sides)

    @cached_property
    def html(self) -> str:
        parts = [f'<table class="dfx-sides"><tr>{self._label(0)}{self._label(1)}</tr></table>']
        changed, room = [pair for pair in self.pairs if pair.changed], MAX_ROWS
        for number, pair in enumerate(changed):
            body = self._rows(pair) if room > 0 else note(_HOW_TO_SEE.format(_first(pair)))
            room -= len(pair.rows)
            if pair.before or pair.after:
                key = link("kernel", pair.after[0].group.index) if pair.after else None
                body = folded(_title(pair), body, number < OPEN_KERNELS, key)
            parts.append(body)
        parts.append(note(text(self._unchanged())) if self._unchanged() else "")
        return f'<div class="dfx-diff"{roving("Differences")}>{"".join(parts)}</div>'

    def __repr__(self) -> str:
        lines = [f"--- {printable(self.labels[0])}", f"+++ {printable(self.labels[1])}"]
        for pair in filter(lambda pair: pair.changed, self.pairs):
            lines += [f"@@ {pair}: {_types(pair)} @@"] if pair.before or pair.after else []
            lines += [f"@@ {pair.launches} @@"] if pair.launches else []
            lines += diff_rows.as_text(pair.rows, self.context)
        return "\n".join([*lines, *filter(None, [self._unchanged()])])

    def _for_cell(self) -> str:
        # Without styles the tables are unreadable, so there the text form takes their place.
        lines = repr(self).split("\n")
        plain = "\n".join(map(text, [*lines[:MAX_PLAIN], *["…"] * (len(lines) > MAX_PLAIN)]))
        html = (
            f'<div class="dfx-styled" hidden>{self.html}</div><pre class="dfx-bare">{plain}</pre>'
        )
        old, new = self.sides
        if isinstance(old, Code) and isinstance(new, Code):
            changes = diagrams.operator_changes(old.plan, new.plan)
            if changes and len(new.plan.graph.components) <= diagrams.LARGE:
                html += folded(diagrams.describe_changes(changes), self.graph.framed)
        return html

    def _unchanged(self) -> str:
        if self.identical:
            return "The two sides are the same."
        count = sum(len(pair.after) for pair in self.pairs if not pair.changed)
        return f"{plural(count, 'other kernel')} did not change." if count else ""

    def _label(self, side: int) -> str:
        own, other = self._options[side], self._options[1 - side]
        name = self._names[side] or ("" if own else "ab"[side])
        words = [f"<b>{text(name)}</b>"] * bool(name)
        for key, value in own.items():
            shown = text(value) if other.get(key) == value else f"<b>{text(value)}</b>"
            words.append(f"<span>{key} {shown}</span>")
        return f'<td class="dfx-{("old", "new")[side]}"><b>{"−+"[side]}</b> {" ".join(words)}</td>'

    def _rows(self, pair: Pair) -> str:
        launches = note(text(pair.launches)) if pair.launches else ""
        rows = diff_rows.as_html(pair.rows, self.layout, self.context)
        return f'<div class="dfx-pair dfx-{self.layout}">{launches}{rows}</div>'


def diff(
    a: Any,
    b: Any,
    layout: str = "split",
    context: int = 3,
    labels: Sequence[str] | None = None,
    kernels: Collection[int] | None = None,
) -> Diff:
    """Compares two variants: code, plans, programs, sketches, single kernels or OpenCL text.

    Kernels are paired by the operators that they hold. `layout` is "split" or "unified".
    `context` unchanged lines stay in view around a change. `labels` names the two sides.
    `kernels` keeps only the pairs that hold these kernels of `b`.

    >>> dfx.diff(sketch.fuse("none").generate(), sketch.fuse().generate())
    """
    if layout not in LAYOUTS:
        raise unknown("layout", layout, LAYOUTS)
    if not isinstance(context, int) or context < 0:
        raise Error(f"context must be a whole number from 0 up, not {context!r}.")
    if labels is not None and (isinstance(labels, str) or len(labels) != 2):
        raise Error(f"labels must be two names, one for each side, not {labels!r}.")
    old, new = _side(a), _side(b)
    if isinstance(old, Code) and isinstance(new, Code):
        found = pair_kernels(old.kernels, new.kernels)
        if kernels is not None:
            found = [pair for pair in found if any(k.group.index in kernels for k in pair[1])]
        pairs = [_pair(before, after) for before, after in found]
    elif isinstance(old, str) or isinstance(new, str):
        pairs = [Pair((), (), align(_side_entries(old), _side_entries(new)))]
    else:
        pairs = [_pair(_kernels(old), _kernels(new))]
    return Diff((old, new), pairs, layout, context, labels or ("", ""))


_HOW_TO_SEE = "Left out for its size; <code>dfx.diff(a, b, kernels=[{}])</code> shows it."


def _side(value: Any) -> Side:
    value = value.fuse() if isinstance(value, Sketch) else value
    value = value.generate() if isinstance(value, Plan) else getattr(value, "code", value)
    if not isinstance(value, Side):
        raise Error(
            f"Cannot diff a value of type {type(value).__name__}; give code, a plan, a program, "
            "a sketch, a kernel or text."
        )
    return value


def _options(side: Side, other: Side) -> dict[str, str]:
    """What tells a side apart. Its workload is described only where the other's differs."""
    if isinstance(side, str):
        return {}
    chosen = options(side) if isinstance(side, Code) else {"kernel": str(side.group.index)}
    if isinstance(side, Code):
        own, theirs = _particulars(side), _particulars(other if isinstance(other, Code) else side)
        chosen |= {k: clipped(v, 48) for k, v in own.items() if v and v != theirs[k]}
        chosen["kernels"] = str(len(side.kernels))
    if len(kernels := _kernels(side)) == 1 and str(kernels[0].schedule) != "default":
        chosen["schedule"] = str(kernels[0].schedule)
    return chosen


def _particulars(code: Code) -> dict[str, str]:
    workload, decisions = code.plan.workload, code.plan.decisions
    inputs = (f"{shape_text(t.shape)} {short_type(t)}" for t in workload.inputs.values())
    return {
        "operators": str(len(workload.operators) - len(workload.outputs)),
        "inputs": ", ".join(dict.fromkeys(inputs)),
        "cut at": ", ".join(dict.fromkeys(d.tensor for d in decisions if d.verdict == "cut")),
        "forced": ", ".join(dict.fromkeys(d.tensor for d in decisions if d.rule == "forced")),
    }


def _kernels(side: Code | Kernel) -> Sequence[Kernel]:
    return side.kernels if isinstance(side, Code) else [side]


def _side_entries(side: Side) -> list[Entry]:
    return entries(side) if isinstance(side, str) else _entries(_kernels(side), headed=False)


def _entries(kernels: Sequence[Kernel], headed: bool) -> list[Entry]:
    lines = []
    for kernel in kernels:
        lines += [Entry(f"kernel {kernel.group.index}: {operator_types(kernel.group)}", 0)] * headed
        lines += entries(kernel.source, line_owners(kernel))
    return lines


def _pair(before: Sequence[Kernel], after: Sequence[Kernel]) -> Pair:
    headed = max(len(before), len(after)) > 1
    rows = align(_entries(before, headed), _entries(after, headed))
    return Pair(tuple(before), tuple(after), rows)


def _first(pair: Pair) -> int:
    return (pair.after or pair.before)[0].group.index


def _numbers(kernels: Sequence[Kernel]) -> str:
    numbers = clipped(", ".join(str(kernel.group.index) for kernel in kernels), 40)
    return f"kernel{'s' * (len(kernels) > 1)} {numbers}" if kernels else "nothing"


def _types(pair: Pair) -> str:
    fewer = min(filter(None, (pair.after, pair.before)), key=len)
    return clipped("; ".join(operator_types(kernel.group) for kernel in fewer), 70)


def _title(pair: Pair) -> str:
    return (
        f"<b>{pair}</b> {text(_types(pair))} "
        f'<small><span class="dfx-good">+{len(pair.added)}</span> '
        f'<span class="dfx-bad">−{len(pair.removed)}</span></small>'
    )
