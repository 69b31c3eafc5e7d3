"""The element types of tensors. A dtype is its NumPy name, such as "float32"."""

from __future__ import annotations

from typing import Any, Literal, get_args

import numpy as np

from dfexplore.errors import unknown

DType = Literal[
    "float32", "float16", "int64", "int32", "int16", "int8", "uint32", "uint16", "uint8", "bool"
]
ALL: tuple[str, ...] = get_args(DType)
FLOATS = ("float32", "float16")
INTEGERS = tuple(name for name in ALL if "int" in name)
NUMBERS = FLOATS + INTEGERS
ITEM_BYTES = {name: np.dtype(name).itemsize for name in ALL}

_WIDENED = {"float16": "float32"} | dict.fromkeys(("int8", "int16", "uint8", "uint16"), "int32")


def parse(dtype: Any) -> str:
    """The name of a dtype given as a name, a NumPy type or a NumPy dtype."""
    try:
        name = np.dtype(dtype).name
    except (TypeError, ValueError, SyntaxError):
        name = dtype
    if not isinstance(name, str) or name not in ALL:
        raise unknown("supported dtype", name, ALL)
    return name


def compute_type(dtype: str) -> str:
    """The type that holds a value while it is computed on: narrow types are widened."""
    return _WIDENED.get(dtype, dtype)


def value_range(dtype: str) -> tuple[float, float]:
    """The lowest and the highest value of a dtype."""
    if dtype in FLOATS:
        return -np.inf, np.inf
    if dtype == "bool":
        return False, True
    info = np.iinfo(dtype)
    return int(info.min), int(info.max)
