"""Matrix tiles in local memory. They share one pool, so that results reuse the operands' room."""

from __future__ import annotations

import math
from typing import NamedTuple

from dfexplore import dtypes
from dfexplore.codegen.gpu import ptx
from dfexplore.codegen.memory import Memory
from dfexplore.codegen.syntax import Value, suffix
from dfexplore.formula.index import ZERO, Index

PIECE_BYTES = 16
"""The widest load. Panels are filled in pieces of this size."""
SWIZZLE_BYTES = 1024
"""The period of the tensor cores' swizzle, which they take from the bits of an address."""


def piece_lanes(dtype: str) -> int:
    return PIECE_BYTES // dtypes.ITEM_BYTES[dtype]


def pitch(length: int, dtype: str) -> int:
    """A row's length, padded to an odd number of pieces: rows then start in different banks."""
    lanes = piece_lanes(dtype)
    return (-(-length // lanes) | 1) * lanes


def panel_bytes(
    breadth: int, depth: int, dtype: str, swizzled: bool = False, across: bool = False
) -> int:
    """The most that a panel takes, whichever way it lies, or if it lies `across` the depth."""
    if swizzled:
        return -(-breadth * depth * 2 // SWIZZLE_BYTES) * SWIZZLE_BYTES
    elements = 0 if across else breadth * pitch(depth, dtype)
    if breadth % piece_lanes(dtype) == 0:
        elements = max(elements, depth * pitch(breadth, dtype))
    return elements * dtypes.ITEM_BYTES[dtype]


class Panel(NamedTuple):
    """`copies` tiles of `breadth` rows (or columns) by `depth` steps of a sum."""

    name: str
    copies: int
    breadth: int
    depth: int
    along_depth: bool
    """Whether neighbours in memory are neighbours in depth."""
    dtype: str
    swizzle: int = 0
    """If not 0, lines are not padded, but cut to this width and swizzled."""

    def at(self, k: Memory, place: Index, depth: Index, copy: Index = ZERO) -> str:
        line, within = (place, depth) if self.along_depth else (depth, place)
        position = [k.index(index).text for index in (copy, line, within)]
        if width := self.swizzle:
            position[1:] = [k.index(i).text for i in (within // width, line, within % width)]
            if line % 8 != ZERO:
                position[-1] = (
                    f"{ptx.use(k, 'SWIZZLED')}({position[-1]}, {k.index(line % 8)}, {width})"
                )
        return self.name + "".join(f"[{index}]" for index in position[self.copies == 1 :])

    def vector(
        self, k: Memory, lanes: int, place: Index, depth: Index, copy: Index = ZERO
    ) -> Value:
        """The floats from an aligned position on, to read or to assign to."""
        element = self.at(k, place, depth, copy)
        text = element if lanes == 1 else f"*(__local float{suffix(lanes)} *)&{element}"
        return Value(text, "float32", lanes)


class Pool:
    """A kernel's local memory."""

    def __init__(self, k: Memory, swizzles: bool, reserved: int = 0) -> None:
        self.k, self.swizzles, self.name = k, swizzles, k.outer_name("pool")
        self.capacity = k.target.local_bytes - reserved
        self.used = self.size = 0
        self._declaration = len(k.declarations)
        k.declarations.append("")

    def panel(
        self,
        name: str,
        breadth: int,
        depth: int,
        along_depth: bool,
        dtype: str = "float32",
        copies: int = 1,
    ) -> Panel:
        k, kind = self.k, "float" if dtype == "float32" else "ushort"
        rows, length = (breadth, depth) if along_depth else (depth, breadth)
        swizzle = math.gcd(length, 64) if self.swizzles and dtype == "float16" else 0
        sizes = (length // swizzle, rows, swizzle) if swizzle else (rows, pitch(length, dtype))
        shape = "".join(f"[{size}]" for size in sizes[copies == 1 :])
        name, start = k.name(name), f"({self.name} + {self.used // PIECE_BYTES})"
        start = start if self.used else self.name
        k.line(f"__local {kind} (*const {name}){shape} = (__local {kind} (*){shape}){start};")
        self.used += copies * math.prod(sizes) * dtypes.ITEM_BYTES[dtype]
        self.used += -self.used % SWIZZLE_BYTES if swizzle else 0
        self.size = max(self.size, self.used)
        aligned = f"__attribute__((aligned({SWIZZLE_BYTES if self.swizzles else 128})))"
        k.declarations[self._declaration] = (
            f"__local float4 {self.name}[{self.size // PIECE_BYTES}] {aligned};"
        )
        return Panel(name, copies, breadth, depth, along_depth, dtype, swizzle)

    def clear(self) -> None:
        """Frees every panel. A barrier must lie between their last use and the next panel's."""
        self.used = 0
