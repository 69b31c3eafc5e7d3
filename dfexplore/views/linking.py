"""Selection keys, which tie the same thing together in every view."""

from __future__ import annotations

import json
from typing import Any

from dfexplore.errors import Error
from dfexplore.fusion.plan import Plan
from dfexplore.sketch.operator import Kind

KINDS = ("operator", "component", "kernel", "tensor", "edge")


def link(kind: str, *names: str | int) -> str:
    """The key in an element's `data-link`: `link("kernel", 3)`, `link("edge", "a", "b")`."""
    if kind == "edge":
        return f"edge:{json.dumps(names, ensure_ascii=False, separators=(',', ':'))}"
    return f"{kind}:{names[0]}"


def parse_link(key: str) -> tuple[str, Any]:
    """A key's kind and value: a kernel's number, an edge's two components, or a name."""
    kind, _, name = key.partition(":")
    try:
        if kind == "edge":
            producer, consumer = json.loads(name)
            return kind, (producer, consumer)
        if kind in KINDS:
            return kind, int(name) if kind == "kernel" else name
    except (ValueError, TypeError):
        pass
    raise Error(f"{key!r} is no selection key; one looks like 'operator:add_1' or 'kernel:0'.")


def links(plan: Plan) -> list[list[Any]]:
    """For the script's `highlight`: each component with its operator, kernels and results."""
    kernels: dict[str, list[int]] = {}
    for group in plan.groups:
        for component in group.components:
            kernels.setdefault(component.name, []).append(group.index)
    return [
        [
            component.name,
            None if component.kind is Kind.OUTPUT else component.operator.name,
            kernels.get(component.name, []),
            [tensor.name for tensor in component.results],
        ]
        for component in plan.graph.components
    ]
