"""OpenCL C's types, literals and operator precedence."""

from __future__ import annotations

import math
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from dfexplore import dtypes

STORAGE = {
    "float32": "float", "float16": "half", "int64": "long", "int32": "int", "int16": "short",
    "int8": "char", "uint32": "uint", "uint16": "ushort", "uint8": "uchar", "bool": "uchar",
}  # fmt: skip


class Binding(IntEnum):
    """How tightly an expression holds together; the lower, the tighter."""

    ATOM = 0
    PRODUCT = 1
    SUM = 2
    COMPARISON = 3
    LOGIC = 4
    CHOICE = 5


class Value(NamedTuple):
    """An OpenCL expression. A scalar bool is 0 or 1; a vector of bools holds 0 or -1."""

    text: str
    dtype: str = "float32"
    lanes: int = 1
    binding: Binding = Binding.ATOM

    def __str__(self) -> str:
        return self.text

    @property
    def type(self) -> str:
        return register_type(self.dtype, self.lanes)

    def within(self, loosest: int = Binding.ATOM) -> str:
        """The text, in parentheses unless it holds together at least that tightly."""
        return self.text if self.binding <= loosest else f"({self.text})"

    def widened(self, lanes: int) -> Value:
        """The value in each of `lanes` lanes."""
        if self.lanes == lanes:
            return self
        text = f"-{self.within()}" if self.dtype == "bool" else self.text
        return Value(f"({register_type(self.dtype, lanes)})({text})", self.dtype, lanes)

    def lane(self, lane: str) -> Value:
        """One lane of a variable, picked at run time."""
        if self.lanes == 1:
            return self
        text = f"((const {register_type(self.dtype)} *)&{self.text})[{lane}]"
        return Value(f"({text} != 0)" if self.dtype == "bool" else text, self.dtype)


def suffix(lanes: int) -> str:
    """The end of a vector type's or function's name."""
    return "" if lanes == 1 else str(lanes)


def register_type(dtype: str, lanes: int = 1) -> str:
    """The type of a variable that holds values of a dtype."""
    return ("int" if dtype == "bool" else STORAGE[dtypes.compute_type(dtype)]) + suffix(lanes)


def literal(number: float, dtype: str = "float32") -> Value:
    if dtype == "float32":
        with np.errstate(over="ignore"):
            single = np.float32(number)
        text = "NAN" if math.isnan(single) else f"{single!s}f".replace("inff", "INFINITY")
    elif dtype != "bool" and number < 0 and number == dtypes.value_range(dtype)[0]:
        text = f"{STORAGE[dtype].upper()}_MIN"
    else:
        text = f"{int(number)}{ {'int64': 'L', 'uint32': 'u'}.get(dtype, '') }"
    return Value(text, dtype, 1, Binding.PRODUCT if text[0] == "-" else Binding.ATOM)
