"""The vocabulary of formulas: `exp(x)`, `where(x < 0, 0, x)`, `total(...)`."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from dfexplore.formula import primitives as p
from dfexplore.formula.expr import (
    Bound,
    Const,
    Expr,
    Guard,
    Lookup,
    Loop,
    Reduce,
    call,
)
from dfexplore.formula.index import Index, Var, counter

exp = partial(call, p.EXP)
expm1 = partial(call, p.EXPM1)
log = partial(call, p.LOG)
log1p = partial(call, p.LOG1P)
sqrt = partial(call, p.SQRT)
sin = partial(call, p.SIN)
cos = partial(call, p.COS)
tanh = partial(call, p.TANH)
erf = partial(call, p.ERF)
floor = partial(call, p.FLOOR)
ceil = partial(call, p.CEIL)
maximum = partial(call, p.MAXIMUM)
minimum = partial(call, p.MINIMUM)
equal = partial(call, p.EQUAL)
not_equal = partial(call, p.NOT_EQUAL)
where = partial(call, p.WHERE)

_serial = itertools.count()


def _unique(name: str) -> str:
    """Bound variables stay distinct when one formula is substituted into another."""
    return f"{name}@{next(_serial):012}"


def reduce(
    combine: p.Primitive, extents: Mapping[str, int], body: Callable[..., Expr], loop: Loop
) -> Expr:
    """Combines `body(*counters)` over one named counter per extent."""
    counters = [counter(_unique(name), extent) for name, extent in extents.items()]
    variables = tuple(c for c in counters if isinstance(c, Var))
    reduction = Reduce(combine, variables, body(*counters), loop)
    if 0 in extents.values():
        return reduction.identity
    return reduction if variables else reduction.body


total = partial(reduce, p.ADD)
largest = partial(reduce, p.MAXIMUM)
smallest = partial(reduce, p.MINIMUM)


def guard(bounds: Sequence[Bound], inside: Expr, outside: Expr | float) -> Expr:
    """`inside` where every bound holds, else `outside`."""
    other = outside if isinstance(outside, Expr) else Const(outside, inside.dtype)
    if any(bound.never for bound in bounds):
        return other
    needed = tuple(bound for bound in bounds if not bound.always)
    return Guard(needed, inside, other) if needed else inside


def lookup(choice: Expr, extent: int, body: Callable[[Index], Expr]) -> Expr:
    """`body(index)`, where the integer `choice` picks an index below `extent`."""
    variable = Var(_unique("chosen"), extent)
    return Lookup(variable, choice, body(variable))
