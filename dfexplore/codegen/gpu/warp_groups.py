"""Hopper's tensor cores: four warps multiply panels where they lie, in the background."""

from __future__ import annotations

import textwrap

from dfexplore.codegen.gpu import ptx
from dfexplore.codegen.gpu.cores import Sums, TensorCores
from dfexplore.codegen.gpu.panels import Panel
from dfexplore.formula.index import ZERO, Index


class WarpGroups(TensorCores):
    """Sums lie in registers as for `mma.sync`, but one `wgmma` covers 64 rows and every column."""

    swizzles = in_background = True
    units = (32, 4, 16)

    def multiply(self, sums: Sums, left: Panel | Sums, right: Panel, copy: Index = ZERO) -> None:
        k, m0, slices = self.k, sums.tile.shape[0], self.crew.slices
        parts, held = right.depth // (16 * slices), ""
        if isinstance(left, Sums):
            k.line(f"uint4 {(held := k.name('a'))}[{parts}][{m0 // 2}];")
            with k.loop("part", parts, True) as part, k.loop("i", m0 // 2, True) as i:
                self._repack(f"{held}[{k.index(part)}][{k.index(i)}]", left.tile, i * 2, part * 4)
        lies_across = [not panel.along_depth for panel in (left, right) if isinstance(panel, Panel)]
        multiply = ptx.use(k, *wgmma(right.breadth, lies_across))
        self._hold(sums)
        k.line(f"{ptx.use(k, 'BEGIN_PRODUCTS')};")
        with k.loop("part", parts, True) as part, k.loop("i", m0 // 2, True) as i:
            depth = (part * slices + self.slice) * 16
            if isinstance(left, Panel):
                rows = (i * (self.crew.down // 32) + self.down // 4) * 64
                a = self._describe(left, rows, depth, copy)
            else:
                a = f"{held}[{k.index(part)}][{k.index(i)}]"
            k.line(f"{multiply}({k.cell(sums.tile, i * 2)}, {k.cell(sums.tile, i * 2 + 1)},")
            k.line(f"    {a},")
            k.line(f"    {self._describe(right, ZERO, depth, copy)});")
        k.line(f"{ptx.use(k, 'END_PRODUCTS')};")

    def settle(self, sums: Sums, pending: int = 0) -> None:
        self.k.line(f"{ptx.use(self.k, 'AWAIT_PRODUCTS')}({pending});")
        if not pending:
            self._hold(sums)

    def publish(self) -> None:
        self.k.line(f"{ptx.use(self.k, 'SHOW_TENSOR_CORES')};")

    def _hold(self, sums: Sums) -> None:
        k, (m0, n0) = self.k, sums.tile.shape
        with k.loop("i", m0, True) as i, k.loop("j", n0, True) as j:
            k.line(f"{ptx.use(k, 'HOLD')}({k.cell(sums.tile, i, j)});")

    def _describe(self, panel: Panel, place: Index, depth: Index, copy: Index) -> str:
        lines = panel.breadth if panel.along_depth else panel.depth
        start = panel.at(self.k, place, depth, copy)
        return f"{ptx.use(self.k, 'inline_describe')}(&{start}, {lines}, {panel.swizzle})"


def wgmma(columns: int, lies_across: list[bool]) -> tuple[str, str]:
    """The name and text of a helper. With one flag, not two, the left side is in registers."""
    count, in_registers = columns // 2, len(lies_across) == 1
    flags = [str(int(flag)) for flag in lies_across]
    name = f"inline_wgmma{columns}_{''.join(flags)}"
    left = [f'"r"(a.{part})' for part in "xyzw"] if in_registers else ['"l"(a)']
    places = [f"%{n}" for n in range(count + len(left) + 1)]
    a = f"{{{', '.join(places[count:-1])}}}" if in_registers else places[count]
    operands = f"{{{', '.join(places[:count])}}}, {a}, {places[-1]}, 1, 1, 1, {', '.join(flags)};"
    sums = [f'"+f"({("upper", "lower")[n // 2 % 2]}[{n // 4 * 2 + n % 2}])' for n in range(count)]
    lines = [
        *(f'"{line} "' for line in textwrap.wrap(operands, 88)),
        *textwrap.wrap(": " + ", ".join(sums), 90),
        ": " + ", ".join([*left, '"l"(b));']),
    ]
    return name, "\n".join(
        [
            f"// Starts to add (64 x 16)(16 x {columns}) halves to the float sums of four warps.",
            f"INLINE void {name}(float *upper, float *lower, "
            f"{'uint4' if in_registers else 'ulong'} a, ulong b)",
            "{",
            f'    asm volatile("wgmma.mma_async.sync.aligned.m64n{columns}k16.f32.f16.f16 "',
            *(f"        {line}" for line in lines),
            "}",
        ]
    )
