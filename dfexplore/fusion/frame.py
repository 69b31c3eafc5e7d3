"""Arranges a group's formulas in one loop nest, or says why none can hold them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from dfexplore.formula.expr import Bound, Expr, Loop, Read, Reduce, walk
from dfexplore.formula.index import Position, Var
from dfexplore.formula.tensor import Tensor
from dfexplore.fusion.attention import Attention, recognise
from dfexplore.fusion.halo import Halo, halo_of, image_between
from dfexplore.fusion.inline import Inliner
from dfexplore.fusion.placement import Placement, anchor_loop, formula_of, free_in, variables_of
from dfexplore.fusion.refusal import Misfit

Skeleton = Literal["map", "row", "contraction", "attention"]


class Store(NamedTuple):
    """`tensor[position] = value`, at the points of the loop nest where the bounds hold."""

    tensor: Tensor
    position: Position
    value: Expr
    bounds: tuple[Bound, ...]

    @property
    def free(self) -> frozenset[Var]:
        return free_in([*self.position, *(bound.subject for bound in self.bounds)])


class Roles(NamedTuple):
    """A contraction's axes, by which of its two operands vary along them."""

    batch: tuple[Var, ...]
    m: tuple[Var, ...]
    n: tuple[Var, ...]


@dataclass(frozen=True, eq=False)
class Frame:
    """What a kernel computes, with every fused formula in place. It holds no schedule."""

    skeleton: Skeleton
    axes: tuple[Var, ...]
    """The loops whose points are independent of each other."""
    columns: tuple[Var, ...]
    """The loops along a row, which its reductions and its stores share."""
    stored: tuple[Tensor, ...]
    stores: tuple[Store, ...]
    """One for each stored tensor that has elements."""
    reductions: Mapping[Reduce, Tensor]
    """Those that the skeleton is built around, in order, each with the step that holds it."""
    placement: Placement
    attention: Attention | None = None
    halo: Halo | None = None
    """A better way to run a contraction whose prologue holds one, which the stores spell out."""

    @cached_property
    def nodes(self) -> tuple[Expr, ...]:
        return tuple(walk(*(store.value for store in self.stores)))

    @cached_property
    def inputs(self) -> tuple[Tensor, ...]:
        return tuple(dict.fromkeys(node.tensor for node in self.nodes if isinstance(node, Read)))

    @cached_property
    def roles(self) -> Roles:
        return _roles(list(self.reductions.values())[-1])

    def element(self, step: Tensor, position: Position) -> Expr:
        """A step that follows from no reduction, at a position of the caller's choice."""
        return Inliner(self.placement).values([(step, position)])[0]


def arrange(steps: Sequence[Tensor], stored: Sequence[Tensor]) -> Frame:
    """The frame that computes `stored` from those of `steps` that they need. Raises Misfit."""
    steps = _needed(steps, stored)
    rows = [step for step in steps if anchor_loop(step) is Loop.ROW]
    products = [step for step in steps if anchor_loop(step) is Loop.CONTRACTION]
    skeleton: Skeleton
    halo = None
    if rows and products:
        if len(products) > 2:
            names = ", ".join(f"`{step.name}`" for step in products)
            reason = f"The kernel would hold {names}, and an attention has room for its own two."
            raise Misfit("one_loop_nest", reason)
        if len(rows) != 2 or len(products) != 2:
            raise _mixed(rows[-1], products[-1])
        skeleton, seeds = "attention", products[-1:]
    elif products:
        if len(products) == 2 and (halo := _halo(steps, stored, products[0])):
            products = products[1:]
        _check_alike(products)
        skeleton, seeds = "contraction", products
    elif rows:
        _check_rows(rows)
        skeleton, seeds = "row", rows[:1]
    else:
        skeleton, seeds = "map", [max(reversed(stored), key=lambda tensor: tensor.size)]
    axes = variables_of(formula_of(seeds[0]).axes)
    columns = _reduction(seeds[0]).variables if rows else ()
    placement = Placement(steps, {*rows, *products}, axes, columns)
    placement.spread(seeds)
    for step in rows:
        if not free_in(placement.positions.get(step, columns)).isdisjoint(columns):
            raise _other_rows(rows[0], step)

    places = {t: _place(t, placement, seeds[0], skeleton) for t in stored if t.size}
    inliner = Inliner(placement)
    values = inliner.values([(tensor, position) for tensor, (position, _) in places.items()])
    stores = tuple(
        Store(tensor, position, value, bounds)
        for (tensor, (position, bounds)), value in zip(places.items(), values, strict=True)
    )
    attention = None
    if skeleton == "attention":
        attention = recognise(inliner.reductions, values, axes)
        if attention is None:
            raise _mixed(rows[-1], products[-1])
    reductions = inliner.reductions
    return Frame(
        skeleton, axes, columns, tuple(stored), stores, reductions, placement, attention, halo
    )


