"""The attention skeleton on a GPU: a tile of queries meets the keys tile by tile (flash attention)."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from dfexplore.codegen.gpu import ptx
from dfexplore.codegen.gpu.builder import GpuBuilder
from dfexplore.codegen.gpu.cores import Cores, Crew, Sums, TensorCores
from dfexplore.codegen.gpu.matrix import below, blocks_of, spread
from dfexplore.codegen.gpu.panels import Pool, panel_bytes
from dfexplore.codegen.gpu.results import write_results
from dfexplore.codegen.gpu.staging import Operand, Staging, wait_for
from dfexplore.codegen.gpu.team import BARRIER, floor_power
from dfexplore.codegen.gpu.tiling import (
    LATENCY,
    SCHEDULERS,
    TENSOR_PRODUCTS_PER_CYCLE,
    UNIT_REGISTERS,
    cores_for,
    distance,
    unit_local_bytes,
    with_wish,
)
from dfexplore.codegen.kernel import Kernel, Schedule
from dfexplore.codegen.syntax import Value, literal
from dfexplore.codegen.template import write_template
from dfexplore.formula.expr import Bound
from dfexplore.formula.index import ZERO, Index
from dfexplore.fusion.attention import Attention
from dfexplore.fusion.placement import volume
from dfexplore.targets import Target


class Sizes(NamedTuple):
    heads: int
    queries: int
    keys: int
    depth: int
    channels: int


class Tiles(NamedTuple):
    m0: int
    """Queries of a work-item."""
    n0: int
    """Channels of a work-item."""
    keys: int
    depth: int
    crew: Crew
    cores: type[Cores]

    @property
    def schedule(self) -> Schedule:
        return Schedule(self.m0, self.n0, self.keys, self.crew.items)


def _board_bytes(tiles: Tiles, target: Target) -> int:
    shuffles = ptx.has_shuffles(target) and tiles.crew.items % ptx.WARP == 0
    return 0 if shuffles else 4 * tiles.m0 * tiles.crew.items + 128


def _local_bytes(sizes: Sizes, tiles: Tiles) -> int:
    queries, channels = tiles.m0 * tiles.crew.down, tiles.n0 * tiles.crew.across
    panels = [(queries, tiles.depth), (tiles.keys, tiles.depth), (channels, tiles.keys)]
    panels += [(queries, tiles.keys)] * (tiles.cores is Cores)
    return sum(panel_bytes(*panel, tiles.cores.dtype, tiles.cores.swizzles) for panel in panels)


def _registers(tiles: Tiles) -> int:
    return tiles.m0 * (tiles.n0 + tiles.keys // tiles.crew.across + 6) + 48


def _candidates(sizes: Sizes, target: Target, wish: Schedule, kind: type[Cores]) -> Iterator[Tiles]:
    is_tensor = kind is not Cores
    unit = 16 if is_tensor else 4
    whole = -(-sizes.depth // unit) * unit
    m0s = with_wish((2, 4) if is_tensor else (1, 2, 4, 8), wish.m0, 1 + is_tensor, 8)
    groups = with_wish((32, 64, 128, 256), wish.work_group, 32 if is_tensor else 1, 512)
    for m0, items, across, depth in itertools.product(
        m0s,
        {floor_power(min(size, target.max_work_group)) for size in groups},
        (4,) if is_tensor else (1, 4, 8, 16),
        {whole, min(whole, 64), min(whole, 16)},
    ):
        if across * kind.units[0] > items or (across == 1 and items >= 4):
            continue
        step = 4 if is_tensor else 1
        parts = [-(-sizes.channels // (across * step * n)) * step for n in (1, 2, 4)]
        n0s = with_wish([min(n0, 32) for n0 in (*parts, 8)], wish.n0, step, 32)
        key_unit = max(unit, across)
        for n0, keys in itertools.product(
            n0s, with_wish((16, 32, 64, 128), wish.k0, key_unit, 256)
        ):
            tiles = Tiles(m0, n0, keys, depth, Crew(items // across, across), kind)
            local = _local_bytes(sizes, tiles) + _board_bytes(tiles, target)
            registers = min(target.registers, UNIT_REGISTERS // items)
            if local <= target.local_bytes and _registers(tiles) <= registers:
                yield tiles


def _cycles(sizes: Sizes, target: Target, tiles: Tiles) -> float:
    m0, n0, keys, depth, crew, kind = tiles
    queries, channels, scores = m0 * crew.down, n0 * crew.across, keys // crew.across
    chunks = -(-sizes.depth // depth)
    step = 12.0 * m0 * scores + m0 * (n0 + 30) + 80
    for length, count in ((chunks * depth, scores), (keys, n0)):
        if kind.swizzles:
            step += length * m0 * count * ptx.WARP * SCHEDULERS / 2000
        elif kind is TensorCores:
            products = length * m0 * count * ptx.WARP * SCHEDULERS / TENSOR_PRODUCTS_PER_CYCLE
            step += math.hypot(products, length / 16 * (m0 * 2 + count) * SCHEDULERS)
        else:
            step += math.hypot(length * m0 * count, length * (m0 + count) / 2 * SCHEDULERS)
    staged = keys * (chunks * depth + channels) + (chunks > 1) * queries * chunks * depth
    step += 2 * staged / crew.items
    steps = -(-sizes.keys // keys)
    busy = (steps + 1) * step * crew.items / ptx.WARP / SCHEDULERS
    alone = (steps + 1) * (max(step, 2 * LATENCY) + (chunks > 1) * chunks * LATENCY)
    groups = sizes.heads * -(-sizes.queries // queries) * -(-sizes.channels // channels)
    resident = min(
        UNIT_REGISTERS // (_registers(tiles) * crew.items),
        max(1, unit_local_bytes(target) // (_local_bytes(sizes, tiles) + 1024)),
    )
    turns = -(-groups // target.units)
    return ((turns * busy) ** 3 + (max(1, turns / resident) * alone) ** 3) ** (1 / 3)


def pick(sizes, ranked, wish):
    return min(ranked, key=lambda tiles: distance(tiles.schedule, wish))


def write_attention(k: GpuBuilder, wish: Schedule) -> Kernel:
    attention, target = k.frame.attention, k.target
    assert attention is not None
    query, key, channel = (
        [attention.query] if attention.query else [],
        attention.key,
        attention.channel,
    )
    heads = [var for var in k.frame.axes if var not in (*query, channel)]
    depth = attention.product.variables
    operands = (
        Operand(attention.q, query, depth),
        Operand(attention.k, [key], depth),
        Operand(attention.v, [channel], [key]),
    )
    halves = attention.rounded and all(operand.is_half for operand in operands)
    sizes = Sizes(volume(heads), volume(query), key.extent, volume(depth), channel.extent)
    ranked = sorted(
        (t for kind in cores_for(halves, target) for t in _candidates(sizes, target, wish, kind)),
        key=lambda t: _cycles(sizes, target, t),
    )
    if not ranked or channel in attention.score.free:
        return write_template(k.group, target)
    tiles = pick(sizes, ranked, wish)
    kind = tiles.cores
    queries = blocks_of(sizes.queries, tiles.m0 * tiles.crew.down)
    channels = blocks_of(sizes.channels, tiles.n0 * tiles.crew.across)

    k.summary = (
        f"Attention: a work-group takes {queries.size} queries through the keys, "
        f"{tiles.keys} at a time{', on tensor cores' * (kind is not Cores)}."
    )
    head, query_block, channel_block, item = k.group_grid(
        {"head": sizes.heads, "query_block": queries.blocks, "channel_block": channels.blocks},
        {"item": tiles.crew.items},
    )
    corner = (
        k.start("first_query", queries, query_block),
        k.start("first_channel", channels, channel_block),
    )
    pool, cores = Pool(k, kind.swizzles, _board_bytes(tiles, target)), kind(k, item, tiles.crew)
    shapes = (queries.size, tiles.depth), (tiles.keys, tiles.depth), (channels.size, tiles.keys)
    with k.at(spread(heads, head)):
        k.section("Tiles of the queries, keys and values.")
        stagings = [
            Staging(k, pool, item, name, operand, shape, kind.dtype)
            for name, operand, shape in zip(
                ("query", "key", "value"), operands, shapes, strict=True
            )
        ]
        sums = _Flash(k, attention, pool, cores, stagings, corner).write()
        with k.owned_by(k.owners[k.frame.reductions[attention.result]]):
            k.line(BARRIER)
            taken = {attention.result: sums}
            write_results(k, pool, cores, taken, k.frame.stores, (query, [channel]), corner)
    schedules = list(dict.fromkeys(other.schedule for other in ranked))
    return k.finish(tiles.schedule, schedules[:13])


class _Flash:
    """The loop over the keys. Values load while scores are computed, and keys while values add up."""

    def __init__(
        self,
        k: GpuBuilder,
        attention: Attention,
        pool: Pool,
        cores: Cores,
        stagings: list[Staging],
        corner: tuple[Index, Index],
    ) -> None:
        self.k, self.attention, self.cores, self.corner = k, attention, cores, corner
        self.queries, self.keys, self.values = self.stagings = stagings
        self.owners = {r: k.owners[step] for r, step in k.frame.reductions.items()}
        panel, self.width = self.queries.panel, self.keys.panel.breadth
        self.chunks = -(-attention.product.length // panel.depth)
        self.weights = None
        if not isinstance(cores, TensorCores):
            self.weights = pool.panel("weight_tile", panel.breadth, self.width, panel.along_depth)
        self.sums = cores.sums("sums", panel, self.values.panel)
        self.m0 = self.sums.tile.shape[0]
        self.peaks, self.totals = k.tile("peaks", self.m0), k.tile("totals", self.m0)
        with k.loop("i", self.m0, True) as i:
            k.line(f"{k.cell(self.peaks, i)} = -INFINITY;")
            k.line(f"{k.cell(self.totals, i)} = 0.0f;")

    def write(self) -> Sums:
        k, attention, steps = self.k, self.attention, -(-self.attention.key.extent // self.width)
        if self.chunks == 1:
            self._load_both(ZERO, ZERO)
        with k.loop("key_block", steps, False) as step:
            first_key = k.let("first_key", step * self.width)
            scores = self._products(first_key)
            self._score(scores, first_key)
            with k.owned_by(self.owners[attention.total]):
                self._weigh(scores)
            with k.owned_by(self.owners[attention.result]):
                self.values.stash()
                wait_for(self.cores, self.stagings)
                k.section("The weighted values join the sums.")
                more = [Bound(step, 0, steps - 1)]
                prefetches = self.chunks == 1 and steps > 1
                if prefetches:
                    with below(k, step, steps - 1) as earlier:
                        self.keys.fetch((earlier + 1) * self.width, ZERO)
                self.cores.multiply(self.sums, self.weights or scores, self.values.panel)  # type: ignore[arg-type]
                self.cores.settle(self.sums)
                if prefetches and not self.keys.is_direct:
                    with k.when(more):
                        self.keys.stash()
        with k.owned_by(self.owners[attention.total]):
            k.section("The sums are divided by the weights' total.")
            self.cores.team.share(self.totals, lambda a, b: Value(f"{a} + {b}"))
            with k.loop("i", self.m0, True) as i:
                scale = k.named(Value(f"1.0f / {k.cell(self.totals, i)}"), "scale")
                self._scale(i, scale)
        return self.sums

    def _load_both(self, first_key: Index, first_depth: Index) -> None:
        for staging, first in ((self.queries, self.corner[0]), (self.keys, first_key)):
            staging.fetch(first, first_depth)
            staging.stash()

    def _products(self, first_key: Index) -> Sums:
        k, panels = self.k, (self.queries.panel, self.keys.panel)
        k.section("The products of queries and keys.")
        scores = self.cores.sums("scores", *panels)
        if self.chunks == 1:
            wait_for(self.cores, self.stagings)
            self.values.fetch(self.corner[1], first_key)
            self.cores.multiply(scores, *panels)
            self.cores.settle(scores)
            return scores
        with k.loop("chunk", self.chunks, False) as chunk:
            self._load_both(first_key, chunk * panels[0].depth)
            wait_for(self.cores, self.stagings)
            self.cores.multiply(scores, *panels)
            self.cores.settle(scores)
            k.line(BARRIER)
        self.values.fetch(self.corner[1], first_key)
        return scores

    def _score(self, scores: Sums, first_key: Index) -> None:
        k, attention, keys = self.k, self.attention, self.attention.key.extent
        k.section("The scores. Keys past the end get no weight.")
        with (
            k.loop("i", self.m0, True) as i,
            k.loop("j", scores.tile.shape[1], True) as j,
            k.block(),
        ):
            key, cell = first_key + scores.columns.place(j), k.cell(scores.tile, i, j)
            values = {attention.key: key.clamp(high=keys - 1)}
            if query := attention.query:
                values[query] = (self.corner[0] + scores.rows.place(i)).clamp(high=query.extent - 1)
            with k.at(values):
                k.pin(attention.product, cell)
                score = k.value(attention.score)
            if not (inside := Bound(key, 0, keys)).always:
                score = Value(f"{k.condition([inside])} ? {score.within()} : -INFINITY")
            k.line(f"{cell} = {score};")

    def _weigh(self, scores: Sums) -> None:
        k, count = self.k, scores.tile.shape[1]
        k.section("Online softmax: the sums so far are rescaled whenever the peak score rises.")
        risen = k.tile("risen", self.m0)
        with k.loop("i", self.m0, True) as i:
            k.line(f"{k.cell(risen, i)} = {k.cell(self.peaks, i)};")
            with k.loop("j", count, True) as j:
                peak, score = k.cell(risen, i), k.cell(scores.tile, i, j)
                k.line(f"{peak} = fmax({peak}, {score});  // a NaN comes back in its weight")
        self.cores.team.share(risen, lambda a, b: Value(f"fmax({a}, {b})"))
        with k.loop("i", self.m0, True) as i:
            peak, total = k.cell(risen, i), k.cell(self.totals, i)
            shift = k.named(Value(f"{peak} == -INFINITY ? 0.0f : {peak}"), "shift")
            fade = k.named(self._decay(k.cell(self.peaks, i), shift), "fade")
            k.line(f"{k.cell(self.peaks, i)} = {peak};")
            k.line(f"{total} *= {fade};")
            self._scale(i, fade)
            with k.loop("j", count, True) as j:
                weight = k.cell(scores.tile, i, j)
                k.line(f"{weight} = {self._decay(weight, shift)};")
                k.line(f"{total} += {weight};")
                if self.weights is not None:
                    place = self.weights.at(k, scores.rows.place(i), scores.columns.place(j))
                    rounding = k.use("inline_round_half") if self.attention.rounded else ""
                    k.line(f"{place} = {f'{rounding}({weight})' if rounding else weight};")

    def _decay(self, score: Value, shift: Value) -> Value:
        function = ptx.use(self.k, "inline_exp2") if self.weights is None else "exp2"
        return Value(
            f"{function}(({score} - {shift}) * {literal(self.attention.beta / math.log(2))})"
        )

    def _scale(self, i: Index, factor: Value) -> None:
        with self.k.loop("j", self.sums.tile.shape[1], True) as j:
            self.k.line(f"{self.k.cell(self.sums.tile, i, j)} *= {factor};")
