"""What a .dfx file holds: a workload, and how the user chose to compile it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from dfexplore.codegen.kernel import Schedule
from dfexplore.custom import Custom
from dfexplore.sketch.sketch import Sketch
from dfexplore.sketch.workload import Workload

Edge = str | tuple[str, str]
"""A tensor's name, or a producer and a consumer."""
KernelKey = tuple[str, ...]
"""The names of a kernel's components, which outlast edits elsewhere in the workload."""


@dataclass(frozen=True, eq=False)
class Document:
    """A workload with the Explorer's state."""

    workload: Workload
    policy: str = "auto"
    writer: str = "tile"
    target: str | None = None
    cuts: tuple[Edge, ...] = ()
    forces: tuple[Edge, ...] = ()
    schedules: Mapping[KernelKey, Schedule] = field(default_factory=dict)
    edits: Mapping[KernelKey, str] = field(default_factory=dict)
    """The text of edited kernels."""
    operators: tuple[Custom, ...] = ()
    """Custom operators to keep even if the workload does not use them."""
    view: Mapping[str, Any] = field(default_factory=dict)
    """Anything else that the Explorer remembers, as plain JSON."""
    trusted: bool = True
    """False if it holds OpenCL from a file, which must not run before the user says so."""

    @property
    def custom_operators(self) -> tuple[Custom, ...]:
        """Those that are used, then those that are only kept."""
        used = (d for d in self.workload.definitions if isinstance(d, Custom))
        return tuple(dict.fromkeys((*used, *self.operators)))


Savable = Sketch | Workload | Document


def as_document(work: Savable) -> Document:
    if isinstance(work, Document):
        return work
    return Document(work.snapshot() if isinstance(work, Sketch) else work)
