"""Gives Auxiliary tensors their lifetimes, and lets those that never meet share a buffer."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from dfexplore.display import Displayable, format_bytes, plural
from dfexplore.formula.tensor import Tensor
from dfexplore.fusion.plan import Plan

ALIGNMENT = 128
"""Places start at multiples of this many bytes, unless the device asks for more."""


@dataclass(frozen=True)
class Lifetime:
    """When and where an Auxiliary tensor holds its values."""

    tensor: Tensor
    first: int
    """The kernel that writes it."""
    last: int
    """The last kernel that reads it."""
    buffer: int
    offset: int
    """Its first byte in that buffer."""


@dataclass(frozen=True, eq=False, repr=False)
class Buffers(Displayable):
    """The outcome of `assign_buffers`. Sizes are in bytes."""

    plan: Plan
    lifetimes: tuple[Lifetime, ...]
    """In the order in which the tensors are written."""
    sizes: tuple[int, ...]
    """Of each shared buffer. There is one, unless it would be too large to allocate."""
    live: tuple[int, ...]
    """The Auxiliary tensors that each kernel needs kept."""
    constant_bytes: int
    boundary_bytes: int
    """Of the inputs and the outputs."""

    @property
    def auxiliary_bytes(self) -> int:
        return sum(self.sizes)

    @property
    def unshared_bytes(self) -> int:
        """What the Auxiliary tensors would take with a buffer each."""
        return sum(lifetime.tensor.nbytes for lifetime in self.lifetimes)

    @property
    def peak_bytes(self) -> int:
        return self.constant_bytes + self.boundary_bytes + self.auxiliary_bytes

    def __repr__(self) -> str:
        lines = [
            f"{format_bytes(self.peak_bytes)} at the peak: "
            f"constants {format_bytes(self.constant_bytes)}, "
            f"inputs and outputs {format_bytes(self.boundary_bytes)}, "
            f"{plural(len(self.lifetimes), 'Auxiliary tensor')} in "
            f"{format_bytes(self.auxiliary_bytes)} ({format_bytes(self.unshared_bytes)} unshared)"
        ]
        lines += [
            f"  {life.tensor.name}: {format_bytes(life.tensor.nbytes)}, kernels {life.first} to "
            f"{life.last}, buffer {life.buffer} at {life.offset:,}"
            for life in self.lifetimes
        ]
        return "\n".join(lines)


def assign_buffers(plan: Plan, alignment: int = ALIGNMENT, largest: int = 1 << 62) -> Buffers:
    """Places a plan's Auxiliary tensors in shared buffers of at most `largest` bytes each."""
    workload = plan.workload
    outputs = set(workload.outputs.values())
    spans: dict[Tensor, tuple[int, int]] = {}
    for step, group in enumerate(plan.groups):
        spans.update({t: (spans[t][0], step) for t in group.inputs if t in spans})
        spans.update({t: (step, step) for t in group.outputs if t not in outputs})

    # Largest first, each in the lowest gap: on real networks this meets the lower bound or nearly.
    order = sorted(spans, key=lambda tensor: -tensor.nbytes)
    firsts, lasts = np.array([spans[tensor] for tensor in order], np.int32).reshape(-1, 2).T.copy()
    starts, stops = np.zeros((2, len(order)), np.int64)
    # The buffers lie end to end in one range of addresses.
    pitch = (
        max([largest // alignment, *(-(-t.nbytes // alignment) for t in order[:1]), 1]) * alignment
    )
    sizes: dict[int, int] = {}
    placed: dict[Tensor, Lifetime] = {}
    changes = [0] * (len(plan.groups) + 1)
    for n, tensor in enumerate(order):
        first, last = spans[tensor]
        size = -(-tensor.nbytes // alignment) * alignment
        meets = np.flatnonzero((firsts[:n] <= last) & (lasts[:n] >= first))
        start = _lowest_gap(starts[meets], stops[meets], size, pitch)
        starts[n], stops[n] = start, start + size
        buffer, offset = divmod(start, pitch)
        sizes[buffer] = max(sizes.get(buffer, 0), offset + tensor.nbytes)
        placed[tensor] = Lifetime(tensor, first, last, buffer, offset)
        changes[first] += tensor.nbytes
        changes[last + 1] -= tensor.nbytes

    read = {tensor for group in plan.groups for tensor in group.inputs}
    return Buffers(
        plan,
        tuple(placed[tensor] for tensor in spans),
        tuple(sizes[buffer] for buffer in sorted(sizes)),
        tuple(accumulate(changes[:-1])),
        sum(tensor.nbytes for tensor in read if tensor.data is not None),
        sum(tensor.nbytes for tensor in (*workload.inputs.values(), *outputs)),
    )


def _lowest_gap(starts: np.ndarray, stops: np.ndarray, size: int, pitch: int) -> int:
    """The lowest address with room, outside the ranges in use and inside one buffer."""
    order = np.argsort(starts, kind="stable")
    free = np.maximum.accumulate(np.concatenate([[0], stops[order]]))
    free = np.where(free % pitch + size > pitch, (free // pitch + 1) * pitch, free)
    fits = np.append(free[:-1] + size <= starts[order], True)
    return int(free[fits.argmax()])
