"""Code generation: a group and a schedule become a kernel."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from dfexplore import targets
from dfexplore.codegen.builder import KernelBuilder
from dfexplore.codegen.cpu.attention import write_attention
from dfexplore.codegen.cpu.contraction import write_contraction
from dfexplore.codegen.cpu.row import write_row
from dfexplore.codegen.kernel import Code, Kernel, Schedule
from dfexplore.codegen.map import write_map
from dfexplore.codegen.template import write_template
from dfexplore.display import plural
from dfexplore.errors import Error, unknown
from dfexplore.fusion.plan import Group, Plan
from dfexplore.targets import Target

WRITERS = ("tile", "template")

SKELETONS = {
    ("cpu", "map"): write_map,
    ("cpu", "row"): write_row,
    ("cpu", "contraction"): write_contraction,
    ("cpu", "attention"): write_attention,
    ("gpu", "map"): write_map,
}


def write_kernel(
    group: Group, writer: str, target: Target, schedule: Schedule | None = None
) -> Kernel:
    """One group's kernel."""
    if writer not in WRITERS:
        raise unknown("writer", writer, WRITERS)
    if (
        writer == "template"
        or not group.frame.stores
        or (target.kind, group.skeleton) not in SKELETONS
    ):
        return write_template(group, target)
    write = SKELETONS[target.kind, group.skeleton]
    return write(KernelBuilder(group, target), schedule or Schedule())


def generate(
    plan: Plan, writer: str, target: Any = None, schedules: Mapping[int, Schedule] | None = None
) -> Code:
    """Every group's kernel."""
    schedules = {} if schedules is None else schedules
    if not isinstance(schedules, Mapping) or not all(
        isinstance(schedule, Schedule) for schedule in schedules.values()
    ):
        raise Error("schedules= maps kernel numbers to schedules, as in {0: dfx.Schedule(m0=4)}.")
    for number in schedules:
        if number not in range(len(plan.groups)):
            count = plural(len(plan.groups), "kernel")
            raise Error(
                f"schedules= names kernel {number!r}; the plan has {count}, counted from 0."
            )
    resolved = plan.target if target is None else targets.resolve(target)
    kernels = (write_kernel(g, writer, resolved, schedules.get(g.index)) for g in plan.groups)
    return Code(plan, writer, resolved, tuple(kernels))
