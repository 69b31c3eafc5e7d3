"""The pointwise operators. Each is its formula, and nothing else."""

from __future__ import annotations

import builtins
import math
from typing import Literal

from dfexplore import dtypes
from dfexplore.formula import functions as f
from dfexplore.formula.expr import Convert, Expr
from dfexplore.formula.tensor import Tensor, define
from dfexplore.ops.checks import broadcast, common_dtype, literal, require
from dfexplore.ops.pointwise import (
    activation,
    arithmetic,
    comparison,
    elements,
    equality,
    function,
    logic,
    pointwise_on,
)
from dfexplore.sketch.operator import Kind, operator


def _clamped(x: Expr, low: Expr | float | None, high: Expr | float | None) -> Expr:
    # Comparisons with NaN are false, so NaN passes through.
    x = x if low is None else f.where(x < low, low, x)
    return x if high is None else f.where(x > high, high, x)


@arithmetic
def add(a: Expr, b: Expr) -> Expr:
    """a + b. Integers wrap."""
    return a + b


@arithmetic
def sub(a: Expr, b: Expr) -> Expr:
    """a - b. Integers wrap."""
    return a - b


@arithmetic
def mul(a: Expr, b: Expr) -> Expr:
    """a * b. Integers wrap."""
    return a * b


@arithmetic
def div(a: Expr, b: Expr) -> Expr:
    """a / b. Integers round toward zero, and give 0 where b is 0."""
    return a / b


@arithmetic
def pow(a: Expr, b: Expr) -> Expr:
    """a to the power b."""
    return a**b


@arithmetic
def maximum(a: Expr, b: Expr) -> Expr:
    """The larger of a and b; NaN if either is."""
    return f.maximum(a, b)


@arithmetic
def minimum(a: Expr, b: Expr) -> Expr:
    """The smaller of a and b; NaN if either is."""
    return f.minimum(a, b)


@arithmetic
def neg(x: Expr) -> Expr:
    """-x."""
    return -x


@arithmetic
def abs(x: Expr) -> Expr:
    """The absolute value."""
    return builtins.abs(x)


@arithmetic
def square(x: Expr) -> Expr:
    """x * x."""
    return x * x


@function
def exp(x: Expr) -> Expr:
    """e to the power x."""
    return f.exp(x)


@function
def log(x: Expr) -> Expr:
    """The natural logarithm."""
    return f.log(x)


@function
def sqrt(x: Expr) -> Expr:
    """The square root."""
    return f.sqrt(x)


@function
def rsqrt(x: Expr) -> Expr:
    """1 / sqrt(x)."""
    return 1 / f.sqrt(x)


@function
def reciprocal(x: Expr) -> Expr:
    """1 / x."""
    return 1 / x


@function
def sin(x: Expr) -> Expr:
    """The sine of x radians."""
    return f.sin(x)


@function
def cos(x: Expr) -> Expr:
    """The cosine of x radians."""
    return f.cos(x)


@function
def erf(x: Expr) -> Expr:
    """The error function."""
    return f.erf(x)


@function
def floor(x: Expr) -> Expr:
    """x rounded down."""
    return f.floor(x)


@function
def ceil(x: Expr) -> Expr:
    """x rounded up."""
    return f.ceil(x)


@activation
def sigmoid(x: Expr) -> Expr:
    """1 / (1 + exp(-x))."""
    return 1 / (1 + f.exp(-x))


@activation
def tanh(x: Expr) -> Expr:
    """The hyperbolic tangent."""
    return f.tanh(x)


@activation
def silu(x: Expr) -> Expr:
    """x * sigmoid(x)."""
    return x / (1 + f.exp(-x))


@pointwise_on(dtypes.NUMBERS, "activation")
def relu(x: Expr) -> Expr:
    """x where it is not negative, else 0."""
    return _clamped(x, 0, None)


@activation
def leaky_relu(x: Expr, negative_slope: float = 0.01) -> Expr:
    """x where it is not negative, else x * negative_slope."""
    return f.where(x < 0, x * negative_slope, x)


@activation
def prelu(x: Expr, weight: Expr) -> Expr:
    """x where it is not negative, else x * weight."""
    return f.where(x < 0, x * weight, x)


