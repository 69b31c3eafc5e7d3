"""The attention skeleton on a GPU: flash attention, where queries meet the keys tile by tile."""

from __future__ import annotations

import math

from dfexplore.codegen import online_softmax
from dfexplore.codegen.gpu import estimate, ptx
from dfexplore.codegen.gpu.attention_tiling import Sizes, rank
from dfexplore.codegen.gpu.builder import GpuBuilder, is_half
from dfexplore.codegen.gpu.cores import Cores, Sums, TensorCores, cells, set_cells
from dfexplore.codegen.gpu.matrix import below, blocks_of, spread
from dfexplore.codegen.gpu.panels import Pool
from dfexplore.codegen.gpu.pipeline import wait_for
from dfexplore.codegen.gpu.results import write_results
from dfexplore.codegen.gpu.staging import Operand, Staging
from dfexplore.codegen.gpu.team import BARRIER
from dfexplore.codegen.kernel import Kernel, Schedule
from dfexplore.codegen.syntax import Value, literal
from dfexplore.codegen.template import write_template
from dfexplore.formula.expr import Bound
from dfexplore.formula.index import ZERO, Index
from dfexplore.fusion.attention import Attention
from dfexplore.fusion.placement import volume


def write_attention(k: GpuBuilder, wish: Schedule) -> Kernel:
    attention, target = k.frame.attention, k.target
    assert attention is not None
    query = [attention.query] if attention.query else []
    key, channel, depth = attention.key, attention.channel, attention.product.variables
    heads = [var for var in k.frame.axes if var not in (*query, channel)]
    operands = {
        "query": Operand(attention.q, query, depth),
        "key": Operand(attention.k, [key], depth),
        "value": Operand(attention.v, [channel], [key]),
    }
    halves = attention.rounded and all(is_half(operand.value) for operand in operands.values())
    dtype = estimate.cores_for(halves, target)[0].dtype
    feeds = tuple(operand.feed(dtype, target) for operand in operands.values())
    extents = (volume(heads), volume(query), key.extent, volume(depth), channel.extent)
    ranked = rank(Sizes(*extents, halves, feeds), target, wish)
    if not ranked:
        return write_template(k.group, target)
    tiles = ranked[0]
    queries = blocks_of(volume(query), tiles.m0 * tiles.crew.down)
    channels = blocks_of(channel.extent, tiles.n0 * tiles.crew.across)

    k.summary = (
        f"Attention: a work-group takes {queries.size} queries through the keys, "
        f"{tiles.keys} at a time{tiles.cores.where}."
    )
    head, query_block, channel_block, item = k.group_grid(
        {"head": volume(heads), "query_block": queries.blocks, "channel_block": channels.blocks},
        {"item": tiles.crew.items},
    )
    corner = (
        k.start("first_query", queries, query_block),
        k.start("first_channel", channels, channel_block),
    )
    pool = Pool(k, tiles.cores.swizzles, tiles.board_bytes(target))
    cores = tiles.cores(k, item, tiles.crew)
    cores.unrolled //= 2  # two products share the loop
    with k.at(spread(heads, head)):
        k.section("Tiles of the queries, keys and values.")
        stagings = [
            Staging(k, pool, item, name, operand, shape, dtype)
            for (name, operand), shape in zip(operands.items(), tiles.panels, strict=True)
        ]
        sums = {attention.result: _Flash(k, attention, pool, cores, stagings, corner).write()}
        with k.owned_by(k.owners[k.frame.reductions[attention.result]]):
            k.line(BARRIER)
            write_results(k, pool, cores, sums, k.frame.stores, (query, [channel]), corner)
    return k.finish(tiles.schedule, [other.schedule for other in ranked[: estimate.ALTERNATIVES]])


class _Flash:
    """The loop over the keys. Values load during the scores, and keys while values add up."""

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
                self._scale(i, online_softmax.inverse(k, attention, k.cell(self.totals, i)))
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
        count, run = scores.tile.shape[1], scores.columns.run
        k.section("The scores.")
        with k.loop("i", self.m0, True) as i, k.loop("j", count // run, True) as j:
            with k.lanes(run) as lane:
                key = first_key + scores.columns.place(j * run) + lane
                values = {attention.key: key}
                if attention.query:
                    values[attention.query] = self.corner[0] + scores.rows.place(i)
                inside = [Bound(index, 0, var.extent) for var, index in values.items()]
                clamped = {var: index.clamp(high=var.extent - 1) for var, index in values.items()}
                with k.at(clamped), k.padded(inside):
                    k.pin(
                        attention.product,
                        k.named(cells(k, scores.tile, i, j * run, run), "product"),
                    )
                    set_cells(k, scores.tile, i, j * run, k.value(attention.score).widened(run))
        if keys % self.width:
            k.line("// Keys past the end get no weight.")
            with k.when([Bound(first_key, keys - keys % self.width, keys)]):
                with k.loop("j", count, True) as j, k.loop("i", self.m0, True) as i:
                    place = k.index(first_key + scores.columns.place(j))
                    k.line(f"if ({place} >= {keys}) {k.cell(scores.tile, i, j)} = -INFINITY;")

    def _weigh(self, scores: Sums) -> None:
        k, attention, count = self.k, self.attention, scores.tile.shape[1]
        k.section("Online softmax: the sums so far are rescaled whenever the peak score rises.")
        # A GPU computes powers of two. Scaling a score first saves an instruction, by a
        # multiply-add, but only a half's range is small enough for that to be accurate.
        factor = f" * {literal(attention.beta / math.log(2))}"
        early, late = (
            (factor, "") if is_half(attention.score) and attention.beta <= 1 else ("", factor)
        )
        exp2 = ptx.use(k, "inline_exp2") if self.weights is None else "exp2"
        risen = k.tile("risen", self.m0)
        with k.loop("i", self.m0, True) as i:
            peak = k.cell(risen, i)
            k.line(f"{peak} = -INFINITY;")
            with k.loop("j", count, True) as j:
                score = k.cell(scores.tile, i, j)
                k.line(f"{peak} = fmax({peak}, {score});  // a NaN comes back in its weight")
            k.line(f"{peak} = fmax({peak}{early}, {k.cell(self.peaks, i)});")
        self.cores.team.share(risen, lambda a, b: Value(f"fmax({a}, {b})"))

        def decayed(score: str) -> str:
            return f"{exp2}(({score} - {shift}){late})" if late else f"{exp2}({score} - {shift})"

        with k.loop("i", self.m0, True) as i:
            old, total = k.cell(self.peaks, i), k.cell(self.totals, i)
            shift = online_softmax.shift_of(k, k.cell(risen, i))
            fade = k.named(Value(decayed(old.text)), "fade")
            k.line(f"{old} = {k.cell(risen, i)};")
            k.line(f"{total} *= {fade};")
            self._scale(i, k.named(online_softmax.screened(attention, fade), "kept"))
            with k.loop("j", count, True) as j:
                weight = k.cell(scores.tile, i, j)
                k.line(f"{weight} = {decayed(f'{weight}{early}')};")
                k.line(f"{total} += {weight};")
                if self.weights is not None:
                    place = self.weights.at(k, scores.rows.place(i), scores.columns.place(j))
                    k.line(f"{place} = {online_softmax.applied(k, attention, weight)};")
                elif attention.zeroes_nan:
                    k.line(f"{weight} = {online_softmax.screened(attention, weight)};")

    def _scale(self, i: Index, factor: Value) -> None:
        with self.k.loop("j", self.sums.tile.shape[1], True) as j:
            self.k.line(f"{self.k.cell(self.sums.tile, i, j)} *= {factor};")
