"""Evaluates formulas with NumPy. Floats are computed in float64 and rounded per tensor."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from dfexplore import dtypes
from dfexplore.errors import Error
from dfexplore.formula import primitives as p
from dfexplore.formula.expr import (
    Call,
    Computed,
    Const,
    Convert,
    Expr,
    Guard,
    IndexValue,
    Lookup,
    Read,
    Reduce,
)
from dfexplore.formula.index import Var
from dfexplore.formula.tensor import Tensor

Arrays = Mapping[Tensor, np.ndarray]


def evaluate(tensor: Tensor, arrays: Arrays) -> np.ndarray:
    """A computed tensor's values, from the arrays of the tensors that its formula reads."""
    formula = tensor.formula
    assert formula is not None
    variables = [axis for axis in formula.axes if isinstance(axis, Var)]
    extents = [var.extent for var in variables]
    if formula.reduction is not None:
        variables += formula.reduction.variables
    result = np.empty(tensor.shape, tensor.dtype)
    if tensor.size:
        with np.errstate(all="ignore"):
            values = Evaluator(variables, arrays, widen=not formula.is_view).value(formula.body)
            result.reshape(extents + [1] * (len(variables) - len(extents)))[...] = values
    return result


def convert(values: Any, dtype: str, saturate: bool) -> np.ndarray:
    """Casts as the kernels do: toward zero into integers, with NaN as 0."""
    values = np.asarray(values)
    if dtype not in dtypes.INTEGERS:
        return values.astype(dtype)
    if values.dtype.kind == "f":
        too_high = values >= 2.0**63
        whole = np.where(too_high | np.isnan(values), 0, np.maximum(values, -(2.0**63)))
        values = np.where(too_high, np.iinfo(np.int64).max, whole.astype(np.int64))
    if saturate:
        values = np.clip(values.astype(np.int64), *dtypes.value_range(dtype))
    return values.astype(dtype)


class Evaluator:
    """Gives each index variable an array axis, and evaluates a formula on all at once."""

    def __init__(self, variables: list[Var], arrays: Arrays, widen: bool = True) -> None:
        self.variables, self.arrays, self.widen = variables, arrays, widen
        self.known: dict[Expr, Any] = {}
        self.counters: dict[Var, Any] = {
            var: np.arange(var.extent).reshape(self._shape({var})) for var in variables
        }

    def value(self, node: Expr) -> Any:
        if node not in self.known:
            values = self._compute(node)
            wide = "float64" if node.dtype == "float32" else node.dtype
            self.known[node] = np.asarray(values, wide) if self.widen else values
        return self.known[node]

    def _shape(self, variables: set[Var] | frozenset[Var]) -> list[int]:
        return [var.extent if var in variables else 1 for var in self.variables]

    def _compute(self, node: Expr) -> Any:
        match node:
            case Const():
                return np.asarray(node.value).astype(node.dtype)
            case Read():
                return self._read(node)
            case Call():
                return node.primitive.numpy(*map(self.value, node.arguments))
            case Convert():
                return convert(self.value(node.operand), node.to, node.saturate)
            case IndexValue():
                return node.index.evaluate(self.counters)
            case Guard():
                inside: Any = True
                for subject, start, stop in node.bounds:
                    index = subject.evaluate(self.counters)
                    inside = inside & (start <= index) & (index < stop)
                return np.where(inside, self.value(node.inside), self.value(node.outside))
            case Reduce():
                return self._reduce(node)
            case Lookup():
                return self._lookup(node)
            case Computed():
                return self.value(node.body)
        raise TypeError(node)

    def _read(self, node: Read) -> np.ndarray:
        array = self.arrays.get(node.tensor, node.tensor.data)
        assert array is not None, node.tensor
        flat, offset = np.ravel(array), node.offset
        steps = [offset.stride(var) for var in self.variables]
        inside = offset.low >= 0 and offset.high < flat.size
        if inside and None not in steps and offset.free.issubset(self.variables):
            byte_steps = [(step or 0) * flat.itemsize for step in steps]
            start = flat[offset.constant :]
            return np.lib.stride_tricks.as_strided(start, self._shape(offset.free), byte_steps)
        # An offset outside the tensor occurs only where a guard discards the value.
        return flat.take(offset.evaluate(self.counters), mode="clip")

    def _reduce(self, node: Reduce) -> np.ndarray:
        body = node.body
        if node.combine is p.ADD and isinstance(body, Call) and body.primitive is p.MUL:
            return self.sum_of_products(node, *map(self.value, body.arguments))
        values = np.broadcast_to(self.value(body), self._shape({*node.free, *node.variables}))
        axes = tuple(map(self.variables.index, node.variables))
        combine: Any = node.combine.numpy
        return combine.reduce(values, axis=axes, keepdims=True, dtype=values.dtype)

    def sum_of_products(self, node: Reduce, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """The sum of `left * right` over the node's variables, without storing the products."""
        operands: list[Any] = []
        for values, factor in zip((left, right), node.body.children, strict=True):
            spans = factor.free.union(node.variables)
            axes = [axis for axis, var in enumerate(self.variables) if var in spans]
            full = np.broadcast_to(values, self._shape(spans))
            operands += [full.reshape([full.shape[axis] for axis in axes]), axes]
        kept = [axis for axis, var in enumerate(self.variables) if var in node.free]
        large = math.prod(self._shape(node.body.free)) > 1 << 16
        return np.einsum(*operands, kept, optimize=large).reshape(self._shape(node.free))

    def _lookup(self, node: Lookup) -> np.ndarray:
        chosen, extent = self.value(node.choice).astype(np.int64), node.variable.extent
        outside = (chosen < -extent) | (chosen >= extent)
        if outside.any():
            raise Error(f"gather index {chosen[outside][0]} is out of range for size {extent}")
        self.counters[node.variable] = chosen % extent
        return self.value(node.body)
