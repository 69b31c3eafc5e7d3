"""The builder of GPU kernels: it moves float16 in whole vectors, and divides it cheaply."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial

import numpy as np

from dfexplore.codegen.bounds import at_lane
from dfexplore.codegen.builder import KernelBuilder
from dfexplore.codegen.gpu import ptx
from dfexplore.codegen.syntax import Value, literal, suffix
from dfexplore.formula import primitives as p
from dfexplore.formula.expr import Bound, Call, Computed, Const, Convert, Expr, Read, bare, walk
from dfexplore.formula.index import Index

ROUND_PAIR = """\
// One by one: beside a barrier, PoCL 3.0 misreads a pair from private memory.
INLINE float2 inline_round_half2(float2 x)
{
    return (float2)(inline_round_half(x.x), inline_round_half(x.y));
}"""


class GpuBuilder(KernelBuilder):
    def use(self, name: str, lanes: int = 1) -> str:
        if name == "inline_round_half" and 1 < lanes <= 8 and ptx.has_tile_operations(self.target):
            return ptx.use(self, f"{name}{lanes}")
        if name == "inline_round_half" and lanes == 2:
            self.use(name)
            self.include(f"{name}2", ROUND_PAIR)
        return super().use(name, lanes)

    def _load_vector(self, pointer: str, dtype: str, first: Index, lanes: int) -> Value:
        if not self._moves_whole(dtype, first, lanes):
            return super()._load_vector(pointer, dtype, first, lanes)
        bits = f"*(__global const uint{suffix(lanes // 2)} *)({self.address(pointer, first)})"
        return Value(f"{ptx.use(self, f'inline_floats{lanes}')}({bits})", lanes=lanes)

    def _store_to(self, pointer: str, dtype: str, offset: Index, value: Value) -> None:
        lane = self.lane
        if (
            lane
            and offset.stride(lane) == 1
            and self._moves_whole(dtype, offset - lane, lane.extent)
        ):
            lanes, address = lane.extent, self.address(pointer, offset - lane)
            bits = f"{ptx.use(self, f'inline_halves{lanes}')}({value.widened(lanes)})"
            self.line(f"*(__global uint{suffix(lanes // 2)} *)({address}) = {bits};")
        else:
            super()._store_to(pointer, dtype, offset, value)

    def _moves_whole(self, dtype: str, first: Index, lanes: int) -> bool:
        """NVIDIA's `vloada_half8` and `vstorea_half8` would move one half at a time."""
        is_vector = dtype == "float16" and self._is_aligned(first, lanes, dtype)
        return is_vector and ptx.has_tile_operations(self.target)

    def _evaluate(self, node: Expr, values: Mapping[Expr, Value], title: Computed | None) -> Value:
        if isinstance(node, Convert) and node.to == "float16":
            division = node.operand
            if isinstance(division, Call) and division.primitive is p.DIV:
                values = {division: self._quotient(division, values)}
        return super()._evaluate(node, values, title)

    def _quotient(self, division: Call, values: Mapping[Expr, Value]) -> Value:
        """A quotient that is about to be rounded to float16, without the long exact division."""
        (dividend, divisor), exact = division.arguments, values[division]
        if isinstance(number := bare(divisor), Const) and is_half(dividend):
            if (parts := _reciprocal(number.value)) is not None:
                x = self.named(values[dividend], "t")
                high, low = (literal(part).widened(x.lanes) for part in parts)
                return x._replace(text=f"fma({x}, {high}, {x} * {low.within()})")
        elif ptx.has_tile_operations(self.target) and _is_inexact(divisor):
            sides = (values[side].widened(exact.lanes).text for side in division.arguments)
            function = ptx.use(self, f"inline_quotient{suffix(exact.lanes)}")
            return Value(f"{function}({', '.join(sides)})", lanes=exact.lanes)
        return exact

    @contextmanager
    def padded(self, bounds: Iterable[Bound]) -> Iterator[None]:
        """What is computed here is padding where the bounds fail, so probes must skip it there."""
        lane, first = self.lane, len(self.body)
        needed = [bound for bound in bounds if not bound.always]
        in_lanes = " && ".join(
            f"{self.index(b.subject - lane)} + probed < {b.stop}"
            if lane and lane in b.subject.free
            else self.condition([b]).text
            for b in needed
        )
        scalar = self.condition(at_lane(needed, lane)).text
        yield

        def guarded(statement: Callable[[], str]) -> str:
            text = statement()
            return text.replace("probe[", f"if ({in_lanes if 'probed' in text else scalar}) probe[")

        for number, line in enumerate(self.body[first:] if needed else (), first):
            if line.probe is not None:
                probe = line.probe._replace(statement=partial(guarded, line.probe.statement))
                self.body[number] = line._replace(probe=probe)

    @contextmanager
    def assuming(self, bounds: Iterable[Bound]) -> Iterator[None]:
        """For the footprint: what is noted here happens only where the bounds hold."""
        scope = self.scopes[-1]
        outer, scope.bounds = scope.bounds, (*scope.bounds, *bounds)
        yield
        scope.bounds = outer


def is_half(value: Expr) -> bool:
    """Whether a value is an element of a float16 tensor."""
    return isinstance(value, Computed | Read) and value.tensor.dtype == "float16"


def _reciprocal(divisor: float) -> tuple[float, float] | None:
    """1 / divisor as two floats of one sign. A half times their sum rounds as its quotient does."""
    if not 1e-10 < abs(divisor) < 1e10:
        return None
    whole = 1 / float(np.float32(divisor))
    high = np.float32(whole)
    high = np.nextafter(high, np.float32(0)) if abs(float(high)) > abs(whole) else high
    # The compiler itself multiplies by a reciprocal that is exact.
    return None if float(high) == whole else (float(high), whole - float(high))


def _is_inexact(value: Expr) -> bool:
    """Whether a value follows from an exp of its own operator, and so is a few ulp off anyway."""
    nodes = walk(value, enter=lambda node: isinstance(node, Call))
    return any(isinstance(node, Call) and node.primitive is p.EXP for node in nodes)
