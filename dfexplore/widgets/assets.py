"""The script, the styles and the HTML templates that make up the Explorer's screen."""

from __future__ import annotations

import json
from functools import cache
from importlib.resources import files

import jinja2
from markupsafe import Markup

from dfexplore import views
from dfexplore.display import format_bytes, format_seconds, plural
from dfexplore.views import markup

_STATIC = files(__package__) / "static"
_MODULES = ("morph", "channel", "controls", "keyboard", "effects", "pictures", "splitter", "main")
"""Each comes after those that it imports."""
_SHEETS = ("layout", "controls", "panes")


def script() -> str:
    sources = [("views.js", views.script())]
    sources += [(f"{name}.js", _read(f"{name}.js")) for name in _MODULES]
    return f"const SOURCES = {json.dumps(sources)};\n{_read('loader.js')}"


def stylesheet() -> str:
    return views.stylesheet() + "".join(_read(f"{name}.css") for name in _SHEETS)


@cache
def templates() -> jinja2.Environment:
    """Everything that a template prints is escaped, so users' names stay text."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        auto_reload=False,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["json"] = json.dumps
    environment.filters["printable"] = markup.printable
    environment.filters |= {"plural": plural, "bytes": format_bytes, "seconds": format_seconds}
    environment.filters["prose"] = lambda text: Markup(
        "<br>".join(map(markup.prose, str(text).splitlines()))
    )
    environment.globals["link"] = lambda *key: Markup(markup.linked(views.link(*key)))
    return environment


def _read(name: str) -> str:
    return (_STATIC / name).read_text("utf-8")
