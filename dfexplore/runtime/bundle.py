"""Joins kernels into one source text.

PoCL's front end takes 0.09 s a program, nearly all of it for the standard headers, and holds a
lock that defeats threads. Twenty-five kernels therefore build five times faster as one program.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

_TOKEN = re.compile(r'//.*|/\*[\s\S]*?\*/|"[^"\n]*"|(?<![\w.])[A-Za-z_]\w*|[(){}\[\];=]')
_DIRECTIVE = re.compile(r"^[ \t]*#(?:.*\\\n)*.*", re.MULTILINE)
_BUILT_IN = re.compile(
    r"__\w+|typedef|struct|union|enum|static|inline|const|constant|volatile|kernel|void|bool"
    r"|(un)?signed|size_t|ptrdiff_t|global|local|private|restrict"
    r"|(u?(char|short|int|long)|half|float|double)\d*"
)


def shared_options(source: str, options: Sequence[str]) -> tuple[str, ...]:
    """What kernels must agree on to share a program: flags, and pragmas at file scope."""
    pragmas = re.findall(r"^#pragma (?:OPENCL|STDC|clang fp).*", source, re.MULTILINE)
    return (*(option for option in options if not option.startswith("-D")), *pragmas)


def member(source: str, options: Sequence[str], entry: str) -> str:
    """A kernel's text with its function named `entry`, and no name that could clash."""
    macros = (option[2:].strip().partition("=") for option in options if option.startswith("-D"))
    source = "".join(f"#define {name} {value or 1}\n" for name, _, value in macros) + source
    names: dict[str, str] = {}
    depth, is_kernel, in_value = 0, False, False
    for token in _TOKEN.findall(_DIRECTIVE.sub("", source)):
        if token in "({[":
            depth += 1
        elif token in ")}]":
            depth -= 1
        elif depth or token[0] in '/"':
            continue
        elif token in ("=", ";"):
            in_value = token == "="
        elif token in ("kernel", "__kernel"):
            is_kernel = True
        elif not in_value and not _BUILT_IN.fullmatch(token):
            names.setdefault(token, entry if is_kernel else f"{token}_{entry}")
            is_kernel = False
    defined = re.findall(r"^[ \t]*#[ \t]*define[ \t]+(\w+)", source, re.MULTILINE)
    renamed = _TOKEN.sub(lambda match: names.get(match[0], match[0]), source)
    return renamed + "".join(f"\n#undef {names.get(name, name)}" for name in defined) + "\n"
