"""Formulas: each operator's meaning, stated once as a function from index to value."""

from dfexplore.formula.expr import Expr
from dfexplore.formula.functions import (
    ceil,
    cos,
    equal,
    erf,
    exp,
    expm1,
    floor,
    log,
    log1p,
    maximum,
    minimum,
    not_equal,
    sin,
    sqrt,
    tanh,
    where,
)
from dfexplore.formula.tensor import Tensor, define

__all__ = [
    "Expr", "Tensor", "ceil", "cos", "define", "equal", "erf", "exp", "expm1", "floor", "log",
    "log1p", "maximum", "minimum", "not_equal", "sin", "sqrt", "tanh", "where",
]  # fmt: skip
