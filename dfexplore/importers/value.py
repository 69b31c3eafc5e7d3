"""A model's tensor during import: a constant, or a sketch's tensor in some layout.

Layouts are lazy. A value remembers the order in which its tensor holds the axes, and a
transpose is only added when an operator needs another order. So images stay NHWC from one
convolution to the next, and transposes that undo each other never reach the sketch.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dfexplore.errors import Error
from dfexplore.formula.tensor import Shape, Tensor

Order = tuple[int, ...]
"""A layout: the model's axes, in the order in which a tensor holds them."""


def plain(rank: int) -> Order:
    return tuple(range(rank))


def channels_last(rank: int) -> Order:
    return (0, *range(2, rank), 1) if rank > 2 else plain(rank)


@dataclass(frozen=True, eq=False)
class Value:
    """Has the shape that the model sees. Exactly one of `array` and `tensor` is set."""

    name: str
    shape: Shape
    dtype: str
    order: Order
    array: np.ndarray | None = None
    tensor: Tensor | None = None
    sticky: bool = False
    """Whether a spatial operator chose the order, so that its readers should keep it."""

    @staticmethod
    def constant(name: str, values: Any) -> Value:
        array = np.asarray(values)
        return Value(name, array.shape, array.dtype.name, plain(array.ndim), array=array)

    @staticmethod
    def of(tensor: Tensor) -> Value:
        return Value(tensor.name, tensor.shape, tensor.dtype, plain(tensor.ndim), tensor=tensor)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def layout(self) -> Order:
        """The order in which an operator that is free to choose should read it."""
        keep = self.sticky or self.order == channels_last(4)
        return self.order if keep else plain(self.ndim)

    @property
    def number(self) -> Any:
        """The Python number in a constant of one element, else None."""
        return self.array.item() if self.array is not None and self.size == 1 else None

    @property
    def compact(self) -> Value:
        """Without the repeats that broadcasting gave a constant."""
        if self.array is None or not self.size or 0 not in self.array.strides:
            return self
        firsts = tuple(slice(None if step else 1) for step in self.array.strides)
        return self.holding(self.array[firsts])

    def holding(self, values: Any) -> Value:
        """Another constant under the same name."""
        return Value.constant(self.name, values)

    def transposed(self, axes: Sequence[int]) -> Value:
        """With its axes in another order. This adds nothing to the sketch."""
        if self.array is not None:
            return self.holding(self.array.transpose(axes))
        order = tuple(axes.index(axis) for axis in self.order)
        shape = tuple(self.shape[axis] for axis in axes)
        sticky = self.sticky and order != plain(self.ndim)
        return replace(self, shape=shape, order=order, sticky=sticky)

    def from_layout(self, order: Sequence[int]) -> Value:
        """The model's view of a result that was computed in the layout `order`."""
        restored = replace(self, sticky=True)
        return restored.transposed([order.index(axis) for axis in range(self.ndim)])

    def known(self, role: str) -> np.ndarray:
        """The values of an operand that must be a constant."""
        if self.array is None:
            raise Error(
                f"its {role} must be known at import but comes from the model's inputs; "
                "bind those with constants={name: array}"
            )
        return self.array


def common_layout(values: Sequence[Value]) -> Order:
    """The layout for operands that broadcast: the largest one's, and an image's on a tie."""
    rank = max(value.ndim for value in values)
    whole = [v for v in values if v.tensor is not None and v.ndim == rank]
    largest = max(whole, key=lambda v: (v.size, v.layout != plain(rank)), default=None)
    return plain(rank) if largest is None else largest.layout


def significant(order: Sequence[int], shape: Shape) -> list[int]:
    """`order` without the axes of size 1, whose place makes no difference in memory."""
    return [axis for axis in order if shape[axis] != 1]


def reshape_layouts(x: Value, shape: Shape) -> tuple[Order, Order]:
    """The layouts of x and of the result in which a reshape moves no element.

    A reshape regroups runs of neighbouring axes, and the runs may lie in memory in any order.
    """
    held = significant(x.order, x.shape)
    if held == sorted(held) or not x.size:
        return (x.order if x.size else plain(x.ndim)), plain(len(shape))
    old, new = sorted(held), significant(plain(len(shape)), shape)
    runs: list[tuple[list[int], list[int]]] = []
    old_size = new_size = 1
    while old or new:
        if old_size == new_size:
            runs.append(([], []))
        if old_size <= new_size:
            old_size *= x.shape[old[0]]
            runs[-1][0].append(old.pop(0))
        else:
            new_size *= shape[new[0]]
            runs[-1][1].append(new.pop(0))
    runs.sort(key=lambda run: max(map(held.index, run[0])))
    before, after = ([axis for run in runs for axis in run[side]] for side in (0, 1))
    if before == held:
        return x.order, _completed(after, shape)
    if x.sticky:
        return _completed(before, x.shape), _completed(after, shape)
    return plain(x.ndim), plain(len(shape))


def _completed(axes: list[int], shape: Shape) -> Order:
    """A layout with `axes` in this order, and the axes of size 1 in their usual places."""
    for usual in (plain(len(shape)), channels_last(len(shape))):
        if significant(usual, shape) == axes:
            return usual
    return (*(axis for axis, extent in enumerate(shape) if extent == 1), *axes)
