"""Results as rows: records, CSV and aligned text."""

from __future__ import annotations

import csv
import io
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any


class Records:
    """A result that is a table."""

    def records(self) -> list[dict[str, Any]]:
        """One dict of plain values per row, as `pandas.DataFrame` takes them."""
        raise NotImplementedError

    def to_csv(self, path: str | PathLike[str] | None = None) -> str:
        """The records as CSV text, which is also written to `path` if that is given."""
        records, text = self.records(), io.StringIO()
        rows = [*map(list, records[:1]), *(record.values() for record in records)]
        csv.writer(text).writerows(map(_inert, row) for row in rows)
        if path is not None:
            Path(path).expanduser().write_text(text.getvalue(), "utf-8", "replace", newline="")
        return text.getvalue()


def _inert(cell: Any) -> Any:
    """A spreadsheet would run text that starts like a formula; a leading quote keeps it text."""
    risky = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if risky else cell


def aligned(rows: Sequence[Sequence[str]]) -> str:
    """Rows as indented text. The last column is free text; the others are set right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ("  ".join(["", *map(str.rjust, row[:-1], widths), row[-1]]) for row in rows)
    return "\n".join(line.rstrip() for line in lines)
