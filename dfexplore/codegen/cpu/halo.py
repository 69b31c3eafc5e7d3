"""Two contractions around a window, a band of lines at a time, with the image in local memory."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from dfexplore.codegen.builder import KernelBuilder
from dfexplore.codegen.contraction import Contraction
from dfexplore.codegen.cpu import operands
from dfexplore.codegen.cpu.operands import LeftReader
from dfexplore.codegen.cpu.products import Tiles
from dfexplore.codegen.cpu.staging import put
from dfexplore.codegen.cpu.tile import MAX_ROWS, MAX_WISHED_SUMS
from dfexplore.codegen.kernel import Kernel, Schedule
from dfexplore.codegen.memory import Tile
from dfexplore.codegen.sampler import Sampler
from dfexplore.codegen.syntax import Value
from dfexplore.formula.index import ZERO, Index, flatten
from dfexplore.fusion.halo import Halo


@dataclass(frozen=True)
class Band:
    """A stretch of a tensor, from the offset `start` on, that lives in local memory."""

    k: KernelBuilder
    tile: Tile
    start: Index

    def load(self, offset: Index) -> Value:
        k, lane, offset = self.k, self.k.lane, offset - self.start
        if lane is None or lane not in offset.free:
            return k.cell(self.tile, offset)
        if offset.stride(lane) == 1:
            k.use("LOAD", lane.extent)
            address = k.address(self.tile.name, offset - lane)
            return Value(f"*(__local const float{lane.extent}u *)({address})", lanes=lane.extent)
        gathered = k.tile("gathered", lane.extent)
        with k.each_lane() as each:
            k.set_lane(gathered, each, k.cell(self.tile, offset))
        return k.joined(gathered)

    def store(self, offset: Index, value: Value) -> None:
        k, lane, offset = self.k, self.k.lane, offset - self.start
        if lane is None or offset.stride(lane) == 1:
            first = offset if lane is None else offset - lane
            put(k, self.tile, first, value.widened(1 if lane is None else lane.extent))
            return
        value = k.named(value, "scattered")
        with k.each_lane() as each:
            put(k, self.tile, offset, value.lane(each))


def fits(k: KernelBuilder, halo: Halo, wish: Schedule) -> bool:
    """Whether the band leaves room for one tile's rows of the second product."""
    staged = (
        4 * min(wish.m0 or MAX_ROWS, MAX_WISHED_SUMS) * next(iter(halo.second.reductions)).length
    )
    return halo.band(k.target) is not None and staged < k.target.local_bytes // 3


def write_halo(k: KernelBuilder, halo: Halo, wish: Schedule) -> Kernel:
    bands = Sampler(halo.line.extent, halo.band(k.target) or 1)
    held, (height, width, channels) = halo.held(bands.size), halo.image.shape[-3:]
    images = math.prod(halo.image.shape[:-3])
    k.summary = f"Halo: a work-item computes {bands.size} lines, from {held} of the image between."
    image, band = k.grid(image=images, band=bands.blocks)
    line = k.start("first_line", bands, band)
    top = k.let("first_held", (line * halo.stride + halo.reach.start).clamp(0, height - held))
    pixel = flatten((image, top, ZERO), (images, height, width))
    lines = k.tile("lines", held * width * channels, local=True)
    k.resident[halo.image] = Band(k, lines, pixel * channels)

    with k.framed(halo.first):
        k.section(
            "The first product fills the band, and the lines around it that the window needs."
        )
        first = Contraction(k)
        reader = operands.direct_rows(k, first, first.products[0], first.m)
        _write_rows(Tiles(k, first, first.m, held * width, Schedule()), pixel, lambda _: reader)
    with k.framed(halo.second):
        k.section("The window and the second product follow, a tile's rows at a time.")
        second, across = Contraction(k), halo.second.roles.m[-1].extent
        tiles = Tiles(k, second, second.m, bands.size * across, wish)
        _write_rows(
            tiles,
            (image * halo.line.extent + line) * across,
            lambda row: operands.staged_rows(k, second, second.products[0], row, tiles.tiling.m0),
        )
    return k.finish(*tiles.schedules())


def _write_rows(tiles: Tiles, start: Index, reader: Callable[[Index], LeftReader]) -> None:
    k, tiling, (product,) = tiles.k, tiles.tiling, tiles.problem.products
    with k.owned_by(product.owner), k.loop("tile", tiling.rows.blocks) as tile:
        first_row = k.let("first_row", start + k.start("within", tiling.rows, tile))
        left = reader(first_row)
        with k.loop("panel", tiling.panels.blocks) as panel:
            sums = tiles.multiply(product, left, first_row, panel)
            tiles.finish(product, {product: sums}, first_row, panel)
