"""Every operator in plain NumPy. Floats come in as float64; operands are positional."""

import math
from fractions import Fraction

import numpy as np

erf = np.vectorize(math.erf, otypes=[float])


def div(a, b):
    if a.dtype.kind == "f":
        return a / b

    def toward_zero(p, q):
        return 0 if q == 0 else int(Fraction(p, q))

    return _wrapped(np.frompyfunc(toward_zero, 2, 1)(a.astype(object), b.astype(object)), a.dtype)


def _wrapped(integers, dtype):
    return np.asarray(integers % 2**64, object).astype(np.uint64).astype(dtype)


def cast(x, dtype, policy="saturate"):
    if np.dtype(dtype).kind in "fb":
        return x.astype("bool" if dtype == "bool" else "float64")
    info = np.iinfo(dtype if policy == "saturate" else "int64")

    def whole(value):
        return 0 if value != value else int(min(max(value, info.min), info.max))

    return _wrapped(np.frompyfunc(whole, 1, 1)(x.astype(object)), dtype)


def gelu(x, approximate="none"):
    if approximate == "tanh":
        return x / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3)))
    return x / 2 * (1 + erf(x / 2**0.5))


def clamp(x, min=None, max=None):
    return x if min is None and max is None else np.clip(x, min, max)


POINTWISE = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": div,
    "pow": lambda a, b: np.power(a, b + np.zeros_like(a)),  # a scalar 0.5 would become sqrt
    "maximum": np.maximum,
    "minimum": np.minimum,
    "neg": np.negative,
    "abs": np.abs,
    "square": np.square,
    "exp": np.exp,
    "log": np.log,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "reciprocal": np.reciprocal,
    "sin": np.sin,
    "cos": np.cos,
    "erf": erf,
    "floor": np.floor,
    "ceil": np.ceil,
    "sigmoid": lambda x: np.exp(-np.logaddexp(0, -x)),
    "tanh": np.tanh,
    "silu": lambda x: x * np.exp(-np.logaddexp(0, -x)),
    "relu": lambda x: np.maximum(x, 0),
    "leaky_relu": lambda x, negative_slope=0.01: np.where(x >= 0, x, x * negative_slope),
    "prelu": lambda x, weight: np.where(x >= 0, x, x * weight),
    "elu": lambda x, alpha=1.0: np.where(x >= 0, x, alpha * np.expm1(x)),
    "hardsigmoid": lambda x, alpha=1 / 6, beta=0.5: np.clip(alpha * x + beta, 0, 1),
    "hardswish": lambda x: x * np.clip(x + 3, 0, 6) / 6,
    "softplus": lambda x: np.logaddexp(0, x),
    "gelu": gelu,
    "clamp": clamp,
    "cast": cast,
    "where": np.where,
    "equal": np.equal,
    "not_equal": np.not_equal,
    "less": np.less,
    "less_equal": np.less_equal,
    "greater": np.greater,
    "greater_equal": np.greater_equal,
    "isnan": np.isnan,
    "logical_and": np.logical_and,
    "logical_or": np.logical_or,
    "logical_not": np.logical_not,
}


def flatten(x, start_dim=0, end_dim=-1):
    shape = np.atleast_1d(x).shape
    start, stop = start_dim % len(shape), end_dim % len(shape) + 1
    return x.reshape((*shape[:start], math.prod(shape[start:stop]), *shape[stop:]))


def sliced(x, starts, stops, axes=None, steps=None):
    key = [slice(None)] * x.ndim
    for n, (start, stop) in enumerate(zip(starts, stops, strict=True)):
        key[n if axes is None else axes[n]] = slice(start, stop, steps and steps[n])
    return x[tuple(key)]


def split(x, sections, axis=0):
    return np.split(x, sections if isinstance(sections, int) else np.cumsum(sections)[:-1], axis)


def pad(x, pad_width, mode="constant", value=0):
    if x.ndim == 0:
        return x
    if mode == "constant":
        return np.pad(x, pad_width, constant_values=value)
    return np.pad(x, pad_width, mode)


VIEWS = {
    "reshape": lambda x, shape: x.reshape(shape),
    "flatten": flatten,
    "squeeze": np.squeeze,
    "unsqueeze": np.expand_dims,
    "transpose": np.transpose,
    "slice": sliced,
    "split": split,
    "expand": lambda x, shape: np.broadcast_to(x, np.broadcast_shapes(x.shape, shape)),
    "tile": lambda x, reps: np.tile(x, reps),
    "pad": pad,
    "concat": lambda *parts, axis=0: np.concatenate(parts, axis),
    "gather": lambda x, indices, axis=0: np.take(x, indices.astype(np.int64), axis),
}


def matmul(a, b, transpose_a=False, transpose_b=False):
    a = a.swapaxes(-1, -2) if transpose_a and a.ndim > 1 else a
    b = b.swapaxes(-1, -2) if transpose_b and b.ndim > 1 else b
    return a @ b


def _two(value):
    return (value, value) if isinstance(value, int) else value


def _sides(pad):
    """((top, bottom), (left, right))."""
    pad = _two(pad)
    return (pad[:2], pad[2:]) if len(pad) == 4 else (_two(pad[0]), _two(pad[1]))


def _bordered(x, sides, value=0):
    return np.pad(x, [(0, 0)] * (x.ndim - 3) + [*sides, (0, 0)], constant_values=value)


def _windows(image, size, stride, dilation):
    """(..., H, W, C, Kh, Kw): the cells under every place of the window."""
    (sy, sx), (dy, dx) = _two(stride), _two(dilation)
    span = [(taps - 1) * gap + 1 for taps, gap in zip(_two(size), (dy, dx), strict=True)]
    everywhere = np.lib.stride_tricks.sliding_window_view(image, span, axis=(-3, -2))
    return everywhere[..., ::sy, ::sx, :, ::dy, ::dx]


