"""Carries a bound on the rounding error through a graph, element by element.

One tolerance for all would either hide faults or raise false alarms where values cancel,
or sit on a step of `floor`, a comparison or a cast. Here each element has its own radius,
which covers any order of summation, fused multiply-adds and OpenCL's ulp limits. It is 0
where the result is exact, and infinite where rounding could change the result altogether.
"""

import functools
import itertools
import math
from typing import NamedTuple

import numpy as np

from oracle import operators
from oracle.operators import OPERATORS, POINTWISE, VIEWS

ULP = 2.0**-23
TINY = 2.0**-126  # below this, functions may flush their results to zero
HUGE = float(np.finfo(np.float32).max)

ULPS = {
    "div": 3, "reciprocal": 3, "sqrt": 3, "rsqrt": 6, "exp": 4, "log": 4, "sin": 4, "cos": 4,
    "tanh": 6, "erf": 16, "pow": 16, "sigmoid": 8, "silu": 8, "softplus": 8, "elu": 6,
    "leaky_relu": 2, "hardsigmoid": 2, "hardswish": 4, "gelu": 8,
}  # fmt: skip
STEEPEST = {"sin": 1, "cos": 1, "gelu": 1.2, "silu": 1.2, "hardswish": 1.5}
POLES = {"div": 1, "reciprocal": 0, "rsqrt": 0, "pow": 0}  # the operand that has one at 0


class Ball(NamedTuple):
    """Right answers lie within `radius` of `value`. Integers have radius 0 or infinity."""

    value: np.ndarray
    radius: np.ndarray
    given: bool = False
    """Whether it is an input or a constant, so that even the signs of its zeros are known."""

    @property
    def wide(self):
        return self.value.astype(np.float64) if self.value.dtype.kind == "f" else self.value

    @property
    def unknown(self):
        return np.isinf(self.radius)

    @property
    def slack(self):
        return np.where(self.unknown, 0, self.radius)

    @property
    def size(self):
        """The largest magnitude of each finite element, and 0 for the others."""
        return np.where(np.isfinite(self.value), np.abs(self.wide), 0) + self.slack

    @property
    def unsure_sign(self):
        return (self.radius > 0) & (np.abs(self.wide) <= self.radius)

    def moved(self, direction):
        if self.value.dtype.kind != "f":
            return self.value
        return np.where(self.slack > 0, self.wide + direction * self.slack, self.wide)

    def misses(self, actual):
        """Where `actual` is wrong."""
        with np.errstate(all="ignore"):
            return distance(actual, self.value) > self.radius


def exactly(value, dtype=None):
    with np.errstate(over="ignore"):
        value = np.asarray(value, dtype)
    return Ball(value, np.zeros(value.shape), given=True)


def distance(a, b):
    """|a - b| between finite floats; otherwise 0 for equal values and infinity for the rest."""
    same = (a == b) | ((a != a) & (b != b))
    if np.result_type(a).kind != "f":
        return np.where(same, 0, np.inf)
    gap = np.abs(np.subtract(a, b, dtype=np.float64))
    return np.where(same, 0, np.where(np.isnan(gap), np.inf, gap))


def apply(op, *operands, **attributes):
    """An operator's result on balls and numbers; for `split`, a list of results."""
    values = operands[1:] if op == "where" else operands
    dtype = next((x.value.dtype for x in values if isinstance(x, Ball)), np.dtype("float32"))
    balls = [x if x is None or isinstance(x, Ball) else exactly(x, dtype) for x in operands]
    if op == "clamp" and dtype.kind == "f":
        attributes = {k: v and float(exactly(v, dtype).value) for k, v in attributes.items()}

    def f(*arrays, **changes):
        return OPERATORS[op](*arrays, **{**attributes, **changes})

    with np.errstate(all="ignore"):
        exact = f(*(x and x.wide for x in balls))
        if op == "split":
            parts = zip(exact, f(balls[0].radius), strict=True)
            return [Ball(part.astype(dtype), radius) for part, radius in parts]
        exact = np.asarray(exact)
        rule = RULES.get(op) or (_view if op in VIEWS else _pointwise)
        radius = rule(op, f, exact, *balls, **attributes) if exact.size else 0
        radius = np.broadcast_to(radius, exact.shape)
        if exact.dtype.kind != "f":
            return Ball(exact, np.where(radius > 0, np.inf, 0))
        if op in VIEWS:
            return Ball(exact.astype(dtype), radius)
        return _rounded(op, exact, radius, attributes.get("dtype", dtype))


