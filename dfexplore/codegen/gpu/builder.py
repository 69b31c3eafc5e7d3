"""The builder of GPU kernels: whole-vector float16 accesses, and windows without branches."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache

import numpy as np

from dfexplore.codegen.bounds import at_lane, splits
from dfexplore.codegen.builder import KernelBuilder
from dfexplore.codegen.gpu import ptx
from dfexplore.codegen.syntax import Binding, Value, literal, suffix
from dfexplore.formula import primitives as p
from dfexplore.formula.expr import Bound, Call, Computed, Const, Convert, Expr, Guard, Read, Reduce
from dfexplore.formula.index import ZERO, Index
from dfexplore.fusion.attention import bare

SELECTS = True


class GpuBuilder(KernelBuilder):
    in_window = False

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
        if isinstance(node, Convert) and node.to == "float16" and isinstance(node.operand, Call):
            if node.operand.primitive is p.DIV and (scale := _reciprocal(*node.operand.arguments)):
                dividend = values[node.operand.arguments[0]]
                text = f"{dividend.within(Binding.PRODUCT)} * {literal(scale).within()}"
                values = {node.operand: dividend._replace(text=text, binding=Binding.PRODUCT)}
        return super()._evaluate(node, values, title)

    def _reduce(self, node: Reduce, name: str) -> Value:
        outer, self.in_window = self.in_window, True
        result = super()._reduce(node, name)
        self.in_window = outer
        return result

    def _assign_guarded(self, result: Value, node: Guard) -> None:
        """A padded tap loads in any case, so that the compiler shares it among neighbours."""
        read, bounds, lane = bare(node.inside), self._bounds(node.bounds), self.lane
        is_tap = SELECTS and self.in_window and isinstance(bare(node.outside), Const) and bounds
        if not is_tap or not isinstance(read, Read) or splits(bounds, lane):
            return super()._assign_guarded(result, node)
        offset, lanes = self.bound(read.offset), self.width(read)
        if lanes > read.tensor.size or (lane and lanes > 1 and offset.stride(lane) != 1):
            return super()._assign_guarded(result, node)
        across = lane if lane and lanes > 1 else ZERO
        first, bounds = offset - across, at_lane(bounds, lane)
        inside, safe = self.name("inside"), self.name("safe")
        self.line(f"const bool {inside} = {self.condition(bounds)};")
        self.line(f"const {self.index_type} {safe} = {inside} ? {self.index(first)} : 0;")
        with self.assuming(bounds):
            self.note(read.tensor, "read", offset)
        step = lanes if first.alignment % lanes == 0 else 1
        start = self.counter(safe, max(2, read.tensor.size // step)) * step
        self.scopes[-1].indices.append((start, safe))
        loaded = self.named(
            self.load_from(self.pointer(read.tensor), read.tensor.dtype, start + across), "tap"
        )
        sides = (side.widened(result.lanes) for side in (loaded, self.value(bare(node.outside))))
        self.line(f"{result} = {inside} ? {' : '.join(side.within() for side in sides)};")

    @contextmanager
    def assuming(self, bounds: Iterable[Bound]) -> Iterator[None]:
        """For the footprint: what is noted here happens only where the bounds hold."""
        scope = self.scopes[-1]
        outer, scope.bounds = scope.bounds, (*scope.bounds, *bounds)
        yield
        scope.bounds = outer


def _reciprocal(dividend: Expr, divisor: Expr) -> float | None:
    """A factor that rounds to the same half as this division does, for every half."""
    tensor, divisor = getattr(dividend, "tensor", None), bare(divisor)
    if tensor is None or tensor.dtype != "float16" or not isinstance(divisor, Const):
        return None
    return _exact_factor(divisor.value)


@lru_cache(maxsize=64)
def _exact_factor(divisor: float) -> float | None:
    halves = np.arange(0x7C01, dtype=np.uint16).view(np.float16).astype(np.float32)
    with np.errstate(all="ignore"):
        factor = np.float32(1) / np.float32(divisor)
        divided, scaled = (
            x.astype(np.float16) for x in (halves / np.float32(divisor), halves * factor)
        )
    return float(factor) if np.array_equal(divided, scaled) else None
