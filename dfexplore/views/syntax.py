"""Colours OpenCL one line at a time, so that a line that was seen before costs nothing."""

from __future__ import annotations

import html
import re
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache

from dfexplore.views.markup import printable

# Pygments has no lexer for OpenCL's vector types and qualifiers, and its C lexer is far slower.
_TOKEN = re.compile(
    r"""(?P<comment>//.*|/\*.*?(?:\*/|$))
    |(?P<tag>\{\{[^{}]*\}\})
    |(?P<literal>"(?:\\.|[^"\\])*"|(?:0[xX][\da-fA-F.]+|\d+\.?\d*|\.\d+)(?:[eEpP][-+]?\d+)?\w*
        |(?:INFINITY|NAN|true|false)\b)
    |(?P<keyword>\#\s*\w+|(?:(?:__)?(?:kernel|global|local|constant|private|restrict)|const|for|if
        |else|while|do|return|break|continue|switch|case|default|static|inline|volatile|typedef
        |struct|union|sizeof|asm|__attribute__)\b)
    |(?P<type>(?:void|bool|size_t|unsigned|(?:u?(?:char|short|int|long)|half|float|double)
        (?:2|3|4|8|16)?)\b)
    |(?P<call>\w+(?=\())
    |(?P<plain>\w+|\s+|.)""",
    re.VERBOSE,
)
# Bold and italics are all that is left where styles are stripped.
_MARKUP = {
    "comment": "<i>{}</i>",
    "keyword": "<b>{}</b>",
    "type": '<b class="t">{}</b>',
    "literal": '<span class="n">{}</span>',
    "call": '<span class="f">{}</span>',
    "tag": "<mark>{}</mark>",
    "plain": "{}",
}

Token = tuple[str, str]
"""Its kind and its text."""


@lru_cache(maxsize=1 << 15)
def tokens(line: str, in_comment: bool = False) -> tuple[Token, ...]:
    """A line's tokens. A comment is cut into words, so that a diff can mark one of them."""
    line = printable(line.removesuffix("\r"))
    found: list[Token] = []
    for match in _TOKEN.finditer(f"/*{line}" if in_comment else line):
        kind, word = match.lastgroup or "plain", match[0]
        if kind == "comment":
            word = word[2:] if in_comment and match.start() == 0 else word
            found += [(kind, part) for part in re.findall(r"\w+|\s+|\S", word)]
        else:
            found.append((kind, word))
    return tuple(found)


def comment_states(lines: Iterable[str]) -> Iterator[bool]:
    """For each line, whether it starts inside a block comment."""
    inside = False
    for line in lines:
        yield inside
        if inside or "/*" in line:
            *_, last = _TOKEN.finditer(f"/*{line}" if inside else line)
            inside = last[0].startswith("/*") and not last[0][2:].endswith("*/")


@lru_cache(maxsize=1 << 15)
def highlighted(line: str, in_comment: bool = False) -> str:
    return render(tokens(line, in_comment))


def hanging(line: str) -> str:
    """The attribute that lets a wrapped line go on under its own start."""
    indent = len(line) - len(line.lstrip(" "))
    return f' style="--indent:{indent}"' if indent else ""


def render(line: Iterable[Token], marked: Collection[int] = (), tag: str = "mark") -> str:
    """Tokens as HTML, with those at the places in `marked` inside `<tag>`."""
    runs: list[tuple[bool, str, list[str]]] = []
    for place, (kind, word) in enumerate(line):
        if runs and runs[-1][:2] == (place in marked, kind):
            runs[-1][2].append(word)
        else:
            runs.append((place in marked, kind, [word]))
    parts = []
    for is_marked, kind, words in runs:
        part = _MARKUP[kind].format(html.escape("".join(words)))
        parts.append(f"<{tag}>{part}</{tag}>" if is_marked else part)
    return "".join(parts).replace(f"</{tag}><{tag}>", "")
