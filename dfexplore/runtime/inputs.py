"""Inputs for a run: made up from a seed, or taken from the caller's pyopencl arrays."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from dfexplore import dtypes, limits
from dfexplore.errors import Error
from dfexplore.formula import primitives as p
from dfexplore.formula.expr import Call, Convert, Expr, Lookup, Read, walk
from dfexplore.formula.tensor import Tensor
from dfexplore.fusion.placement import formula_of
from dfexplore.sketch.sketch import Sketch
from dfexplore.sketch.workload import Workload

_POSITIVE_OPERAND = {p.LOG: 0, p.LOG1P: 0, p.SQRT: 0, p.POW: 0, p.DIV: 1}


def seeded_inputs(workload: Workload | Sketch, seed: int = 0) -> dict[str, np.ndarray]:
    """Valid inputs, the same for the same seed.

    Floats are standard normal, or positive where a logarithm, a root or a division reads them.
    Indices are in range. An integer input with "mask" in its name hides the last eighth of a row.
    """
    workload = workload.snapshot() if isinstance(workload, Sketch) else workload
    steps = [step for operator in workload.operators for step in operator.steps]
    arrays = seeded(workload.inputs.values(), steps, seed)
    return {name: arrays[tensor] for name, tensor in workload.inputs.items()}


def seeded(
    tensors: Iterable[Tensor], steps: Sequence[Tensor], seed: int
) -> dict[Tensor, np.ndarray]:
    """Values that suit the steps that read them, for each tensor that is not a constant."""
    extents, positive = _demands(steps)
    random = np.random.default_rng(seed)
    arrays = {}
    for tensor in (tensor for tensor in tensors if tensor.data is None):
        limits.require_memory(tensor.size * 8, f"Making up `{tensor.name}`")
        shape, dtype = tensor.shape, tensor.dtype
        low, high = dtypes.value_range(dtype)
        values: Any
        if tensor in extents:
            values = random.integers(0, int(min(extents[tensor], high + 1)), shape)
        elif dtype in dtypes.FLOATS and tensor in positive:
            values = random.random(shape, np.float32) + np.float32(0.5)
        elif dtype in dtypes.FLOATS:
            values = random.standard_normal(shape, np.float32)
        elif "mask" in tensor.name.lower() and shape:
            values = np.ones(shape, dtype)
            values[..., shape[-1] - shape[-1] // 8 :] = 0
        elif dtype == "bool":
            values = random.random(shape, np.float32) < 0.75
        else:
            values = random.integers(int(max(low, -100)), 100, shape, dtype)
        arrays[tensor] = np.asarray(values, dtype)
    return arrays


def _demands(steps: Sequence[Tensor]) -> tuple[dict[Tensor, int], set[Tensor]]:
    """The tensors that serve as indices, with their bounds; and those that must be positive."""
    extents: dict[Tensor, int] = {}
    positive: set[Tensor] = set()

    def bound(root: Expr, extent: int) -> None:
        nodes = list(walk(root))
        # Zero is the likeliest value to stay in range through arithmetic.
        extent = 1 if any(isinstance(node, Call) for node in nodes) else max(extent, 1)
        for read in (node for node in nodes if isinstance(node, Read)):
            extents[read.tensor] = min(extent, extents.get(read.tensor, extent))

    for step in reversed(steps):
        formula = formula_of(step)
        if step in extents and formula.reduction is None:
            bound(formula.body, extents[step])
        if step in positive and (formula.is_view or isinstance(formula.body, Convert)):
            positive.update(read.tensor for read in formula.reads)
        for node in formula.nodes:
            if isinstance(node, Lookup):
                bound(node.choice, node.variable.extent)
            elif isinstance(node, Call) and node.primitive in _POSITIVE_OPERAND:
                operand = node.arguments[_POSITIVE_OPERAND[node.primitive]]
                positive.update([operand.tensor] if isinstance(operand, Read) else [])
    return extents, positive


def is_device_array(value: Any) -> bool:
    module = sys.modules.get("pyopencl.array")
    return module is not None and isinstance(value, module.Array)


def to_host(tensor: Tensor, value: Any) -> Any:
    """A pyopencl array's values, whatever its strides. Anything else is left as it is."""
    if not is_device_array(value):
        return value
    if not value.size:
        return np.empty(value.shape, value.dtype)
    import pyopencl as cl

    data = np.empty(value.base_data.size, np.uint8)
    queue = value.queue or cl.CommandQueue(value.context)
    try:
        cl.enqueue_copy(queue, data, value.base_data, wait_for=value.events)
    except cl.Error as error:
        raise Error(f"Input {tensor.name!r} cannot be read from its device: {error}.") from None
    return np.ndarray(value.shape, value.dtype, data, value.offset, value.strides)
