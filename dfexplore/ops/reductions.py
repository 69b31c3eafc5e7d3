"""Operators that combine whole rows: sums, extremes, softmax and the norms."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from dfexplore import dtypes
from dfexplore.formula import functions as f
from dfexplore.formula.expr import Const, Expr, IndexValue, Loop
from dfexplore.formula.index import Index
from dfexplore.formula.tensor import Tensor, define
from dfexplore.ops.checks import Axes, broadcast, checked_axes, checked_axis, common_dtype, require
from dfexplore.sketch.operator import Kind, operator

reduction = operator(Kind.UNFUSABLE, "reduction")
normalization = operator(Kind.UNFUSABLE, "normalization")


class _Rows:
    """A tensor seen as rows, each of which runs along `axes`."""

    def __init__(self, x: Tensor, axes: Axes, keepdims: bool = True) -> None:
        self.x, self.axes = x, sorted(checked_axes(axes, x.ndim))
        self.length = math.prod(x.shape[axis] for axis in self.axes)
        self.kept = [axis for axis in range(x.ndim) if keepdims or axis not in self.axes]
        self.shape = [1 if axis in self.axes else x.shape[axis] for axis in self.kept]

    def reduce(
        self, how: Callable[..., Expr], row: Sequence[Index], element: Callable[..., Expr]
    ) -> Expr:
        """Combines `element(*position)` over the positions of one row."""

        def body(*along: Index) -> Expr:
            position = dict(zip([*self.kept, *self.axes], [*row, *along], strict=True))
            return element(*(position[axis] for axis in range(self.x.ndim)))

        extents = {f"k{n or ''}": self.x.shape[axis] for n, axis in enumerate(self.axes)}
        return how(extents, body, Loop.ROW)

    def extreme(self, how: Callable[..., Expr], name: str = "", part: str = "") -> Tensor:
        dtype = common_dtype(self.x, allowed=dtypes.NUMBERS)
        require(self.length, "an empty axis has no largest or smallest element")
        return define(self.shape, dtype, lambda *i: self.reduce(how, i, self.x.at), name, part)

    def mean(self, element: Callable[..., Expr], *row: Index) -> Expr:
        return self.reduce(f.total, row, element) / self.length


@reduction
def sum(x: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The sum over the given axes, or all. Floats accumulate in float32; integers wrap."""
    rows, dtype = _Rows(x, axis, keepdims), common_dtype(x, allowed=dtypes.NUMBERS)
    return define(rows.shape, dtype, lambda *i: rows.reduce(f.total, i, x.at))


