"""Samplers: how an axis is cut into blocks, and what happens to the last one."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from dfexplore.errors import Error
from dfexplore.formula.index import Index


@dataclass(frozen=True)
class Sampler:
    """An axis of `extent` elements in blocks of `size`. The mode says how the last one ends.

    With "overlap" it steps back to end at the edge, and redoes a few elements. With "clamp"
    the elements past the edge repeat the last. With "none" the caller guards them.
    """

    extent: int
    size: int
    mode: Literal["overlap", "clamp", "none"] = "overlap"

    def __post_init__(self) -> None:
        if self.size < 1 or (self.mode == "overlap" and self.size > self.extent):
            raise Error(f"Blocks of {self.size} do not fit an axis of {self.extent} elements.")

    @property
    def blocks(self) -> int:
        return -(-self.extent // self.size)

    @property
    def is_exact(self) -> bool:
        return self.extent % self.size == 0

    def start(self, block: Index) -> Index:
        """The first element of a block."""
        first = block * self.size
        return first.clamp(high=self.extent - self.size) if self.mode == "overlap" else first

    def element(self, block: Index, within: Index) -> Index:
        """An element of a block."""
        index = self.start(block) + within
        return index.clamp(high=self.extent - 1) if self.mode == "clamp" else index


def fit_lanes(wanted: int, extent: int) -> int:
    """The widest vector that is no wider than asked for, nor than the axis."""
    return 1 << (max(1, min(wanted, extent, 16)).bit_length() - 1)
