"""Work-items that share a row, and how they combine what each has found."""

from __future__ import annotations

from collections.abc import Callable

from dfexplore.codegen.gpu import ptx
from dfexplore.codegen.memory import Memory, Tile
from dfexplore.codegen.syntax import Value
from dfexplore.formula.index import Index

BARRIER = "barrier(CLK_LOCAL_MEM_FENCE);"
RADIX = 8
"""The values that a work-item reads from local memory between two barriers."""

Combine = Callable[[Value, Value], Value]


def floor_power(number: float) -> int:
    """The largest power of two that is at most `number`, or 1."""
    return 1 << (max(1, int(number)).bit_length() - 1)


def ceil_power(number: float) -> int:
    """The smallest power of two that is at least `number`."""
    return floor_power(2 * -int(-number // 1) - 1)


class Team:
    """`size` work-items whose numbers in the group lie `stride` apart. Both are powers of two."""

    def __init__(self, k: Memory, item: Index, size: int, stride: int = 1) -> None:
        self.k, self.item, self.size, self.stride = k, item, size, stride
        self.items = item.high + 1
        self.boards: dict[tuple[str, int, int], Tile] = {}

    def share(self, values: Tile, combine: Combine) -> None:
        """Replaces each of a work-item's values by its combination over the team."""
        k, stride, end = self.k, self.stride, self.stride * self.size
        fits_register = values.lanes == 1 and values.dtype != "int64"
        if ptx.has_shuffles(k.target) and fits_register and self.items % ptx.WARP == 0:
            if stride < min(end, ptx.WARP):
                self._shuffle(values, combine, min(end, ptx.WARP))
            stride = max(stride, ptx.WARP)
        while stride < end:
            radix = min(RADIX, end // stride)
            self._post(values, combine, stride, radix)
            stride *= radix

    def _shuffle(self, values: Tile, combine: Combine, end: int) -> None:
        k, exchange = self.k, ptx.use(self.k, "inline_exchange")
        with k.loop("i", values.shape[0], True) as i:
            mine = k.cell(values, i)
            k.line("#pragma unroll")
            bit = k.name("bit")
            with k.block(f"for (int {bit} = {self.stride}; {bit} < {end}; {bit} *= 2)"):
                other = Value(f"as_{mine.type}({exchange}(as_uint({mine}), {bit}))", mine.dtype)
                k.line(f"{mine} = {combine(k.named(other, 'other'), mine)};")

    def _post(self, values: Tile, combine: Combine, stride: int, radix: int) -> None:
        """Everyone posts their values in local memory, and reads those of `radix` members."""
        k, (count,) = self.k, values.shape
        if (key := (values.dtype, values.lanes, count)) not in self.boards:
            self.boards[key] = k.tile(
                "board", count, self.items, lanes=values.lanes, dtype=values.dtype, local=True
            )
        board, first = self.boards[key], self.item - self.item // stride % radix * stride
        with k.loop("i", count, True) as i:
            k.line(f"{k.cell(board, i, self.item)} = {k.cell(values, i)};")
        k.line(BARRIER)
        with k.loop("i", count, True) as i:
            mine = k.cell(values, i)
            k.line(f"{mine} = {k.cell(board, i, first)};")
            with k.loop("other", radix - 1, True) as other:
                theirs = k.cell(board, i, first + (other + 1) * stride)
                k.line(f"{mine} = {combine(theirs, mine)};")
        k.line(BARRIER)
