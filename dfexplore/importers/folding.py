"""Computes at import what does not depend on the model's inputs, within a memory limit."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from dfexplore import limits
from dfexplore.display import format_bytes
from dfexplore.errors import Error
from dfexplore.formula.primitives import DIV
from dfexplore.importers.onnx_nodes import Node
from dfexplore.importers.value import Value
from dfexplore.sketch.operator import Definition
from dfexplore.sketch.sketch import Sketch

MAX_FOLDED_BYTES = 2 * 10**9
"""What folding may allocate, beyond four times the model's own weights."""

_MAX_FOLDED_FLOPS = 2 * 10**8
"""A larger sum, such as a big product of two constants, is left to the device."""

FOLDED_ONLY = {
    "Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "BitShift", "BitwiseAnd", "BitwiseNot",
    "BitwiseOr", "BitwiseXor", "Cosh", "CumProd", "DequantizeLinear", "EyeLike", "Mod", "NonZero",
    "QuantizeLinear", "ReduceProd", "Round", "ScatterElements", "ScatterND", "Sign", "Sinh", "Tan",
    "TopK",
}  # fmt: skip
"""Operators that ONNX's reference evaluator computes for us when every operand is a constant.

None has a result much larger than its broadcast operands.
"""

# Shape arithmetic skips the formula evaluator: NumPy is quicker, and has float64 as well.
_NUMPY: dict[str, Callable[..., Any]] = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "div": DIV.numpy, "neg": np.negative,
    "sqrt": np.sqrt, "reciprocal": np.reciprocal, "floor": np.floor, "ceil": np.ceil,
    "equal": np.equal, "less": np.less, "greater": np.greater, "where": np.where,
    "maximum": np.maximum, "minimum": np.minimum, "abs": np.abs,
    "exp": np.exp, "log": np.log, "sin": np.sin, "cos": np.cos,
}  # fmt: skip


class LimitError(Error):
    """A model is past a limit, so there is no point in reading on."""


class Folder:
    """Evaluates operators on constants, and keeps count of the memory that this takes."""

    def __init__(self, weight_bytes: int) -> None:
        self.limit, self.used = MAX_FOLDED_BYTES + 4 * weight_bytes, 0

    def reserve(self, shape: Sequence[int], dtype: Any, scratch: int = 0) -> None:
        """Call before allocating an array that stays, and `scratch` bytes that do not."""
        if len(shape) > limits.MAX_RANK:
            raise Error(f"rank {len(shape)} is above the limit of {limits.MAX_RANK}")
        needed = math.prod(shape) * np.dtype(dtype).itemsize
        self.require_room(shape, needed + scratch)
        self.used += needed

    def require_room(self, shape: Sequence[int], count: int) -> None:
        """Raises unless `count` more bytes may be taken for work on a constant of this shape."""
        what, left = f"folding a constant of shape {tuple(shape)}", self.limit - self.used
        if count > left:
            raise LimitError(
                f"{what} needs {format_bytes(count)}, and only {format_bytes(left)} "
                f"of the limit of {format_bytes(self.limit)} is left"
            )
        limits.require_memory(count, what)

    def apply(self, op: Definition, operands: Sequence[Any], options: Mapping[str, Any]) -> Any:
        """An operator's array or arrays; None if that is too much work for the host."""
        if op.name in _NUMPY:
            arrays: list[Any] = [x.array if isinstance(x, Value) else x for x in operands]
            self.reserve(np.broadcast_shapes(*map(np.shape, arrays)), np.result_type(*arrays))
            with np.errstate(all="ignore"):
                return _NUMPY[op.name](*arrays)
        sketch = Sketch()
        inputs: dict[str, Any] = {}

        def placeholder(x: Any) -> Any:
            if not isinstance(x, Value):
                return x
            inputs[name := f"{x.name}#{len(inputs)}"] = x.array
            return sketch.input(name, x.shape, x.dtype)

        _, operator = op.draft(*map(placeholder, operands), **options)
        sums = (s.size * s.formula.flops for s in operator.steps if s.formula and s.formula.loop)
        if sum(sums) > _MAX_FOLDED_FLOPS:
            return None
        # The evaluator holds a few float64 copies of each tensor.
        scratch = 24 * max(tensor.size for tensor in (*operator.steps, *operator.inputs))
        for result in operator.results:
            self.reserve(result.shape, result.dtype, scratch)
        sketch.add(operator)
        results = tuple(sketch.reference(inputs, operator.results).values())
        return results if len(results) > 1 else results[0]

    def reference(self, node: Node, inputs: Sequence[Value | None], opset: int) -> list[Any]:
        """The results of a node such as those in `FOLDED_ONLY`."""
        from onnx.reference import ReferenceEvaluator  # slow to import, and rarely needed

        arrays = {n: x.known("operand") for n, x in zip(node.inputs, inputs, strict=True) if x}
        shapes = [array.shape for array in arrays.values()]
        broadcasts = node.type.startswith(("Mod", "Bit"))
        largest = np.broadcast_shapes(*shapes) if broadcasts else max(shapes, key=math.prod)
        self.require_room(largest, 8 * math.prod(largest) * (len(largest) + 1))
        with np.errstate(all="ignore"):
            results = ReferenceEvaluator(node.proto, opsets={"": opset}).run(None, arrays)
        for result in results:
            self.reserve(np.shape(result), np.asarray(result).dtype)
        return list(results)
