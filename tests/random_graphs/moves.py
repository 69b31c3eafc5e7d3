"""For each operator, a way to apply it to a tensor with random operands and attributes."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

from dfexplore import dtypes
from dfexplore.dtypes import ALL, FLOATS, NUMBERS


class Move(NamedTuple):
    family: str
    fits: Callable
    apply: Callable


MOVES = {}


def move(family, names, allowed=ALL, when=lambda x: True):
    def register(function):
        for name in names.split():
            apply = functools.partial(function, op=name)
            MOVES[name] = Move(family, lambda x: x.dtype in allowed and when(x), apply)
        return function

    return register


def number(g, dtype):
    if dtype in FLOATS:
        unusual = g.special and g.chance(0.3)
        return g.choice((0, math.inf, -math.inf, math.nan, 1e30) if unusual else (0.1, -1.5, 2, 1))
    low, high = dtypes.value_range(dtype)
    return g.chance(0.5) if dtype == "bool" else g.one_of(0, 1, 2, 3, max(low, -1), low, high)


@move("pointwise", "neg abs square relu isnan", NUMBERS)
@move("pointwise", "exp sin cos erf floor ceil sigmoid tanh silu hardswish softplus", FLOATS)
@move("pointwise", "logical_not", ["bool"])
def unary(g, x, op):
    return g.op(op, x)


@move("pointwise", "log sqrt rsqrt reciprocal", FLOATS)
def on_positive(g, x, op):
    return g.op(op, g.op("abs", x) if g.chance(0.7) else x)


@move("pointwise", "leaky_relu elu hardsigmoid gelu", FLOATS)
def activation(g, x, op):
    attributes = {
        "leaky_relu": {"negative_slope": g.one_of(0.2, 2, -0.5)},
        "elu": {"alpha": g.one_of(0.5, 2)},
        "hardsigmoid": {"alpha": 0.2, "beta": g.one_of(0, 0.6)},
        "gelu": {"approximate": "tanh"},
    }
    return g.op(op, x, **g.some(**attributes[op]))


@move("pointwise", "add sub mul div maximum minimum", NUMBERS)
@move("pointwise", "less less_equal greater greater_equal", NUMBERS)
@move("pointwise", "equal not_equal")
@move("pointwise", "prelu", FLOATS)
@move("pointwise", "logical_and logical_or", ["bool"])
def binary(g, x, op):
    other = number(g, x.dtype) if g.chance(0.25) else g.partner(x)
    return g.op(op, *g.one_of((x, other), (x, other), (other, x)))


@move("pointwise", "pow", NUMBERS)
def power(g, x, op):
    if x.dtype not in FLOATS or g.chance(0.4):
        return g.op(op, x, g.randint(1, 4))
    base = g.op("abs", x) if g.chance(0.7) else x
    if g.chance(0.5):
        return g.op(op, base, g.one_of(0, 0.5, -1, -2, 1.5, 5))
    return g.op(op, 2, x) if g.chance(0.3) else g.op(op, base, g.partner(x))


@move("pointwise", "clamp", NUMBERS)
def clamp(g, x, op):
    low, high = g.one_of((0, 6), (-0.3, 0.7), (-math.inf, 1)) if x.dtype in FLOATS else (1, 5)
    return g.op(op, x, **g.one_of({"min": low, "max": high}, g.some(min=low, max=high)))


@move("pointwise", "cast")
def cast(g, x, op):
    dtype = g.choice(ALL) if x.dtype in FLOATS or g.chance(0.4) else g.float
    if x.dtype in FLOATS and dtype in dtypes.INTEGERS and g.chance(0.5):
        x = g.op("mul", x, g.one_of(10, 300))
    return g.op(op, x, dtype=dtype, **g.some(policy="wrap"))


@move("pointwise", "where")
def where(g, x, op):
    if x.dtype == "bool" and g.chance(0.7):
        return g.op(op, x, g.partner(x, g.dtype()), 1)
    compare = x.dtype != "bool" and g.chance(0.5)
    condition = g.op("greater", x, 1) if compare else g.partner(x, "bool")
    other = number(g, x.dtype) if g.chance(0.5) else g.source(x.shape[g.randint(0, 2) :], x.dtype)
    return g.op(op, condition, *g.one_of((x, other), (other, x)))


def factored(g, size, rank):
    """A random shape of `size` elements."""
    shape = [1] * rank
    for factor in range(2, size + 1):
        while size % factor == 0:
            shape[g.randrange(rank)] *= factor
            size //= factor
        if size == 1:
            break
    return tuple(shape) if size else (*shape[1:], 0)


@move("view", "reshape")
def reshape(g, x, op):
    kept = g.randint(0, min(x.ndim, 3)) * g.chance(0.5)
    shape = [*x.shape[:kept], *factored(g, math.prod(x.shape[kept:]), g.randint(1, 3))]
    if x.size and g.chance(0.3):
        shape[g.randrange(len(shape))] = -1
    return g.op(op, x, shape=() if x.size == 1 and g.chance(0.5) else tuple(shape))


@move("view", "flatten")
def flatten(g, x, op):
    rank = max(x.ndim, 1)
    start, end = sorted((g.randrange(rank), g.randrange(rank)))
    return g.op(op, x, **g.some(start_dim=start, end_dim=end - rank))


@move("view", "squeeze", when=lambda x: 1 in x.shape)
def squeeze(g, x, op):
    return g.op(op, x, **g.some(axis=x.shape.index(1)))


@move("view", "unsqueeze", when=lambda x: x.ndim < 5)
def unsqueeze(g, x, op):
    return g.op(op, x, axis=g.one_of(g.randint(-x.ndim - 1, x.ndim), (0, -1)))


@move("view", "transpose")
def transpose(g, x, op):
    return g.op(op, x, axes=tuple(g.sample(range(x.ndim), x.ndim)) if g.chance(0.8) else None)


@move("view", "slice", when=lambda x: x.ndim)
def sliced(g, x, op):
    axes = tuple(g.sample(range(x.ndim), g.randint(1, min(x.ndim, 2))))
    ranges = []
    for axis in axes:
        n = x.shape[axis]
        first = g.randint(0, max(n - 1, 0) // 2)
        last = first if g.empty else g.randint(first + 1, n + 1)
        forward = (
            g.one_of(first, first, first - n, None),
            g.one_of(last, None),
            g.one_of(1, 1, 2, 3),
        )
        ranges.append(forward if g.chance(0.8) else (g.one_of(last, None), None, g.one_of(-1, -2)))
    starts, stops, steps = zip(*ranges, strict=True)
    return g.op(op, x, starts=starts, stops=stops, axes=axes, steps=steps)


@move("view", "split", when=lambda x: x.ndim)
def split(g, x, op):
    axis = g.axis(x)
    n = x.shape[axis]
    count = g.choice([parts for parts in (1, 2, 3) if n % parts == 0 and parts <= max(n, 1)])
    if g.chance(0.4):
        first = g.randint(min(n, 1), n)
        return g.op(
            op, x, sections=(first, n - first), axis=axis, part=g.randrange(1 + (first < n))
        )
    return g.op(op, x, sections=count, axis=axis, part=g.randrange(count))


def has_room(x):
    return x.size < 10_000 and x.ndim < 6


@move("view", "expand", when=has_room)
def expand(g, x, op):
    shape = [g.small() if n == 1 else g.one_of(n, n, 1) for n in (1,) * g.randint(0, 1) + x.shape]
    return g.op(op, x, shape=tuple(shape))


@move("view", "tile", when=has_room)
def tile(g, x, op):
    reps = tuple(g.one_of(1, 1, 2, 3) for _ in range(g.randint(1, min(x.ndim + 1, 3))))
    return g.op(op, x, reps=reps)


@move("view", "pad", when=has_room)
def pad(g, x, op):
    sides = (0, 0, 1, 1, 2, 3, 8)
    widths = [(0, 0)] * x.ndim
    for axis in g.sample(range(x.ndim), min(x.ndim, 2)):
        widths[axis] = g.choice(sides), g.choice(sides)
    width = g.one_of(1, (0, 2)) if x.ndim < 4 and g.chance(0.2) else tuple(widths)
    if x.size and g.chance(0.5):
        return g.op(op, x, pad_width=width, mode=g.one_of("edge", "reflect", "wrap"))
    return g.op(op, x, pad_width=width, **g.some(value=number(g, x.dtype)))


@move("view", "concat", when=lambda x: x.ndim and x.size < 20_000)
def concat(g, x, op):
    axis, parts = g.axis(x), [x]
    for _ in range(g.one_of(0, 1, 1, 1, 2, 4)):
        shape = list(x.shape)
        shape[axis] = g.one_of(g.small(), g.small(), 0, 8, x.shape[axis])
        twins = [v for v in g.values if (v.shape, v.dtype) == (x.shape, x.dtype)]
        parts.append(g.choice(twins) if g.chance(0.4) else g.source(shape, x.dtype))
    return g.op(op, *g.sample(parts, len(parts)), axis=axis)


@move("view", "gather", when=lambda x: x.ndim and x.size and has_room(x))
def gather(g, x, op):
    axis = g.axis(x)
    n, shape = x.shape[axis], g.one_of((), (g.small(),), (g.small(), g.small()), (9,))
    if g.chance(0.2):
        indices = g.op("argmax", g.source((*shape, n)))
    else:
        dtype = g.one_of("int64", "int32", g.choice(dtypes.INTEGERS))
        indices = g.source(shape, dtype, "index", min(n, 127))
    return g.op(op, x, indices, axis=axis)


def axes(g, x):
    if x.ndim and g.chance(0.6):
        return g.axis(x)
    return tuple(g.sample(range(x.ndim), g.randint(0, x.ndim))) if g.chance(0.7) else None


@move("row", "sum", NUMBERS)
@move("row", "mean", FLOATS)
@move("row", "max min", NUMBERS, lambda x: x.size)
def reduce(g, x, op):
    return g.op(op, x, axis=axes(g, x), **g.some(keepdims=True))


@move("row", "argmax argmin", NUMBERS, lambda x: x.ndim and x.size)
def position(g, x, op):
    return g.op(op, x, **g.some(axis=g.axis(x), keepdims=True, last=True))


@move("row", "softmax log_softmax", FLOATS, lambda x: x.ndim)
def softmax(g, x, op):
    more = g.some(beta=g.one_of(0.3, 2, -1), log=g.chance(0.5)) if op == "softmax" else {}
    return g.op(op, x, **g.some(axis=g.axis(x)), **more)


@move("row", "layer_norm rms_norm", FLOATS, lambda x: x.ndim)
def norm(g, x, op):
    axis = g.axis(x)
    shapes = [g.one_of(x.shape[axis:], x.shape[-1:], None) for _ in range(1 + (op == "layer_norm"))]
    affine = [shape and g.weights(shape, x.dtype) for shape in shapes]
    return g.op(op, x, *affine, axis=axis, **g.some(eps=g.one_of(1e-12, 0.1)))


@move("window", "local_response_norm", FLOATS, lambda x: x.ndim)
def local_response_norm(g, x, op):
    return g.op(op, x, **g.some(size=g.randint(1, 6), alpha=0.5, beta=g.one_of(0.5, 1, 2), k=2))


@move("contraction", "matmul", FLOATS, lambda x: 0 < x.ndim < 6)
def matmul(g, x, op):
    left, flip_x, flip_other = g.chance(0.8), x.ndim > 1 and g.chance(0.2), g.chance(0.35)
    depth = x.shape[-1 if left != flip_x or x.ndim == 1 else -2]
    free = g.extent() if x.size // max(depth, 1) < 400 else g.small()
    matrix = (depth, free) if left != flip_other else (free, depth)
    batch = [g.one_of(n, n, 1) for n in x.shape[:-2]] if g.chance(0.4) else []
    shape = (depth,) if g.chance(0.1) else (*batch, *matrix)
    other = g.source(shape, x.dtype) if g.chance(0.3) else g.weights(shape, x.dtype, depth)
    if left:
        return g.op(op, x, other, transpose_a=flip_x, transpose_b=flip_other)
    return g.op(op, other, x, transpose_a=flip_other, transpose_b=flip_x)


def is_image(x):
    return x.ndim in (3, 4) and 0 not in x.shape[-3:-1] and x.size < 60_000


def window(g, x, pooling=False):
    """A window's size, and attributes with which it fits the image."""
    square, rows = g.chance(0.5), []
    for extent in x.shape[-3:-1]:
        while True:
            taps, stride, gap = g.one_of(1, 2, 3, 3, 5), g.one_of(1, 1, 2, 3), g.one_of(1, 1, 1, 2)
            row = taps, stride, gap, g.randint(0, taps // 2 + 1), g.randint(0, taps // 2 + 1)
            taps, _, gap, before, after = row = rows[0] if square and rows else row
            span, square = (taps - 1) * gap + 1, square and not rows
            meets_image = max(before, after) < span and gap <= extent
            if span <= before + extent + after and (meets_image or not pooling):
                break
        rows.append(row)
    size, stride, dilation, before, after = zip(*rows, strict=True)
    pad = before if before == after else (before[0], after[0], before[1], after[1])
    return size, {"pad": pad, "stride": stride, "dilation": dilation}


def bias(g, channels, dtype):
    return g.weights((channels,), dtype) if g.chance(0.6) else None


@move("contraction", "conv2d", FLOATS, is_image)
def conv2d(g, x, op):
    (size, attributes), channels = window(g, x), x.shape[-1]
    groups = g.choice([n for n in (1, 1, 1, 1, 2, 3, max(channels, 1)) if channels % n == 0])
    roomy = groups < 4 and x.size // max(channels, 1) < 300
    filters, depth = groups * (g.extent() if roomy else g.small()), channels // groups
    weights = g.weights((filters, *size, depth), x.dtype, math.prod(size) * depth)
    return g.op(op, x, weights, bias(g, filters, x.dtype), **attributes, groups=groups)


@move("window", "depthwise_conv2d", FLOATS, is_image)
def depthwise_conv2d(g, x, op):
    (size, attributes), copies = window(g, x), g.one_of(1, 1, 1, 2, 3)
    filters = x.shape[-1] * copies
    operands = x, g.weights((*size, filters), x.dtype, math.prod(size)), bias(g, filters, x.dtype)
    return g.op(op, *operands, **attributes, **g.some(multiplier=copies))


@move("window", "pool2d", NUMBERS, is_image)
def pool2d(g, x, op):
    size, attributes = window(g, x, pooling=True)
    mode = g.one_of("max", "average") if x.dtype in FLOATS else "max"
    attributes |= g.some(count_padding=True, ceil_mode=True)
    return g.op(op, x, mode=mode, size=size, **attributes)


@move("window", "resize", when=lambda x: is_image(x) and x.size < 20_000)
def resize(g, x, op):
    scale = g.one_of((2, 2), (0.5, 0.5), (1.5, 0.6), (1, 3))
    size = tuple(max(int(n * s), 1) for n, s in zip(x.shape[-3:-1], scale, strict=True))
    attributes = g.some(sampling="top_left", align_corners=g.chance(0.5), scale=scale)
    if g.chance(0.3):
        size, attributes["scale"] = (g.randint(1, 9), g.randint(1, 17)), None
    if x.dtype not in FLOATS or g.chance(0.4):
        rounding = g.one_of("floor", "ceil", "half_up", "half_down")
        attributes |= {"mode": "nearest", **g.some(rounding=rounding)}
    return g.op(op, x, size=size, **attributes)


# Real graphs are mostly made of these, and the planner has most to decide about them.
FAVOURITES = {
    "add": 5, "mul": 4, "sub": 2, "cast": 4, "where": 2, "relu": 2, "reshape": 3, "transpose": 3,
    "slice": 2, "pad": 2, "concat": 2, "sum": 2, "softmax": 2, "pool2d": 2, "resize": 2,
}  # fmt: skip


def advance(g, x, **families):
    """Applies a random operator to x. `families` gives each family's weight."""
    fitting = {family: [] for family in families}
    for name, candidate in MOVES.items():
        if candidate.family in families and candidate.fits(x):
            fitting[candidate.family] += [candidate] * FAVOURITES.get(name, 1)
    choices = [family for family in families if fitting[family]]
    if not choices:
        return x
    (family,) = g.choices(choices, [families[family] for family in choices])
    return g.choice(fitting[family]).apply(g, x)
