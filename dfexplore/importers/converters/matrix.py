"""Matrix products. A transposed operand becomes a flag of `ops.matmul`, not an operator."""

from __future__ import annotations

from dfexplore import ops
from dfexplore.importers.builder import Builder
from dfexplore.importers.converters.registry import converts
from dfexplore.importers.value import Value


def _swapped(rank: int) -> tuple[int, ...]:
    return (*range(rank - 2), rank - 1, rank - 2)


def _product(g: Builder, a: Value, b: Value, swaps: tuple[int, int], part: str = "") -> Value:
    operands, flags = [], []
    for x, swap in zip((a, b), swaps, strict=True):
        held_swapped = x.order == _swapped(x.ndim)
        operands.append(x.transposed(x.order) if held_swapped else x)
        flags.append(x.ndim > 1 and held_swapped != bool(swap))
    return g.apply(ops.matmul, *operands, *flags, part=part)


@converts("MatMul")
def matmul(g: Builder, a: Value, b: Value, /) -> Value:
    return _product(g, a, b, (False, False))


@converts("Gemm")
def gemm(
    g: Builder,
    a: Value,
    b: Value,
    c: Value | None = None,
    /,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    c = c if beta else None
    y = _product(g, a, b, (transA, transB), "matmul" if c or alpha != 1 else "")
    if alpha != 1:
        y = g.pointwise(ops.mul, y, alpha, part="alpha" if c else "")
    if c is None:
        return y
    return g.pointwise(ops.add, y, c if beta == 1 else g.pointwise(ops.mul, c, beta, part="beta"))