@activation
def elu(x: Expr, alpha: float = 1.0) -> Expr:
    """x where it is not negative, else alpha * (exp(x) - 1)."""
    return f.where(x < 0, alpha * f.expm1(x), x)


@activation
def hardsigmoid(x: Expr, alpha: float = 1 / 6, beta: float = 0.5) -> Expr:
    """alpha * x + beta, clamped to 0 and 1."""
    return _clamped(alpha * x + beta, 0, 1)


@activation
def hardswish(x: Expr) -> Expr:
    """x * hardsigmoid(x)."""
    return x * _clamped(x * (1 / 6) + 0.5, 0, 1)


@activation
def softplus(x: Expr) -> Expr:
    """log(1 + exp(x)), without overflow."""
    return _clamped(x, 0, None) + f.log1p(f.exp(-builtins.abs(x)))


@equality
def equal(a: Expr, b: Expr) -> Expr:
    """a == b."""
    return f.equal(a, b)


@equality
def not_equal(a: Expr, b: Expr) -> Expr:
    """a != b."""
    return f.not_equal(a, b)


@comparison
def less(a: Expr, b: Expr) -> Expr:
    """a < b."""
    return a < b


@comparison
def less_equal(a: Expr, b: Expr) -> Expr:
    """a <= b."""
    return a <= b


@comparison
def greater(a: Expr, b: Expr) -> Expr:
    """a > b."""
    return a > b


@comparison
def greater_equal(a: Expr, b: Expr) -> Expr:
    """a >= b."""
    return a >= b


@comparison
def isnan(x: Expr) -> Expr:
    """Whether x is NaN."""
    return f.not_equal(x, x)


@logic
def logical_and(a: Expr, b: Expr) -> Expr:
    """a and b."""
    return a & b


@logic
def logical_or(a: Expr, b: Expr) -> Expr:
    """a or b."""
    return a | b


@logic
def logical_not(x: Expr) -> Expr:
    """not x."""
    return ~x


@activation
def gelu(x: Expr, approximate: Literal["none", "tanh"] = "none") -> Expr:
    """x times the normal distribution's CDF at x, or its tanh approximation."""
    if approximate == "tanh":
        # (1 + tanh(u)) / 2 is sigmoid(2u), which reaches 0 even where a driver's tanh misses -1.
        return x / (1 + f.exp(-2 * math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    return 0.5 * x * (1 + f.erf(x * math.sqrt(0.5)))


@operator(Kind.SIMPLE, "activation")
def clamp(x: Tensor, min: float | None = None, max: float | None = None) -> Tensor:
    """x held between min and max; either may be left out. NaN stays NaN."""
    dtype = common_dtype(x, allowed=dtypes.NUMBERS)
    require(min == min and max == max, "a bound is NaN; pass None to leave it out")
    require(min is None or max is None or min <= max, f"min {min} must not be above max {max}")
    lowest, highest = dtypes.value_range(dtype)
    low = None if min is None or min <= lowest else literal(min, dtype)
    high = None if max is None or max >= highest else literal(max, dtype)
    return define(x.shape, dtype, lambda *i: _clamped(x.at(*i), low, high))


@operator(Kind.SIMPLE, "logic")
def where(condition: Tensor, a: Tensor | float, b: Tensor | float) -> Tensor:
    """a where the condition holds, else b."""
    require(condition.dtype == "bool", "the condition must be bool; compare or cast it first")
    dtype = common_dtype(a, b)
    shape = broadcast(*(x.shape for x in (condition, a, b) if isinstance(x, Tensor)))
    return define(shape, dtype, lambda *i: f.where(*elements((condition, a, b), dtype, *i)))


@operator(Kind.SIMPLE, "arithmetic")
def cast(
    x: Tensor, dtype: dtypes.DType, policy: Literal["saturate", "wrap"] = "saturate"
) -> Tensor:
    """x as another dtype. Into integers it rounds toward zero, and NaN becomes 0."""
    return define(x.shape, dtype, lambda *i: Convert(x.at(*i), dtype, policy == "saturate"))
