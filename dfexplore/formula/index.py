"""Integer index arithmetic that simplifies itself from the ranges of its variables.

An index is a sum of atoms times coefficients, plus a constant. Views only rewrite
indices, so the quality of this simplification decides which loads can be vectors.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np


class Index:
    """An integer expression with known bounds, `low <= value <= high`."""

    __slots__ = ("constant", "free", "high", "key", "low", "terms")
    terms: tuple[tuple[Atom, int], ...]
    constant: int
    low: int
    high: int
    free: frozenset[Var]
    key: str

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Index) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __repr__(self) -> str:
        return self.key

    def __add__(self, other: Index | int) -> Index:
        if isinstance(other, int):
            return linear(dict(self.terms), self.constant + other) if other else self
        return weighted_sum([(self, 1), (other, 1)])

    __radd__ = __add__

    def __mul__(self, factor: int) -> Index:
        return self if factor == 1 else weighted_sum([(self, factor)])

    __rmul__ = __mul__

    def __neg__(self) -> Index:
        return self * -1

    def __sub__(self, other: Index | int) -> Index:
        return self + -other

    def __rsub__(self, other: int) -> Index:
        return -self + other

    def __floordiv__(self, divisor: int) -> Index:
        return _divide(self, divisor)

    def __mod__(self, divisor: int) -> Index:
        return _remainder(self, divisor)

    def __abs__(self) -> Index:
        return self.clamp(low=0) * 2 - self

    def clamp(self, low: int | None = None, high: int | None = None) -> Index:
        """This index, held within `low` and `high` (both included)."""
        least = self.low if low is None else max(low, self.low)
        most = self.high if high is None else min(high, self.high)
        if (least, most) == (self.low, self.high):
            return self
        if least >= most:
            return as_index(min(least, high) if high is not None else least)
        # Pulling out a common factor keeps alignment visible: min(8j, 24) is 8 min(j, 3).
        factor = math.gcd(self.alignment, least, most)
        if factor > 1:
            return Clamp(self // factor, least // factor, most // factor) * factor
        return Clamp(self, least, most)

    @property
    def alignment(self) -> int:
        """The largest number known to divide every value; 0 for the constant 0."""
        return math.gcd(self.constant, *(factor for _, factor in self.terms))

    def stride(self, var: Var) -> int | None:
        """How far this index moves per step of `var`; None if that varies."""
        step = 0
        for atom, factor in self.terms:
            if atom == var:
                step = factor
            elif var in atom.free:
                return None
        return step

    def substitute(self, values: Mapping[Var, Index]) -> Index:
        """This index with variables replaced, all at once."""
        if self.free.isdisjoint(values):
            return self
        parts = [(atom.substitute(values), factor) for atom, factor in self.terms]
        return _recombine(weighted_sum(parts, self.constant))

    def evaluate(self, values: Mapping[Var, Any]) -> Any:
        """The value for integers, or for integer arrays that broadcast together."""
        return sum((atom.evaluate(values) * factor for atom, factor in self.terms), self.constant)


class Atom(Index):
    """An index that is not a sum."""

    __slots__ = ()

    def __init__(self, key: str, low: int, high: int, free: frozenset[Var]) -> None:
        self.key, self.low, self.high, self.free = key, low, high, free
        self.terms, self.constant = ((self, 1),), 0


class Var(Atom):
    """A counter from 0 to `extent - 1`. Text after "@" in its name only makes it unique."""

    __slots__ = ("extent", "name")

    def __init__(self, name: str, extent: int) -> None:
        super().__init__(f"{name}<{extent}", 0, extent - 1, frozenset())
        self.name, self.extent = name.partition("@")[0], extent
        self.free = frozenset([self])

    def substitute(self, values: Mapping[Var, Index]) -> Index:
        return values.get(self, self)

    def evaluate(self, values: Mapping[Var, Any]) -> Any:
        return values[self]


class Quotient(Atom):
    """`operand // divisor`. The operand is never negative, so C's `/` agrees."""

    __slots__ = ("divisor", "operand")

    def __init__(self, operand: Index, divisor: int) -> None:
        low, high = operand.low // divisor, operand.high // divisor
        super().__init__(f"({operand.key})/{divisor}", low, high, operand.free)
        self.operand, self.divisor = operand, divisor

    def substitute(self, values: Mapping[Var, Index]) -> Index:
        return self.operand.substitute(values) // self.divisor

    def evaluate(self, values: Mapping[Var, Any]) -> Any:
        return self.operand.evaluate(values) // self.divisor


