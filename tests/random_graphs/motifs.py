"""Shapes of graph that reach each loop skeleton, which chance alone would rarely build."""

import math

from dfexplore.dtypes import FLOATS
from random_graphs import moves
from random_graphs.builder import MAX_ELEMENTS, SEVERAL_TILES
from random_graphs.moves import MOVES, advance

ANY = {"pointwise": 10, "view": 6, "row": 2, "window": 2, "contraction": 2}
LIGHT = {"pointwise": 2, "view": 1}


def wander(g, x, steps, families):
    """Applies random operators: mostly in a chain, at times to an earlier tensor."""
    for _ in range(steps):
        x = g.choice(g.values) if g.chance(0.12) else x
        x = advance(g, x, **families) if x.size <= MAX_ELEMENTS else x
    return x


def operand(g, shape):
    """A float tensor of this shape, often behind a prologue or a view."""
    shape, way = tuple(shape), g.randrange(14)
    axis = g.randrange(len(shape))

    def resized(extent):
        return (*shape[:axis], extent, *shape[axis + 1 :])

    if way == 0:
        order = g.sample(range(len(shape)), len(shape))
        stored = [shape[order.index(a)] for a in range(len(shape))]
        return g.op("transpose", operand(g, stored), axes=tuple(order))
    if way == 1:
        return g.op("reshape", operand(g, moves.factored(g, math.prod(shape), 2)), shape=shape)
    if way == 2:
        start, step = g.randint(0, 3), g.one_of(1, 1, 2)
        x = operand(g, resized(shape[axis] * step + start))
        return g.op("slice", x, starts=(start,), stops=(None,), axes=(axis,), steps=(step,))
    if way == 3 and shape[axis] > 1:
        first = g.randrange(1, shape[axis])
        parts = operand(g, resized(first)), g.source(resized(shape[axis] - first))
        return g.op("concat", *parts, axis=axis)
    if way == 4 and shape[axis] > 2:
        widths = tuple((1, 1) if a == axis else (0, 0) for a in range(len(shape)))
        x = operand(g, resized(shape[axis] - 2))
        return g.op(
            "pad", x, pad_width=widths, **g.some(value=1, mode="reflect" if x.size else "constant")
        )
    if way == 5:
        return g.op("cast", g.source(shape, g.one_of("int8", "uint8", *FLOATS)), dtype=g.float)
    if way == 6:
        indices = g.source((shape[axis],), "int64", "index", 5)
        return g.op("gather", g.source(resized(5)), indices, axis=axis)
    return touched(g, g.source(shape, constant=False), 0.3)


def touched(g, x, probability=0.6):
    """x after a few pointwise operators that keep its shape and dtype."""
    while g.chance(probability):
        if g.chance(0.5):
            x = g.op(g.one_of("relu", "sigmoid", "tanh", "gelu", "silu", "cos", "neg"), x)
        else:
            twins = [v for v in g.values if (v.shape, v.dtype) == (x.shape, x.dtype)]
            shape = g.one_of(x.shape, x.shape[-1:], (*x.shape[:-1], 1))
            other = g.choice(twins) if g.chance(0.3) else g.source(shape, x.dtype)
            x = g.op(g.one_of("add", "add", "mul"), x, other)
        probability *= 0.8
    return x


def anything(g):
    return wander(g, g.source(g.shape(), g.dtype()), g.randint(1, 7), ANY)


def pointwise_and_views(g):
    return wander(g, g.source(g.shape(), g.dtype()), g.randint(2, 9), LIGHT)


def stacked_views(g):
    return wander(g, g.source(g.shape(), g.dtype()), g.randint(2, 6), {"view": 6, "pointwise": 1})


def rows(g):
    long = g.one_of(1000, 1024, 4099, 20_000)
    shape = (g.small(), long) if g.large and g.chance(0.3) else g.shape(g.randint(1, 4))
    x = operand(g, shape) if g.chance(0.8) else g.source(shape, g.dtype())
    y = advance(g, x, row=1)
    fits_back = y.dtype == x.dtype != "bool" and y.ndim == x.ndim
    y = g.op(g.one_of("sub", "mul"), x, y) if fits_back and g.chance(0.5) else y
    return wander(g, y, g.randint(0, 3), {**LIGHT, "row": 1})