def _rounded(op, exact, radius, dtype):
    radius = np.where(np.isfinite(exact) | np.isinf(radius), radius, 0)
    if op in ("mul", "square") or np.dtype(dtype) == np.float16:
        # A fused multiply-add skips the rounding to float32, and float16 is reached through it.
        skipped = distance(exact, exact.astype(np.float32))
        radius = radius + (skipped if dtype == np.float32 else np.nan_to_num(skipped, posinf=0))
    value = exact.astype(dtype)
    ends = [distance((exact + side * radius).astype(dtype), value) for side in (-1, 1)]
    if op in ("mul", "square") and dtype == np.float32:
        ends.append(radius + distance(exact, value))
    if op == "softmax" and dtype == np.float16:
        # Attention can only round its weights before it knows their sum, and so rounds others.
        ends.append(radius + np.nan_to_num(abs(exact), posinf=0) * 2.0**-10 + 2.0**-24)
    return Ball(value, _unknown_where(np.isinf(radius), functools.reduce(np.maximum, ends)))


def _unknown_where(condition, radius):
    return np.where(condition, np.inf, radius)


def _pointwise(op, f, exact, *balls, **attributes):
    x, last = balls[0], balls[-1]
    sides = [(-1, 0, 1) if ball.slack.any() else (0,) for ball in balls]
    corners = (f(*map(Ball.moved, balls, corner)) for corner in itertools.product(*sides))
    radius = functools.reduce(np.maximum, (distance(corner, exact) for corner in corners))
    unknown = x.unknown | last.unknown
    # The corners miss what happens between them.
    if op in STEEPEST:
        radius = STEEPEST[op] * x.radius
    if op in ("equal", "not_equal") and x.value.dtype.kind == "f":
        reach = x.slack + last.slack
        unknown = unknown | (reach > 0) & (distance(x.value, last.value) <= reach)
    if op == "cast" and "float" not in attributes["dtype"]:
        unknown = unknown | (x.unsure_sign if attributes["dtype"] == "bool" else x.radius >= 1)
    if exact.dtype.kind != "f" or op not in ULPS:
        return _unknown_where(unknown, radius)
    if op in POLES:
        pole = balls[POLES[op]]
        unknown = unknown | pole.unsure_sign | (pole.value == 0) & (not pole.given)
    if op == "pow":
        usual = (x.value > 0) & np.isfinite(x.value)
        unknown = unknown | (last.radius > 0) & ~usual | (x.radius > 0) & ~np.isfinite(last.value)
    # These add terms that may cancel, so their error follows the terms and not the result.
    terms = {"gelu": x.size, "hardswish": np.minimum(x.size, 3), "hardsigmoid": 2}.get(op, 0)
    flushed = TINY * (1 + x.size if op == "silu" else 1)
    return _unknown_where(
        unknown, radius + ULPS[op] * ULP * (abs(exact) + radius + terms) + flushed
    )


def _where(op, f, exact, condition, a, b):
    return _unknown_where(condition.unknown, f(condition.value, a.radius, b.radius))


def _view(op, f, exact, *balls, **attributes):
    if op == "gather":
        x, indices = balls
        axis = attributes.get("axis", 0) % x.value.ndim
        after = (1,) * (x.value.ndim - axis - 1)
        unknown = indices.unknown.reshape(indices.value.shape + after)
        return _unknown_where(unknown, f(x.radius, indices.value))
    return f(*(x.radius for x in balls), **({"value": 0} if op == "pad" else {}))


def _summed(terms, size, moved):
    """The error of a sum of `terms` roundings whose magnitudes add up to `size`."""
    return _unknown_where(
        size > HUGE / 2, moved + (terms + 2) * (ULP / 2 * size + TINY * (size > 0))
    )


def _linear(op, f, exact, x, **attributes):
    if op == "pool2d" and attributes.get("mode", "max") == "max":
        return _extreme(op, f, exact, x)
    if op == "resize" and attributes.get("mode") == "nearest":
        return f(x.radius)
    # NaN spreads even through a weight of 0.
    unknown = np.isnan(f(np.where(x.unknown, np.nan, 0)))
    if exact.dtype.kind != "f":
        return _unknown_where(unknown, 0)
    if op == "resize":  # its weights are off by an ulp of 1, however small they are
        nearby = x.size.max((-3, -2), keepdims=True)
        return _unknown_where(unknown, f(x.slack) + 6 * ULP * nearby + TINY)
    window = math.prod(np.broadcast_to(attributes.get("size", 2), 2))
    terms = window if op in ("pool2d", "neighbour_sums") else x.value.size // exact.size
    divided = op in ("mean", "pool2d")
    unknown = unknown | (f(x.size) * (terms if divided else 1) > HUGE / 2)
    return _unknown_where(unknown, _summed(terms + 6 * divided, f(x.size), f(x.slack)))


