"""Multiplies two panels into each work-item's m0 x n0 sums: with floats, or on tensor cores."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from dfexplore.codegen.gpu import ptx
from dfexplore.codegen.gpu.panels import Panel
from dfexplore.codegen.gpu.team import Team
from dfexplore.codegen.memory import Memory, Tile
from dfexplore.codegen.syntax import Value
from dfexplore.formula.index import ZERO, Index, unflatten

UNROLLED = 4096
"""Multiply-adds in one turn of a loop. Many more overflow the instruction cache."""


class Crew(NamedTuple):
    """How a work-group's items are laid over its tile."""

    down: int
    across: int
    slices: int = 1
    """Sets of work-items that each take a part of the depth, where tiles are too few."""

    @property
    def items(self) -> int:
        return self.down * self.across * self.slices


class Share(NamedTuple):
    """The rows, or the columns, of a tile that one work-item has."""

    place: Callable[[Index], Index]
    run: int
    """How many of them lie next to each other."""


class Sums(NamedTuple):
    """A work-item's part of a product."""

    tile: Tile
    rows: Share
    columns: Share


def cells(k: Memory, tile: Tile, row: Index, first: Index, count: int) -> Value:
    """Neighbours in a row of a private tile, as a vector."""
    return k.vector_of([k.cell(tile, row, first + n) for n in range(count)])


def set_cells(k: Memory, tile: Tile, row: Index, first: Index, value: Value) -> None:
    if value.lanes == 4:
        k.line(f"vstore4({value}, 0, &{k.cell(tile, row, first)});")
        return
    value = k.named(value, "pair") if value.lanes == 2 else value
    for n, part in enumerate([f"{value}.x", f"{value}.y"] if value.lanes == 2 else [value.text]):
        k.line(f"{k.cell(tile, row, first + n)} = {part};")


