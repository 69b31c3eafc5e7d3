"""The plan: which components share a kernel, and why."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

from dfexplore.components import Component, ComponentGraph
from dfexplore.display import Displayable, format_bytes, plural
from dfexplore.formula.tensor import Tensor
from dfexplore.sketch.operator import Kind
from dfexplore.sketch.workload import Workload
from dfexplore.targets import Target

if TYPE_CHECKING:
    from dfexplore.codegen.kernel import Code, Schedule
    from dfexplore.fusion.frame import Frame
    from dfexplore.fusion.policy import Policy
    from dfexplore.runtime.program import Program

Verdict = Literal["fused", "illegal", "not worth it", "cut"]


class Memory(Enum):
    """Where a tensor lives."""

    USER = "User"
    """The caller's inputs, constants and outputs."""
    AUXILIARY = "Auxiliary"
    """Device memory between kernels."""
    VIRTUAL = "Virtual"
    """Only in registers, inside a kernel."""


@dataclass(frozen=True)
class Cost:
    """What the cost model expects of one kernel or of several."""

    bytes: int = 0
    """Read from memory and written to it."""
    flops: int = 0
    """Arithmetic operations, recomputation included."""
    seconds: float = 0.0
    kernels: int = 0

    def __add__(self, other: Cost) -> Cost:
        return Cost(
            self.bytes + other.bytes,
            self.flops + other.flops,
            self.seconds + other.seconds,
            self.kernels + other.kernels,
        )


@dataclass(frozen=True)
class Decision:
    """Whether two components share a kernel. They are given by name."""

    producer: str
    consumer: str
    tensor: str
    """The tensor on the edge; for siblings, the one that both read."""
    verdict: Verdict
    rule: str
    reason: str
    remedy: str = ""
    """What would change the outcome."""
    apart: Cost | None = None
    together: Cost | None = None
    """With `apart`, the two costs that were compared, where the cost model was asked."""
    siblings: bool = False
    """Whether the two read one input, with no edge between them."""

    @property
    def fused(self) -> bool:
        return self.verdict == "fused"

    def __str__(self) -> str:
        pair = f"{self.producer} {'&' if self.siblings else '→'} {self.consumer}"
        pair += "" if self.tensor == self.producer else f" on {self.tensor}"
        return f"{pair}: {self.verdict} ({self.rule}). {self.reason}"


@dataclass(frozen=True, eq=False, repr=False)
class Group:
    """The components of one kernel. A cheap view may be repeated in several groups."""

    index: int
    components: tuple[Component, ...]
    frame: Frame
    """How the components sit in one loop nest."""
    cost: Cost

    @property
    def skeleton(self) -> str:
        """One of "map", "row", "contraction" and "attention"."""
        return self.frame.skeleton

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        """The tensors that the kernel reads from memory."""
        return self.frame.inputs

    @property
    def outputs(self) -> tuple[Tensor, ...]:
        """The tensors that the kernel writes to memory."""
        return self.frame.stored

    @cached_property
    def operators(self) -> tuple[str, ...]:
        """The names of the operators that it holds, outputs aside."""
        computing = (c for c in self.components if c.kind is not Kind.OUTPUT)
        return tuple(dict.fromkeys(component.operator.name for component in computing))

    def __repr__(self) -> str:
        names = ", ".join(component.name for component in self.components)
        return f"kernel {self.index} ({self.skeleton}): {names}"


@dataclass(frozen=True, eq=False, repr=False)
class Plan(Displayable):
    """The outcome of `Sketch.fuse`."""

    graph: ComponentGraph
    policy: Policy
    target: Target
    groups: tuple[Group, ...]
    """One per kernel, in launch order."""
    decisions: tuple[Decision, ...]
    """One per edge and per pair of siblings tried, in the order in which they were settled."""

    @property
    def workload(self) -> Workload:
        return self.graph.workload

    @cached_property
    def cost(self) -> Cost:
        return sum((group.cost for group in self.groups), Cost())

    @cached_property
    def memory(self) -> dict[Tensor, Memory]:
        """Where each tensor lives."""
        steps = (step for component in self.graph.components for step in component.steps)
        stored = (tensor for group in self.groups for tensor in group.outputs)
        workload = self.workload
        users = (
            *workload.inputs.values(),
            *workload.constants.values(),
            *workload.outputs.values(),
        )
        return {
            **dict.fromkeys(steps, Memory.VIRTUAL),
            **dict.fromkeys(stored, Memory.AUXILIARY),
            **dict.fromkeys(users, Memory.USER),
        }

    def why(self, tensor: Tensor | str) -> str:
        """Why a tensor is stored or stays in registers, and what would change that."""
        from dfexplore.fusion.explain import why

        return why(self, self.workload.tensor(tensor))

    def replay(self, steps: int) -> list[tuple[str, ...]]:
        """The groups, as component names, after the first `steps` decisions."""
        from dfexplore.fusion.explain import replay

        return replay(self, steps)

    def generate(
        self,
        writer: str = "tile",
        *,
        target: Any = None,
        schedules: Mapping[int, Schedule] | None = None,
    ) -> Code:
        """Writes the kernels, with the "tile" or the "template" writer. It needs no device.

        `target` names a device or a profile, and is the plan's by default. `schedules` sets
        tile sizes by kernel number, as in `{0: dfx.Schedule(m0=4, n0=8)}`.
        """
        from dfexplore.codegen import generate

        return generate(self, writer, target, schedules)

    def compile(
        self,
        writer: str = "tile",
        *,
        device: Any = None,
        target: Any = None,
        schedules: Mapping[int, Schedule] | None = None,
    ) -> Program:
        """Builds the kernels for a device: a `pyopencl.Device`, part of its name, or the best.

        `target="gpu"` runs that profile's schedules on the device in place of its own.
        """
        from dfexplore.runtime.program import compile_plan

        return compile_plan(self, writer, device, target, schedules)

    def __repr__(self) -> str:
        head = f"{plural(len(self.groups), 'kernel')}, {format_bytes(self.cost.bytes)} moved"
        lines = [f"Plan by policy {self.policy.name!r} for {self.target.name}: {head}"]
        lines += [f"  {group}" for group in self.groups]
        lines += [f"  {decision}" for decision in self.decisions if not decision.fused]
        return "\n".join(lines)
