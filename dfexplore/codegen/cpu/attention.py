"""The attention skeleton on a CPU. Lanes run along the queries, so no sum crosses lanes."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from dfexplore.codegen import online_softmax as online
from dfexplore.codegen.builder import KernelBuilder
from dfexplore.codegen.cpu.staging import is_plain, scalar, stage
from dfexplore.codegen.cpu.tile import Tiling, cells, multiply_step, new_sums, tilings
from dfexplore.codegen.kernel import Kernel, Schedule
from dfexplore.codegen.sampler import Sampler
from dfexplore.codegen.syntax import Value
from dfexplore.formula.expr import Reduce
from dfexplore.formula.index import ZERO, Index, Var, step_number

KEYS_PER_BLOCK = 64
"""Their scores stay in the first-level cache between the two products."""


def write_attention(k: KernelBuilder, wish: Schedule) -> Kernel:
    schedule = _Schedule(k, wish)
    while schedule.local_bytes > k.target.local_bytes and schedule.queries * schedule.keys.size > 1:
        wish = replace(wish, m0=1 + schedule.scoring.m0 // 3, n0=max(1, schedule.queries // 2))
        schedule = _Schedule(k, replace(wish, k0=max(1, schedule.keys.size // 2)))
    return schedule.write()


class _Schedule:
    def __init__(self, k: KernelBuilder, wish: Schedule) -> None:
        attention = k.frame.attention
        assert attention is not None
        self.k, self.attention = k, attention
        keys = attention.key.extent
        count = 1 if attention.query is None else attention.query.extent
        self.options = tilings(keys, count, k.target, wish)
        self.scoring = self.options[0]
        """Keys by queries."""
        self.queries, m0 = self.scoring.n0, self.scoring.m0
        blocks = -(-keys // (wish.k0 or KEYS_PER_BLOCK))
        self.keys = Sampler(keys, min(keys, -(-keys // (blocks * m0)) * m0), "none")
        # Results are added to, so these tiles must not overlap.
        weighing = tilings(self.queries, attention.channel.extent, k.target, Schedule())
        self.weighing: Tiling = next(t for t in weighing if t.rows.is_exact and t.panels.is_exact)
        """Queries by channels."""
        self.stages_keys = not is_plain(attention.k, attention.product.variables)
        self.held_keys = min(keys, self.keys.size + m0 * (not self.keys.is_exact))

    @property
    def local_bytes(self) -> int:
        depth, channels = self.attention.product.length, self.attention.channel.extent
        per_query = depth + self.held_keys + channels + self.weighing.lanes + 2
        return 4 * (self.queries * per_query + self.stages_keys * self.held_keys * depth) + 512

    def write(self) -> Kernel:
        k, attention, scoring = self.k, self.attention, self.scoring
        k.summary = (
            f"Attention: a work-item takes {self.queries} queries through the keys, "
            f"{self.keys.size} at a time, with an online softmax."
        )
        heads = [var for var in k.frame.axes if var not in (attention.query, attention.channel)]
        *counters, self.share = k.grid(
            **{f"head{n or ''}": var.extent for n, var in enumerate(heads)},
            share=scoring.panels.blocks,
        )
        vectors, lanes = scoring.vectors, scoring.lanes
        self.q = k.tile("queries", attention.product.length, vectors, lanes=lanes, local=True)
        self.scores = k.tile("scores", self.held_keys, vectors, lanes=lanes, local=True)
        self.fades = k.tile("fades", vectors, lanes=lanes, local=True)
        self.totals = k.tile("totals", vectors, lanes=lanes, local=True)
        shape = (self.queries, self.weighing.columns.blocks)
        self.results = k.tile("results", *shape, lanes=self.weighing.lanes, local=True)
        with k.at(dict(zip(heads, counters, strict=True))):
            self._begin()
            with k.loop("key_block", self.keys.blocks) as block:
                first = k.let("first_key", self.keys.start(block))
                origin = k.let("first_held", first.clamp(high=self.keys.extent - self.held_keys))
                with k.owned_by(self._owner(attention.product)):
                    self._score(first, origin)
                with k.owned_by(self._owner(attention.total)):
                    self._soften(first, origin)
                with k.owned_by(self._owner(attention.result)):
                    self._weigh(first, origin)
            with k.owned_by(self._owner(attention.result)):
                self._finish()
        schedule = Schedule(scoring.m0, self.queries, self.keys.size, 1)
        others = [replace(schedule, m0=t.m0, n0=t.n0) for t in self.options[1:5]]
        return k.finish(schedule, [replace(schedule, k0=k0) for k0 in (32, 128, 256)] + others)

    def _owner(self, reduction: Reduce) -> str:
        return self.k.owners[self.k.frame.reductions[reduction]]

    def _query(self, vector: Index, lane: Index) -> dict[Var, Index]:
        scoring, query = self.scoring, self.attention.query
        first = scoring.columns.start(scoring.panels.start(self.share) + vector)
        return {} if query is None else {query: first + lane}

    @contextmanager
    def _along_keys(self, first: Index) -> Iterator[Index]:
        with self.k.loop("key", self.keys.size, stop=self.keys.extent - first) as key:
            yield first + key

    def _begin(self) -> None:
        k, attention, scoring = self.k, self.attention, self.scoring
        k.section("The queries, transposed: a vector holds one channel of several queries.")
        with k.loop("v", scoring.vectors) as vector, k.lanes(scoring.lanes) as lane:
            with (
                k.loops(attention.product.variables) as steps,
                k.at(steps | self._query(vector, lane)),
            ):
                value = k.value(attention.q).widened(scoring.lanes)
                k.line(f"{k.cell(self.q, step_number(steps), vector)} = {value};")
        self.peaks = k.tile("peaks", scoring.vectors, lanes=scoring.lanes)
        with k.loop("v", scoring.vectors, True) as vector:
            k.line(f"{k.cell(self.peaks, vector)} = -INFINITY;")
            k.line(f"{k.cell(self.totals, vector)} = 0.0f;")
        with cells(k, self.results, unroll=False) as cell:
            k.line(f"{k.cell(self.results, *cell)} = 0.0f;")

    def _score(self, first: Index, origin: Index) -> None:
        k, attention, scoring = self.k, self.attention, self.scoring
        depth, staged = attention.product.variables, None
        within = Var("key@box", self.held_keys)
        if self.stages_keys:
            k.section("Prologue: this block's keys.")
            key = origin + (within if self.held_keys > 1 else ZERO)
            staged = stage(k, "keys", [within, *depth], attention.k, {attention.key: key})

        def key_element(row: Index) -> Value:
            if staged is not None:
                return staged.at(k, {**k.bindings, within: top + row - origin})
            with k.at({attention.key: top + row}):
                return k.value(attention.k)

        k.section("Scores: keys times queries in register tiles, and each query's peak.")
        self.risen = k.tile("risen", scoring.vectors, lanes=scoring.lanes)
        with k.loop("v", scoring.vectors, True) as vector:
            k.line(f"{k.cell(self.risen, vector)} = {k.cell(self.peaks, vector)};")
        left = (self.keys.extent - first + scoring.m0 - 1) // scoring.m0
        with k.loop("tile", -(-self.keys.size // scoring.m0), stop=left) as tile:
            top = k.let(
                "top", (first + tile * scoring.m0).clamp(high=self.keys.extent - scoring.m0)
            )
            sums = new_sums(k, (scoring.m0, scoring.vectors), scoring.lanes)
            with k.loops(depth, 2) as steps, k.at(steps):
                multiply_step(k, sums, key_element, lambda v: k.cell(self.q, step_number(steps), v))
            with cells(k, sums) as (row, vector), k.lanes(scoring.lanes) as lane:
                with k.at({attention.key: top + row} | self._query(vector, lane)):
                    k.pin(attention.product, k.cell(sums, row, vector))
                    score = k.named(k.value(attention.score).widened(scoring.lanes), "score")
                risen = k.cell(self.risen, vector)
                k.line(f"{k.cell(self.scores, top + row - origin, vector)} = {score};")
                k.line(f"{risen} = {score} > {risen} ? {score} : {risen};")

    def _soften(self, first: Index, origin: Index) -> None:
        k, attention = self.k, self.attention
        k.section("Online softmax: scores become weights, and earlier sums fade as the peak rises.")
        with k.loop("v", self.scoring.vectors, False) as vector:
            peak, risen, total = (k.cell(t, vector) for t in (self.peaks, self.risen, self.totals))
            shift = online.shift_of(k, risen)
            fade = online.decayed(k, attention, peak, shift, "fade")
            k.line(f"{k.cell(self.fades, vector)} = {online.screened(attention, fade)};")
            k.line(f"{peak} = {risen};")
            added = k.name("added")
            k.line(f"{shift.type} {added} = 0.0f;")
            with self._along_keys(first) as key:
                cell = k.cell(self.scores, key - origin, vector)
                weight = online.decayed(k, attention, cell, shift, "weight")
                k.line(f"{added} += {weight};")
                k.line(f"{cell} = {online.applied(k, attention, weight)};")
            k.line(f"{total} = {total} * {fade} + {added};")

    def _weigh(self, first: Index, origin: Index) -> None:
        k, attention, weighing = self.k, self.attention, self.weighing

        def result(row: Index, vector: Index) -> Value:
            return k.cell(self.results, top + row, panel * weighing.vectors + vector)

        def faded(row: Index, vector: Index) -> str:
            return f"{result(row, vector)} * {scalar(k, self.fades, top + row)}"

        def weight(row: Index) -> Value:
            return scalar(k, self.scores, (key - origin) * self.queries + top + row)

        def values(vector: Index) -> Value:
            with k.lanes(weighing.lanes) as lane:
                channel = weighing.column(k, panel, vector) + lane
                with k.at({attention.key: key, attention.channel: channel}):
                    return k.value(attention.v)

        k.section("Weights times values, added to the faded results.")
        with (
            k.loop("panel", weighing.panels.blocks) as panel,
            k.loop("tile", weighing.rows.blocks) as tile,
        ):
            top = tile * weighing.m0
            sums = new_sums(k, (weighing.m0, weighing.vectors), weighing.lanes, faded)
            with self._along_keys(first) as key:
                multiply_step(k, sums, weight, values)
            with cells(k, sums) as cell:
                k.line(f"{result(*cell)} = {k.cell(sums, *cell)};")

    def _finish(self) -> None:
        k, attention, weighing, lanes = self.k, self.attention, self.weighing, self.scoring.lanes
        k.section("Epilogue: each result over its total weight, then the rest of the group.")
        with k.loop("query", self.queries) as query:
            scale = online.inverse(k, attention, scalar(k, self.totals, query))
            with k.loop("v", weighing.columns.blocks) as vector, k.lanes(weighing.lanes) as lane:
                channel = k.start("channel", weighing.columns, vector) + lane
                with k.at(
                    self._query(query // lanes, query % lanes) | {attention.channel: channel}
                ):
                    cell = k.cell(self.results, query, vector)
                    k.pin(
                        attention.result,
                        k.named(cell._replace(text=f"{cell} * {scale}"), "weighted"),
                    )
                    k.store_results()
