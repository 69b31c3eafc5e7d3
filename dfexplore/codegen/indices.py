"""Prints index arithmetic, using the names that the kernel has given to parts of it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from dfexplore.codegen.syntax import Binding, Value
from dfexplore.formula.index import Atom, Clamp, Index, Quotient, Remainder, Var, linear


def reach(index: Index) -> int:
    """A bound on the size of every partial sum of an index."""
    parts = (abs(factor) * max(-atom.low, atom.high) for atom, factor in index.terms)
    return abs(index.constant) + sum(parts)


def atoms(index: Index) -> Iterator[Atom]:
    """Every atom of an index, nested ones included."""
    for atom, _ in index.terms:
        yield atom
        if isinstance(atom, Quotient | Remainder | Clamp):
            yield from atoms(atom.operand)


def needs_long(index: Index) -> bool:
    operands = (atom.operand for atom in atoms(index) if not isinstance(atom, Var))  # type: ignore[attr-defined]
    return any(reach(part) >= 2**31 for part in (index, *operands))


@dataclass(frozen=True)
class IndexPrinter:
    variables: Mapping[Var, str]
    names: Sequence[tuple[Index, str]]
    is_long: bool
    """Whether the variables are longs."""
    lane: Var | None = None
    """With a lane, indices that depend on it print as int vectors."""

    def __call__(self, index: Index) -> Value:
        in_lanes = self.lane is not None and self.lane in index.free
        terms, constant = dict(index.terms), index.constant
        parts: list[tuple[Value, int]] = []
        if in_lanes:
            shared = linear({a: f for a, f in terms.items() if self.lane not in a.free}, constant)
            if shared.terms:
                parts.append((Value(f"(int){self(shared).within()}"), 1))
                terms, constant = {a: f for a, f in terms.items() if self.lane in a.free}, 0
        for named, name in reversed(self.names):
            lead, step = named.terms[0]
            times = terms.get(lead, 0) // step
            if times and all(terms.get(atom) == times * f for atom, f in named.terms):
                parts.append((Value(name), times))
                constant -= times * named.constant
                for atom, _ in named.terms:
                    del terms[atom]
        parts += [(self._atom(atom), factor) for atom, factor in terms.items()]
        if not self.is_long and not in_lanes and reach(index) >= 2**31:
            parts = [(Value(f"(long){value.within()}"), factor) for value, factor in parts]
        parts.sort(key=lambda part: -abs(part[1]))
        return _sum(parts, constant)

    def _atom(self, atom: Atom) -> Value:
        if isinstance(atom, Var):
            return Value(f"LANES{atom.extent}" if atom == self.lane else self.variables[atom])
        assert isinstance(atom, Quotient | Remainder | Clamp)
        operand = self(atom.operand)
        if not isinstance(atom, Clamp):
            sign = "/" if isinstance(atom, Quotient) else "%"
            text = f"{operand.within(Binding.PRODUCT)} {sign} {atom.divisor}"
            return Value(text, binding=Binding.PRODUCT)
        is_long = self.lane not in atom.free and (self.is_long or needs_long(atom.operand))
        text, mark = operand.text, "L" if is_long else ""
        if is_long and not self.is_long:
            text = f"(long){operand.within()}"
        # Oclgrind gets max and min of a vector and a scalar wrong.
        wide = f"(int{self.lane.extent})" if self.lane and self.lane in atom.free else ""
        low, high = (f"{wide}{bound}{mark}" for bound in (atom.low, atom.high))
        if atom.low > atom.operand.low:
            text = f"max({text}, {low})"
        return Value(f"min({text}, {high})" if atom.high < atom.operand.high else text)


def _sum(parts: Sequence[tuple[Value, int]], constant: int) -> Value:
    if len(parts) == 1 and parts[0][1] == 1 and not constant:
        return parts[0][0]
    terms = [(factor < 0, f"{v} * {abs(factor)}".removesuffix(" * 1")) for v, factor in parts]
    if constant or not parts:
        terms.append((constant < 0, str(abs(constant))))
    terms.sort(key=lambda term: term[0])
    text = "".join(f" {'-' if negative else '+'} {term}" for negative, term in terms)
    if terms[0][0]:
        return Value(f"-{text[3:]}", binding=Binding.SUM)
    binding = Binding.SUM if len(terms) > 1 else Binding.PRODUCT if parts else Binding.ATOM
    return Value(text[3:], binding=binding)
