"""Everything that decides the kernels, at one moment. Undo, diffs and files hold these."""

from __future__ import annotations

import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from dfexplore import targets
from dfexplore.codegen import write_kernel
from dfexplore.codegen.kernel import Code, Kernel, Schedule
from dfexplore.errors import Error
from dfexplore.fusion.plan import Group, Plan
from dfexplore.fusion.planner import make_plan
from dfexplore.fusion.policy import Policy, resolve
from dfexplore.sketch.workload import Workload
from dfexplore.storage.document import Edge, KernelKey
from dfexplore.widgets.origin import Origin

_PLAN_DEPENDS_ON = {"workload", "policy", "target", "device", "cuts", "forces"}


@dataclass(frozen=True, eq=False, repr=False)
class State:
    """A workload with the user's choices. The plan and the kernels are made when first read."""

    workload: Workload
    policy: str | Policy = "auto"
    writer: str = "tile"
    target: Any = None
    device: str | None = None
    cuts: tuple[Edge, ...] = ()
    forces: tuple[Edge, ...] = ()
    schedules: Mapping[KernelKey, Schedule] = field(default_factory=dict)
    """By `group_key`."""
    edits: Mapping[KernelKey, str] = field(default_factory=dict)
    """Edited kernel text, by `kernel_key`."""
    origin: Origin = field(default_factory=Origin)
    results: dict[Any, Any] = field(default_factory=dict)
    """What was measured in this state. A changed state starts with none."""

    def changed(self, **changes: Any) -> State:
        """Another state, which reuses what the changes leave true."""
        same_code = changes.keys() <= {"edits"}
        new = replace(self, **changes, results=self.results if same_code else {})
        kept = ["_kernels", "code"] if same_code else []
        kept += [] if _PLAN_DEPENDS_ON & changes.keys() else ["_planned"]
        kept += [] if {"workload", "target", "device"} & changes.keys() else ["unfused"]
        vars(new).update({name: vars(self)[name] for name in kept if name in vars(self)})
        return new

    @property
    def work(self) -> tuple[Any, ...]:
        """The part that would take effort to make again."""
        return self.workload, self.cuts, self.forces, self.schedules, self.edits

    @property
    def is_empty(self) -> bool:
        return not self.workload.operators

    @property
    def policy_name(self) -> str:
        return resolve(self.policy).name

    @property
    def label(self) -> str:
        """What timing plots call it."""
        return self.policy_name + " by hand" * bool(self.cuts or self.forces)

    @property
    def plan(self) -> Plan:
        """The plan, with loose ends as outputs."""
        return self._planned[0]

    @property
    def ignored(self) -> dict[tuple[str, Edge], str]:
        """Each ("cut", edge) and ("force", edge) that cannot apply here, with the reason."""
        return self._planned[1]

    @cached_property
    def unfused(self) -> Plan:
        return make_plan(self.plan.workload, "none", (), (), self.plan.target)

    def kernel(self, index: int) -> Kernel:
        """One generated kernel; the others are not written for it."""
        groups = self.plan.groups
        if not isinstance(index, int) or not 0 <= index < len(groups):
            raise Error(f"There is no kernel {index!r}; they run from 0 to {len(groups) - 1}.")
        if index not in self._kernels:
            schedule = self.numbered_schedules.get(index, Schedule())
            kernel = write_kernel(groups[index], self.writer, self.plan.target, schedule)
            self._kernels[index] = kernel
        return self._kernels[index]

    @cached_property
    def code(self) -> Code:
        kernels = tuple(self.kernel(group.index) for group in self.plan.groups)
        return Code(self.plan, self.writer, self.plan.target, kernels)

    @cached_property
    def numbered_schedules(self) -> dict[int, Schedule]:
        """The schedules that apply to this plan, by kernel number."""
        keys = {group_key(group): group.index for group in self.plan.groups if self.schedules}
        return {keys[key]: schedule for key, schedule in self.schedules.items() if key in keys}

    @cached_property
    def numbered_edits(self) -> dict[int, str]:
        """The edits that were made to exactly these kernels, by kernel number."""
        edited = {key[:-1] for key in self.edits}
        groups = [group for group in self.plan.groups if edited and group_key(group) in edited]
        keys = {group.index: kernel_key(self.kernel(group.index)) for group in groups}
        return {index: self.edits[key] for index, key in keys.items() if key in self.edits}

    @cached_property
    def _kernels(self) -> dict[int, Kernel]:
        return {}

    @cached_property
    def _planned(self) -> tuple[Plan, dict[tuple[str, Edge], str]]:
        if self.is_empty:
            raise Error("The workload is empty; add an input and an operator first.")
        workload = self.workload.with_loose_ends()
        target = targets.resolve(self.target or self.device)
        try:
            return make_plan(workload, self.policy, self.cuts, self.forces, target), {}
        except Error:
            plan = make_plan(workload, self.policy, (), (), target)
        # An edit or another policy can rule out a cut or a force. It waits until it fits again.
        applied: dict[str, list[Edge]] = {"cut": [], "force": []}
        ignored = {}
        for option, edges in (("cut", self.cuts), ("force", self.forces)):
            for edge in edges:
                applied[option].append(edge)
                try:
                    plan = make_plan(
                        workload, self.policy, applied["cut"], applied["force"], target
                    )
                except Error as error:
                    ignored[option, applied[option].pop()] = str(error)
        return plan, ignored


def group_key(group: Group) -> KernelKey:
    """Names a kernel by its components, since its number shifts as the workload is edited."""
    return tuple(c.name for c in group.components if c.steps)


def kernel_key(kernel: Kernel) -> KernelKey:
    """Names a kernel's exact text. Shapes are baked in, so an edit fits no other."""
    return (*group_key(kernel.group), f"crc32:{zlib.crc32(kernel.source.encode()):08x}")
