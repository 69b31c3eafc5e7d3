"""Tensors, and the formulas that define the computed ones."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from dfexplore import dtypes, limits
from dfexplore.errors import Error
from dfexplore.formula.expr import (
    Call,
    Const,
    Convert,
    Expr,
    Guard,
    Lookup,
    Loop,
    Read,
    Reduce,
    walk,
)
from dfexplore.formula.index import ZERO, Index, Position, as_index, counter

if TYPE_CHECKING:
    from dfexplore.sketch.sketch import Sketch

Shape = tuple[int, ...]


def _operator(name: str, swap: bool = False) -> Callable[..., Tensor]:
    def apply(*operands: Tensor | float) -> Tensor:
        from dfexplore import ops

        return getattr(ops, name)(*(reversed(operands) if swap else operands))

    return apply


@dataclass(eq=False, repr=False)
class Tensor:
    """An input, a constant or an operator's result. `+ - * / ** @` and slicing add operators."""

    name: str
    shape: Shape
    dtype: str
    data: np.ndarray | None = None
    """A constant's read-only values."""
    formula: Formula | None = None
    """How a computed tensor follows from others."""
    sketch: Sketch | None = None

    def __post_init__(self) -> None:
        if len(self.shape) > limits.MAX_RANK:
            raise Error(f"rank {len(self.shape)} is above the limit of {limits.MAX_RANK}")
        if math.prod(filter(None, self.shape)) > limits.MAX_ELEMENTS:
            raise Error(f"shape {self.shape} has more than {limits.MAX_ELEMENTS:,} elements")

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * dtypes.ITEM_BYTES[self.dtype]

    def at(self, *position: Index | int) -> Expr:
        """One element, for use in a formula. Missing and size-1 axes broadcast."""
        if self.size == 0:
            return Const(0, self.dtype)
        trailing = position[len(position) - self.ndim :]
        pairs = zip(trailing, self.shape, strict=True)
        return Read(self, tuple(ZERO if extent == 1 else as_index(i) for i, extent in pairs))

    def __repr__(self) -> str:
        return f"Tensor({self.name!r}, {self.shape}, {self.dtype})"

    __array_ufunc__ = None  # makes `np.float32(2) * tensor` reach __rmul__
    __add__, __radd__ = _operator("add"), _operator("add", swap=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", swap=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", swap=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", swap=True)
    __pow__, __rpow__ = _operator("pow"), _operator("pow", swap=True)
    __matmul__, __rmatmul__ = _operator("matmul"), _operator("matmul", swap=True)
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __and__, __or__ = _operator("logical_and"), _operator("logical_or")
    __neg__, __abs__, __invert__ = _operator("neg"), _operator("abs"), _operator("logical_not")
    __iter__ = None  # or Python would iterate through __getitem__, adding operators

    def __getitem__(self, key: Any) -> Tensor:
        from dfexplore.ops.views import subscript

        return subscript(self, key)


@dataclass(eq=False)
class Formula:
    """The element of a tensor at the position `axes`."""

    axes: Position
    body: Expr
    part: str = ""
    """Which of its operator's components computes the tensor, where there are several."""

    @cached_property
    def nodes(self) -> tuple[Expr, ...]:
        return tuple(walk(self.body))

    @cached_property
    def reads(self) -> tuple[Read, ...]:
        return tuple(node for node in self.nodes if isinstance(node, Read))

    @cached_property
    def certain_reads(self) -> tuple[Read, ...]:
        """The reads that no guard or data-dependent index stands over."""
        nodes = walk(self.body, enter=lambda node: not isinstance(node, Guard | Lookup))
        return tuple(node for node in nodes if isinstance(node, Read))

    @cached_property
    def reduction(self) -> Reduce | None:
        """The formula's reduction; it has one at the most."""
        return next((node for node in self.nodes if isinstance(node, Reduce)), None)

    @property
    def loop(self) -> Loop | None:
        return None if self.reduction is None else self.reduction.loop

    @cached_property
    def is_view(self) -> bool:
        """Whether it only moves elements around."""
        return all(isinstance(node, Read | Guard | Lookup | Const) for node in self.nodes)

    @cached_property
    def is_pointwise(self) -> bool:
        """Whether it reads each operand at its own position, broadcasting aside."""
        return (
            all(isinstance(node, Read | Call | Convert | Const) for node in self.nodes)
            and all(
                index == axis or extent == 1
                for read in self.reads
                for index, axis, extent in zip(
                    read.position[::-1], self.axes[::-1], read.tensor.shape[::-1], strict=False
                )
            )
            and all(read.tensor.ndim <= len(self.axes) for read in self.reads)
        )

    @cached_property
    def flops(self) -> int:
        """Arithmetic operations per element, counting a function such as exp as one."""
        return self._count(lambda node: 1)

    @cached_property
    def instructions(self) -> int:
        """Roughly the machine instructions per element."""
        return self._count(lambda node: node.primitive.cost)

    def _count(self, weight: Callable[[Call], int]) -> int:
        count = sum(weight(node) for node in self.nodes if isinstance(node, Call))
        if self.reduction is None:
            return count
        inner = sum(weight(node) for node in walk(self.reduction) if isinstance(node, Call))
        return count - inner + (inner + 1) * self.reduction.length


@lru_cache(maxsize=1024)
def axes_of(shape: Shape) -> Position:
    """The counters that run over a shape. Equal shapes share them."""
    return tuple(counter(f"i{axis}", extent) for axis, extent in enumerate(shape))


def define(
    shape: Sequence[int], dtype: str, element: Callable[..., Expr], name: str = "", part: str = ""
) -> Tensor:
    """The tensor whose element at `(i, j, ...)` is `element(i, j, ...)`.

    `name` is for an operator's inner tensors; the sketch names its result.
    """
    tensor = Tensor(name, tuple(shape), dtype)
    axes = axes_of(tensor.shape)
    tensor.formula = Formula(axes, element(*axes) if tensor.size else Const(0, dtype), part)
    if dtype != tensor.formula.body.dtype and not tensor.formula.is_view:
        body = tensor.formula.body
        # Narrow types are computed wide, and rounded even if they never reach memory.
        if not (isinstance(body, Convert) and body.to == dtype):
            tensor.formula = Formula(axes, Convert(body, dtype), part)
    return tensor