def spelled_out_norm(g):
    x = operand(g, g.shape(g.randint(1, 4)))
    row = {"axis": g.one_of(-1, -1, moves.axes(g, x)), "keepdims": True}
    if x.size and g.chance(0.35):
        terms = g.op("exp", g.op("sub", x, g.op("max", x, **row)))
        return touched(g, g.op("div", terms, g.op("sum", terms, **row)))
    x = g.op("sub", x, g.op("mean", x, **row)) if g.chance(0.7) else x
    variance = g.op("mean", g.op("pow", x, 2), **row)
    return touched(g, g.op("div", x, g.op("sqrt", g.op("add", variance, 1e-3))))


def linear(g, x, columns):
    y = g.op("matmul", x, g.weights((x.shape[-1], columns), x.dtype, x.shape[-1]))
    return g.op("add", y, g.weights((columns,), x.dtype)) if g.chance(0.5) else y


def product(g):
    batch = [g.small() for _ in range(g.one_of(0, 0, 1, 2) // (1 + g.large))]
    m, n, k = g.extent(), g.extent(), g.one_of(g.extent(), g.extent(), 520 if g.large else 2)
    if g.chance(0.15):  # thin and deep
        m, n, k = *g.sample([g.small(), m], 2), g.choice(SEVERAL_TILES)
    a = operand(g, (*batch, m, k))
    if g.chance(0.4):
        y = linear(g, a, n)
    elif g.chance(0.5):
        y = MOVES["matmul"].apply(g, a)
    else:
        y = g.op("matmul", a, operand(g, (*batch[g.randint(0, 1) :], k, n)))
    return wander(g, touched(g, y), g.randint(0, 3), {**LIGHT, "row": 0.4, "contraction": 0.2})


def siblings(g):
    x, columns = operand(g, (*[g.small()] * g.randint(0, 1), g.extent(), g.extent())), g.extent()
    if g.chance(0.4):
        gated = g.op("mul", g.op("silu", linear(g, x, columns)), linear(g, x, columns))
        return wander(g, gated, g.randint(0, 1), LIGHT)
    for _ in range(g.randint(2, 3)):
        y = linear(g, x, g.one_of(columns, columns, g.extent()))
        y = advance(g, y, **LIGHT) if g.chance(0.6) else y
    return y


def cut_up(g):
    """Several pieces of one heavy result, as where Q, K and V come from one product."""
    x = operand(g, (*[g.small()] * g.randint(0, 2), g.extent(), g.extent()))
    y = advance(g, x, contraction=3, row=1)
    for _ in range(g.randint(1, 3) * (y.ndim > 0)):
        piece = MOVES[g.one_of("slice", "split")].apply(g, y)
        wander(g, piece, g.randint(0, 2), LIGHT)
    return y


def image(g, channels):
    side = (5, 8, 12, 14, 17, 23, 28) if g.large else (1, 2, 3, 4, 5, 7, 8, 9, 13)
    shape = (*g.one_of((), (1,), (1,), (2,)), g.choice(side), g.choice(side), channels)
    if len(shape) == 4 and g.chance(0.2):  # as at the boundary of an ONNX model
        return g.op("transpose", g.source((shape[0], channels, *shape[1:3])), axes=(0, 2, 3, 1))
    return operand(g, shape)


def channels_first(g, x):
    return touched(g, g.op("transpose", x, axes=(0, 3, 1, 2))) if x.ndim == 4 else x


def windows(g):
    x = advance(g, image(g, min(g.extent(), 67)), window=1, contraction=1)
    x = channels_first(g, x) if g.chance(0.25) else touched(g, x)
    return wander(g, x, g.randint(0, 2), {**LIGHT, "window": 2})


def convolved(g, x, filters, size, **attributes):
    weights = g.weights((filters, size, size, x.shape[-1]), x.dtype, size * size * x.shape[-1])
    y = g.op("conv2d", x, weights, moves.bias(g, filters, x.dtype), **attributes)
    return touched(g, y, 0.5)


def wide_convolution(g):
    channels = (16, 16, 17, 24, 32, 33, 64)
    x = image(g, g.choice(channels))
    for _ in range(g.one_of(1, 1, 1, 2)):
        pad = g.one_of(1, 1, 1, 0, (0, 1, 2, 0)) if min(x.shape[-3:-1]) > 2 else 1
        x = convolved(g, x, g.choice(channels), 3, pad=pad, stride=g.one_of(1, 1, 1, 2))
    x = channels_first(g, x) if g.chance(0.3) else x
    return wander(g, x, g.one_of(0, 0, 1), {**LIGHT, "window": 1})


def mobile_block(g):
    wide = g.one_of(8, 16, 19, 24, 48, 96)
    x = convolved(g, image(g, g.one_of(3, 8, 16, 24)), wide, 1)
    x = g.op("clamp", x, min=0, max=6) if g.chance(0.5) else x
    if g.chance(0.3):
        y = advance(g, x, window=1)
    else:
        size, stride = g.one_of(3, 3, 5), g.one_of(1, 1, 2)
        operands = x, g.weights((size, size, wide), x.dtype, size**2), moves.bias(g, wide, x.dtype)
        y = g.op("depthwise_conv2d", *operands, pad=size // 2, stride=stride)
    y = touched(g, y, 0.5)
    y = convolved(g, y, g.one_of(8, 24), 1) if g.chance(0.7) else y
    return channels_first(g, y) if g.chance(0.2) else y


def full_size_layer(g):
    """Large enough for the blocks, shares and splits that default schedules use in models."""
    if g.chance(0.5):
        m, n, k = g.sample([g.one_of(1, 2, 49, 130), g.one_of(384, 515), g.one_of(777, 2048)], 3)
        return touched(g, linear(g, operand(g, (m, k)), n))
    side, channels, size = g.one_of((61, 3, 7), (30, 64, 3), (14, 130, 3), (7, 512, 1), (7, 256, 3))
    x = touched(g, g.source((g.one_of(1, 1, 2), side, side + g.randint(0, 3), channels)), 0.2)
    y = convolved(g, x, g.one_of(64, 72, 200), size, pad=size // 2, stride=g.one_of(1, 1, 2))
    return advance(g, y, window=1, row=1) if g.chance(0.3) else y


def attention(g):
    batch, heads = g.one_of(1, 1, 2), g.one_of(1, 2, 3)
    queries, depth = g.extent(), g.one_of(1, 3, 4, 8, 16, 17, 32, 64, 64, 80, 128)
    keys, width = (
        g.one_of(queries, queries, g.extent(), g.extent(), 700 if g.large else 2),
        g.one_of(depth, depth, 5, 24),
    )
    layout = g.one_of("heads", "heads", "split", "split", "plain")
    lead = () if layout == "plain" else (batch, heads)

    def projected(length, size):
        if layout != "split":
            shape = (*lead[:1], *(g.one_of(n, n, n, 1) for n in lead[1:]), length, size)
            return operand(g, shape) if g.chance(0.3) else g.source(shape)
        x = g.op(
            "reshape", g.source((batch, length, heads * size)), shape=(batch, length, heads, size)
        )
        return g.op("transpose", x, axes=(0, 2, 1, 3))

    q, k, v = projected(queries, depth), projected(keys, depth), projected(keys, width)
    if g.chance(0.5):
        scores = g.op("matmul", q, k, transpose_b=True)
    else:
        scores = g.op("matmul", q, g.op("transpose", k, axes=(*range(len(lead)), -1, -2)))
    if g.chance(0.8):
        scores = g.op(*g.one_of(("mul", scores, depth**-0.5), ("div", scores, depth**0.5)))
    mask_shape = g.one_of(
        (queries, keys), (keys,), (batch, 1, 1, keys)[-scores.ndim :] if lead else (1, keys)
    )
    hidden = g.one_of(-math.inf, -math.inf, -1e4, -3e38)
    if g.chance(0.4):
        scores = g.op("add", scores, g.source(mask_shape, values="mask", scale=hidden))
    elif g.chance(0.4):
        scores = g.op("where", g.source(mask_shape, "bool"), scores, hidden)
    weights = g.op("softmax", touched(g, scores, 0.1), **g.some(beta=g.one_of(1, 1, 0.5, -1)))
    if g.chance(0.15):  # as PyTorch's exporter does, for rows that are wholly masked
        weights = g.op("where", g.op("isnan", weights), 0, weights)
    y = g.op("matmul", weights, v)
    if layout == "split":
        y = g.op("flatten", g.op("transpose", y, axes=(0, 2, 1, 3)), start_dim=2)
    return touched(g, y, 0.3)


MOTIFS = {
    anything: 5, pointwise_and_views: 4, stacked_views: 2, rows: 4, spelled_out_norm: 1,
    product: 4, siblings: 1, windows: 3, wide_convolution: 1.5, mobile_block: 1, attention: 3,
    full_size_layer: 0.7, cut_up: 1.5,
}  # fmt: skip
