"""Lets the engine's values draw themselves in a notebook without importing any view."""

from __future__ import annotations

from typing import Any


class Displayable:
    """A value that `dfexplore.views` can draw. Its `repr` is the terminal form."""

    def _repr_mimebundle_(self, include: Any = None, exclude: Any = None) -> dict[str, Any]:
        from dfexplore.views import mime_bundle

        return mime_bundle(self)


def format_bytes(count: float) -> str:
    """`1536` as "1.5 kB"."""
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if abs(count) >= scale:
            return f"{count / scale:.1f} {unit}"
    return f"{count:.0f} B"


def format_seconds(seconds: float) -> str:
    """`0.00125` as "1.25 ms"."""
    for unit, scale in (("s", 1.0), ("ms", 1e-3)):
        if abs(seconds) >= scale * 0.9995:
            return f"{seconds / scale:.3g} {unit}"
    return f"{seconds / 1e-6:.3g} µs"


def plural(count: int, noun: str) -> str:
    """`(2, "kernel")` as "2 kernels"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
