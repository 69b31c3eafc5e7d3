"""Brings an operand's tiles into local memory. Its prologue runs on the way."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from dfexplore.codegen.bounds import at_lane
from dfexplore.codegen.contraction import packed_pointer
from dfexplore.codegen.gpu import ptx
from dfexplore.codegen.gpu.builder import GpuBuilder
from dfexplore.codegen.gpu.matrix import Grain, Matrix, shared_tile, spread
from dfexplore.codegen.gpu.panels import Pool, piece_lanes
from dfexplore.codegen.nest import Uses
from dfexplore.codegen.sampler import Sampler
from dfexplore.formula.expr import (
    Bound,
    Call,
    Const,
    Expr,
    Guard,
    Read,
    Reduce,
    bare,
    constant_read,
    walk,
)
from dfexplore.formula.index import ZERO, Index, Var, flatten, step_number
from dfexplore.fusion.placement import volume
from dfexplore.targets import Target

MAX_PACKING_WASTE = 1.2
SMALL_CONSTANT = 1 << 17
"""Elements. Padding so few wastes nothing worth counting."""


class Feed(NamedTuple):
    """What staging costs for each element of an operand."""

    instructions: float
    registers: float
    along_depth: bool

    def transposed(self) -> Feed:
        """The feed of a panel that must lie across the depth."""
        is_direct = self.along_depth and not self.registers
        return Feed(self.instructions + 1, 1, True) if is_direct else self


class Operand(NamedTuple):
    """One side of a product, with the frame's variables along its breadth and its depth."""

    value: Expr
    breadth: Sequence[Var]
    depth: Sequence[Var]
    period: int = 0
    """If not 0, the last depth variable is padded to this extent, a whole number of steps."""

    @property
    def matrix(self) -> Matrix:
        *taps, channel = self.depth
        period = self.period or channel.extent

        def at(place: Index, depth: Index) -> dict[Var, Index]:
            within = depth % period if taps else depth
            return spread(self.breadth, place) | spread(taps, depth // period) | {channel: within}

        extents = volume(self.breadth), volume(taps) * period
        gaps = (channel.extent, period) if period > channel.extent else None
        return Matrix(Uses.of([self.value]), extents, at, gaps)

    def feed(self, dtype: str, target: Target, may_pack: bool = False) -> Feed:
        lanes, nodes = piece_lanes(dtype), list(walk(self.value))
        is_packed = may_pack and constant_read(self.value) is not None
        axis, is_vector = Grain(0, True) if is_packed else self.matrix.grain(lanes)
        guards = sum(len(node.bounds) for node in nodes if isinstance(node, Guard))
        loads = (3 * sum(isinstance(node, Read) for node in nodes) + 2 * guards) / (
            lanes if is_vector else 1
        )
        if is_vector and _plain_read(self.value)[0] is not None and ptx.has_tile_operations(target):
            return Feed(loads, 0, bool(axis))
        taps = max((node.length for node in nodes if isinstance(node, Reduce)), default=1)
        work = sum(node.primitive.cost for node in nodes if isinstance(node, Call))
        # Scalars that lie in different rows have an address and a guard each.
        registers = 1 + (axis and not is_vector) * guards / 2 + (taps > 1)
        return Feed(taps * (work + loads) + 1, registers, bool(axis))


class Staging:
    """`fetch` starts a tile's loads, and `stash` ends them; other work fits in between.

    A plain read goes straight to local memory where the device can copy asynchronously.
    Everything else waits in registers. What lies outside the operand is zero.
    """

    def __init__(
        self,
        k: GpuBuilder,
        pool: Pool,
        item: Index,
        name: str,
        operand: Operand,
        size: tuple[int, int],
        dtype: str,
        copies: int = 1,
        blocks: tuple[Sampler, Index] | None = None,
        transposes: bool = False,
    ) -> None:
        """With `blocks`, the tiles along the breadth and this group's, a constant is packed.

        With `transposes`, the panel lies across the depth however the operand does.
        """
        self.k, self.item, self.operand, self.matrix = k, item, operand, operand.matrix
        self.lanes = lanes = piece_lanes(dtype)
        can_lie_across = size[0] % lanes == 0
        self.packed = _packed(k, operand, *blocks, size[1]) if blocks and can_lie_across else None
        grain = Grain(0, True) if self.packed else self.matrix.grain(lanes)
        if grain.axis == 0 and not can_lie_across:
            grain = grain._replace(is_vector=False)
        # Without vectors, neighbours still read neighbours, and each piece runs the other way.
        self.grain = grain
        self.axis = grain.axis if grain.is_vector else 1 - grain.axis if can_lie_across else 1
        self.counts = (size[0], size[1] // lanes) if self.axis else (size[0] // lanes, size[1])
        self.transposes = bool(transposes and self.axis and can_lie_across)
        self.panel = pool.panel(
            f"{name}_tile", *size, self.axis == 1 and not self.transposes, dtype, copies
        )
        read, self.guards = _plain_read(operand.value)
        # What needs no arithmetic is only moved: no instruction then waits for the load.
        self.read = read if read is not None and read.tensor.dtype == dtype else None
        self.is_direct = (
            ptx.has_tile_operations(k.target)
            and grain.is_vector
            and not self.transposes
            and (self.read is not None and (self.packed is not None or self._is_aligned(self.read)))
        )
        self.holds_bits = dtype == "float16" and self.read is not None and not grain.is_vector
        if not self.is_direct:
            turns = -(-math.prod(self.counts) // (item.high + 1))
            shape, width = ((turns,), lanes) if grain.is_vector else ((turns, lanes), 1)
            kind = "uint32" if self.holds_bits else "float32"
            self.held = k.tile(f"{name}_next", *shape, lanes=width, dtype=kind)

    def fetch(self, first: Index, first_depth: Index, copy: Index = ZERO) -> None:
        k, is_vector = self.k, self.grain.is_vector
        with (
            self._pieces() as (turn, place, depth),
            k.lanes(self.lanes) if is_vector else k.loop("element", self.lanes, True) as lane,
        ):
            position = [first + place, first_depth + depth]
            position[self.axis] += lane
            if self.is_direct:
                target = f"&{self.panel.at(k, place, depth, copy)}"
            else:
                target = k.cell(self.held, *((turn,) if is_vector else (turn, lane))).text
            with k.at(self.matrix.bind(*position)):
                inside = self.matrix.inside(*position)
                if self.packed is not None:
                    offset = position[1] * self.panel.breadth + place + lane
                    self._fetch_packed(target, *self.packed, offset, inside)
                elif self.read is not None and (self.is_direct or self.holds_bits):
                    self._move(target, self.read, inside)
                else:
                    if inside:
                        k.line(f"{target} = 0.0f;")
                    with k.when(at_lane(inside, k.lane)):
                        k.line(f"{target} = {k.value(self.operand.value)};")

    def _fetch_packed(
        self, target: str, pointer: str, start: Index, offset: Index, inside: list[Bound]
    ) -> None:
        k, read = self.k, constant_read(self.operand.value)
        assert read is not None
        with k.assuming(inside):
            k.note_reads(read)
        if self.is_direct:
            self._copy(target, pointer, start + offset, [])
        else:
            k.line(f"{target} = {k.load_from(pointer, read.tensor.dtype, start + offset)};")

    def _move(self, target: str, read: Read, inside: list[Bound]) -> None:
        k, offset, pointer = self.k, self.k.bound(read.offset), self.k.pointer(read.tensor)
        guards = (bound._replace(subject=k.bound(bound.subject)) for bound in self.guards)
        inside = inside + [bound for bound in guards if not bound.always]
        with k.assuming(inside):
            k.note_reads(read)
        if self.is_direct:
            self._copy(target, pointer, offset, at_lane(inside, k.lane))
        else:
            bits = f"((__global const ushort *){pointer})[{k.index(offset)}]"
            k.line(f"{target} = {f'{k.condition(inside)} ? {bits} : 0' if inside else bits};")

    def _copy(self, target: str, pointer: str, offset: Index, inside: list[Bound]) -> None:
        k = self.k
        assert k.lane is not None
        source = k.address(pointer, offset.substitute({k.lane: ZERO}))
        k.line(f"{ptx.use(k, 'inline_copy')}({target}, {source}, {k.condition(inside)});")

    def stash(self, copy: Index = ZERO) -> None:
        if self.is_direct:
            return
        k = self.k
        with self._pieces() as (turn, place, depth):
            held, is_vector = k.cell(self.held, turn).text, self.grain.is_vector
            vector = held if is_vector else f"vload{self.lanes}(0, {held})"
            if self.panel.dtype == "float16":
                pack = (
                    "as_uint4(convert_ushort8({}))"
                    if self.holds_bits
                    else ptx.use(k, "inline_halves8") + "({})"
                )
                target = f"*(__local uint4 *)&{self.panel.at(k, place, depth, copy)}"
                k.line(f"{target} = {pack.format(vector)};")
            elif self.transposes:
                for n in range(self.lanes):
                    part = f"{held}.s{n}" if is_vector else f"{held}[{n}]"
                    k.line(f"{self.panel.at(k, place, depth + n, copy)} = {part};")
            else:
                k.line(f"{self.panel.vector(k, 4, place, depth, copy)} = {vector};")

    @contextmanager
    def _pieces(self) -> Iterator[tuple[Index, Index, Index]]:
        with shared_tile(self.k, self.item, self.counts, self.grain.axis) as (turn, place, depth):
            yield (
                (turn, place, depth * self.lanes)
                if self.axis
                else (turn, place * self.lanes, depth)
            )

    def _is_aligned(self, read: Read) -> bool:
        """Whether each piece is 16 aligned bytes of the tensor, wholly inside or outside."""
        lane, values = self.matrix.in_vectors(self.axis, self.lanes)
        first = read.offset.substitute(values) - lane
        guarded = any(lane in bound.subject.substitute(values).free for bound in self.guards)
        return lane not in first.free and first.alignment % self.lanes == 0 and not guarded


def _plain_read(value: Expr) -> tuple[Read | None, tuple[Bound, ...]]:
    """The read that an operand is, with zeros outside the bounds; None if it computes."""
    bounds: tuple[Bound, ...] = ()
    while isinstance(value := bare(value), Guard):
        outside = bare(value.outside)
        if not isinstance(outside, Const) or outside.value != 0:
            break
        bounds += value.bounds
        value = value.inside
    return value if isinstance(value, Read) else None, bounds


def _packed(
    k: GpuBuilder, operand: Operand, blocks: Sampler, block: Index, k0: int
) -> tuple[str, Index] | None:
    """A constant as whole tiles, padded with zeros: its argument, and this group's offset."""
    if (read := constant_read(operand.value)) is None:
        return None
    own = (*operand.breadth, *operand.depth)
    batch = [var for var in k.frame.axes if var in read.free and var not in own]
    depth, channels = operand.matrix.extents[1], operand.depth[-1].extent
    shape = (volume(batch), blocks.blocks, -(-depth // k0) * k0, blocks.size)
    if math.prod(shape) > max(SMALL_CONSTANT, MAX_PACKING_WASTE * read.tensor.size):
        return None

    def arrange(values: np.ndarray) -> np.ndarray:
        if operand.period:
            values = np.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, operand.period - channels)])
        matrices = values.reshape(shape[0], blocks.extent, depth)
        tiles = np.zeros(shape, values.dtype)
        for number in range(blocks.blocks):
            first = blocks.start(ZERO + number).constant
            part = matrices[:, first : first + blocks.size].swapaxes(1, 2)
            tiles[:, number, :depth, : part.shape[2]] = part
        return tiles

    layout = f"{shape[0] * shape[1]} panels of {shape[2]} x {shape[3]}; period {operand.period}"
    pointer = packed_pointer(
        k, read, [*batch, *own], layout, math.prod(shape), arrange, read.tensor.dtype
    )
    matrix = step_number({var: k.bound(var) for var in batch})
    return pointer, flatten((matrix, block, ZERO, ZERO), shape)
