"""What the debugging tools find: wrong values, faults at a line, and a kernel's resources."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from dfexplore.display import Displayable, format_bytes, plural
from dfexplore.errors import Error
from dfexplore.runtime.tables import Records

FaultKind = Literal["build", "crash", "timeout", "stray write", "stray read", "race", "other"]


@dataclass(frozen=True)
class Fault:
    """Something that went wrong in a kernel, placed as exactly as is known."""

    kind: FaultKind
    kernel: int
    message: str
    line: int | None = None
    """Counted from 1."""
    text: str = ""
    """That line."""
    operator: str = ""
    """The operator that owns the line."""

    def __str__(self) -> str:
        place = f"Kernel {self.kernel}" + (f", line {self.line}" if self.line else "")
        place += f" (`{self.operator}`)" if self.operator else ""
        return f"{place}: {self.message}" + (f"\n    {self.text.strip()}" if self.text else "")


class KernelError(Error):
    """A kernel did not build, crashed, ran too long or wrote outside its buffers."""

    def __init__(self, faults: Sequence[Fault]) -> None:
        super().__init__("\n".join(map(str, faults)))
        self.faults = tuple(faults)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.faults,)


@dataclass(frozen=True, eq=False)
class TensorCheck:
    """One tensor, as a kernel computed it, against the reference."""

    kernel: int
    tensor: str
    operator: str
    virtual: bool
    shape: tuple[int, ...]
    wrong: int
    """How many elements are out of tolerance, the unwritten ones included."""
    unwritten: int
    index: tuple[int, ...]
    """The worst element. The next three fields are about it."""
    expected: float
    actual: float
    tolerance: float
    error: np.ndarray | None = None
    """For a wrong tensor, each element's error over its tolerance: above 1 is wrong,
    infinity is a wrong NaN, infinity or integer, and NaN is unwritten."""

    @property
    def ok(self) -> bool:
        return not self.wrong

    def __str__(self) -> str:
        name = f"{'Virtual tensor ' * self.virtual}`{self.tensor}` {self.shape}"
        name += f" of operator `{self.operator}`" if self.operator != self.tensor else ""
        if self.ok:
            return f"Kernel {self.kernel}: {name} is right."
        count = f"{self.wrong:,} of {plural(int(np.prod(self.shape)), 'element')}"
        if self.unwritten == self.wrong:
            return f"Kernel {self.kernel}: {name} has {count} unwritten, first at {self.index}."
        unwritten = f", {self.unwritten:,} of them unwritten" if self.unwritten else ""
        return (
            f"Kernel {self.kernel}: {name} has {count} wrong{unwritten}. The worst is at "
            f"{self.index}: expected {self.expected:.9g} ± {self.tolerance:.2g}, "
            f"got {self.actual:.9g}."
        )


@dataclass(frozen=True, eq=False, repr=False)
class CheckReport(Displayable, Records):
    """The outcome of `Program.check`."""

    device: str
    tensors: tuple[TensorCheck, ...]
    """In the order in which they are computed."""
    faults: tuple[Fault, ...] = ()

    @property
    def ok(self) -> bool:
        return self.first is None and not self.faults

    @property
    def first(self) -> TensorCheck | None:
        """The first wrong tensor."""
        return next((check for check in self.tensors if not check.ok), None)

    @property
    def summary(self) -> str:
        """The faults and the first wrong tensor, or that there are none."""
        if not self.ok:
            return "\n".join(map(str, [*self.faults, *filter(None, [self.first])]))
        kernels = plural(len({check.kernel for check in self.tensors}), "kernel")
        return (
            f"Right: {plural(len(self.tensors), 'tensor')} of {kernels} checked on {self.device}."
        )

    def __bool__(self) -> bool:
        return self.ok

    def records(self) -> list[dict[str, Any]]:
        return [{k: v for k, v in vars(check).items() if k != "error"} for check in self.tensors]

    def __repr__(self) -> str:
        later = [f"`{check.tensor}`" for check in self.tensors if not check.ok][1:]
        more = " and more" if len(later) > 8 else ""
        return self.summary + (f"\nAlso wrong: {', '.join(later[:8])}{more}." if later else "")


@dataclass(frozen=True, eq=False, repr=False)
class SanitizeReport(Displayable):
    """The outcome of `Program.sanitize`."""

    kernels: tuple[int, ...]
    """Those that ran under Oclgrind."""
    faults: tuple[Fault, ...]
    """One per line and kind."""
    log: str
    """Oclgrind's own words."""
    sampled: tuple[int, ...] = ()
    """The kernels too large to simulate whole: their first and last work-groups ran, or as
    much of those as the time allowed."""

    @property
    def ok(self) -> bool:
        return not self.faults

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        clean = (
            f"Oclgrind found no bad access and no race in {plural(len(self.kernels), 'kernel')}."
        )
        lines = [str(fault) for fault in self.faults] or [clean]
        if self.sampled:
            numbers = ", ".join(map(str, self.sampled))
            lines.append(f"Kernel {numbers}: too large to simulate whole, so only a part ran.")
        return "\n".join(lines)


@dataclass(frozen=True, repr=False)
class Resources:
    """What the driver says of a built kernel."""

    kernel: int
    local_bytes: int
    private_bytes: int
    max_work_group: int
    ptx: str | None
    """NVIDIA's drivers give it."""

    def __repr__(self) -> str:
        ptx = plural(self.ptx.count("\n"), "line") + " of PTX in .ptx" if self.ptx else "no PTX"
        return (
            f"Kernel {self.kernel}: {format_bytes(self.local_bytes)} of local memory, "
            f"{format_bytes(self.private_bytes)} private, work-groups of up to "
            f"{self.max_work_group:,}; {ptx}"
        )
