"""What the writers produce: kernels whose every line knows its component."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from dfexplore.display import Displayable
from dfexplore.errors import Error
from dfexplore.formula.tensor import Tensor
from dfexplore.fusion.plan import Group, Plan
from dfexplore.targets import Target

if TYPE_CHECKING:
    from dfexplore.codegen.footprint import Footprint, Trace


@dataclass(frozen=True)
class Schedule:
    """Tile sizes. The writer picks those left out, and fits the others to shape and device."""

    m0: int | None = None
    """Rows that a work-item computes at once."""
    n0: int | None = None
    """Lanes that a work-item computes at once."""
    k0: int | None = None
    """Steps of a reduction that are taken as one block."""
    work_group: int | None = None
    """Work-items in a group."""
    winograd: int | None = None
    """For a 3x3 convolution on a CPU, the side of a patch: 2 or 4, or 1 for plain sums."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None and (not isinstance(value, int) or value < 1):
                raise Error(f"A schedule's {name} must be a whole number from 1 up, not {value!r}.")

    def __str__(self) -> str:
        given = [(f.name, getattr(self, f.name)) for f in fields(self)]
        return " ".join(f"{name}={value}" for name, value in given if value) or "default"


class Probe(NamedTuple):
    """How to look at the tensor that a line computes, even if it is Virtual."""

    tensor: Tensor
    statement: Callable[[], str]
    """Gives OpenCL to put after the line. It writes the values, at their row-major offsets,
    to `probe`: a `__global float *` for float tensors and a `__global long *` for the rest."""


class Line(NamedTuple):
    text: str
    component: str
    """The name of its component. Loops and other scaffolding belong to the group's root."""
    probe: Probe | None = None


@dataclass(frozen=True, eq=False)
class Packing:
    """A constant, laid out again in the Prepare stage for the kernel that reads it."""

    layout: str
    """In words; readers see those before the first ";". One tensor in one layout is one buffer."""
    size: int
    dtype: str
    pack: Callable[[], np.ndarray]


@dataclass(frozen=True, eq=False)
class Argument:
    """A `__global` pointer. Shapes are baked into the code, so there are no other arguments."""

    name: str
    access: Literal["read", "write", "status"]
    """A "status" is two zeroed longs. A gather that meets a bad index sets the first to its
    place in `Kernel.gathers`, counted from 1, and the second to the index."""
    tensor: Tensor | None
    packing: Packing | None = None


class Window(NamedTuple):
    """The work-items of a launch. With a 0 among the sizes there is nothing to launch."""

    global_size: tuple[int, ...]
    local_size: tuple[int, ...] | None


class Expansion(NamedTuple):
    """One component's share of a template kernel."""

    component: str
    template: str
    tags: Mapping[str, str]
    result: str


@dataclass(frozen=True, eq=False, repr=False)
class Kernel(Displayable):
    """The OpenCL for one group."""

    name: str
    """The name of its `__kernel` function."""
    group: Group
    lines: tuple[Line, ...]
    arguments: tuple[Argument, ...]
    window: Window
    build_options: tuple[str, ...]
    config_id: str
    """Equal for kernels that compute the same thing, whatever their names and schedules."""
    schedule: Schedule = Schedule()
    """The schedule as it was fitted."""
    alternatives: tuple[Schedule, ...] = ()
    """Other schedules worth a try, the likeliest first."""
    gathers: tuple[tuple[str, int], ...] = ()
    """Each gather's component, and the size of the axis that it indexes."""
    expansions: tuple[Expansion, ...] = ()
    """Empty unless the template writer made it."""
    user_names: frozenset[str] = frozenset()
    """The identifiers that stem from the user's names."""
    trace: Trace | None = field(default=None, compare=False)

    @cached_property
    def source(self) -> str:
        return "".join(f"{line.text}\n" for line in self.lines)

    @cached_property
    def normal_source(self) -> str:
        """The source without the user's names, so that twins are built once.

        Its line numbers are those of `source`.
        """
        numbered: dict[str, str] = {}

        def neutral(match: re.Match[str]) -> str:
            word = match[0]
            if word in self.user_names:
                return numbered.setdefault(word, f"_v{len(numbered)}")
            return "" if word.startswith("//") else word

        # A tensor may be called "define" or "aligned", so directives and attributes match whole.
        kept = r'"[^"\n]*"|#pragma.*|#\w+|__attribute__\(\(\w+'
        helpers, start, function = self.source.rpartition("__kernel")
        return helpers + start + re.sub(rf"{kept}|//.*|(?<![\w.])[A-Za-z_]\w*", neutral, function)

    def footprint(self, work_item: int | Sequence[int] = 0) -> Footprint:
        """The elements that the work-item with this global id reads and writes."""
        from dfexplore.codegen.footprint import footprint

        return footprint(self, work_item)

    def __repr__(self) -> str:
        return self.source


@dataclass(frozen=True, eq=False, repr=False)
class Code(Displayable):
    """The outcome of `Plan.generate`."""

    plan: Plan
    writer: str
    target: Target
    kernels: tuple[Kernel, ...]
    """One per group, in launch order."""

    def __repr__(self) -> str:
        return "\n".join(kernel.source for kernel in self.kernels)
