"""Pointwise operators. They run in whatever layout their operands have."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from dfexplore import dtypes, ops
from dfexplore.importers.builder import Builder
from dfexplore.importers.converters.registry import converts, numbers
from dfexplore.importers.converters.views import expanded
from dfexplore.importers.onnx_inputs import dtype_of
from dfexplore.importers.value import Value
from dfexplore.ops.checks import broadcast, require
from dfexplore.sketch.operator import Definition

_UNARY = {
    "Abs": ops.abs, "Ceil": ops.ceil, "Cos": ops.cos, "Erf": ops.erf, "Exp": ops.exp,
    "Floor": ops.floor, "HardSwish": ops.hardswish, "IsNaN": ops.isnan, "Log": ops.log,
    "Neg": ops.neg, "Not": ops.logical_not, "Reciprocal": ops.reciprocal, "Relu": ops.relu,
    "Sigmoid": ops.sigmoid, "Sin": ops.sin, "Softplus": ops.softplus, "Sqrt": ops.sqrt,
    "Tanh": ops.tanh,
}  # fmt: skip
_BINARY = {
    "Add": ops.add, "And": ops.logical_and, "Div": ops.div, "Equal": ops.equal,
    "Greater": ops.greater, "GreaterOrEqual": ops.greater_equal, "Less": ops.less,
    "LessOrEqual": ops.less_equal, "Mul": ops.mul, "Or": ops.logical_or, "Sub": ops.sub,
    "Xor": ops.not_equal,
}  # fmt: skip
_VARIADIC = {"Max": ops.maximum, "Min": ops.minimum, "Sum": ops.add}


@converts(*_UNARY)
def unary(g: Builder, x: Value, /) -> Value:
    return g.pointwise(_UNARY[g.node.type], x)


@converts(*_BINARY)
def binary(g: Builder, a: Value, b: Value, /) -> Value:
    require(a.dtype == b.dtype, f"the operands mix {a.dtype} and {b.dtype}")
    return g.pointwise(_BINARY[g.node.type], a, b)


def _combined(g: Builder, op: Definition, operands: Sequence[Value], last: str = "") -> Value:
    result = operands[0]
    for count, operand in enumerate(operands[1:], 2):
        result = g.pointwise(op, result, operand, part=op.name if count < len(operands) else last)
    return result


@converts(*_VARIADIC)
def variadic(g: Builder, *operands: Value) -> Value:
    return _combined(g, _VARIADIC[g.node.type], operands)


@converts("Mean")
def mean(g: Builder, *operands: Value) -> Value:
    total = _combined(g, ops.add, operands, "add")
    return g.pointwise(ops.div, total, len(operands)) if len(operands) > 1 else total


@converts("Identity")
def identity(g: Builder, x: Value, /) -> Value:
    return x


@converts("Dropout")
def dropout(
    g: Builder,
    x: Value,
    /,
    ratio: Value | float | None = None,
    training_mode: Value | None = None,
    *,
    seed: int = 0,
) -> tuple[Value, Value]:
    if any(numbers(training_mode, "training_mode")):
        drops = not isinstance(ratio, Value) or any(numbers(ratio, "ratio"))
        require(not drops, "training mode is not supported; export the model after .eval()")
    mask = np.ones((), "bool" if g.opset >= 10 else x.dtype)
    return x, g.constant(np.broadcast_to(mask, x.shape))


@converts("Cast")
def cast(g: Builder, x: Value, /, *, to: int, saturate: int = 1, round_mode: str = "up") -> Value:
    # `saturate` and `round_mode` only concern the 8-bit floats, which `cast` refuses.
    return g.cast(x, dtype_of(to))


@converts("CastLike")
def cast_like(
    g: Builder, x: Value, like: Value, /, *, saturate: int = 1, round_mode: str = "up"
) -> Value:
    return g.cast(x, like.dtype)


@converts("Clip")
def clip(
    g: Builder, x: Value, /, min: Value | float | None = None, max: Value | float | None = None
) -> Value:
    low, high = (
        b.number if isinstance(b, Value) and b.number is not None else b for b in (min, max)
    )
    if low is None and high is None:
        return x
    if not any(isinstance(bound, Value) or bound != bound for bound in (low, high)):
        if low is not None and high is not None and low > high:  # type: ignore[operator]
            low = high
        return g.pointwise(ops.clamp, x, min=low, max=high)
    if min is not None:
        x = g.pointwise(ops.maximum, x, min, part="" if max is None else "maximum")
    return x if max is None else g.pointwise(ops.minimum, x, max)


@converts("Pow")
def power(g: Builder, x: Value, exponent: Value, /) -> Value:
    if x.array is not None and exponent.array is not None:
        g.folder.reserve(broadcast(x.shape, exponent.shape), "float64")
        with np.errstate(all="ignore"):
            return g.constant(np.power(x.array, exponent.array).astype(x.dtype))
    if x.dtype not in dtypes.FLOATS:
        small = exponent.number in (1, 2, 3, 4)
        require(small, "an integer can be raised only to the constants 1, 2, 3 and 4")
    elif x.dtype == "float16" != exponent.dtype and exponent.number not in (0.5, 1, 2, 3, 4):
        wide = (g.cast(operand, "float32", "cast") for operand in (x, exponent))
        return g.cast(g.pointwise(ops.pow, *wide, part="pow"), x.dtype)
    return g.pointwise(ops.pow, x, g.cast(exponent, x.dtype, "exponent"))


@converts("Where")
def where(g: Builder, condition: Value, a: Value, b: Value, /) -> Value:
    shape = broadcast(condition.shape, a.shape, b.shape)
    require(a.dtype == b.dtype, f"the operands mix {a.dtype} and {b.dtype}")
    if (known := condition.compact.array) is not None:
        for chosen, always in ((a, known.all()), (b, not known.any())):
            if always:
                return expanded(g, chosen, shape)
    return g.pointwise(ops.where, condition, a, b)


@converts("PRelu")
def prelu(g: Builder, x: Value, slope: Value, /) -> Value:
    return g.pointwise(ops.prelu, x, slope)


@converts("LeakyRelu")
def leaky_relu(g: Builder, x: Value, /, *, alpha: float = 0.01) -> Value:
    return g.pointwise(ops.leaky_relu, x, negative_slope=alpha)


@converts("Elu")
def elu(g: Builder, x: Value, /, *, alpha: float = 1.0) -> Value:
    return g.pointwise(ops.elu, x, alpha=alpha)


@converts("HardSigmoid")
def hard_sigmoid(g: Builder, x: Value, /, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return g.pointwise(ops.hardsigmoid, x, alpha=alpha, beta=beta)


@converts("Gelu")
def gelu(g: Builder, x: Value, /, *, approximate: Literal["none", "tanh"] = "none") -> Value:
    return g.pointwise(ops.gelu, x, approximate=approximate)


@converts("IsInf")
def is_inf(g: Builder, x: Value, /, *, detect_negative: int = 1, detect_positive: int = 1) -> Value:
    if detect_negative and detect_positive:
        x = g.pointwise(ops.abs, x, part="abs")
    sought = math.inf if detect_positive else -math.inf if detect_negative else math.nan
    return g.pointwise(ops.equal, x, sought)


@converts("Trilu")
def triangle(g: Builder, x: Value, k: Value | None = None, /, *, upper: int = 1) -> Value:
    (diagonal,), (rows, columns) = numbers(k, "diagonal") or [0], x.shape[-2:]
    g.folder.reserve((rows, columns), "bool")
    kept = (
        ~np.tri(rows, columns, diagonal - 1, bool)
        if upper
        else np.tri(rows, columns, diagonal, bool)
    )
    return g.pointwise(ops.where, g.constant(kept), x, g.constant(0, x.dtype))