@reduction
def mean(x: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The mean over the given axes, or all."""
    rows, dtype = _Rows(x, axis, keepdims), common_dtype(x, allowed=dtypes.FLOATS)
    return define(rows.shape, dtype, lambda *i: rows.mean(x.at, *i))


@reduction
def max(x: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The largest element over the given axes, or all; NaN if there is one."""
    return _Rows(x, axis, keepdims).extreme(f.largest)


@reduction
def min(x: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The smallest element over the given axes, or all; NaN if there is one."""
    return _Rows(x, axis, keepdims).extreme(f.smallest)


def _where_is(how: Callable[..., Expr], x: Tensor, axis: int, keepdims: bool, last: bool) -> Tensor:
    axis = checked_axis(axis, x.ndim)
    rows, best = _Rows(x, axis, keepdims), _Rows(x, axis).extreme(how, "best")

    def candidate(*i: Index) -> Expr:
        value = x.at(*i)
        wins = f.equal(value, best.at(*i)) | f.not_equal(value, value)
        return f.where(wins, IndexValue(i[axis], "int64"), -1 if last else rows.length)

    pick = f.largest if last else f.smallest
    return define(rows.shape, "int64", lambda *i: rows.reduce(pick, i, candidate))


@reduction
def argmax(x: Tensor, axis: int = -1, keepdims: bool = False, last: bool = False) -> Tensor:
    """The int64 index of the first (or last) largest element along an axis."""
    return _where_is(f.largest, x, axis, keepdims, last)


@reduction
def argmin(x: Tensor, axis: int = -1, keepdims: bool = False, last: bool = False) -> Tensor:
    """The int64 index of the first (or last) smallest element along an axis."""
    return _where_is(f.smallest, x, axis, keepdims, last)


@normalization
def softmax(x: Tensor, axis: int = -1, beta: float = 1.0, log: bool = False) -> Tensor:
    """exp(beta * x) over its sum along an axis, or the logarithm of that."""
    dtype, rows = common_dtype(x, allowed=dtypes.FLOATS), _Rows(x, axis)
    require(math.isfinite(beta), "beta must be finite")
    if not x.size:
        return define(x.shape, dtype, x.at)
    # Shifting by the row's peak keeps exp from overflowing.
    peak = rows.extreme(f.largest if beta >= 0 else f.smallest, "peak", "sum")

    def shifted(*i: Index) -> Expr:
        difference = x.at(*i) - peak.at(*i)
        z = difference if beta == 1 else beta * difference
        return z if log else f.exp(z)

    terms = define(x.shape, "float32", shifted, "shifted" if log else "exp", "sum")

    if log:
        norm = _log_sum_exp(terms, rows)
        return define(x.shape, dtype, lambda *i: terms.at(*i) - norm.at(*i), part="norm")
    scale = define(
        rows.shape, "float32", lambda *i: 1 / rows.reduce(f.total, i, terms.at), "scale", "sum"
    )
    return define(x.shape, dtype, lambda *i: terms.at(*i) * scale.at(*i), part="norm")


def _log_sum_exp(z: Tensor, rows: _Rows) -> Tensor:
    """For rows whose peak is 0. The peak's 1 stays out of the sum, or it would drown the rest."""

    def is_peak(*i: Index) -> Expr:
        return f.where(f.equal(z.at(*i), 0), 1, 0)

    def below_peak(*i: Index) -> Expr:
        return f.exp(z.at(*i)) - is_peak(*i)

    ties = define(rows.shape, "float32", lambda *i: rows.reduce(f.total, i, is_peak), "ties", "sum")

    def element(*row: Index) -> Expr:
        return f.log1p(rows.reduce(f.total, row, below_peak) + (ties.at(*row) - 1))

    return define(rows.shape, "float32", element, "log_sum", "sum")


@normalization
def log_softmax(x: Tensor, axis: int = -1) -> Tensor:
    """The logarithm of softmax along an axis."""
    return softmax.build(x, axis, log=True)


def _normalized(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, axis: int, eps: float, center: bool
) -> Tensor:
    dtype = common_dtype(x, weight, bias, allowed=dtypes.FLOATS)
    for given in (weight, bias):
        if given is not None:
            fits = broadcast(x.shape, given.shape) == x.shape
            require(fits, f"`{given.name}` {given.shape} must broadcast to {x.shape}")
    rows, values = _Rows(x, tuple(range(checked_axis(axis, x.ndim), x.ndim))), x
    if center:
        middle = define(rows.shape, "float32", lambda *i: rows.mean(x.at, *i), "mean")
        values = define(x.shape, "float32", lambda *i: x.at(*i) - middle.at(*i), "centered")

    def inverse_deviation(*row: Index) -> Expr:
        variance = rows.mean(lambda *i: values.at(*i) ** 2, *row)
        return 1 / f.sqrt(variance + Const(eps, "float32"))

    scale = define(rows.shape, "float32", inverse_deviation, "scale")

    def element(*i: Index) -> Expr:
        y = values.at(*i) * scale.at(*i)
        y = y if weight is None else y * weight.at(*i)
        return y if bias is None else y + bias.at(*i)

    return define(x.shape, dtype, element)


@normalization
def layer_norm(
    x: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    axis: int = -1,
    eps: float = 1e-5,
) -> Tensor:
    """(x - mean) / sqrt(variance + eps) * weight + bias, over the axes from `axis` on."""
    return _normalized(x, weight, bias, axis, eps, center=True)


@normalization
def rms_norm(x: Tensor, weight: Tensor | None = None, axis: int = -1, eps: float = 1e-5) -> Tensor:
    """x / sqrt(mean(x * x) + eps) * weight, over the axes from `axis` on."""
    return _normalized(x, weight, None, axis, eps, center=False)
