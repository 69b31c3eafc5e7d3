"""What a rule is asked about: two groups, and the kernel that they would make."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from dfexplore.components import Component
from dfexplore.formula.expr import Expr, Guard, Lookup, Loop, Read, Reduce, walk
from dfexplore.formula.tensor import Tensor
from dfexplore.fusion.clusters import Cluster, Partition
from dfexplore.fusion.frame import Frame
from dfexplore.fusion.plan import Cost
from dfexplore.fusion.refusal import Misfit

SPARE_ARGUMENTS = 8
MAX_COMPONENTS = 64
"""Each offer arranges the whole group again, so this bounds the planner's time."""
MAX_POINTWISE = 256
MAX_NESTING = 12
MAX_STATEMENTS = 1000
MAX_INDEX_LENGTH = 2000
MAX_CONTRACTIONS = 4
MAX_HEAD = 256
"""The channels of an attention's queries and values, which are held in fast memory."""


class Candidate:
    """A proposed fusion. Asking for the frame or the cost of an impossible one refuses it."""

    def __init__(
        self,
        partition: Partition,
        parts: Sequence[Cluster],
        producer: Component,
        consumer: Component,
        tensor: Tensor,
        repeats: bool = False,
    ) -> None:
        self.producer, self.consumer = producer, consumer
        self.tensor = tensor
        """The tensor on the edge; for siblings, the one that both read."""
        self.target = partition.target
        self.repeats = repeats
        """Whether the producer's group is a view that the consumer's takes a copy of."""
        self.parts, self._partition = parts, partition
        self.union = partition.union(parts, parts[0] if repeats else None)

    @property
    def siblings(self) -> bool:
        return self.tensor not in self.producer.results

    @property
    def producers(self) -> tuple[Component, ...]:
        """The components of the producer's group."""
        return tuple(component for part in self.parts[:-1] for component in part.components)

    @property
    def consumers(self) -> tuple[Component, ...]:
        """The components of the consumer's group."""
        return self.parts[-1].components

    @property
    def components(self) -> tuple[Component, ...]:
        """The components of the fused kernel."""
        return self.union.components

    @property
    def frame(self) -> Frame:
        """The fused kernel's loop nest."""
        self.check()
        return self.union.frame

    @cached_property
    def apart(self) -> Cost:
        """What the groups cost as they are. Readers of one view share the cost of its kernel."""
        costs = [part.cost for part in self.parts]
        if self.repeats:
            readers = sum(len(self._partition.readers[tensor]) for tensor in self.parts[0].stored)
            view = costs[0]
            costs[0] = replace(view, bytes=view.bytes // readers, seconds=view.seconds / readers)
        return sum(costs, Cost())

    @cached_property
    def together(self) -> Cost:
        """What the fused kernel would cost."""
        self.check()
        return self.union.cost

    @cached_property
    def ahead(self) -> list[Cluster]:
        """The kernels that must move ahead of the fused one."""
        is_pair = len(self.parts) == 2 and not self.repeats
        return self._partition.between(self.parts[0], self.parts[1]) if is_pair else []

    def check(self) -> None:
        """Raises Misfit unless the kernel can exist. No policy can waive this."""
        _ = self.ahead
        arguments, limit = (
            len(self.union.inputs) + len(self.union.stored),
            self.target.max_arguments,
        )
        # A writer may add a packed constant, a status buffer and a probe.
        if arguments > limit - SPARE_ARGUMENTS:
            raise Misfit(
                "device_limits",
                f"The kernel would take {arguments} buffers, and {self.target.name} leaves room "
                f"for {limit - SPARE_ARGUMENTS} arguments.",
            )
        most = MAX_COMPONENTS if self.union.pointwise is None else MAX_POINTWISE
        if len(self.union.members) > most:
            raise Misfit("kernel_size", f"Such a kernel holds {most} components at the most.")
        if self.union.pointwise is None:
            _check_size(self.union.frame)


def _check_size(frame: Frame) -> None:
    if frame.skeleton == "contraction" and len(frame.reductions) > MAX_CONTRACTIONS:
        reason = f"Registers hold the sums of {MAX_CONTRACTIONS} contractions at the most."
        raise Misfit("device_limits", reason)
    if frame.attention is not None:
        head = max(frame.attention.product.length, frame.attention.channel.extent)
        if head > MAX_HEAD:
            reason = f"Heads of {head} channels pass the {MAX_HEAD} that fit in local memory."
            raise Misfit("device_limits", reason)
    depth: dict[Expr, int] = {}
    statements: dict[Expr, int] = {}

    def spelled_out(*roots: Expr) -> int:
        """Each branch and each tap of a window repeats what it needs."""
        return sum(statements.get(n, 1) for n in walk(*roots, enter=lambda n: n not in statements))

    for node in frame.nodes:
        inner = max(map(depth.__getitem__, node.children), default=0)
        depth[node] = inner + isinstance(node, Guard | Lookup | Reduce)
        if depth[node] > MAX_NESTING:
            raise Misfit("kernel_size", f"Loops and branches would nest over {MAX_NESTING} deep.")
        if isinstance(node, Guard):
            statements[node] = spelled_out(node.inside) + spelled_out(node.outside)
        elif isinstance(node, Reduce) and node.loop is Loop.WINDOW:
            statements[node] = min(node.length, 16) * spelled_out(node.body)
        elif isinstance(node, Read) and len(node.offset.key) > MAX_INDEX_LENGTH:
            reason = f"The stacked views make the index into `{node.tensor.name}` too long."
            raise Misfit("kernel_size", reason)
    if statements and spelled_out(*(store.value for store in frame.stores)) > MAX_STATEMENTS:
        reason = f"Its branches and taps would spell out over {MAX_STATEMENTS:,} operations."
        raise Misfit("kernel_size", reason)
