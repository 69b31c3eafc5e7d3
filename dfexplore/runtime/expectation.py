"""What one kernel should compute from the values it was given, and how a result measures up."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping

import numpy as np

from dfexplore import dtypes, limits
from dfexplore.codegen.kernel import Kernel
from dfexplore.formula import primitives as p
from dfexplore.formula.expr import Call
from dfexplore.formula.tensor import Tensor
from dfexplore.fusion.placement import formula_of
from dfexplore.runtime.findings import TensorCheck
from dfexplore.runtime.tolerance import Estimate, deviation, estimate

_WORKING_BYTES = 64
"""Per element: a few float64 arrays each for the values and the tolerances."""
_WINOGRAD_REACH = 3
_WINOGRAD_FACTOR = 4
"""Sparse weights on three channels of widely spread values used a quarter of this."""


def steps_of(kernel: Kernel) -> list[Tensor]:
    """The tensors that the kernel computes on the way to its outputs, in order."""
    group = kernel.group
    steps = [step for component in group.components for step in component.steps]
    needed = set(group.outputs)
    for step in reversed(steps):
        if step in needed:
            needed.update(t for t in _sources(step) if t not in group.inputs)
    return [step for step in steps if step in needed]


def expect(
    kernel: Kernel, arrays: Mapping[Tensor, np.ndarray], wanted: Collection[Tensor]
) -> dict[Tensor, Estimate]:
    """The estimates of `wanted`, in the order computed, given the arrays that the kernel reads."""
    steps, known = steps_of(kernel), {}
    readers = Counter(source for step in steps for source in _sources(step))
    online = False
    for step in steps:
        limits.require_memory(step.size * _WORKING_BYTES, f"Checking `{step.name}`")
        for source in _sources(step):
            if source not in known:
                # What is neither at hand nor a constant feeds no output, as in a sliced concat.
                values = arrays.get(source, source.data)
                values = np.zeros(source.shape, source.dtype) if values is None else values
                known[source] = Estimate(values, None)
        online = online or (kernel.group.skeleton == "attention" and _has_exp(step))
        known[step] = estimate(step, known, online and step not in kernel.group.outputs)
        if _is_winograd(kernel, step):
            known[step] = _shared_with_neighbours(known[step])
        for source in _sources(step):
            readers[source] -= 1
            if not readers[source] and source not in wanted:
                del known[source]
    return {step: known[step] for step in steps if step in wanted}


def judge(
    kernel: Kernel, tensor: Tensor, expected: Estimate, actual: np.ndarray, unwritten: np.ndarray
) -> TensorCheck:
    """Compares. Only a Virtual tensor may have elements that the kernel never computed."""
    virtual = tensor not in kernel.group.outputs
    tolerance = np.broadcast_to(
        0.0 if expected.tolerance is None else expected.tolerance, tensor.shape
    )
    with np.errstate(all="ignore"):
        if tensor.dtype == "bool":  # any byte but 0 and 1 is wrong, too
            actual = actual.view(np.uint8) if actual.dtype == bool else actual
        if tensor.dtype in dtypes.FLOATS:
            apart = deviation(actual, expected.values)
        else:
            apart = np.maximum(deviation(actual, expected.values), actual != expected.values)
        error = np.where((apart == 0) | np.isinf(tolerance), 0, apart / tolerance)
        error = np.where(unwritten, 0 if virtual else np.nan, error)
    wrong, missing = int(np.count_nonzero(~(error <= 1))), int(np.count_nonzero(np.isnan(error)))
    index: tuple[int, ...] = ()
    worst = (0.0, 0.0, 0.0)
    if tensor.size:
        ranked = error if wrong == missing else np.nan_to_num(error, nan=0.0, posinf=np.inf)
        if np.isinf(ranked.max()):  # of those with no tolerance at all, the farthest
            ranked = np.where(np.isinf(ranked), apart, 0)
        index = tuple(map(int, np.unravel_index(np.argmax(ranked), tensor.shape)))
        worst = expected.values[index].item(), actual[index].item(), float(tolerance[index])
    owner = next(c for c in kernel.group.components if tensor in c.steps).operator.name
    with np.errstate(over="ignore"):
        heat = error.astype(np.float32) if wrong else None
    where = kernel.group.index, tensor.name, owner, virtual, tensor.shape
    return TensorCheck(*where, wrong, missing, index, *worst, heat)


def _sources(step: Tensor) -> list[Tensor]:
    return list(dict.fromkeys(read.tensor for read in formula_of(step).reads))


def _has_exp(step: Tensor) -> bool:
    return any(isinstance(n, Call) and n.primitive is p.EXP for n in formula_of(step).nodes)


def _is_winograd(kernel: Kernel, step: Tensor) -> bool:
    reduction = formula_of(step).reduction
    is_convolution = reduction is not None and reduction.extents[:2] == (3, 3) and step.ndim >= 3
    return is_convolution and (kernel.schedule.winograd or 1) > 1


def _shared_with_neighbours(image: Estimate) -> Estimate:
    """Winograd's transforms mix a tile's pixels, so each gets the others' rounding errors."""
    if image.tolerance is None:
        return image
    widest = image.tolerance.copy()
    for axis in (-3, -2):
        rows = np.moveaxis(widest, axis, 0)
        for _ in range(_WINOGRAD_REACH):
            rows[1:] = np.maximum(rows[1:], rows[:-1])
            rows[:-1] = np.maximum(rows[1:], rows[:-1])
    return Estimate(image.values, widest * _WINOGRAD_FACTOR)
