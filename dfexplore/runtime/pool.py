"""Memory for results, used again once the caller has let go of it.

Fresh memory costs a page fault every 4 kB, which takes longer than a fused kernel does.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import numpy as np

from dfexplore.runtime.manifest import Slot
from dfexplore.runtime.session import PAGE, Session, aligned_bytes

KEPT = 3
"""A loop `y = program.run(...)` needs two blocks; results held for longer leave the pool."""


class Block:
    """Memory that every view of it refers to through `owner`."""

    def __init__(self, owner: Any) -> None:
        self.owner = owner
        self.unused = 0

    def references(self) -> int:
        return sys.getrefcount(self.owner)


class HostBlock(Block):
    def __init__(self, session: Session, slot: Slot) -> None:
        data = aligned_bytes(max(slot.nbytes, 1))
        data[::PAGE] = 0
        super().__init__(data.base)
        self.array = data[: slot.nbytes].view(slot.dtype).reshape(slot.shape)
        self.buffer = session.wrap(data) if session.shares_memory else None


class DeviceBlock(Block):
    def __init__(self, session: Session, slot: Slot) -> None:
        from pyopencl.array import Array

        super().__init__(session.allocate(slot.nbytes))
        self.array = Array(session.queue, slot.shape, np.dtype(slot.dtype), data=self.owner)

    def view(self) -> Any:
        return self.array.with_queue(self.array.queue)


B = TypeVar("B", bound=Block)


class Pool(Generic[B]):
    """The blocks for one output."""

    def __init__(self, make: Callable[[], B]) -> None:
        self.make = make
        self.blocks: list[B] = []

    def take(self) -> B:
        """A block that nothing outside refers to."""
        for block in self.blocks:
            if block.references() == block.unused:
                return block
        block = self.make()
        block.unused = block.references()
        self.blocks = [*self.blocks[1 - KEPT :], block]
        return block
