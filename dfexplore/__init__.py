"""See and understand operator fusion: build a workload, fuse it, read its kernels, run them."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from dfexplore import formula, ops
from dfexplore.errors import Error
from dfexplore.formula.tensor import Tensor
from dfexplore.sketch.operator import Status
from dfexplore.sketch.sketch import Sketch

__version__ = "0.1.0"

# These load on first use, so that the engine imports quickly and without the UI's packages.
_LAZY = {
    "Policy": "dfexplore.fusion.policy",
    "rules": "dfexplore.fusion.policy",
    "illegal": "dfexplore.fusion.refusal",
    "not_worth_it": "dfexplore.fusion.refusal",
    "Schedule": "dfexplore.codegen.kernel",
    "KernelBuilder": "dfexplore.codegen.builder",
    "Sampler": "dfexplore.codegen.sampler",
    "from_onnx": "dfexplore.importers",
    "from_torch": "dfexplore.importers",
    "load": "dfexplore.storage",
    "pointwise": "dfexplore.custom",
    "template": "dfexplore.custom",
    "diff": "dfexplore.views.diff",
    "Explorer": "dfexplore.widgets",
}

if TYPE_CHECKING:
    from dfexplore.codegen.builder import KernelBuilder as KernelBuilder
    from dfexplore.codegen.kernel import Schedule as Schedule
    from dfexplore.codegen.sampler import Sampler as Sampler
    from dfexplore.custom import pointwise as pointwise
    from dfexplore.custom import template as template
    from dfexplore.fusion import rules as rules
    from dfexplore.fusion.policy import Policy as Policy
    from dfexplore.fusion.refusal import illegal as illegal
    from dfexplore.fusion.refusal import not_worth_it as not_worth_it
    from dfexplore.importers import from_onnx as from_onnx
    from dfexplore.importers import from_torch as from_torch
    from dfexplore.storage import load as load
    from dfexplore.views.diff import diff as diff
    from dfexplore.widgets import Explorer as Explorer

__all__ = ["Error", "Sketch", "Status", "Tensor", "formula", "ops"]


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'dfexplore' has no attribute {name!r}")
    return getattr(importlib.import_module(_LAZY[name]), name)


def __dir__() -> list[str]:
    return sorted([*__all__, *_LAZY])
