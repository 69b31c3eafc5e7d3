"""Staging: an operand with a prologue is computed once into local memory, then read from there."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from dfexplore.codegen.builder import KernelBuilder
from dfexplore.codegen.memory import Tile
from dfexplore.codegen.nest import Nest, Uses
from dfexplore.codegen.sampler import Sampler, fit_lanes
from dfexplore.codegen.syntax import Value
from dfexplore.formula.expr import Expr, Read, bare
from dfexplore.formula.index import Index, Var, step_number
from dfexplore.fusion.placement import volume


@dataclass(frozen=True)
class Staged:
    """A box of values in local memory."""

    tile: Tile
    offset: Index
    """Where the element at the box's variables is."""

    def at(self, k: KernelBuilder, values: Mapping[Var, Index]) -> Value:
        return k.cell(self.tile, self.offset.substitute(values))


def is_plain(operand: Expr, depth: Sequence[Var]) -> bool:
    """Whether an operand is float32 in memory, a fixed distance apart along the sum."""
    read = bare(operand)
    if not isinstance(read, Read) or read.tensor.dtype != "float32":
        return False
    return None not in (read.offset.stride(var) for var in depth)


def stage(
    k: KernelBuilder, name: str, box: Sequence[Var], node: Expr, values: Mapping[Var, Index]
) -> Staged:
    """Fills a box with a node's values. `values` gives the node's variables from the box's.

    The product reads it one scalar at a time, so any order suits that. It takes the order
    in which its source is read in whole vectors.
    """
    uses = Uses.of([node]).substitute({**k.bindings, **values})
    free = Nest([var for var in box if var.extent > 1], uses)
    best = free.lane_loop(k.target.lanes)
    inner = [var for var, value in free.values.items() if best in value.free][-1:]
    order = [var for var in free.values if var not in inner] + inner
    offset = step_number({var: var for var in order})
    nest = Nest(order, Uses((*uses.offsets, offset), uses.subjects, uses.choices))
    tile = k.tile(name, volume(order), local=True)
    *outer, along = nest.loops or [Var("alone", 1)]
    columns = Sampler(along.extent, fit_lanes(k.target.lanes, along.extent))
    with ExitStack() as stack:
        counters = {var: stack.enter_context(k.loop("i", var.extent)) for var in outer}
        block = stack.enter_context(k.loop("block", columns.blocks))
        counters[along] = first = k.start("first", columns, block)
        place = offset.substitute(nest.bind(counters))
        counters[along] = first + stack.enter_context(k.lanes(columns.size))
        inside = {var: var * 0 for var in box} | nest.bind(counters)
        with k.at(inside | {var: value.substitute(inside) for var, value in values.items()}):
            put(k, tile, place, k.value(node).widened(columns.size))
    return Staged(tile, offset)


def put(k: KernelBuilder, tile: Tile, offset: Index, value: Value) -> None:
    """Writes a vector into a local array of floats, starting at any element."""
    if value.lanes == 1:
        k.line(f"{k.cell(tile, offset)} = {value};")
    else:
        k.use("LOAD", value.lanes)
        k.line(f"*(__local {value.type}u *)({k.address(tile.name, offset)}) = {value};")


def scalar(k: KernelBuilder, tile: Tile, offset: Index) -> Value:
    """One float of a local array of vectors."""
    return Value(f"((__local const float *){tile.name})[{k.index(offset)}]")