class Cores:
    """Plain multiply-adds. Each value read from local memory serves a row or column of sums."""

    dtype = "float32"
    """Of the panels."""
    where = ""
    """For a kernel's summary."""
    swizzles = False
    in_background = False
    """Whether `multiply` only starts the work, which `settle` waits for."""
    units = (1, 1, 4)
    """The fewest work-items down and across a tile, and the least depth."""

    def __init__(self, k: Memory, item: Index, crew: Crew) -> None:
        self.k, self.item, self.crew = k, item, crew
        self.unrolled = UNROLLED
        self._spread()

    def _spread(self) -> None:
        # Neighbours alternate between two rows, which lets a warp share reads of both operands.
        k, crew, pair = self.k, self.crew, math.gcd(self.crew.down, 2)
        part, upper, across, lower = unflatten(
            self.item, (crew.slices, crew.down // pair, crew.across, pair)
        )
        self.slice = k.let("slice", part)
        self.down, self.across = k.let("down", upper * pair + lower), k.let("across", across)
        self.team = Team(k, self.item, crew.across, pair)
        """The work-items that have the same rows."""

    def sums(self, name: str, left: Panel, right: Panel) -> Sums:
        """Declares the sums of a product of such panels, as zeros."""
        k = self.k
        tile = k.tile(name, left.breadth // self.crew.down, right.breadth // self.crew.across)
        with k.loop("i", tile.shape[0], True) as i, k.loop("j", tile.shape[1], True) as j:
            k.line(f"{k.cell(tile, i, j)} = 0.0f;")
        return Sums(tile, *self._shares(left, right))

    def _shares(self, left: Panel, right: Panel) -> tuple[Share, Share]:
        def share(panel: Panel, member: Index, members: int) -> Share:
            run = 1 if panel.along_depth else math.gcd(panel.breadth // members, 4)
            return Share(lambda i: (i // run * members + member) * run + i % run, run)

        return share(left, self.down, self.crew.down), share(right, self.across, self.crew.across)

    def multiply(self, sums: Sums, left: Panel, right: Panel, copy: Index = ZERO) -> None:
        k, (m0, n0), slices = self.k, sums.tile.shape, self.crew.slices
        with k.loop(
            "quad", left.depth // (4 * slices), max(1, min(8, self.unrolled // (4 * m0 * n0)))
        ) as quad:
            depth = (quad * slices + self.slice) * 4
            a = self._read("a", left, sums.rows, m0, depth, copy)
            b = self._read("b", right, sums.columns, n0, depth, copy)
            with k.loop("d", 4, True) as d, k.loop("i", m0, True) as i, k.loop("j", n0, True) as j:
                k.line(f"{k.cell(sums.tile, i, j)} += {a(i, d)} * {b(j, d)};")

    def settle(self, sums: Sums, pending: int = 0) -> None:
        """Waits for all but the last `pending` multiplications, if they run in the background."""

    def publish(self) -> None:
        """What must precede the barrier between filling panels and multiplying them."""

    def _read(
        self, name: str, panel: Panel, share: Share, count: int, depth: Index, copy: Index
    ) -> Callable[[Index, Index], str]:
        """Reads four steps of a work-item's rows or columns, in vectors as the panel lies."""
        k, run = self.k, share.run
        if panel.along_depth:
            tile = k.tile(name, count, 4)
            with k.loop("i", count, True) as i:
                vector = panel.vector(k, 4, share.place(i), depth, copy)
                set_cells(k, tile, i, ZERO, vector)
            return lambda i, d: k.cell(tile, i, d).text
        tile = k.tile(name, 4, count)
        with k.loop("d", 4, True) as d, k.loop("i", count // run, True) as i:
            vector = panel.vector(k, run, share.place(i * run), depth + d, copy)
            set_cells(k, tile, d, i * run, vector)
        return lambda i, d: k.cell(tile, d, i).text


class TensorCores(Cores):
    """A warp, as 8 x 4 work-items, multiplies 16 x 16 blocks of halves with `mma.sync`."""

    dtype = "float16"
    where = ", on tensor cores"
    units = (8, 4, 16)

    def _spread(self) -> None:
        k, crew = self.k, self.crew
        part, down, across, lane = unflatten(
            self.item, (crew.slices, crew.down // 8, crew.across // 4, ptx.WARP)
        )
        self.slice, self.lane = k.let("slice", part), k.let("in_warp", lane)
        self.down, self.across = k.let("warp_down", down), k.let("warp_across", across)
        self.team = Team(k, self.item, 4)

    def _corner(self, block: Index, is_left: bool) -> Index:
        """Where one of this warp's 16 x 16 blocks starts in a panel."""
        if is_left:
            return (block * (self.crew.down // 8) + self.down) * 16
        return (block * (self.crew.across // 4) + self.across) * 16

    def _shares(self, left: Panel, right: Panel) -> tuple[Share, Share]:
        row, pair = self.lane // 4, self.lane % 4 * 2
        return (
            Share(lambda i: self._corner(i // 2, True) + i % 2 * 8 + row, 1),
            Share(lambda j: self._corner(j // 4, False) + j // 2 % 2 * 8 + pair + j % 2, 2),
        )

    def multiply(self, sums: Sums, left: Panel | Sums, right: Panel, copy: Index = ZERO) -> None:
        """The left side may be an earlier product's sums, which then never leave the registers."""
        k, (m0, n0), slices = self.k, sums.tile.shape, self.crew.slices
        with k.loop("part", right.depth // (16 * slices), True) as part:
            depth, a = (part * slices + self.slice) * 16, k.name("a")
            k.line(f"uint4 {a}[{m0 // 2}];")
            with k.loop("i", m0 // 2, True) as i:
                if isinstance(left, Panel):
                    k.line(f"{a}[{k.index(i)}] = {self._block(left, i, depth, copy, True)};")
                else:
                    self._repack(f"{a}[{k.index(i)}]", left.tile, i * 2, part * 4)
            with k.loop("j", n0 // 4, True) as j:
                b, mma = k.name("b"), ptx.use(k, "inline_mma")
                k.line(f"const uint4 {b} = {self._block(right, j, depth, copy, False)};")
                with k.loop("i", m0 // 2, True) as i:
                    for half, column in (("lo", j * 4), ("hi", j * 4 + 2)):
                        upper, lower = (k.cell(sums.tile, i * 2 + n, column) for n in (0, 1))
                        k.line(f"{mma}(&{upper}, &{lower}, {a}[{k.index(i)}], {b}.{half});")

    def _block(self, panel: Panel, block: Index, depth: Index, copy: Index, is_left: bool) -> str:
        """Loads 16 x 16 halves as four 8 x 8 matrices, in the order that `mma` wants that side."""
        first, second, row = self.lane // 8 % 2 * 8, self.lane // 16 * 8, self.lane % 8
        place = self._corner(block, is_left) + (first if is_left else second)
        depth += second if is_left else first
        if panel.along_depth:
            load, start = "inline_matrices", panel.at(self.k, place + row, depth, copy)
        else:
            load, start = "inline_transposed", panel.at(self.k, place, depth + row, copy)
        return f"{ptx.use(self.k, load)}(&{start})"

    def _repack(self, target: str, tile: Tile, row: Index, column: Index) -> None:
        k, halves = self.k, ptx.use(self.k, "inline_halves2")
        for name, (down, across) in zip("xyzw", ((0, 0), (1, 0), (0, 2), (1, 2)), strict=True):
            low, high = (k.cell(tile, row + down, column + across + n) for n in (0, 1))
            k.line(f"{target}.{name} = {halves}((float2)({low}, {high}));")