def conv2d(x, weights, bias=None, pad=0, stride=1, dilation=1, groups=1):
    cells = _windows(_bordered(x, _sides(pad)), weights.shape[1:3], stride, dilation)
    parts = zip(np.split(cells, groups, -3), np.split(weights, groups), strict=True)
    y = np.concatenate([np.tensordot(c, w, ([-2, -1, -3], [1, 2, 3])) for c, w in parts], -1)
    return y if bias is None else y + bias


def depthwise_conv2d(x, weights, bias=None, pad=0, stride=1, dilation=1, multiplier=None):
    x = np.repeat(x, multiplier or weights.shape[-1] // max(x.shape[-1], 1), -1)
    cells = _windows(_bordered(x, _sides(pad)), weights.shape[:2], stride, dilation)
    y = (cells * weights.transpose(2, 0, 1)).sum((-2, -1))
    return y if bias is None else y + bias


def pool2d(
    x, mode="max", size=2, stride=1, pad=0, dilation=1, count_padding=False, ceil_mode=False
):
    sides, overhang = _sides(pad), []
    for axis, (before, after) in enumerate(sides):
        extent, step = x.shape[axis - 3], _two(stride)[axis]
        room = before + extent + after - (_two(size)[axis] - 1) * _two(dilation)[axis] - 1
        last_start = math.ceil(room / step) * step
        overhang.append((0, last_start - room if ceil_mode and last_start < before + extent else 0))

    def cells(image, padding, beyond):
        image = _bordered(_bordered(image, sides, padding), overhang, beyond)
        return _windows(image, size, stride, dilation)

    if mode == "max":
        lowest = -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min
        return cells(x, lowest, lowest).max((-2, -1))
    return cells(x, 0, 0).sum((-2, -1)) / cells(np.ones_like(x), count_padding, 0).sum((-2, -1))


def resize(
    x, size, mode="bilinear", sampling="center", align_corners=False, rounding="auto", scale=None
):
    half = Fraction(1, 2)
    if rounding == "auto":
        rounding = "half_up" if sampling == "center" or align_corners else "floor"
    to_whole = {
        "floor": math.floor,
        "ceil": math.ceil,
        "half_up": lambda p: math.floor(p + half),
        "half_down": lambda p: math.ceil(p - half),
    }[rounding]
    for axis in (-2, -3):
        have, want = x.shape[axis], _two(size)[axis + 3]
        length = Fraction(want) if scale is None else have * Fraction(str(scale[axis + 3]))
        if align_corners:
            places = [o * (have - 1) / (length - 1) if length > 1 else 0 for o in range(want)]
        elif sampling == "center":
            places = [(o + half) * have / length - half for o in range(want)]
        else:
            places = [o * have / length for o in range(want)]
        if mode == "nearest":
            x = x.take([to_whole(p) for p in places], axis, mode="clip")
            continue
        first = np.array([math.floor(p) for p in places])
        share = np.array([float(p % 1) for p in places]).reshape([-1] + [1] * (-axis - 1))
        low, high = (x.take(cells, axis, mode="clip") for cells in (first, first + 1))
        x = low * (1 - share) + high * share
    return x


def neighbour_sums(x, size):
    """The sum of `size` channels around each, with the longer half after it."""
    wide = np.pad(x, [(0, 0)] * (x.ndim - 1) + [((size - 1) // 2, size // 2)])
    return sum(wide[..., tap : tap + x.shape[-1]] for tap in range(size))


def local_response_norm(x, size=5, alpha=1e-4, beta=0.75, k=1.0):
    return x / (k + alpha * neighbour_sums(x * x, size) / size) ** beta


def mean(x, axis=None, keepdims=False):
    return x.sum(axis, keepdims=keepdims) / np.ones_like(x).sum(axis, keepdims=keepdims)


def _position_of(find):
    def position(x, axis=-1, keepdims=False, last=False):
        if last:
            return x.shape[axis] - 1 - find(np.flip(x, axis), axis, keepdims=keepdims)
        return find(x, axis, keepdims=keepdims)

    return position


def softmax(x, axis=-1, beta=1.0, log=False):
    z = beta * x - (beta * x).max(axis, keepdims=True, initial=-np.inf)
    total = np.exp(z).sum(axis, keepdims=True)
    return z - np.log(total) if log else np.exp(z) / total


def trailing_axes(x, axis):
    return tuple(range(axis % x.ndim, x.ndim))


def rms_norm(x, weight=None, axis=-1, eps=1e-5):
    y = x / np.sqrt(mean(x * x, trailing_axes(x, axis), keepdims=True) + eps)
    return y if weight is None else y * weight


def layer_norm(x, weight=None, bias=None, axis=-1, eps=1e-5):
    y = rms_norm(x - mean(x, trailing_axes(x, axis), keepdims=True), weight, axis, eps)
    return y if bias is None else y + bias


OPERATORS = {
    **POINTWISE,
    **VIEWS,
    "matmul": matmul,
    "conv2d": conv2d,
    "depthwise_conv2d": depthwise_conv2d,
    "pool2d": pool2d,
    "resize": resize,
    "local_response_norm": local_response_norm,
    "sum": lambda x, axis=None, keepdims=False: x.sum(axis, x.dtype, keepdims=keepdims),
    "mean": mean,
    "max": np.max,
    "min": np.min,
    "argmax": _position_of(np.argmax),
    "argmin": _position_of(np.argmin),
    "softmax": softmax,
    "log_softmax": lambda x, axis=-1: softmax(x, axis, log=True),
    "layer_norm": layer_norm,
    "rms_norm": rms_norm,
}
