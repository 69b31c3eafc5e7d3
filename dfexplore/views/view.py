"""What every drawing function returns: markup that can sit in a page, a cell or a file."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from importlib.util import find_spec
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import Any
from urllib.parse import quote

from dfexplore.display import Displayable
from dfexplore.errors import Error
from dfexplore.storage.atomic import atomic_write
from dfexplore.views import assets, markup

WIDTH = 620
"""Of a plot, in pixels, unless another is asked for."""
MAX_PNG_PIXELS = 64e6
"""A larger picture is scaled down to this, which takes 256 MB to draw."""
MAX_SECOND_COPY = 60_000
"""A picture with more characters than this is put in a notebook only once."""

_PICTURE = re.compile(r'<svg class="dfx-picture" role="\w+" aria-label="([^"]*)".*?</svg>', re.S)


class View(Displayable):
    """A drawing. It shows itself as a cell's result, and prints as plain text."""

    def __init__(self, html: str, text: str, picture: Picture | None = None) -> None:
        self._html, self._text, self._picture = html, text, picture

    @property
    def picture(self) -> Picture | None:
        """Its main picture, if it has one."""
        return self._picture

    @property
    def html(self) -> str:
        """Markup for an element of class `dfx`, in a page that has `views.stylesheet()`."""
        return self._html

    def bundle(self) -> dict[str, Any]:
        """The forms for a notebook cell.

        GitHub and untrusted notebooks drop styles, scripts and inline SVG. So each picture
        becomes an image that carries its own styles, and the rest is plain tables and text.
        """
        body = _PICTURE.sub(_as_image, self._for_cell())
        body = assets.unlinked(body, "data-link|data-roving|data-lm-[a-z-]+|tabindex")
        sheets = assets.styles("theme", "panels", *["code"] * ("dfx-code" in body))
        html = f'<div class="dfx mathjax_ignore"><style>{sheets}</style>{body}</div>'
        forms = {"text/html": html, "text/plain": repr(self)}
        # Exports to PDF and Markdown take the picture alone.
        if self.picture is not None and len(self.picture.body) < MAX_SECOND_COPY:
            forms["image/svg+xml"] = self.picture.svg
        return forms

    def page(self, title: str = "dfexplore") -> str:
        """A whole HTML page that needs no other file."""
        return whole_page(title, f"<main>{self._for_cell()}</main>")

    def save(self, path: str | PathLike[str]) -> Path:
        """Writes a file in the format that the name's suffix asks for, and returns its path."""
        target, writers = Path(path).expanduser(), self._writers()
        if target.suffix.lower() not in writers:
            raise Error(f"Cannot tell a format from {target.name!r}; use {', '.join(writers)}.")
        content = writers[target.suffix.lower()]()
        try:
            with atomic_write(target) as file:
                file.write(content.encode() if isinstance(content, str) else content)
        except OSError as error:
            raise Error(f"Cannot write {target}: {error.strerror}.") from None
        return target

    def _for_cell(self) -> str:
        return self.html

    def _writers(self) -> dict[str, Callable[[], str | bytes]]:
        return {".html": self.page, ".txt": lambda: f"{self!r}\n"}

    def __repr__(self) -> str:
        return self._text


class Picture(View):
    """A drawing in SVG, with any words that go above and below it."""

    def __init__(
        self, body: str, size: tuple[float, float], text: str, above: str = "", below: str = ""
    ) -> None:
        self.body, self.size = body, (math.ceil(size[0]), math.ceil(size[1]))
        self._text = text
        super().__init__(f"{above}{self._element()}{below}", text)

    @property
    def picture(self) -> Picture:
        return self

    @property
    def svg(self) -> str:
        """The picture as the text of an SVG file."""
        return assets.standalone(self._exported()._element())

    def png(self, scale: float = 2.0) -> bytes:
        """The picture as the bytes of a PNG file, with `scale` pixels to a point."""
        import resvg_py

        if not scale > 0:
            raise Error(f"The scale must be above 0, not {scale!r}.")
        zoom = min(scale, math.sqrt(MAX_PNG_PIXELS / math.prod(self._exported().size)))
        # matplotlib's font stands in on a machine that has none of its own.
        library = find_spec("matplotlib")
        assert library is not None and library.origin is not None
        fonts = Path(library.origin).parent / "mpl-data" / "fonts" / "ttf"
        return resvg_py.svg_to_bytes(
            self.svg, zoom=zoom, font_dirs=[str(fonts)], sans_serif_family="DejaVu Sans"
        )

    def _element(self) -> str:
        width, height = self.size
        label = markup.text(markup.clipped(self._text.partition("\n")[0], 160))
        return (
            f'<svg class="dfx-picture" role="group" aria-label="{label}" width="{width}" '
            f'height="{height}" viewBox="0 0 {width} {height}" tabindex="0" data-roving="" '
            f'data-lm-suppress-shortcuts="">{self.body}</svg>'
        )

    def _exported(self) -> Picture:
        return self

    def _writers(self) -> dict[str, Callable[[], str | bytes]]:
        return {".svg": lambda: self.svg, ".png": self.png, **super()._writers()}


def checked_width(width: float) -> float:
    if not isinstance(width, Real) or not 320 <= width <= 4000:
        raise Error(f"width must be from 320 to 4000 pixels, not {width!r}.")
    return width


def whole_page(title: str, body: str, script: str = "") -> str:
    """An HTML document. Its policy forbids it any use of the network."""
    policy = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
    policy += "; script-src 'unsafe-inline'" if script else ""
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">'
        f"<title>{markup.text(title)}</title>"
        f"<style>{assets.stylesheet()}{assets.styles('page')}</style></head>"
        f'<body class="dfx dfx-page">{body}{script}</body></html>\n'
    )


def _as_image(picture: re.Match[str]) -> str:
    source = quote(assets.standalone(picture[0], adaptive=True), safe=" =/:;,.()-_{}@")
    return f'<img class="dfx-image" alt="{picture[1]}" src="data:image/svg+xml,{source}">'
