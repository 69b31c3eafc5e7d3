"""Turns users' names into OpenCL identifiers. No other text of theirs reaches a kernel."""

from __future__ import annotations

import re
import unicodedata
from functools import lru_cache

MAX_LENGTH = 32

_KEYWORDS = """
    asm auto bool break case complex const constant continue default do else enum extern false
    for generic global goto if imaginary inline kernel linux local pipe private quad read_only
    read_write register restrict return signed sizeof static struct switch true typedef typeof
    uniform union unix unsigned vec_step void volatile while write_only probe status main defined
"""
_FUNCTIONS = """
    abs acos acosh all any asin asinh atan atan2 atanh barrier bitselect cbrt ceil clamp copysign
    cos cosh degrees dot erf erfc exp exp10 exp2 expm1 fabs fdim floor fma fmax fmin fmod hypot
    isfinite isinf isnan ldexp lgamma log log10 log1p log2 mad max min mix pow pown powr printf
    radians remainder rint round rsqrt select shuffle sign signbit sin sinh smoothstep sqrt step
    tan tanh tgamma trunc
"""
_RESERVED = re.compile(
    "|".join((_KEYWORDS + _FUNCTIONS).split())
    + r"|(u?(char|short|int|long)|half|float|double|bool)\d*(x\d+|u)?|\w+_t|\d\w*"
    + r"|(as|convert|cl|get|native|half|inline|pocl)_\w+|(vload|vstore)\w*"
)


@lru_cache(maxsize=1 << 12)
def identifier(name: str) -> str:
    """A lowercase ASCII name that OpenCL has no other use for. Long names keep their end."""
    plain = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
    words = re.findall(r"[a-z0-9]+", plain.lower())
    while len(words) > 1 and len("_".join(words)) > MAX_LENGTH:
        del words[0]
    text = "_".join(words)[-MAX_LENGTH:] or "tensor"
    if not _RESERVED.fullmatch(text):
        return text
    return f"t_{text}_" if _RESERVED.fullmatch(f"{text}_") else f"{text}_"
