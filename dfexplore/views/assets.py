"""The style sheets and the script, and how a picture carries its styles out of the page."""

from __future__ import annotations

import re
from functools import cache
from importlib.resources import files

_TAG = re.compile(r"<[^>]+>")
_VARIABLE = re.compile(r"var\(--dfx-([a-z-]+)\)")


def read(name: str) -> str:
    return (files(__package__) / "static" / name).read_text("utf-8")


@cache
def styles(*names: str) -> str:
    """The named style sheets, without comments and spare white space."""
    css = re.sub(r"/\*.*?\*/", "", "".join(read(f"{name}.css") for name in names), flags=re.S)
    return re.sub(r" ?([{};]) ?|(?<=[:,]) ", r"\1", " ".join(css.split()))


def stylesheet() -> str:
    """The CSS of every view. It applies inside elements of class `dfx`."""
    return styles("theme", "panels", "code", "picture", "live")


@cache
def script() -> str:
    """An ES module that exports `highlight`, `pick`, `reveal` and `viewport`."""
    return read("views.js")


@cache
def palette() -> dict[str, tuple[str, str]]:
    """Each of the theme's colours, in light and in dark."""
    colours = re.findall(r"--dfx-([a-z-]+):[^;]*light-dark\((#\w+),(#\w+)\)", styles("theme"))
    return {name: (light, dark) for name, light, dark in colours}


def unlinked(markup: str, names: str = "data-[a-z-]+|tabindex") -> str:
    """Markup without the attributes that only the script reads, or that match `names`."""
    # Other attributes' values are matched too, so that nothing inside one is taken for a name.
    pattern = re.compile(f' (?:{names})(?:="[^"]*")?|("[^"]*")')
    return _TAG.sub(lambda tag: pattern.sub(r"\1", tag[0]) if " " in tag[0] else tag[0], markup)


def standalone(element: str, adaptive: bool = False) -> str:
    """An inline `<svg>` as a file of its own.

    It has plain light colours, which every editor reads. An `adaptive` one follows the
    colour scheme of the page that shows it.
    """

    def light(css: str) -> str:
        return _VARIABLE.sub(lambda match: palette().get(match[1], (match[0],))[0], css)

    css, element = styles("picture"), unlinked(element)
    if adaptive:
        day, night = (";".join(f"--dfx-{n}:{c[i]}" for n, c in palette().items()) for i in (0, 1))
        css = f":root{{{day}}}@media(prefers-color-scheme:dark){{:root{{{night}}}}}{css}"
    else:
        css, element = light(css), _TAG.sub(lambda tag: light(tag[0]), element)
    opening, rest = element.split(">", 1)
    paper = '<rect class="dfx-paper" width="100%" height="100%"/>'
    return f'{opening} xmlns="http://www.w3.org/2000/svg"><style>{css}</style>{paper}{rest}'
