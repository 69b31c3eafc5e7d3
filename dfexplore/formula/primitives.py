"""The scalar functions that formulas are made of, each with its NumPy and its OpenCL form."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class Primitive:
    """A function of scalars.

    The OpenCL forms are `str.format` patterns over the arguments `{0}`, `{1}`, `{2}`.
    """

    name: str
    numpy: Callable[..., Any]
    opencl: str
    cost: int = 1
    """Roughly the machine instructions of one evaluation."""
    integer: str | None = None
    """The form for integers, where it differs."""
    predicate: bool = False
    """Whether the result is a bool, whatever the arguments are."""
    wraps: bool = False
    """Whether integers may overflow, which C leaves undefined for signed types."""
    vectors: bool = True
    """Whether the OpenCL form also works on vector types."""


def _divide(a: Any, b: Any) -> Any:
    if np.result_type(a).kind == "f":
        return a / b
    return np.floor_divide(a - np.fmod(a, b), b)  # toward zero, as in C and ONNX


def _erf(x: Any) -> Any:
    return np.fromiter(map(math.erf, np.ravel(x).tolist()), float).reshape(np.shape(x))


ADD = Primitive("add", np.add, "{0} + {1}", wraps=True)
SUB = Primitive("sub", np.subtract, "{0} - {1}", wraps=True)
MUL = Primitive("mul", np.multiply, "{0} * {1}", wraps=True)
NEG = Primitive("neg", np.negative, "-{0}", wraps=True)
# Dividing by 0, or the lowest integer by -1, would kill a CPU process.
DIV = Primitive(
    "div",
    _divide,
    "{0} / {1}",
    cost=4,
    integer="{1} == 0 ? 0 : {1} < 0 && {1} + 1 == 0 ? 0UL - {0} : {0} / {1}",
)
# fmax and fmin would drop a NaN.
MAXIMUM = Primitive(
    "maximum", np.maximum, "{0} != {0} ? {0} : {0} > {1} ? {0} : {1}", 2, "max({0}, {1})"
)
MINIMUM = Primitive(
    "minimum", np.minimum, "{0} != {0} ? {0} : {0} < {1} ? {0} : {1}", 2, "min({0}, {1})"
)
WHERE = Primitive("where", np.where, "{0} ? {1} : {2}")
ABS = Primitive("abs", np.abs, "fabs({0})", integer="{0} < 0 ? 0UL - {0} : {0}")
POW = Primitive("pow", np.power, "pow({0}, {1})", cost=60)
EXP = Primitive("exp", np.exp, "exp({0})", cost=14)
EXPM1 = Primitive("expm1", np.expm1, "expm1({0})", cost=30)
LOG = Primitive("log", np.log, "log({0})", cost=25)
LOG1P = Primitive("log1p", np.log1p, "log1p({0})", cost=30)
SQRT = Primitive("sqrt", np.sqrt, "sqrt({0})", cost=6)
# PoCL's vector forms get small lanes wrong when another lane is large: sin(1e-40) gave 0.008.
SIN = Primitive("sin", np.sin, "sin({0})", cost=30, vectors=False)
COS = Primitive("cos", np.cos, "cos({0})", cost=30, vectors=False)
TANH = Primitive("tanh", np.tanh, "tanh({0})", cost=18)
ERF = Primitive("erf", _erf, "erf({0})", cost=20)
FLOOR = Primitive("floor", np.floor, "floor({0})")
CEIL = Primitive("ceil", np.ceil, "ceil({0})")

EQUAL = Primitive("equal", np.equal, "{0} == {1}", predicate=True)
NOT_EQUAL = Primitive("not_equal", np.not_equal, "{0} != {1}", predicate=True)
LESS = Primitive("less", np.less, "{0} < {1}", predicate=True)
LESS_EQUAL = Primitive("less_equal", np.less_equal, "{0} <= {1}", predicate=True)
GREATER = Primitive("greater", np.greater, "{0} > {1}", predicate=True)
GREATER_EQUAL = Primitive("greater_equal", np.greater_equal, "{0} >= {1}", predicate=True)
AND = Primitive("and", np.logical_and, "{0} && {1}", predicate=True)
OR = Primitive("or", np.logical_or, "{0} || {1}", predicate=True)
NOT = Primitive("not", np.logical_not, "!{0}", predicate=True)