class Remainder(Atom):
    """`operand % divisor`. The operand is never negative, so C's `%` agrees."""

    __slots__ = ("divisor", "operand")

    def __init__(self, operand: Index, divisor: int) -> None:
        super().__init__(f"({operand.key})%{divisor}", 0, divisor - 1, operand.free)
        self.operand, self.divisor = operand, divisor

    def substitute(self, values: Mapping[Var, Index]) -> Index:
        return self.operand.substitute(values) % self.divisor

    def evaluate(self, values: Mapping[Var, Any]) -> Any:
        return self.operand.evaluate(values) % self.divisor


class Clamp(Atom):
    """`operand`, held between this atom's own bounds."""

    __slots__ = ("operand",)

    def __init__(self, operand: Index, low: int, high: int) -> None:
        super().__init__(f"[{operand.key},{low},{high}]", low, high, operand.free)
        self.operand = operand

    def substitute(self, values: Mapping[Var, Index]) -> Index:
        return self.operand.substitute(values).clamp(self.low, self.high)

    def evaluate(self, values: Mapping[Var, Any]) -> Any:
        return np.clip(self.operand.evaluate(values), self.low, self.high)


Position = tuple[Index, ...]
"""One index per axis of a tensor."""


def linear(factors: Mapping[Atom, int], constant: int = 0) -> Index:
    """The sum of atoms times their factors, plus a constant."""
    terms = [term for term in factors.items() if term[1]]
    if len(terms) == 1 and terms[0][1] == 1 and not constant:
        return terms[0][0]
    terms.sort(key=lambda term: (-abs(term[1]), term[0].key))
    index = Index()
    low = high = constant
    free: frozenset[Var] = frozenset()
    key = ""
    for atom, factor in terms:
        low += factor * (atom.low if factor > 0 else atom.high)
        high += factor * (atom.high if factor > 0 else atom.low)
        free |= atom.free
        key += f"{factor}*{atom.key}+"
    index.terms, index.constant, index.key = tuple(terms), constant, f"{key}{constant}"
    index.low, index.high, index.free = low, high, free
    return index


def weighted_sum(parts: Sequence[tuple[Index, int]], constant: int = 0) -> Index:
    """The sum of indices times their weights, plus a constant."""
    factors: dict[Atom, int] = {}
    for index, weight in parts:
        constant += index.constant * weight
        for atom, factor in index.terms:
            factors[atom] = factors.get(atom, 0) + factor * weight
    return linear(factors, constant)


def as_index(value: Index | int) -> Index:
    """An index for an index or a plain integer."""
    return value if isinstance(value, Index) else linear({}, int(value))


ZERO = as_index(0)


def counter(name: str, extent: int) -> Index:
    """A variable from 0 to `extent - 1`, or 0 where there is no other value to take."""
    return Var(name, extent) if extent > 1 else ZERO


def bind(counters: Sequence[Index], values: Sequence[Index]) -> dict[Var, Index]:
    """The substitution of `values` for `counters`, leaving out those that are constant."""
    return {c: value for c, value in zip(counters, values, strict=True) if isinstance(c, Var)}


def strides(shape: Sequence[int]) -> tuple[int, ...]:
    """Row-major strides, in elements."""
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


