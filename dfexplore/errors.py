"""The errors that a user's mistake can raise, and the helpers that word them."""

from __future__ import annotations

import difflib
from collections.abc import Iterable


class Error(Exception):
    """Base of every error raised for a user's mistake."""


def unknown(what: str, name: object, known: Iterable[str]) -> Error:
    """An error for a name that is not among `known`, offering the nearest ones."""
    names = list(known)
    shown = names if len(names) <= 12 else difflib.get_close_matches(str(name), names, 5, 0.3)
    lead = "Choose from" if len(shown) == len(names) else "The nearest are"
    hint = f" {lead} {', '.join(map(repr, shown))}." if shown else ""
    return Error(f"There is no {what} {name!r}.{hint}")
