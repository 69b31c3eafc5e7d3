"""Records what a Python function computes, as text that can be saved and read back safely."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from dfexplore import formula
from dfexplore.custom.text import Term, write
from dfexplore.errors import Error
from dfexplore.formula import primitives as p
from dfexplore.formula.expr import Call, Const, Expr, call, walk

_OPERATORS = {
    p.ADD: "add", p.SUB: "sub", p.MUL: "mul", p.DIV: "truediv", p.POW: "pow", p.AND: "and_",
    p.OR: "or_", p.NEG: "neg", p.NOT: "invert", p.LESS: "lt", p.LESS_EQUAL: "le",
    p.GREATER: "gt", p.GREATER_EQUAL: "ge", p.ABS: "abs",
}  # fmt: skip
_UFUNCS = {
    np.add: "add", np.subtract: "sub", np.multiply: "mul", np.divide: "truediv", np.power: "pow",
    np.negative: "neg", np.less: "lt", np.less_equal: "le", np.greater: "gt",
    np.greater_equal: "ge",
}  # fmt: skip


def _exactly(count: int, function: Callable[..., Any]) -> Callable[..., Any]:
    """Keeps a further argument from being taken as NumPy's `out`, or from being ignored."""

    def checked(*arguments: Any) -> Any:
        if len(arguments) != count:
            raise TypeError
        return function(*arguments)

    return checked


def _formula_functions() -> dict[str, Callable[..., Any]]:
    found: dict[str, Callable[..., Any]] = {"abs": abs}
    for name in formula.__all__:
        if isinstance(function := getattr(formula, name), partial):
            count = sum(f"{{{n}}}" in function.args[0].opencl for n in range(3))
            found[name] = _exactly(count, function)
    return found | {"eq": found["equal"], "ne": found["not_equal"]}


FORMULA_FUNCTIONS = _formula_functions()
NUMPY_FUNCTIONS = {"where": _exactly(3, np.where), "clip": _exactly(3, np.clip)} | {
    value.__name__: _exactly(value.nin, value)
    for value in vars(np).values()
    if isinstance(value, np.ufunc) and value.nout == 1 and value.signature is None
}


class _Symbol(Expr):
    """Stands for an argument while a formula is traced."""

    def __init__(self, name: str) -> None:
        self._derive("float32", ())
        self.name = name

    def __eq__(self, other: Any) -> Any:
        return call(p.EQUAL, self, other)

    def __ne__(self, other: Any) -> Any:
        return call(p.NOT_EQUAL, self, other)

    __hash__ = Expr.__hash__


def trace_formula(function: Callable[..., Any], names: Sequence[str]) -> str:
    """The text of a function that is written with `dfx.formula`."""
    try:
        result = function(*map(_Symbol, names))
    except (TypeError, AttributeError) as error:
        raise Error(
            f"{error}. A formula takes its functions from dfx.formula, as in formula.exp(x), "
            "and not from math, NumPy or ops"
        ) from error
    if not isinstance(result, Expr) or isinstance(result, Const):
        raise Error(f"a formula must return a value computed from its arguments, not {result!r}")
    terms: dict[Expr, Term | float] = {}
    for node in walk(result):
        if isinstance(node, _Symbol):
            terms[node] = Term(node.name)
        elif isinstance(node, Const) and isinstance(node.value, Real):
            terms[node] = float(node.value)
        elif isinstance(node, Call):
            _check_types(node)
            name = _OPERATORS.get(node.primitive, f"formula.{node.primitive.name}")
            terms[node] = Term(name, tuple(terms[argument] for argument in node.arguments))
        else:
            raise Error("a formula can use only its arguments, numbers and dfx.formula's functions")
    return write([term for term in terms.values() if isinstance(term, Term)], names)


def _check_types(node: Call) -> None:
    conditions = {p.WHERE: 1, p.AND: 2, p.OR: 2, p.NOT: 1}.get(node.primitive, 0)
    for place, argument in enumerate(node.arguments):
        if place < conditions and (argument.dtype != "bool" or isinstance(argument, Const)):
            raise Error(
                f"`{node.primitive.name}` needs a condition such as x < 0; "
                "write a == b as formula.equal(a, b)"
            )
        if place >= conditions and argument.dtype == "bool":
            raise Error("a condition is not a number; use formula.where(condition, 1, 0)")


class _Recorder(np.lib.mixins.NDArrayOperatorsMixin):
    """Stands for an array, and notes each NumPy function that is applied to it."""

    def __init__(self, terms: list[Term], name: str, arguments: Sequence[Any] = ()) -> None:
        self.terms = terms
        self.term: Term = Term(
            name, tuple(a.term if isinstance(a, _Recorder) else float(a) for a in arguments)
        )
        terms.append(self.term)

    def __array_ufunc__(self, ufunc: Any, method: str, *arguments: Any, **options: Any) -> Any:
        if method != "__call__":
            return NotImplemented
        return self.__array_function__(ufunc, (), arguments, options)

    def __array_function__(self, function: Any, _: Any, arguments: Any, options: Any) -> Any:
        name = function.__name__
        if options or name not in NUMPY_FUNCTIONS or function is not getattr(np, name):
            return NotImplemented
        return _Recorder(self.terms, _UFUNCS.get(function, f"np.{name}"), arguments)

    def __bool__(self) -> bool:
        raise TypeError

    def __array__(self, *_: Any, **__: Any) -> Any:
        raise TypeError


def trace_numpy(function: Callable[..., Any], names: Sequence[str]) -> str | None:
    """The text of a function of arrays, or None if it does more than apply NumPy's ufuncs."""
    terms: list[Term] = []
    try:
        result = function(*(_Recorder(terms, name) for name in names))
    except Exception:  # the user's function may fail in any way on what is not an array
        return None
    if not isinstance(result, _Recorder):
        return None
    return write(terms[: terms.index(result.term) + 1], names)