@lru_cache(maxsize=1 << 14)
def flatten(position: Position, shape: tuple[int, ...]) -> Index:
    """The row-major offset of a position."""
    return _recombine(weighted_sum(list(zip(position, strides(shape), strict=True))))


def step_number(counters: Mapping[Var, Index]) -> Index:
    """Which turn of nested loops it is, from a value for each loop, the outermost first."""
    return flatten(tuple(counters.values()), tuple(var.extent for var in counters))


def unflatten(offset: Index, shape: Sequence[int]) -> Position:
    """The position at a row-major offset, which must lie inside the shape."""
    size = math.prod(shape)
    return tuple(
        digit(offset, step, extent, size)
        for step, extent in zip(strides(shape), shape, strict=True)
    )


def digit(offset: Index, step: int, extent: int, size: int) -> Index:
    """The counter with this step and extent, in an offset that is below `size`."""
    if extent == 1:
        return ZERO
    return offset // step if step * extent == size else offset // step % extent


def _split(index: Index, divisor: int) -> tuple[Index, Index]:
    """`whole` and `rest` with `index == whole * divisor + rest` and `0 <= rest.low < divisor`."""
    rest = linear({a: f for a, f in index.terms if f % divisor}, index.constant)
    periods = rest.low // divisor
    whole = linear({a: f // divisor for a, f in index.terms if f % divisor == 0}, periods)
    return whole, rest - periods * divisor


def _factor_out(index: Index, divisor: int) -> tuple[int, Index, Index] | None:
    """A factor of `divisor` with `index == high * factor + low` and `0 <= low < factor`."""
    factor = divisor
    for _, coefficient in index.terms:
        factor = math.gcd(factor, coefficient)
        if factor == 1:
            break
        high, low = _split(index, factor)
        if low.high < factor:
            return factor, high, low
    return None


@lru_cache(maxsize=1 << 14)
def _divide(index: Index, divisor: int) -> Index:
    if divisor == 1:
        return index
    whole, rest = _split(index, divisor)
    if rest.high < divisor:
        return whole
    if found := _factor_out(rest, divisor):
        return whole + found[1] // (divisor // found[0])
    for atom, factor in rest.terms:
        if isinstance(atom, Quotient) and factor == 1:  # (a + x / d) / n is (a d + x) / (d n)
            scaled = (rest - atom) * atom.divisor + atom.operand
            return whole + scaled // (atom.divisor * divisor)
    if isinstance(rest, Remainder) and rest.divisor % divisor == 0:
        return whole + rest.operand // divisor % (rest.divisor // divisor)
    return whole + Quotient(rest, divisor)


@lru_cache(maxsize=1 << 14)
def _remainder(index: Index, divisor: int) -> Index:
    _, rest = _split(index, divisor)
    if rest.high < divisor:
        return rest
    if found := _factor_out(rest, divisor):
        factor, high, low = found
        return high % (divisor // factor) * factor + low
    if isinstance(rest, Remainder) and rest.divisor % divisor == 0:
        return rest.operand % divisor
    return Remainder(rest, divisor)


def _recombine(index: Index) -> Index:
    """Joins digits again, as in `x / 4 * 4 + x % 4`, by trying `x % n == x - x / n * n`."""
    while True:
        for atom, factor in index.terms:
            if isinstance(atom, Remainder) and len(index.terms) > 1:
                x, n = atom.operand, atom.divisor
                joined = weighted_sum(
                    [(index, 1), (atom, -factor), (x, factor), (x // n, -factor * n)]
                )
                quotient = {part for part, _ in (x // n).terms if not isinstance(part, Var)}
                cancels = quotient.isdisjoint(part for part, _ in joined.terms)
                if cancels and _divisions(joined) < _divisions(index):
                    index = joined
                    break
        else:
            return index


def _divisions(index: Index) -> int:
    return index.key.count("/") + index.key.count("%")
