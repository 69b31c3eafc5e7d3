"""Builds, runs, times and checks kernels on an OpenCL device."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

# These load on first use, so that results can be drawn without pyopencl.
_LAZY = {
    "Cancelled": "progress",
    "Job": "progress",
    "KernelError": "findings",
    "Program": "program",
    "Worker": "worker",
    "ceilings": "roofline",
    "compare": "profiling",
    "compile_plan": "program",
    "doctor": "diagnosis",
    "export": "exporting",
    "extract": "extraction",
    "sanitize": "oclgrind",
    "seeded_inputs": "inputs",
    "sweep": "profiling",
}

if TYPE_CHECKING:
    from dfexplore.runtime.diagnosis import doctor as doctor
    from dfexplore.runtime.exporting import export as export
    from dfexplore.runtime.extraction import extract as extract
    from dfexplore.runtime.findings import KernelError as KernelError
    from dfexplore.runtime.inputs import seeded_inputs as seeded_inputs
    from dfexplore.runtime.oclgrind import sanitize as sanitize
    from dfexplore.runtime.profiling import compare as compare
    from dfexplore.runtime.profiling import sweep as sweep
    from dfexplore.runtime.program import Program as Program
    from dfexplore.runtime.program import compile_plan as compile_plan
    from dfexplore.runtime.progress import Cancelled as Cancelled
    from dfexplore.runtime.progress import Job as Job
    from dfexplore.runtime.roofline import ceilings as ceilings
    from dfexplore.runtime.worker import Worker as Worker


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_LAZY[name]}"), name)


def __dir__() -> list[str]:
    return sorted(_LAZY)
