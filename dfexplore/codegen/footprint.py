"""What one work-item reads and writes, from the same indices that its code is printed from."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from numbers import Integral
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from dfexplore.codegen.indices import atoms
from dfexplore.display import Displayable, plural
from dfexplore.errors import Error
from dfexplore.formula.expr import Bound
from dfexplore.formula.index import Clamp, Index, Var
from dfexplore.formula.tensor import Tensor

if TYPE_CHECKING:
    from dfexplore.codegen.kernel import Kernel

MAX_POINTS = 50_000_000


class Access(NamedTuple):
    tensor: Tensor
    access: str
    offset: Index
    bounds: tuple[Bound, ...]
    """The conditions that the access stands under."""


@dataclass
class Trace:
    """The builder's record of a kernel's loads and stores."""

    accesses: list[Access] = field(default_factory=list)
    work_item: Var | None = None
    coordinates: dict[Var, Index] = field(default_factory=dict)
    """The variables that follow from the work-item's id. All others are loop counters."""
    modes: dict[Index, str] = field(default_factory=dict)
    """The address mode that a clamp stands for, where it is not "clamp to edge"."""


class Region(NamedTuple):
    tensor: Tensor
    access: str
    """"read" or "write"."""
    offsets: np.ndarray
    """Row-major, sorted."""
    modes: tuple[str, ...]
    """The address modes that take effect for this work-item."""


@dataclass(frozen=True, repr=False)
class Footprint(Displayable):
    work_item: int
    regions: tuple[Region, ...]

    def __repr__(self) -> str:
        lines = [f"Work-item {self.work_item}"]
        for tensor, access, offsets, modes in self.regions:
            edges = f" ({', '.join(modes)})" if modes else ""
            lines.append(f"  {access}s {plural(len(offsets), 'element')} of {tensor.name}{edges}")
        return "\n".join(lines)


def footprint(kernel: Kernel, work_item: int | Sequence[int]) -> Footprint:
    item: Any = work_item[0] if isinstance(work_item, Sequence) and work_item else work_item
    trace, count = kernel.trace, kernel.window.global_size[0]
    if trace is None:
        raise Error("An edited kernel has no record of its indices; ask the original.")
    if not isinstance(item, Integral) or not 0 <= int(item) < count:
        raise Error(f"This kernel has {plural(count, 'work-item')}, and none is {work_item!r}.")
    fixed: dict[Var, Any] = {trace.work_item: int(item)} if trace.work_item else {}
    fixed |= {var: index.evaluate(fixed) for var, index in trace.coordinates.items()}
    found: dict[tuple[Tensor, str], tuple[list[np.ndarray], set[str]]] = {}
    for access in trace.accesses:
        offsets, modes = found.setdefault((access.tensor, access.access), ([], set()))
        offsets.append(_offsets(access, trace, fixed, modes))
    regions = [
        Region(tensor, access, np.unique(np.concatenate(offsets)), tuple(sorted(modes)))
        for (tensor, access), (offsets, modes) in found.items()
    ]
    return Footprint(int(item), tuple(sorted(regions, key=lambda r: r.access != "write")))


def _offsets(access: Access, trace: Trace, fixed: dict[Var, Any], modes: set[str]) -> np.ndarray:
    free = access.offset.free.union(*(bound.subject.free for bound in access.bounds))
    loops = [var for var in free if var not in fixed]
    if math.prod(var.extent for var in loops) > MAX_POINTS:
        raise Error(f"The work-item touches `{access.tensor.name}` over {MAX_POINTS:,} times.")
    values = fixed | dict(zip(loops, np.ix_(*(np.arange(v.extent) for v in loops)), strict=True))
    inside: Any = np.True_
    for subject, start, stop in access.bounds:
        index = subject.evaluate(values)
        inside = inside & (start <= index) & (index < stop)
    if inside.any() and not inside.all():
        modes.add("skip outside")
    for atom in atoms(access.offset):
        if isinstance(atom, Clamp):
            if np.any(inside & (atom.evaluate(values) != atom.operand.evaluate(values))):
                modes.add(trace.modes.get(atom, "clamp to edge"))
        elif isinstance(atom, Var) and atom.name == "chosen" and inside.any():
            modes.add("chosen by data")
    offsets, inside = np.broadcast_arrays(access.offset.evaluate(values), inside)
    return np.unique(offsets[inside])
