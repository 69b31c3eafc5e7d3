"""Adds a model's values to a sketch: folds constants, settles layouts and picks names."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dfexplore import dtypes, ops
from dfexplore.formula.tensor import Shape, Tensor
from dfexplore.importers.folding import Folder
from dfexplore.importers.onnx_nodes import Node
from dfexplore.importers.value import (
    Order,
    Value,
    channels_last,
    common_layout,
    plain,
    reshape_layouts,
    significant,
)
from dfexplore.ops.checks import broadcast, require
from dfexplore.sketch.operator import Definition
from dfexplore.sketch.sketch import Sketch


class Builder:
    """What a converter works with. Operators are named after the node being converted."""

    node: Node
    opset: int

    def __init__(self, folder: Folder, boundary: Collection[str]) -> None:
        self.sketch, self.folder = Sketch(), folder
        self.reshaped_from: dict[Tensor, Tensor] = {}
        self._taken = set(boundary)
        self._suffixes: Counter[str] = Counter()
        self._transposes: dict[tuple[Tensor, Order], Tensor] = {}
        self._constants: dict[Any, tuple[Tensor, np.ndarray]] = {}

    def constant(self, values: Any, dtype: Any = None) -> Value:
        return Value.constant(self.node.outputs[0], np.asarray(values, dtype))

    def apply(self, op: Definition, *operands: Any, part: str = "", **options: Any) -> Any:
        """Applies an operator to values as the model sees them; on constants, at once.

        `part` names a step of a node that becomes several operators; its result has none.
        """
        if not any(value.tensor for value in _values_in(operands)):
            arrays = self.folder.apply(op, operands, options)
            if isinstance(arrays, tuple):
                return tuple(map(self.constant, arrays))
            if arrays is not None:
                return self.constant(arrays)
        results = self._add(op, self._name(part), *map(self._operand, operands), **options)
        return tuple(map(Value.of, results)) if len(results) > 1 else Value.of(results[0])

    def pointwise(self, op: Definition, *operands: Value | float, **options: Any) -> Value:
        """Applies a pointwise operator in the layout that its operands already have."""
        values = _values_in(operands)
        if not any(value.tensor for value in values):
            return self.apply(op, *operands, **options)
        shape, order = broadcast(*(value.shape for value in values)), common_layout(values)
        if any(value.dtype != values[-1].dtype for value in values[op is ops.where :]):
            return self.apply(op, *operands, **options)  # which words the refusal
        # Constants need not repeat along an axis that a tensor spans anyway.
        spanned = broadcast(*(value.shape for value in values if value.tensor)) == shape
        given = [x.compact if spanned and isinstance(x, Value) else x for x in operands]
        for index, x in enumerate(given):
            if not isinstance(x, Value):
                continue
            others = _values_in([*given[:index], *given[index + 1 :]])
            typed = x.dtype == "float32" or any(v.dtype == x.dtype for v in others)
            is_scalar = x.number is not None and any(v.ndim >= x.ndim for v in others)
            if is_scalar and typed and float in op.parameters[index].options:
                given[index] = x.number
            else:
                given[index] = self.aligned(x, order)
        return self.apply(op, *given, **options).from_layout(order)

    def aligned(self, x: Value, order: Order) -> Value:
        """x as an operand of an operator that broadcasts in the layout `order`."""
        missing = len(order) - x.ndim
        if order == plain(len(order)) or not missing:
            return x if missing else x.transposed(order)
        sizes = [1 if axis < missing else x.shape[axis - missing] for axis in order]
        moved = x.transposed([axis - missing for axis in order if axis >= missing])
        return self.reshape(moved, list(itertools.dropwhile((1).__eq__, sizes)), "aligned")

    def reshape(self, x: Value, sizes: Sequence[int], part: str = "") -> Value:
        """x in another shape, keeping its layout where that is possible."""
        shape = tuple(sizes)
        fits = min(shape, default=0) >= 0 and math.prod(shape) == x.size
        require(fits, f"shape {x.shape} cannot be reshaped to {shape}")
        if shape == x.shape:
            return x
        if x.array is not None:
            regroups = [n for n in shape if n != 1] != [n for n in x.shape if n != 1]
            if regroups and not x.array.flags.c_contiguous:
                self.folder.reserve(shape, x.dtype)
            return x.holding(x.array.reshape(shape))
        before, after = reshape_layouts(x, shape)
        held, new_shape = x.transposed(before), tuple(shape[axis] for axis in after)
        if held.shape != new_shape:
            held = Value.of(self._reshaped(self.tensor(held), new_shape, self._name(part)))
        return replace(held.from_layout(after), sticky=x.sticky and after != plain(len(after)))

    def cast(self, x: Value, dtype: Any, part: str = "") -> Value:
        target = np.dtype(dtype)
        if x.dtype == target.name:
            return x
        if x.array is not None:
            kept = {x.dtype, target.name} <= {*dtypes.ALL, "float64", "uint64", "bfloat16"}
            require(kept, f"a cast from {x.dtype} to {target.name} is not supported")
            distinct = x.compact.known("operand")
            self.folder.reserve(distinct.shape, target)
            with np.errstate(all="ignore"):
                return x.holding(np.broadcast_to(distinct.astype(target), x.shape))
        require(target.name in dtypes.ALL, f"dtype {target.name} is not supported")
        narrows = x.dtype in dtypes.INTEGERS and target.name in dtypes.INTEGERS
        policy = "wrap" if narrows else "saturate"
        return self.pointwise(ops.cast, x, dtype=target.name, policy=policy, part=part)

    def tensor(self, x: Value) -> Tensor:
        """The sketch's tensor that holds x as the model sees it. Each is made once."""
        if x.array is not None:
            return self._stored(x, x.array)
        assert x.tensor is not None
        if (held := self.existing(x)) is not None:
            return held
        axes = tuple(x.order.index(axis) for axis in range(x.ndim))
        moved = significant(axes, x.tensor.shape)
        if x.name not in self._taken:
            name = x.name  # the model's own Transpose
        elif channels_last(x.ndim) in (axes, x.order):
            name = f"{x.name}_{'nhwc' if axes == channels_last(x.ndim) else 'nchw'}"
        else:
            name = f"{x.name}_transposed"
        if moved == sorted(moved):
            held = self._reshaped(x.tensor, x.shape, name)
        else:
            (held,) = self._add(ops.transpose, name, x.tensor, axes)
        self._transposes[x.tensor, x.order] = held
        return held

    def existing(self, x: Value) -> Tensor | None:
        """What `tensor` would give for a computed value, if that needs no new operator."""
        assert x.tensor is not None
        held = significant(x.order, x.shape)
        if x.shape == x.tensor.shape and held == sorted(held):
            return x.tensor
        return self._transposes.get((x.tensor, x.order))

    def free_name(self, stem: str) -> str:
        """`stem`, with a number after it if the sketch or the model's boundary has that name."""
        name = stem
        while name in self._taken:
            self._suffixes[stem] += 1
            name = f"{stem}_{self._suffixes[stem]}"
        self._taken.add(name)
        return name

    def _name(self, part: str) -> str:
        return f"{self.node.name}/{part}" if part else self.node.name

    def _reshaped(self, tensor: Tensor, shape: Shape, name: str) -> Tensor:
        """A reshape of a reshape reads the first one's operand, so that chains collapse."""
        source = self.reshaped_from.get(tensor, tensor)
        if source.shape == shape:
            return source
        (result,) = self._add(ops.reshape, name, source, shape)
        self.reshaped_from[result] = source
        return result

    def _stored(self, x: Value, array: np.ndarray) -> Tensor:
        require(x.dtype in dtypes.ALL, f"dtype {x.dtype} is not supported")
        key = (array.__array_interface__["data"][0], array.shape, array.strides, x.dtype)
        if key not in self._constants:
            if x.compact.size < x.size:
                self.folder.reserve(x.shape, x.dtype)
            # The array is kept, so that no other can take its address.
            self._constants[key] = self.sketch.constant(self.free_name(x.name), array), array
        return self._constants[key][0]

    def _operand(self, x: Any) -> Any:
        if isinstance(x, list):
            return [self._operand(item) for item in x]
        return self.tensor(x) if isinstance(x, Value) else x

    def _add(self, op: Definition, stem: str, *operands: Any, **options: Any) -> tuple[Tensor, ...]:
        while True:
            name = self.free_name(stem)
            _, operator = op.draft(*operands, name=name, **options)
            inner = {step.name for step in operator.steps} - {name}
            if self._taken.isdisjoint(inner):
                self._taken.update(inner)
                self.sketch.add(operator)
                return operator.results


def _values_in(operands: Sequence[Any]) -> list[Value]:
    flat = (item for x in operands for item in (x if isinstance(x, list) else [x]))
    return [item for item in flat if isinstance(item, Value)]
