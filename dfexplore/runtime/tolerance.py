"""How far a right kernel may be from the exact value, element by element.

Each formula is evaluated in float64, together with a bound on what float32 arithmetic can do
to it. So a long sum or a cancellation gets room, while an exact step gets none: a float16
result must be the very same number unless its value lies on the edge between two.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from dfexplore import dtypes
from dfexplore.formula import primitives as p
from dfexplore.formula.evaluate import Evaluator
from dfexplore.formula.expr import Call, Convert, Expr, Guard, Lookup, Read, Reduce
from dfexplore.formula.index import Var
from dfexplore.formula.tensor import Tensor

ULP = 2.0**-23
TINY = 2.0**-125
"""A device may flush anything smaller to zero."""

_EXACT = (p.NEG, p.ABS, p.MAXIMUM, p.MINIMUM, p.FLOOR, p.CEIL)
_ULPS = {p.DIV: 3, p.SQRT: 3, p.POW: 16, p.ERF: 16} | dict.fromkeys(
    (p.EXP, p.EXPM1, p.LOG, p.LOG1P, p.SIN, p.COS, p.TANH), 8
)
"""At least what OpenCL allows its own functions."""
_CUSTOM_ULPS = 32
_SLAB = 12_000
_SLOPES = {p.NEG: 1.0, p.ABS: 1.0, p.SIN: 1.0, p.COS: 1.0, p.ERF: 2 / math.sqrt(math.pi)}


class Estimate(NamedTuple):
    """A tensor's values and their tolerances. None stands for exact, infinity for unknown."""

    values: np.ndarray
    tolerance: np.ndarray | None


def estimate(
    tensor: Tensor, known: Mapping[Tensor, Estimate], early_half: bool = False
) -> Estimate:
    """A computed tensor's estimate, from those of the tensors that it reads.

    `early_half` allows a float16 rounding to happen at another scale, as in an online softmax.
    """
    formula = tensor.formula
    assert formula is not None
    axes = [axis for axis in formula.axes if isinstance(axis, Var)]
    summed = () if formula.reduction is None else formula.reduction.variables
    spread = [var.extent for var in axes] + [1] * len(summed)
    if not tensor.size:
        return Estimate(np.empty(tensor.shape, tensor.dtype), None)

    values = np.empty(spread, "float64" if tensor.dtype == "float32" else tensor.dtype)
    tolerance = None
    with np.errstate(all="ignore"):
        whole = _Bounder([*axes, *summed], known, early_half)
        for slab in _slabs(spread) if formula.is_pointwise else [...]:
            bounder = whole if slab is ... else whole.within(slab, formula.reads, spread)
            values[slab] = bounder.value(formula.body)
            if (error := bounder.error(formula.body)) is not None:
                tolerance = np.zeros(spread) if tolerance is None else tolerance
                tolerance[slab] = error
    shaped = None if tolerance is None else tolerance.reshape(tensor.shape)
    return Estimate(values.reshape(tensor.shape), shaped)


def _slabs(shape: Sequence[int]) -> Iterator[Any]:
    """Indices of parts that stay in the cache, which makes the many passes three times faster."""
    if math.prod(shape) <= _SLAB:
        yield ...
        return
    axis = next(axis for axis in range(len(shape)) if math.prod(shape[axis + 1 :]) <= _SLAB)
    step = _SLAB // math.prod(shape[axis + 1 :])
    for outer in np.ndindex(*shape[:axis]):
        for start in range(0, shape[axis], step):
            yield (*outer, slice(start, start + step))


def deviation(a: Any, b: Any) -> np.ndarray:
    """|a - b|, where equal infinities and two NaNs agree, and other such pairs are far apart."""
    with np.errstate(all="ignore"):
        apart = np.abs(np.subtract(a, b, dtype=float))
        if np.isnan(apart.sum()):
            agree = (a == b) | ((a != a) & (b != b))
            apart = np.where(agree, 0, np.where(np.isnan(apart), np.inf, apart))
    return apart


