"""The cost model: a launch, the bytes moved and the instructions run, each at the target's rate."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Iterable

from dfexplore import dtypes
from dfexplore.formula.expr import Call, Convert, Expr, Guard, Lookup, Loop, Read, Reduce, walk
from dfexplore.formula.index import Remainder, Var
from dfexplore.formula.tensor import Tensor
from dfexplore.fusion.frame import Frame
from dfexplore.fusion.halo import Halo
from dfexplore.fusion.placement import volume
from dfexplore.fusion.plan import Cost
from dfexplore.targets import Target

TILE_REUSE = {"cpu": 512, "gpu": 128}
"""The columns that share one evaluation of a contraction's left operand, or rows its right."""
QUERY_REUSE = 64
"""The queries that share one evaluation of an attention's keys and values."""
PROLOGUE_WEIGHT = {"cpu": 1, "gpu": 3}
"""How much dearer an instruction is while a tile is filled: few are in flight at once there."""


def estimate(moved: int, flops: int, instructions: float, target: Target, busy: float = 1) -> Cost:
    """The cost of one kernel that keeps the share `busy` of the device at work."""
    # The peak rate counts a multiply-add as two operations.
    seconds = moved / target.bandwidth + 2 * instructions / target.flops
    return Cost(moved, flops, target.launch + seconds / busy, 1)


def frame_cost(frame: Frame, target: Target) -> Cost:
    if frame.halo is not None and (band := frame.halo.band(target)) is not None:
        return _halo_cost(frame.halo, band, target)
    tally = _Tally(frame, target)
    results = [store.value for store in frame.stores]
    busy = 1.0
    if frame.skeleton == "row":
        tally.add([*results, *(reduction.body for reduction in frame.reductions)], frame.axes)
        busy = min(1, volume(frame.axes) / target.units)
    else:
        tally.add(results, frame.axes)
    weight, reuse = PROLOGUE_WEIGHT[target.kind], TILE_REUSE[target.kind]
    if attention := frame.attention:
        rows = [var for var in frame.axes if var != attention.channel]
        heads = [var for var in rows if var != attention.query]
        passes = math.ceil(volume(rows) / volume(heads) / QUERY_REUSE)
        tally.add([attention.result.body.children[0], attention.total.body, attention.q], rows)
        tally.add([attention.k, attention.v], heads, passes, weight)
        tally.multiply(volume(rows) * attention.key.extent * attention.product.length)
        tally.multiply(volume(frame.axes) * attention.key.extent)
    elif frame.skeleton == "contraction":
        batch, m, n = frame.roles
        for reduction in frame.reductions:
            left, right = reduction.body.children
            tally.add([left], batch + m, math.ceil(volume(n) / reuse), weight)
            tally.add([right], batch + n, math.ceil(volume(m) / reuse), weight)
            tally.multiply(volume(frame.axes) * reduction.length)
    read = sum(min(count, t.size) * dtypes.ITEM_BYTES[t.dtype] for t, count in tally.reads.items())
    written = sum(tensor.nbytes for tensor in frame.stored)
    return estimate(read + written, tally.flops, tally.instructions, target, busy)


def _halo_cost(halo: Halo, band: int, target: Target) -> Cost:
    first, second, image = (
        frame_cost(halo.first, target),
        frame_cost(halo.second, target),
        halo.image,
    )
    repeats = math.ceil(halo.line.extent / band) * halo.held(band) / image.shape[-3]
    trip = image.nbytes / target.bandwidth
    return Cost(
        first.bytes + max(second.bytes - image.nbytes, 0) - image.nbytes,
        round(first.flops * repeats) + second.flops,
        (first.seconds - target.launch - trip) * repeats
        + max(second.seconds - trip, target.launch),
        1,
    )


class _Tally:
    """Counts what a frame's expressions do, each as often as its loops repeat it."""

    def __init__(self, frame: Frame, target: Target) -> None:
        self.frame, self.lanes = frame, target.lanes
        self.innermost = {*frame.axes[-1:], *(r.variables[-1] for r in frame.reductions)}
        self.flops = self.instructions = 0
        self.reads: Counter[Tensor] = Counter()
        self.chosen = {node.variable: node.choice for node in frame.nodes if type(node) is Lookup}

    def multiply(self, count: int) -> None:
        self.flops += 2 * count
        self.instructions += count

    def add(
        self, roots: Iterable[Expr], outer: Collection[Var], repeats: int = 1, weight: int = 1
    ) -> None:
        reductions, base = self.frame.reductions, volume(outer) * repeats
        for node in walk(*roots, enter=lambda node: node not in reductions):
            if isinstance(node, Call):
                flops, instructions = 1, node.primitive.cost
            elif isinstance(node, Read):
                key = node.offset.key
                flops, instructions = 0, 1 + key.count("/") + key.count("%")
                instructions *= self.lanes if self._is_shuffled(node) else 1
            elif isinstance(node, Reduce) and not (
                node in reductions and node.loop is Loop.CONTRACTION
            ):
                flops = instructions = node.length
            elif isinstance(node, Guard | Convert | Lookup):
                flops, instructions = 0, 2
            else:
                continue
            times = base * volume(self._loops(node.free).difference(outer))
            self.flops += flops * times
            self.instructions += instructions * times * weight
            if isinstance(node, Read):
                self.reads[node.tensor] += times

    def _is_shuffled(self, read: Read) -> bool:
        """Whether neighbouring elements come from all over, so that each is loaded by itself."""
        return any(
            isinstance(atom, Remainder) and atom.divisor < self.lanes and atom.free & self.innermost
            for atom, step in read.offset.terms
            if step > 1
        )

    def _loops(self, variables: frozenset[Var]) -> frozenset[Var]:
        """The variables, with each index that data chooses replaced by what the data varies by."""
        while picked := variables.intersection(self.chosen):
            variables = variables.difference(picked).union(*(self.chosen[v].free for v in picked))
        return variables
