"""The running value of a reduction."""

from __future__ import annotations

import copy

from dfexplore.codegen.arithmetic import apply
from dfexplore.codegen.memory import Memory
from dfexplore.codegen.syntax import Value, literal, register_type
from dfexplore.formula import primitives as p
from dfexplore.formula.expr import Reduce
from dfexplore.formula.index import Index

SUM_BLOCK = 1024
"""Terms that are added up before they join the total. One long chain loses the small ones."""

NAMES = {p.ADD: "sum", p.MAXIMUM: "largest", p.MINIMUM: "smallest"}


class Accumulator:
    """Declares a variable, or one for each of several rows, and combines `steps` values into it."""

    def __init__(
        self, k: Memory, reduction: Reduce, lanes: int, steps: int, name: str = "", rows: int = 1
    ) -> None:
        self.k, self.combine, self.rows = k, reduction.combine, rows
        self.identity = literal(reduction.identity.value, reduction.dtype)
        self.running = Value(name or k.name(NAMES[self.combine]), reduction.dtype, lanes)
        self._declare(self.running.text)
        self.earlier: str | None = None
        if self.combine is p.ADD and reduction.dtype == "float32" and steps > 2 * SUM_BLOCK:
            self.earlier = k.name("earlier_blocks")
            self._declare(self.earlier, "  // keeps a long sum accurate")

    def _declare(self, name: str, comment: str = "") -> None:
        k, kind = self.k, self.running.type
        if self.rows == 1:
            k.line(f"{kind} {name} = {self.identity};{comment}")
            return
        k.line(f"{kind} {name}[{self.rows}];{comment}")
        with k.loop("r", self.rows, True) as row:
            k.line(f"{name}[{k.index(row)}] = {self.identity};")

    def of(self, row: Index) -> Accumulator:
        """The accumulator of one row."""
        if self.rows == 1:
            return self
        one, subscript = copy.copy(self), f"[{self.k.index(row)}]"
        one.running = self.running._replace(text=f"{self.running}{subscript}")
        one.earlier = self.earlier and self.earlier + subscript
        return one

    def add(self, value: Value, step: Index) -> None:
        """Takes in the value of one step; `step` counts from 0."""
        k, running = self.k, self.running
        if self.combine is p.ADD and value.dtype == "float32":
            k.line(f"{running} += {value};")
        else:
            k.line(f"{running} = {apply(self.combine, [k.named(value, 'term'), running])};")
        if self.earlier is not None:
            with k.block(f"if ({k.index(step).within()} % {SUM_BLOCK} == 0)"):
                k.line(f"{self.earlier} += {running};")
                k.line(f"{running} = 0.0f;")

    def result(self) -> Value:
        if self.earlier is not None:
            self.k.line(f"{self.running} += {self.earlier};")
        return self.running

    def across_lanes(self) -> Value:
        """The result, with its lanes combined."""
        return self.k.named(
            folded(self.k, self.combine, self.result()), f"row_{NAMES[self.combine]}"
        )


def folded(k: Memory, combine: p.Primitive, value: Value) -> Value:
    """A vector's lanes, combined."""
    if value.lanes == 1:
        return value
    name = f"inline_{NAMES[combine]}_of_{value.type}"
    k.include(name, _folding(name, combine, value))
    return Value(f"{name}({value})", value.dtype)


def _folding(name: str, combine: p.Primitive, vector: Value) -> str:
    """A function that combines a vector's lanes by halves."""
    value = vector._replace(text=f"v{vector.lanes}")
    lines = [f"INLINE {register_type(value.dtype)} {name}({value.type} {value})", "{"]
    while value.lanes > 1:
        halves = [Value(f"{value}.{half}", value.dtype, value.lanes // 2) for half in ("lo", "hi")]
        value = halves[0]._replace(text=f"v{halves[0].lanes}")
        start = f"const {value.type} {value} =" if value.lanes > 1 else "return"
        lines.append(f"    {start} {apply(combine, halves)};")
    return "\n".join([*lines, "}"])
