"""A workload as plain data: buffers and launches. It is all that a device needs to know."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Literal

import numpy as np

from dfexplore import dtypes
from dfexplore.codegen.kernel import Argument, Code, Kernel, Window
from dfexplore.errors import Error
from dfexplore.formula.tensor import Tensor
from dfexplore.fusion.memory import ALIGNMENT, assign_buffers
from dfexplore.fusion.plan import Group, Plan

Role = Literal["input", "output", "constant", "auxiliary", "status"]


@dataclass(frozen=True)
class Slot:
    """What one kernel argument points at."""

    name: str
    role: Role
    shape: tuple[int, ...]
    dtype: str
    buffer: int = 0
    offset: int = 0
    """With `buffer`, an Auxiliary tensor's place in the shared buffers."""

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * dtypes.ITEM_BYTES[self.dtype]


@dataclass(frozen=True)
class Launch:
    """One kernel, ready to build and start."""

    index: int
    source: str
    options: tuple[str, ...]
    window: Window
    arguments: tuple[Slot, ...]
    written: tuple[int, ...]
    """The places of the arguments that it writes, the status aside."""
    gathers: tuple[tuple[str, int], ...] = ()
    time_limit: float | None = None
    """Set for text that no writer made. Such a kernel runs only in a worker, under watch."""
    work: int = 0
    """Operations plus bytes moved."""

    @property
    def is_empty(self) -> bool:
        return 0 in self.window.global_size

    def require_clear(self, status: np.ndarray) -> None:
        """Raises if the kernel's status says that a gather met a bad index."""
        if 0 < status[0] <= len(self.gathers):
            name, extent = self.gathers[status[0] - 1]
            raise Error(f"`{name}`: gather index {status[1]} is out of range for size {extent}.")


@dataclass(frozen=True)
class Manifest:
    launches: tuple[Launch, ...]
    inputs: tuple[Slot, ...]
    outputs: tuple[Slot, ...]
    constants: tuple[Slot, ...]
    shared_sizes: tuple[int, ...]
    """Of the buffers that hold the Auxiliary tensors."""
    wide_loads: bool
    """Whether the kernels need their buffers to start at multiples of 16 bytes."""

    @property
    def peak_bytes(self) -> int:
        own = (*self.inputs, *self.outputs, *self.constants)
        return sum(slot.nbytes for slot in own) + sum(self.shared_sizes)


Constants = Mapping[Slot, Callable[[], np.ndarray]]
"""The Prepare stage: each call gives a constant's values as its kernels read them."""


def manifest_of(
    code: Code,
    time_limits: Mapping[int, float] = {},
    alignment: int = ALIGNMENT,
    largest: int = 1 << 62,
) -> tuple[Manifest, Constants]:
    """The launches of some code. `time_limits` lists the edited kernels."""
    workload, buffers = code.plan.workload, assign_buffers(code.plan, alignment, largest)
    inputs = {t: Slot(name, "input", t.shape, t.dtype) for name, t in workload.inputs.items()}
    outputs = {t: Slot(name, "output", t.shape, t.dtype) for name, t in workload.outputs.items()}
    slots: dict[Hashable, Slot] = {**inputs, **outputs}  # type: ignore[dict-item]
    for life in buffers.lifetimes:
        t = life.tensor
        slots[t] = Slot(t.name, "auxiliary", t.shape, t.dtype, life.buffer, life.offset)
    launches, constants = [], {}
    for kernel in code.kernels:
        launches.append(launch_of(kernel, time_limits.get(kernel.group.index), slots))
        for slot, argument in zip(launches[-1].arguments, kernel.arguments, strict=True):
            if slot.role == "constant":
                constants[slot] = preparation(argument)
    boundary = tuple(inputs.values()), tuple(outputs.values())
    wide_loads = code.target.kind == "gpu"
    manifest = Manifest(tuple(launches), *boundary, tuple(constants), buffers.sizes, wide_loads)
    return manifest, constants


def launch_of(
    kernel: Kernel, time_limit: float | None = None, known: Mapping[Hashable, Slot] = {}
) -> Launch:
    """One kernel's launch. Tensors that have no slot in `known` get one of their own."""
    index = kernel.group.index

    def slot(argument: Argument) -> Slot:
        tensor, packing = argument.tensor, argument.packing
        if tensor is None:
            return Slot(f"status {index}", "status", (2,), "int64")
        if packing is not None:
            return Slot(
                f"{tensor.name} ({packing.layout})", "constant", (packing.size,), packing.dtype
            )
        role: Role = "auxiliary" if tensor.data is None else "constant"
        return known.get(tensor) or Slot(tensor.name, role, tensor.shape, tensor.dtype)

    return Launch(
        index,
        kernel.normal_source if time_limit is None else kernel.source,
        kernel.build_options,
        kernel.window,
        tuple(map(slot, kernel.arguments)),
        tuple(at for at, argument in enumerate(kernel.arguments) if argument.access == "write"),
        kernel.gathers,
        time_limit,
        kernel.group.cost.flops + kernel.group.cost.bytes,
    )


def preparation(argument: Argument) -> Callable[[], np.ndarray]:
    """What gives the values of an argument that is a constant."""
    if argument.packing is not None:
        return argument.packing.pack
    return lambda: np.asarray(argument.tensor and argument.tensor.data)


def operands(kernel: Kernel, arrays: Mapping[Tensor, np.ndarray]) -> dict[int, np.ndarray]:
    """The values of the arguments that a kernel reads, by place."""
    return {
        at: arrays[a.tensor] if a.tensor.data is None else preparation(a)()
        for at, a in enumerate(kernel.arguments)
        if a.access == "read" and a.tensor is not None
    }


def require_time_limit(seconds: object) -> None:
    if not isinstance(seconds, Real) or not float(seconds) > 0:
        raise Error(f"time_limit must be a number of seconds above 0, not {seconds!r}.")


def kernel_number(owner: Code | Plan, kernel: object) -> int:
    """A kernel's place in launch order, given as a number, a Kernel or a Group."""
    count = len((owner.plan if isinstance(owner, Code) else owner).groups)
    group = kernel.group if isinstance(kernel, Kernel) else kernel
    index = group.index if isinstance(group, Group) else group
    if not isinstance(index, int | np.integer) or not -count <= index < count:
        raise Error(f"There is no kernel {index!r}; the kernels are numbered 0 to {count - 1}.")
    return int(index) % count
