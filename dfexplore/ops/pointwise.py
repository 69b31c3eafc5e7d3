"""Turns a formula over scalars into an operator over tensors, with NumPy's broadcasting."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from dfexplore import dtypes
from dfexplore.formula.expr import Const, Expr
from dfexplore.formula.index import Index
from dfexplore.formula.tensor import Tensor, axes_of, define
from dfexplore.ops.checks import broadcast, common_dtype, literal
from dfexplore.sketch.operator import Definition, Kind, operator


def elements(operands: Sequence[Tensor | float], dtype: str, *position: Index) -> list[Expr]:
    """Each operand's value at a position."""
    return [x.at(*position) if isinstance(x, Tensor) else literal(x, dtype) for x in operands]


def pointwise_on(
    allowed: Sequence[str], category: str
) -> Callable[[Callable[..., Expr]], Definition]:
    """A decorator for formulas. Parameters with a default are attributes; the rest, operands."""

    def register(formula: Callable[..., Expr]) -> Definition:
        parameters = list(inspect.signature(formula, eval_str=True).parameters.values())
        names = [p.name for p in parameters if p.default is p.empty]

        @functools.wraps(formula)
        def build(**arguments: Any) -> Tensor:
            operands = [arguments.pop(name) for name in names]
            dtype = common_dtype(*operands, allowed=allowed)
            shape = broadcast(*(x.shape for x in operands if isinstance(x, Tensor)))
            values = elements(operands, dtype, *axes_of(shape))
            body = formula(**dict(zip(names, values, strict=True)), **arguments)
            body = body if isinstance(body, Expr) else Const(body, dtype)
            return define(shape, "bool" if body.dtype == "bool" else dtype, lambda *_: body)

        def annotation(p: inspect.Parameter) -> Any:
            if p.name in names:
                return Tensor if len(names) == 1 else Tensor | float
            if p.annotation is not p.empty:
                return p.annotation
            return float if type(p.default) is int else type(p.default)

        typed = [p.replace(annotation=annotation(p)) for p in parameters]
        build.__signature__ = inspect.Signature(typed, return_annotation=Tensor)  # type: ignore[attr-defined]
        return operator(Kind.SIMPLE, category)(build)

    return register


arithmetic = pointwise_on(dtypes.NUMBERS, "arithmetic")
function = pointwise_on(dtypes.FLOATS, "function")
activation = pointwise_on(dtypes.FLOATS, "activation")
comparison = pointwise_on(dtypes.NUMBERS, "logic")
equality = pointwise_on(dtypes.ALL, "logic")
logic = pointwise_on(("bool",), "logic")
