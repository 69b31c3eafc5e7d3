"""The matrix product."""

from __future__ import annotations

from dfexplore import dtypes
from dfexplore.formula.expr import Expr, Loop
from dfexplore.formula.functions import total
from dfexplore.formula.index import ZERO, Index
from dfexplore.formula.tensor import Tensor, define
from dfexplore.ops.checks import broadcast, common_dtype, require
from dfexplore.sketch.operator import Kind, operator


@operator(Kind.COMPLEX, "matrix")
def matmul(a: Tensor, b: Tensor, transpose_a: bool = False, transpose_b: bool = False) -> Tensor:
    """(..., M, K) times (..., K, N), as `numpy.matmul`. Either side may be transposed first."""
    dtype = common_dtype(a, b, allowed=dtypes.FLOATS)
    require(a.ndim and b.ndim, "a scalar has no matrix product; use ops.mul")
    # A vector is a single row on the left and a single column on the right.
    a_order, b_order = -1 if transpose_a else 1, -1 if transpose_b else 1
    *rows, depth = a.shape[-2:][::a_order]
    b_depth, *columns = b.shape[-2:][::b_order]
    require(
        depth == b_depth,
        f"a's rows have {depth} elements but b's columns have {b_depth}; "
        "they must be equal (see transpose_a and transpose_b)",
    )
    batch = broadcast(a.shape[:-2], b.shape[:-2])
    # With one column there is nothing to tile: each result is a plain sum along a row.
    loop = Loop.CONTRACTION if columns and columns[0] > 1 else Loop.ROW

    def element(*position: Index) -> Expr:
        outer = position[: len(batch)]
        i, j = position[len(batch)] if rows else ZERO, position[-1] if columns else ZERO

        def product(k: Index) -> Expr:
            left = a.at(*outer, *(i, k)[::a_order]) if rows else a.at(k)
            return left * (b.at(*outer, *(k, j)[::b_order]) if columns else b.at(k))

        return total({"k": depth}, product, loop)

    return define((*batch, *rows, *columns), dtype, element)