def _product(op, f, exact, a, b, bias=None, **attributes):
    def touched(mask_a, mask_b):
        return np.isnan(f(np.where(mask_a, np.nan, 0), np.where(mask_b, np.nan, 0)))

    terms = f(np.ones(a.value.shape), np.ones(b.value.shape))
    size, moved = f(a.size, b.size), f(a.slack, b.size) + f(a.size, b.slack)
    unknown = touched(a.unknown, b.unknown)
    if not np.isfinite(exact).all():
        unknown = unknown | ~np.isfinite(exact) & touched(a.unsure_sign, b.unsure_sign)
    if op == "matmul":  # attention adds up its values before it divides by the sum of the weights
        unknown = unknown | (f(np.ones(a.value.shape), b.size) > HUGE / 2)
    steps = [np.unique(attributes.get(key, 1)).tolist() for key in ("stride", "dilation")]
    if op == "conv2d" and b.value.shape[1:3] == (3, 3) and steps == [[1], [1]] and a.value.size:
        # Winograd's method mixes the 6x6 pixels of a patch, and so their rounding errors.
        nearby = operators.pool2d(_unknown_where(a.unknown, a.size), size=11, pad=5)
        moved = moved + np.nan_to_num(32 * ULP * f(nearby, b.size), nan=np.inf, posinf=np.inf)
    if bias is not None:
        size, moved, unknown = size + bias.size, moved + bias.slack, unknown | bias.unknown
    return _unknown_where(unknown, _summed(terms, size, moved))


def _extreme(op, f, exact, x, **attributes):
    unknown = np.isnan(f(np.where(x.unknown, np.nan, 0)))
    return _unknown_where(unknown, np.maximum(*(distance(f(x.moved(s)), exact) for s in (-1, 1))))


def _position(op, f, exact, x, axis=-1, keepdims=False, last=False):
    low, high = x.moved(-1), x.moved(1)
    if op == "argmax":
        rivals = high >= low.max(axis, keepdims=True)
    else:
        rivals = low <= high.min(axis, keepdims=True)
    contested = (rivals.sum(axis, keepdims=True) > 1) & rivals & (x.radius > 0)
    return _unknown_where((contested | x.unknown).any(axis, keepdims=keepdims), 0)


def _spelled_out(steps):
    """The rule for an operator that computes `steps` in float32."""

    def rule(op, f, exact, *balls, **attributes):
        singles = [x and x._replace(value=x.value.astype(np.float32)) for x in balls]
        result = steps(*singles, **attributes)
        return result.radius + distance(result.wide, exact) + 2 * ULP * result.size

    return rule


@_spelled_out
def _softmax(x, axis=-1, beta=1.0, log=False):
    peak = apply("max" if beta >= 0 else "min", x, axis=axis, keepdims=True)
    z = apply("mul", apply("sub", x, peak), beta)
    # An online softmax subtracts the peak in several steps, each of which rounds.
    z = z._replace(radius=z.radius + 2 * ULP * z.size)
    terms = apply("exp", z)
    total = apply("sum", terms, axis=axis, keepdims=True)
    return apply("sub", z, apply("log", total)) if log else apply("div", terms, total)


def _scaled(x, weight=None, bias=None, axis=-1, eps=1e-5, center=False):
    row = {"axis": operators.trailing_axes(x.value, axis), "keepdims": True}
    x = apply("sub", x, apply("mean", x, **row)) if center else x
    y = apply("mul", x, apply("rsqrt", apply("add", apply("mean", apply("square", x), **row), eps)))
    y = y if weight is None else apply("mul", y, weight)
    return y if bias is None else apply("add", y, bias)


@_spelled_out
def _local_response_norm(x, size=5, alpha=1e-4, beta=0.75, k=1.0):
    squares, f = apply("square", x), functools.partial(operators.neighbour_sums, size=size)
    exact = f(squares.wide)
    radius = _linear("neighbour_sums", f, exact, squares, size=(size, 1))
    energy = apply("mul", _rounded("sum", exact, radius, np.float32), alpha / size)
    return apply("div", x, apply("pow", apply("add", energy, k), beta))


RULES = {
    "where": _where,
    **dict.fromkeys(("sum", "mean", "pool2d", "resize"), _linear),
    **dict.fromkeys(("matmul", "conv2d", "depthwise_conv2d"), _product),
    **dict.fromkeys(("max", "min"), _extreme),
    **dict.fromkeys(("argmax", "argmin"), _position),
    "softmax": _softmax,
    "log_softmax": functools.partial(_softmax, log=True),
    "rms_norm": _spelled_out(_scaled),
    "layer_norm": functools.partial(_spelled_out(_scaled), center=True),
    "local_response_norm": _local_response_norm,
}
assert {*RULES, *POINTWISE, *VIEWS} == set(OPERATORS)
