"""Arithmetic as text: lines of `name = expression`, then a last expression.

The text is a small part of Python. It is interpreted here, never executed, and can call only
the functions of a vocabulary, so it is safe to take from a file.
"""

from __future__ import annotations

import ast
import math
import operator
import reprlib
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from dfexplore import limits
from dfexplore.errors import Error, unknown

_OPERATORS: dict[type, str] = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.Pow: "pow",
    ast.BitAnd: "and_", ast.BitOr: "or_", ast.USub: "neg", ast.Invert: "invert", ast.Lt: "lt",
    ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge", ast.Eq: "eq", ast.NotEq: "ne",
}  # fmt: skip
_SYNTAX = {name: syntax for syntax, name in _OPERATORS.items()}
_CONSTANTS = {"inf": math.inf, "nan": math.nan, "pi": math.pi}
_LONGEST_LINE = 12  # functions


@dataclass(frozen=True, eq=False, repr=False)
class Term:
    """A variable, or a function of terms and numbers. `a + b` is the function "add"."""

    name: str
    arguments: tuple[Term | float, ...] = ()


def write(terms: list[Term], variables: Iterable[str]) -> str:
    """The text of the last term. `terms` lists each term after its arguments."""
    uses = Counter(argument for term in terms for argument in term.arguments)
    taken, lines = set(variables), list[str]()
    written: dict[Term, tuple[ast.expr, int]] = {}
    for term in terms:
        parts = [written[a] if isinstance(a, Term) else (_number(a), 0) for a in term.arguments]
        node = _syntax(term.name, [part for part, _ in parts])
        size = bool(parts) + sum(size for _, size in parts)
        if parts and term is not terms[-1] and (uses[term] > 1 or size >= _LONGEST_LINE):
            name = f"t{len(lines) + 1}"
            while name in taken:
                name += "_"
            lines.append(f"{name} = {ast.unparse(node)}")
            node, size = ast.Name(name), 0
        written[term] = node, size
    return "\n".join([*lines, ast.unparse(written[terms[-1]][0])])


def _number(value: float) -> ast.expr:
    size: ast.expr = ast.Constant(abs(value))
    if not math.isfinite(value):
        size = ast.Name(f"np.{abs(value)}")
    return ast.UnaryOp(ast.USub(), size) if math.copysign(1, value) < 0 else size


def _syntax(name: str, arguments: list[ast.expr]) -> ast.expr:
    if name not in _SYNTAX or not arguments:
        return ast.Call(ast.Name(name), arguments, []) if arguments else ast.Name(name)
    symbol = _SYNTAX[name]()
    if isinstance(symbol, ast.cmpop):
        return ast.Compare(arguments[0], [symbol], arguments[1:])
    if isinstance(symbol, ast.unaryop):
        return ast.UnaryOp(symbol, arguments[0])
    return ast.BinOp(arguments[0], symbol, arguments[1])


class Interpreter:
    """Evaluates one text.

    `functions` may replace an operator's meaning too, under its name in the `operator` module.
    `number` turns each number in the text into a value.
    """

    def __init__(
        self, text: str, functions: Mapping[str, Callable[..., Any]], number: Callable[[float], Any]
    ) -> None:
        self.functions, self.number = functions, number
        if len(text) > 50 * limits.MAX_FORMULA_STEPS:
            raise Error("the formula is too long")
        try:
            with warnings.catch_warnings(action="ignore"):
                self.tree = ast.parse(text.strip())
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            raise Error(f"the formula cannot be read ({getattr(error, 'msg', error)})") from None
        steps = (ast.Call, ast.BinOp, ast.UnaryOp, ast.Compare)
        if sum(isinstance(node, steps) for node in ast.walk(self.tree)) > limits.MAX_FORMULA_STEPS:
            raise Error(f"the formula has more than {limits.MAX_FORMULA_STEPS:,} steps")

    @property
    def variables(self) -> list[str]:
        """The names that the text reads but does not set, in order of appearance."""
        nodes = list(ast.walk(self.tree))
        callees = {node.func for node in nodes if isinstance(node, ast.Call)}
        callees |= {node.value for node in nodes if isinstance(node, ast.Attribute)}
        names = [node for node in nodes if isinstance(node, ast.Name) and node not in callees]
        names.sort(key=lambda node: (node.lineno, node.col_offset))
        set_here = {node.id for node in names if isinstance(node.ctx, ast.Store)}
        return [
            n for n in dict.fromkeys(node.id for node in names) if n not in {*set_here, *_CONSTANTS}
        ]

    def __call__(self, values: Mapping[str, Any]) -> Any:
        known = dict(values)
        try:
            for statement in self.tree.body:
                match statement:
                    case ast.Assign([ast.Name(name)], value):
                        known[name] = self._value(value, known)
                    case ast.Expr(value) | ast.Return(ast.expr() as value) if (
                        statement is self.tree.body[-1]
                    ):
                        return self._value(value, known)
                    case _:
                        raise _refusal(statement)
        except RecursionError:
            raise Error("the formula is nested too deeply; split it into lines") from None
        raise Error("the formula must end with an expression, as in x * tanh(x)")

    def _value(self, node: ast.expr, known: Mapping[str, Any]) -> Any:
        match node:
            case ast.Constant(int() | float() as value):
                return self.number(_float(value))
            case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as value)):
                return self.number(-_float(value))
            case ast.Name(name) if name in known:
                return known[name]
            case ast.Name(name) | ast.Attribute(ast.Name("np" | "math"), name):
                if name not in _CONSTANTS:
                    raise unknown("variable", name, known)
                return self.number(_CONSTANTS[name])
            case ast.BinOp(left, symbol, right) if type(symbol) in _OPERATORS:
                name, arguments = _OPERATORS[type(symbol)], [left, right]
            case ast.Compare(left, [comparison], [right]) if type(comparison) in _OPERATORS:
                name, arguments = _OPERATORS[type(comparison)], [left, right]
            case ast.UnaryOp(sign, operand) if type(sign) in _OPERATORS:
                name, arguments = _OPERATORS[type(sign)], [operand]
            case ast.Call(
                ast.Name(name) | ast.Attribute(ast.Name("np" | "formula"), name), arguments, []
            ):
                if name not in self.functions:
                    raise unknown("function", name, self.functions)
            case _:
                raise _refusal(node)
        function = self.functions.get(name) or getattr(operator, name)
        values = [self._value(argument, known) for argument in arguments]
        try:
            return function(*values)
        except (TypeError, ValueError):
            raise Error(f"{name} cannot take the arguments in {_shown(node)}") from None


def _float(value: float) -> float:
    return float(value) if abs(value) < 2**1023 else math.inf


def _shown(node: ast.AST) -> str:
    return reprlib.repr(ast.unparse(node))


def _refusal(node: ast.AST) -> Error:
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitXor):
        return Error("write a power as x ** 2, not with ^")
    return Error(f"a formula holds numbers, arithmetic and functions, but not {_shown(node)}")