class _Bounder(Evaluator):
    def __init__(self, variables: list[Var], known: Mapping[Tensor, Estimate], early: bool) -> None:
        super().__init__(variables, {tensor: e.values for tensor, e in known.items()})
        self.tolerances = {t: e.tolerance for t, e in known.items() if e.tolerance is not None}
        self.early_half = early
        self.errors: dict[Expr, Any] = {}

    def within(self, slab: Any, reads: Sequence[Read], shape: Sequence[int]) -> _Bounder:
        """For a pointwise formula, a bounder that sees only a part of what is read."""
        part = copy.copy(self)
        part.known = {read: np.broadcast_to(self.value(read), shape)[slab] for read in reads}
        errors = {read: self.error(read) for read in reads}
        part.errors = {
            r: e if e is None else np.broadcast_to(e, shape)[slab] for r, e in errors.items()
        }
        return part

    def _compute(self, node: Expr) -> Any:
        values = super()._compute(node)
        if isinstance(node, Call | Reduce) and node.dtype == "float32":
            narrow = np.asarray(values, np.float32)  # what overflows on a device overflows here
            if np.isinf(narrow).any():
                return np.where(np.isinf(narrow), narrow, values)
        return values

    def error(self, node: Expr) -> Any:
        if node not in self.errors:
            self.value(node)  # a lookup sets its variable before its body is looked at
            error = self._error(node)
            if error is not None:
                total = np.sum(error)
                error = np.where(np.isnan(error), np.inf, error) if np.isnan(total) else error
                error = error if total else None
            self.errors[node] = error
        return self.errors[node]

    def _error(self, node: Expr) -> Any:
        match node:
            case Read() if node.tensor in self.tolerances:
                reader = copy.copy(self)
                reader.arrays = self.tolerances
                return reader._read(node)
            case Call():
                return self._call_error(node)
            case Convert() if self.early_half and node.to == "float16":
                return self._or_zero(node.operand) + 2.0**-10 * _size(self.value(node)) + 2.0**-24
            case Convert():
                carried = self._carried(node)
                wraps = node.to in dtypes.INTEGERS and not node.saturate
                return _unknown(carried) if wraps else carried
            case Guard() if self._any_error(node):
                return self._with(node, {side: self._or_zero(side) for side in node.children})
            case Lookup():
                return _sum(self.error(node.body), _unknown(self.error(node.choice)))
            case Reduce():
                return self._sum_error(node) if node.combine is p.ADD else self._extreme_error(node)
        return None

    def _or_zero(self, node: Expr) -> Any:
        error = self.error(node)
        return np.float64(0) if error is None else error

    def _any_error(self, node: Expr) -> bool:
        return any(self.error(child) is not None for child in node.children)

    def _with(self, node: Expr, operands: Mapping[Expr, Any]) -> Any:
        """The node's value if some of its operands had other values."""
        other = copy.copy(self)
        other.known = {**self.known, **operands}
        return other._compute(node)

    def _carried(self, node: Expr) -> Any:
        """How far the node moves while each operand moves within its own bound."""
        total, middle = None, self.value(node)
        for child in dict.fromkeys(node.children):
            if (error := self.error(child)) is not None:
                ends = (self._with(node, {child: self.value(child) + s * error}) for s in (-1, 1))
                total = _sum(total, np.maximum(*(deviation(end, middle) for end in ends)))
        return total

    def _call_error(self, node: Call) -> Any:
        primitive, result = node.primitive, self.value(node)
        values = [self.value(argument) for argument in node.arguments]
        errors = [self.error(argument) for argument in node.arguments]
        exact = all(error is None for error in errors)
        if primitive is p.WHERE:
            if exact:
                return None
            doubt, first, second = map(self._or_zero, node.arguments)
            chosen = np.where(values[0], first, second)
            if errors[0] is None:
                return chosen
            return np.where(doubt, deviation(*values[1:]) + np.maximum(first, second), chosen)
        if node.dtype != "float32":
            if exact or not primitive.predicate or node.arguments[0].dtype == "bool":
                return _unknown(_sum(*errors))
            both = _sum(*errors)
            if node.arguments[0] is node.arguments[1]:
                return np.isinf(both).astype(float)
            return ((deviation(*values) <= both) & (both > 0)).astype(float)

        size = _size(result)
        if primitive in (p.ADD, p.SUB, p.MUL):
            own = ULP * size + np.minimum(size, TINY)
            if exact:
                return np.where((result == result.astype(np.float32)) & (size > TINY), 0, own)
            if primitive is not p.MUL:
                return _sum(own, *errors)
            if not np.isfinite(result).all():
                return _sum(own, self._carried(node))
            left, right = map(self._or_zero, node.arguments)
            return own + left * (np.abs(values[1]) + right) + right * np.abs(values[0])
        if primitive in _SLOPES:
            carried = None if exact else errors[0] * _SLOPES[primitive]
        else:
            carried = self._carried(node)
        if primitive in _EXACT:
            return carried
        if primitive is p.DIV and errors[1] is not None:
            carried = np.where(np.abs(values[1]) < errors[1], np.inf, _sum(carried))
        if primitive not in _ULPS:  # a template's inner steps are unknown, and may cancel
            return _sum(carried, _CUSTOM_ULPS * ULP * (1 + size + sum(map(_size, values))))
        # An inline exp first scales its argument, and the rounding of that grows with it.
        ulps = _ULPS[primitive] + (np.minimum(_size(values[0]), 128) if primitive is p.EXP else 0)
        return _sum(
            carried, ulps * ULP * size + TINY * (result != 0 if primitive is not p.EXP else 1)
        )

    def _sum_error(self, node: Reduce) -> Any:
        body = node.body
        if node.dtype != "float32":
            return (
                None if self.error(body) is None else self._total(node, _unknown(self.error(body)))
            )
        # Roundings add up like a random walk, but all one way where the terms are alike.
        share = (4 + math.sqrt(node.length)) * ULP
        drift = node.length / 4 * ULP * _size(self.value(node))
        if isinstance(body, Call) and body.primitive is p.MUL:
            left, right = (_size(self.value(factor)) for factor in body.arguments)
            left_error, right_error = map(self._or_zero, body.arguments)
            error = self.sum_of_products(node, share * left + left_error, right)
            if right_error.ndim:
                error = error + self.sum_of_products(node, left + left_error, right_error)
        else:
            error = self._total(node, share * _size(self.value(body)) + self._or_zero(body))
        may_overflow = error > share * float(np.finfo(np.float32).max)
        return np.where(may_overflow, np.inf, error + drift + (error > 0) * node.length * TINY)

    def _extreme_error(self, node: Reduce) -> Any:
        body = node.body
        if isinstance(body, Call) and body.primitive is p.WHERE and node.dtype == "int64":
            # An argmax always has a winner, so a lone contender is certain.
            wins = body.arguments[0]
            contenders = self._total(node, self.value(wins) | (self._or_zero(wins) > 0))
            return None if self.error(wins) is None else _unknown(contenders - 1)
        return self._carried(node)

    def _total(self, node: Reduce, terms: Any) -> np.ndarray:
        terms = np.broadcast_to(terms, self._shape({*node.free, *node.variables}))
        return terms.sum(tuple(map(self.variables.index, node.variables)), keepdims=True)


def _size(values: Any) -> np.ndarray:
    """Magnitudes. A NaN or an infinity is not rounded, so it has none."""
    size = np.abs(values)
    return size if np.isfinite(size.max()) else np.where(np.isfinite(size), size, 0)


def _sum(*errors: Any) -> Any:
    given = [error for error in errors if error is not None]
    return sum(given[1:], given[0]) if given else None


def _unknown(error: Any) -> Any:
    return None if error is None else np.where(error > 0, np.inf, 0.0)
