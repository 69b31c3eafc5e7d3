"""Aligned lines as tables or as text, with the unchanged runs folded."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import groupby

from dfexplore.display import plural
from dfexplore.views.alignment import Entry, Row, changed_tokens
from dfexplore.views.linking import link
from dfexplore.views.markup import folded, linked, printable, text
from dfexplore.views.syntax import hanging, highlighted, render

_NUMBER_COLUMN = '<col class="dfx-gutter">'
_COLUMNS = {
    "split": f"<colgroup>{_NUMBER_COLUMN}<col>{_NUMBER_COLUMN}<col></colgroup>",
    "unified": f"<colgroup>{_NUMBER_COLUMN}<col></colgroup>",
}


def as_html(rows: list[Row], layout: str, context: int) -> str:
    parts = []
    for hidden, run in _stretches(rows, context):
        body = "".join(map(_split_row, run)) if layout == "split" else _unified(run)
        block = f'<table class="dfx-code dfx-rows">{_COLUMNS[layout]}<tbody>{body}</tbody></table>'
        parts.append(folded(plural(len(run), "unchanged line"), block) if hidden else block)
    return "".join(parts)


def as_text(rows: list[Row], context: int) -> Iterator[str]:
    for hidden, run in _stretches(rows, context):
        if hidden:
            yield f"  ⋯ {plural(len(run), 'unchanged line')}"
        else:
            yield from (_plain_line(sign, entry) for sign, entry, _ in _one_column(run))


def _stretches(rows: list[Row], context: int) -> Iterator[tuple[bool, list[Row]]]:
    """The rows in runs, each with whether it is folded away."""
    shown: list[Row] = []
    runs = [(same, list(run)) for same, run in groupby(rows, lambda row: row.same)]
    for number, (same, run) in enumerate(runs):
        start = context * (number > 0)
        stop = len(run) - context * (number < len(runs) - 1)
        if same and stop - start > 2:
            yield from [(False, shown + run[:start])] * bool(shown)
            yield True, run[start:stop]
            shown = run[stop:]
        else:
            shown += run
    yield from [(False, shown)] * bool(shown)


def _one_column(rows: list[Row]) -> Iterator[tuple[str, Entry, Row]]:
    """Lines in the order of a unified diff: within a change, the old ones come first."""
    for same, run in groupby(rows, lambda row: row.same):
        block = list(run)
        yield from (("-", row.before, row) for row in block if row.before and not same)
        yield from ((" " if same else "+", row.after, row) for row in block if row.after)


def _plain_line(sign: str, entry: Entry) -> str:
    return f"{sign}{printable(entry.text)}" if entry.number else f"{sign}── {entry.text} ──"


def _unified(rows: list[Row]) -> str:
    return "".join(f"<tr>{_cells(*line)}</tr>" for line in _one_column(rows))


def _split_row(row: Row) -> str:
    old, new = "  " if row.same else "-+"
    return f"<tr>{_cells(old, row.before, row)}{_cells(new, row.after, row)}</tr>"


def _cells(sign: str, entry: Entry | None, row: Row) -> str:
    if entry is None:
        return '<td class="dfx-void" colspan="2"></td>'
    if not entry.number:
        return f'<th colspan="2">{text(entry.text)}</th>'
    line = highlighted(entry.text, entry.in_comment)
    if row.alike and not row.same and row.before and row.after:
        marked = changed_tokens(row.before, row.after)[sign == "+"]
        line = render(entry.tokens, marked, "ins" if sign == "+" else "del")
    style = {"-": ' class="dfx-old"', "+": ' class="dfx-new"', " ": ""}[sign]
    key = linked(link("component", entry.component)) if entry.component else ""
    number = f"{entry.number} {sign.replace('-', '−')}"
    return f"<td{style}>{number}</td><td{style}{key}><pre{hanging(entry.text)}>{line}</pre></td>"
