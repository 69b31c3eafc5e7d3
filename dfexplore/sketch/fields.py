"""Reads shapes and operator arguments as people type them into a form."""

from __future__ import annotations

import csv
import io
import re
import reprlib
import unicodedata
from typing import TYPE_CHECKING, Any

from dfexplore.errors import Error
from dfexplore.formula.tensor import Shape, Tensor
from dfexplore.sketch.arrays import source_tensor
from dfexplore.sketch.operator import Parameter

if TYPE_CHECKING:
    from dfexplore.sketch.sketch import Sketch

_LONGEST = 20_000
_WORDS = {"none": None, "null": None, "true": True, "false": False, "yes": True, "no": False}
_WORDS |= {"on": True, "off": False}
_LOOKALIKES = str.maketrans(
    {"−": "-", "–": "-", "×": "x", "✕": "x", "⨯": "x", "、": ",", "∞": "inf", "\ufeff": ""}
    | {"\u200b": "", "‘": "'", "’": "'", "“": '"', "”": '"'}
)
_BRACKETS = {"(": ")", "[": "]", "{": "}"}
_TOKEN = re.compile(r"[\[\](){},;*]|[^\s\[\](){},;*]+")


def parse_shape(text: str) -> Shape:
    """A shape from `1,56,56,64`, `(1, 56, 56, 64)`, `1x56x56x64` or `[1 56]`. `()` is a scalar."""
    try:
        plain = re.sub(r"^(torch\.size|shape\s*[=:])\s*", "", _normal(text).lower())
        value = _numbers(plain)
        while isinstance(value, tuple) and len(value) == 1:
            value = value[0]
        sizes = value if isinstance(value, tuple) else (value,)
        for size in sizes:
            if type(size) is not int or size < 0:
                raise Error(f"{size!r} is not a whole number from 0 up")
    except Error as error:
        example = "Type sizes as in 1,56,56,64, or () for a scalar."
        raise Error(f"{reprlib.repr(text)} is not a shape: {error}. {example}") from None
    return source_tensor(text.strip()[:80], sizes, "float32").shape


def parse_argument(parameter: Parameter, text: str, sketch: Sketch | None = None) -> Any:
    """The value of an operator's parameter. Empty text gives its default.

    Tensors are typed by name, and are looked up if a sketch is given.
    """
    if not text.strip():
        if parameter.required and not parameter.accepts(None):
            raise Error(f"{parameter.name} is needed: {parameter.expected}.")
        return None if parameter.required else parameter.default
    if parameter.takes_tensors:
        return _tensors(parameter, text, sketch)
    return _attribute(parameter, text)


def format_argument(value: Any, sketch: Sketch | None = None) -> str:
    """An argument as the text that `parse_argument` reads back, given the same sketch."""
    # ONNX models have tensors called "1", and a name wins over a number.
    if type(value) in (int, float) and sketch is not None and str(value) in sketch.tensors:
        return f"'{value}'"
    if isinstance(value, Tensor):
        return value.name
    if isinstance(value, tuple) and value and isinstance(value[0], Tensor):
        line = io.StringIO()
        names = [tensor.name for tensor in value]
        quoting = csv.QUOTE_MINIMAL if all(map(str.isidentifier, names)) else csv.QUOTE_ALL
        csv.writer(line, lineterminator="", quoting=quoting).writerow(names)  # type: ignore[arg-type]
        return line.getvalue()
    if isinstance(value, tuple) and len(value) > 1:
        return ", ".join(map(repr, value))
    return "" if value is None else str(value)


def _attribute(parameter: Parameter, text: str) -> Any:
    problem = f"{parameter.name} must be {parameter.expected}, not {reprlib.repr(text)}"
    try:
        plain = _normal(text).lower()
        if parameter.choices:
            value = re.sub(r"^(np|numpy|torch)\.", "", plain).replace(" ", "_")
        else:
            value = _numbers(plain)
    except Error as error:
        raise Error(f"{problem}: {error}.") from None
    if parameter.annotation is bool and value in (0, 1):
        return bool(value)
    if isinstance(value, float) and value.is_integer() and not parameter.accepts(value):
        value = int(value)
    for candidate in (value, (value,)):
        if parameter.accepts(candidate) and not isinstance(value, bool):
            return candidate
    decimal_comma = parameter.accepts(0.5) and re.fullmatch(r"-?\d+,\d+", plain)
    raise Error(f"{problem}{'; write decimals with a point, as in 0.5' if decimal_comma else ''}.")


def _tensors(parameter: Parameter, text: str, sketch: Sketch | None) -> Any:
    known = {} if sketch is None else sketch.tensors

    def tensor(name: str) -> Tensor | str:
        name = name if name in known else name.strip()
        return name if sketch is None else sketch.tensor(name)

    if Tensor not in parameter.options:
        try:
            rows = list(csv.reader(io.StringIO(text.strip().strip("[]()")), skipinitialspace=True))
        except csv.Error as error:
            raise Error(f"{parameter.name} must be names with commas between: {error}.") from None
        return tuple(tensor(name) for row in rows for name in row if name)
    if text not in known and text.strip() not in known:
        try:
            return _attribute(parameter, text)
        except Error:
            if re.fullmatch(r"[-\d\s,.]+", text) and parameter.accepts(0.5):
                raise
    return tensor(text)


def _normal(text: str) -> str:
    """Text without the wide digits, odd spaces and typographic signs that pasting brings."""
    if len(text) > _LONGEST:
        raise Error(f"it is longer than {_LONGEST:,} characters")
    # Normalizing would turn 56² into 562.
    if raised := re.search("[²³¹⁰-₟]", text):
        raise Error(f"{raised[0]!r} is not a digit; write the number out")
    return unicodedata.normalize("NFKC", text).translate(_LOOKALIKES).strip().strip("'\"")


def _numbers(text: str) -> Any:
    """A number, a word such as None, or nested tuples of those."""
    levels: list[list[Any]] = [[]]
    closers: list[str] = []
    previous = "("
    for token in _TOKEN.findall(re.sub(r"(?<![a-z])x(?![a-z])", "*", text)):
        if (previous == "*" and token in ",;*)]}") or (previous in "([{,;" and token in ",;*"):
            raise Error("a number is missing")
        if token in _BRACKETS:
            if len(closers) == 4:
                raise Error("it has too many brackets")
            closers.append(_BRACKETS[token])
            levels.append([])
        elif token in ")]}":
            if not closers or closers.pop() != token:
                raise Error(f"{token!r} closes no bracket")
            inner = tuple(levels.pop())
            levels[-1].append(inner)
        elif token not in ",;*":
            levels[-1].append(_number(token))
        previous = token
    if closers:
        raise Error(f"{closers[-1]!r} is missing")
    if not levels[0] or previous == "*":
        raise Error("a number is missing")
    return levels[0][0] if len(levels[0]) == 1 and previous != "," else tuple(levels[0])


def _number(word: str) -> Any:
    if word in _WORDS:
        return _WORDS[word]
    # "1,024" and "1 024" might be one number or two.
    if re.fullmatch(r"0\d+", word):
        raise Error(f"{word} starts with 0; write thousands with no separator, as in 1024")
    try:
        if re.fullmatch(r"[-+]?[\d_]{1,30}", word):
            return int(word)
        top, slash, bottom = word.partition("/")
        return float(top) / float(bottom) if slash else float(re.sub(r"(?<=[\d.])f$", "", word))
    except (ValueError, ZeroDivisionError):
        raise Error(f"{reprlib.repr(word)} is not a number") from None
