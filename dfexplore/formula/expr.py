"""The expression that gives one element of a tensor. Nodes are immutable and may be shared."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import TYPE_CHECKING, NamedTuple

from dfexplore import dtypes
from dfexplore.errors import Error
from dfexplore.formula import primitives as p
from dfexplore.formula.index import Index, Position, Var, flatten

if TYPE_CHECKING:
    from dfexplore.formula.tensor import Tensor


def _binary(primitive: p.Primitive, swap: bool = False) -> Callable[[Expr, Value], Expr]:
    return lambda a, b: call(primitive, b, a) if swap else call(primitive, a, b)


@dataclass(eq=False, repr=False)
class Expr:
    """A scalar value. Arithmetic and comparisons on it build larger expressions."""

    dtype: str = field(init=False)
    """A compute type: float32, int32, uint32, int64 or bool."""
    free: frozenset[Var] = field(init=False)
    """The index variables that the value depends on."""
    children: tuple[Expr, ...] = field(init=False)

    def _derive(self, dtype: str, children: Sequence[Expr], indices: Sequence[Index] = ()) -> None:
        self.dtype, self.children = dtypes.compute_type(dtype), tuple(children)
        self.free = frozenset().union(*(c.free for c in children), *(i.free for i in indices))

    __add__, __radd__ = _binary(p.ADD), _binary(p.ADD, swap=True)
    __sub__, __rsub__ = _binary(p.SUB), _binary(p.SUB, swap=True)
    __mul__, __rmul__ = _binary(p.MUL), _binary(p.MUL, swap=True)
    __truediv__, __rtruediv__ = _binary(p.DIV), _binary(p.DIV, swap=True)
    __lt__, __le__ = _binary(p.LESS), _binary(p.LESS_EQUAL)
    __gt__, __ge__ = _binary(p.GREATER), _binary(p.GREATER_EQUAL)
    __and__, __or__ = _binary(p.AND), _binary(p.OR)
    __rpow__ = _binary(p.POW, swap=True)

    def __neg__(self) -> Expr:
        return call(p.NEG, self)

    def __invert__(self) -> Expr:
        return call(p.NOT, self)

    def __abs__(self) -> Expr:
        return call(p.ABS, self)

    def __pow__(self, exponent: Value) -> Expr:
        power = exponent.value if isinstance(exponent, Const) else exponent
        if not isinstance(power, Expr) and power in (1, 2, 3, 4):
            return math.prod([self] * (int(power) - 1), start=self)
        if self.dtype != "float32":
            raise Error("an integer can be raised only to the number 1, 2, 3 or 4; cast it first")
        return call(p.POW, self, exponent)

    def __bool__(self) -> bool:
        raise Error("a formula cannot branch with `if`, `min` or `max`; use formula.where()")


Value = Expr | float
"""An expression, or a Python number that takes the type of its neighbour."""


@dataclass(eq=False, repr=False)
class Const(Expr):
    value: float
    type: str

    def __post_init__(self) -> None:
        self._derive(self.type, ())


@dataclass(eq=False, repr=False)
class Read(Expr):
    """An element of a tensor."""

    tensor: Tensor
    position: Position

    def __post_init__(self) -> None:
        self._derive(self.tensor.dtype, (), self.position)

    @property
    def offset(self) -> Index:
        return flatten(self.position, self.tensor.shape)


@dataclass(eq=False, repr=False)
class Call(Expr):
    primitive: p.Primitive
    arguments: tuple[Expr, ...]

    def __post_init__(self) -> None:
        dtype = "bool" if self.primitive.predicate else self.arguments[-1].dtype
        self._derive(dtype, self.arguments)


@dataclass(eq=False, repr=False)
class Convert(Expr):
    """A value rounded, saturated or wrapped into what the dtype `to` can hold."""

    operand: Expr
    to: str
    saturate: bool = False

    def __post_init__(self) -> None:
        self._derive(self.to, [self.operand])


@dataclass(eq=False, repr=False)
class IndexValue(Expr):
    """An index used as a number."""

    index: Index
    type: str

    def __post_init__(self) -> None:
        self._derive(self.type, (), [self.index])


class Bound(NamedTuple):
    """The condition `start <= index < stop`."""

    subject: Index
    start: int
    stop: int

    @property
    def always(self) -> bool:
        return self.start <= self.subject.low and self.subject.high < self.stop

    @property
    def never(self) -> bool:
        return max(self.start, self.subject.low) > min(self.stop - 1, self.subject.high)


@dataclass(eq=False, repr=False)
class Guard(Expr):
    """`inside` where all bounds hold, else `outside`. Only the chosen side is evaluated."""

    bounds: tuple[Bound, ...]
    inside: Expr
    outside: Expr

    def __post_init__(self) -> None:
        subjects = [bound.subject for bound in self.bounds]
        self._derive(self.inside.dtype, [self.inside, self.outside], subjects)


class Loop(Enum):
    """What kind of loop a reduction asks for."""

    WINDOW = "window"
    """A few taps, cheap enough to run inside any other loop."""
    ROW = "row"
    """A whole row, which a kernel is built around."""
    CONTRACTION = "contraction"
    """A sum of products of two reads, which a kernel is tiled around."""


@dataclass(eq=False, repr=False)
class Reduce(Expr):
    """`body` combined over every value of `variables`, by ADD, MAXIMUM or MINIMUM."""

    combine: p.Primitive
    variables: tuple[Var, ...]
    body: Expr
    loop: Loop

    def __post_init__(self) -> None:
        self._derive(self.body.dtype, [self.body])
        self.free = self.free.difference(self.variables)

    @property
    def extents(self) -> tuple[int, ...]:
        return tuple(var.extent for var in self.variables)

    @property
    def length(self) -> int:
        return math.prod(self.extents)

    @property
    def identity(self) -> Const:
        low, high = dtypes.value_range(self.dtype)
        return Const({p.ADD: 0, p.MAXIMUM: low, p.MINIMUM: high}[self.combine], self.dtype)


@dataclass(eq=False, repr=False)
class Lookup(Expr):
    """`body` with `variable` set from data. Negative values count from the end."""

    variable: Var
    choice: Expr
    body: Expr

    def __post_init__(self) -> None:
        self._derive(self.body.dtype, [self.choice, self.body])
        self.free = self.choice.free | (self.body.free - {self.variable})


@dataclass(eq=False, repr=False)
class Computed(Expr):
    """An element of a tensor that a fused kernel computes in place of reading it."""

    tensor: Tensor
    position: Position
    body: Expr

    def __post_init__(self) -> None:
        self._derive(self.tensor.dtype, [self.body])


def call(primitive: p.Primitive, *arguments: Value) -> Expr:
    """Applies a primitive. Python numbers take the type of the expressions beside them."""
    values = arguments[1:] if primitive is p.WHERE else arguments
    types = {value.dtype for value in values if isinstance(value, Expr)} or {"float32"}
    if len(types) > 1:
        raise Error(f"{primitive.name} mixes {' and '.join(sorted(types))}; cast one of them")
    dtype = types.pop()
    return Call(primitive, tuple(a if isinstance(a, Expr) else Const(a, dtype) for a in arguments))


def bare(node: Expr) -> Expr:
    """An expression without the names around it."""
    while isinstance(node, Computed):
        node = node.body
    return node


def constant_read(operand: Expr) -> Read | None:
    """The operand's read, if it is nothing but a view of a constant."""
    read = bare(operand)
    return read if isinstance(read, Read) and read.tensor.data is not None else None


def walk(*roots: Expr, enter: Callable[[Expr], bool] = lambda _: True) -> Iterator[Expr]:
    """Every node once, children first. `enter` says which nodes' children to visit."""
    seen: set[Expr] = set()
    stack = [(root, False) for root in reversed(roots)]
    while stack:
        node, finished = stack.pop()
        if finished:
            yield node
        elif node not in seen:
            seen.add(node)
            stack.append((node, True))
            if node.children and enter(node):
                stack.extend((child, False) for child in reversed(node.children))