def _halo(steps: Sequence[Tensor], stored: Sequence[Tensor], product: Tensor) -> Halo | None:
    image = image_between(steps, product)
    if image is None or image in stored or image.shape != product.shape or image.ndim < 3:
        return None
    rest = _needed([step for step in steps if step is not image], stored)
    if product in rest:
        return None
    return halo_of(arrange(steps, [image]), arrange(rest, stored), image)


def _needed(steps: Sequence[Tensor], stored: Sequence[Tensor]) -> list[Tensor]:
    needed = set(stored)
    for step in reversed(steps):
        if step in needed:
            needed.update(read.tensor for read in formula_of(step).reads)
    return [step for step in steps if step in needed]


def _place(
    tensor: Tensor, placement: Placement, lead: Tensor, skeleton: Skeleton
) -> tuple[Position, tuple[Bound, ...]]:
    position = placement.exact(tensor)
    place = placement.somewhere(tensor) if position is None else (position, ())
    if tensor in placement.windows:
        place = placement.positions[tensor], placement.windows[tensor]
    along_keys = place is not None and not free_in(place[0]).isdisjoint(placement.columns)
    if place is None or (along_keys and skeleton == "attention"):
        raise Misfit(
            "one_loop_nest",
            f"`{tensor.name}` {tensor.shape} must be stored, but the kernel's loops run over "
            f"`{lead.name}` {lead.shape} and do not reach all of it.",
            f"It could fuse if nothing outside the kernel read `{tensor.name}`.",
        )
    # Loops that the position ignores would store the same element again.
    used = free_in([*place[0], *(bound.subject for bound in place[1])])
    loops = placement.axes + (() if used.isdisjoint(placement.columns) else placement.columns)
    return place[0], place[1] + tuple(Bound(var, 0, 1) for var in loops if var not in used)


def _reduction(step: Tensor) -> Reduce:
    reduction = formula_of(step).reduction
    assert reduction is not None
    return reduction


def _roles(step: Tensor) -> Roles:
    left, right = _reduction(step).body.children
    axes = variables_of(formula_of(step).axes)
    return Roles(
        tuple(var for var in axes if var in left.free and var in right.free),
        tuple(var for var in axes if var not in right.free),
        tuple(var for var in axes if var in right.free and var not in left.free),
    )


def _check_alike(products: Sequence[Tensor]) -> None:
    first = products[0]
    for other in products[1:]:
        if other.shape != first.shape or _roles(other) != _roles(first):
            raise Misfit(
                "one_loop_nest",
                f"`{first.name}` {first.shape} and `{other.name}` {other.shape} are both "
                "contractions, and their results cannot be cut into the same tiles.",
                "Two contractions share a kernel only side by side, or around a softmax.",
            )


def _check_rows(rows: Sequence[Tensor]) -> None:
    first = rows[0]
    for other in rows[1:]:
        if other.size != first.size or _reduction(other).length != _reduction(first).length:
            raise _other_rows(first, other)


def _other_rows(first: Tensor, other: Tensor) -> Misfit:
    sizes = [f"{step.size:,} of {_reduction(step).length:,} elements" for step in (first, other)]
    return Misfit(
        "one_loop_nest",
        f"`{first.name}` and `{other.name}` reduce different rows ({sizes[0]}, and {sizes[1]}).",
        "Reductions share a kernel when they run along the same axes.",
    )


def _mixed(row: Tensor, product: Tensor) -> Misfit:
    return Misfit(
        "one_loop_nest",
        f"`{row.name}` needs whole rows, while `{product.name}` is computed tile by tile.",
        "The two kinds share a kernel only as an attention: matmul, softmax, matmul, "
        "with nothing between them read elsewhere.",
    )
