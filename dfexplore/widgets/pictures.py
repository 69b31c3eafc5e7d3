"""The large, costly parts of the screen. Each is drawn once, and sent once while it stays."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import Any

KEPT = 24


class Pictures:
    """A template holds a picture's number; the browser puts the picture in its place."""

    def __init__(self) -> None:
        self._numbers = itertools.count()
        self._drawn = lru_cache(KEPT)(self._draw)
        self._shown: dict[str, Any] = {}
        self._sent: set[str] = set()

    def __call__(self, draw: Callable[..., Any], *arguments: Hashable, **options: Hashable) -> str:
        """The number of what `draw` gives: a view, HTML, or data for the script."""
        number, content = self._drawn(draw, *arguments, **options)
        self._shown[number] = content
        return number

    def news(self, everything: bool) -> dict[str, Any]:
        """The pictures asked for since the last call, without those that the browser has."""
        shown, self._shown = self._shown, {}
        sent, self._sent = self._sent, set(shown)
        return {key: value for key, value in shown.items() if everything or key not in sent}

    def _draw(self, draw: Callable[..., Any], *arguments: Any, **options: Any) -> tuple[str, Any]:
        drawn = draw(*arguments, **options)
        return str(next(self._numbers)), getattr(drawn, "html", drawn)
