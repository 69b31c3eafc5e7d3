"""Code generation: a group and a schedule become a kernel."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from dfexplore import targets
from dfexplore.codegen.builder import KernelBuilder
from dfexplore.codegen.cpu.attention import write_attention
from dfexplore.codegen.cpu.contraction import write_contraction
from dfexplore.codegen.cpu.map import write_map
from dfexplore.codegen.cpu.row import write_row
from dfexplore.codegen.gpu import attention as gpu_attention
from dfexplore.codegen.gpu import contraction as gpu_contraction
from dfexplore.codegen.gpu import map as gpu_map
from dfexplore.codegen.gpu import row as gpu_row
from dfexplore.codegen.gpu.builder import GpuBuilder
from dfexplore.codegen.kernel import Code, Kernel, Schedule
from dfexplore.codegen.template import write_template
from dfexplore.display import plural
from dfexplore.errors import Error, unknown
from dfexplore.fusion.plan import Group, Plan
from dfexplore.targets import Target

WRITERS = ("tile", "template")

SKELETONS: Mapping[tuple[str, str], Callable[..., Kernel]] = {
    ("cpu", "map"): write_map,
    ("cpu", "row"): write_row,
    ("cpu", "contraction"): write_contraction,
    ("cpu", "attention"): write_attention,
    ("gpu", "map"): gpu_map.write_map,
    ("gpu", "row"): gpu_row.write_row,
    ("gpu", "contraction"): gpu_contraction.write_contraction,
    ("gpu", "attention"): gpu_attention.write_attention,
}
BUILDERS = {"cpu": KernelBuilder, "gpu": GpuBuilder}


def write_kernel(
    group: Group, writer: str, target: Target, schedule: Schedule | None = None
) -> Kernel:
    """One group's kernel."""
    if writer not in WRITERS:
        raise unknown("writer", writer, WRITERS)
    if writer == "template" or not group.frame.stores:
        return write_template(group, target)
    write = SKELETONS[target.kind, group.skeleton]
    return write(BUILDERS[target.kind](group, target), schedule or Schedule())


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
