"""Small pieces of HTML and SVG. Users' text reaches markup only through `text` and `attribute`."""

from __future__ import annotations

import html
import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache

from dfexplore.formula.tensor import Tensor

# XML forbids most of these, and the direction overrides would reorder what follows them.
_UNPRINTABLE = re.compile(
    "[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
_UNSAFE_IN_ATTRIBUTES = re.compile("[\x00\r\n\ud800-\udfff]")
_SHORT_TYPES = (("float", "f"), ("uint", "u"), ("int", "i"))


def printable(value: object) -> str:
    """Text on one line, with control characters spelled out as Python would."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], str(value))


def text(value: object) -> str:
    """Text for people to read, in an element or an attribute."""
    return html.escape(printable(value))


def attribute(value: str) -> str:
    """An attribute's value that a script must read back exactly."""
    return _UNSAFE_IN_ATTRIBUTES.sub(lambda match: f"&#{ord(match[0])};", html.escape(value))


def prose(sentence: str) -> str:
    """One of the engine's sentences, with its `names` set as code."""
    return re.sub(r"`([^`]+)`", r"<code>\1</code>", text(sentence))


def shortened(name: str, limit: int = 30) -> str:
    """A name that fits a label. Its end is kept, since models' names differ there."""
    name = printable(name)
    if len(name) <= limit:
        return name
    end = name[1 - limit :]
    slash = end.find("/", 0, limit - 5)
    return f"…{end[max(slash, 0) :]}"


def name_code(name: str, limit: int = 36) -> str:
    """A name set as code. A long one is shortened, and whole in its tooltip."""
    tip = f' title="{text(name)}"' if len(name) > limit else ""
    return f"<code{tip}>{text(shortened(name, limit))}</code>"


def clipped(words: str, limit: int = 34) -> str:
    """Words that fit a label, with their start kept."""
    words = printable(words)
    return words if len(words) <= limit else f"{words[: limit - 1]}…"


@lru_cache(maxsize=8192)
def text_width(words: str, size: float) -> float:
    """About how wide Arial sets `words`. No font is opened, so a layout is the same anywhere."""
    return size * sum(map(_em_width, words))


def _em_width(letter: str) -> float:
    if letter in " .,:;'|!/()[]·fijltrI":
        return 0.31
    if letter in "mwMW@%…→" or unicodedata.east_asian_width(letter) in "WF":
        return 1.0
    return 0.72 if letter.isupper() else 0.58


def shape_text(shape: Sequence[int]) -> str:
    return "×".join(map(str, shape)) or "scalar"


def short_type(tensor: Tensor) -> str:
    """float32 as "f32"."""
    dtype = tensor.dtype
    for long, short in _SHORT_TYPES:
        dtype = dtype.replace(long, short)
    return dtype


def format_flops(count: float) -> str:
    """`2.5e6` as "2.5 MFLOP"."""
    for prefix, scale in (("T", 1e12), ("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if count >= scale:
            return f"{count / scale:.1f} {prefix}FLOP"
    return f"{count:.0f} FLOP"


def linked(key: str | None) -> str:
    """The attribute that ties an element to a selection key, with a space before it."""
    return f' data-link="{attribute(key)}"' if key else ""


def roving(label: str) -> str:
    """Attributes for one tab stop whose linked elements the arrow keys walk through."""
    return f' tabindex="0" data-roving data-lm-suppress-shortcuts aria-label="{text(label)}"'


def badge(words: str, tone: str = "plain") -> str:
    return f'<span class="dfx-badge dfx-{tone}">{text(words)}</span>'


def note(markup: str) -> str:
    return f'<p class="dfx-note">{markup}</p>'


def verdict(markup: str, tone: str) -> str:
    """The sentence that a result comes down to."""
    return f'<p class="dfx-verdict dfx-{tone}">{markup}</p>'


def facts(pairs: Iterable[tuple[str, object]]) -> str:
    """A line of labelled values."""
    items = (f"<span>{text(label)} <b>{text(value)}</b></span>" for label, value in pairs)
    return f'<p class="dfx-facts">{" ".join(items)}</p>'


def folded(summary: str, body: str, is_open: bool = False, key: str | None = None) -> str:
    return f"<details{' open' * is_open}><summary{linked(key)}>{summary}</summary>{body}</details>"


def table(heads: Sequence[str], rows: Iterable[tuple[str | None, Sequence[str]]]) -> str:
    """Rows of (selection key, cells' markup). A head that starts with ">" is set right."""
    aligns = [' class="dfx-number"' if head.startswith(">") else "" for head in heads]

    def cells(tag: str, values: Iterable[str]) -> str:
        return "".join(f"<{tag}{a}>{v}</{tag}>" for a, v in zip(aligns, values, strict=True))

    names = [head.lstrip(">") for head in heads]
    body = "".join(f"<tr{linked(key)}>{cells('td', values)}</tr>" for key, values in rows)
    return (
        f'<table class="dfx-table"{roving(", ".join(names))}>'
        f"<thead><tr>{cells('th', names)}</tr></thead><tbody>{body}</tbody></table>"
    )


def svg_text(x: float, y: float, words: str, style: str = "") -> str:
    named = f' class="{style}"' if style else ""
    return f'<text x="{x:.0f}" y="{y:.0f}"{named}>{text(words)}</text>'


def svg_rect(x: float, y: float, width: float, height: float, style: str, radius: int = 0) -> str:
    corners = f' rx="{radius}"' if radius else ""
    return (
        f'<rect class="{style}" x="{x:.1f}" y="{y:.1f}" '
        f'width="{width:.1f}" height="{height:.1f}"{corners}/>'
    )


def svg_title(tip: str) -> str:
    """A tooltip; each line of `tip` stays a line."""
    return f"<title>{'&#10;'.join(map(text, tip.splitlines()))}</title>" if tip else ""
