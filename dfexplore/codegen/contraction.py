"""The contraction skeleton, as every schedule sees it: batches of (rows x depth)(depth x columns).

A convolution is one too: its rows are output pixels, and its depth is taps times channels.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from dfexplore.codegen.builder import KernelBuilder
from dfexplore.codegen.kernel import Packing
from dfexplore.formula.evaluate import Evaluator
from dfexplore.formula.expr import Expr, Read, Reduce, walk
from dfexplore.formula.index import Index, Var, bind, unflatten
from dfexplore.fusion.frame import Frame, Store
from dfexplore.fusion.placement import volume


@dataclass(frozen=True)
class Product:
    """One sum of products, and the results that can be stored once it is known."""

    reduction: Reduce
    owner: str
    stores: tuple[Store, ...]

    @property
    def left(self) -> Expr:
        return self.reduction.body.children[0]

    @property
    def right(self) -> Expr:
        return self.reduction.body.children[1]

    @property
    def depth(self) -> tuple[Var, ...]:
        return self.reduction.variables


class Contraction:
    """A frame's contractions. There are several where siblings or two branches are fused."""

    def __init__(self, k: KernelBuilder) -> None:
        batch, self.m, n = k.frame.roles
        self.batch, self.column = batch + n[:-1], n[-1]
        self.rows, self.columns = volume(self.m), self.column.extent
        self.products = tuple(_products(k.frame, k))

    def row(self, number: Index, variables: Sequence[Var] | None = None) -> dict[Var, Index]:
        """The frame's variables at a row."""
        variables = self.m if variables is None else variables
        return bind(variables, unflatten(number, [var.extent for var in variables]))


def _products(frame: Frame, k: KernelBuilder) -> Iterator[Product]:
    reductions = list(frame.reductions)

    def last_needed(store: Store) -> int:
        nodes = walk(store.value, enter=lambda node: node not in frame.reductions)
        return max(
            (reductions.index(n) for n in nodes if isinstance(n, Reduce) and n in frame.reductions),
            default=0,
        )

    ready = [(store, last_needed(store)) for store in frame.stores]
    for place, (reduction, step) in enumerate(frame.reductions.items()):
        stores = tuple(store for store, after in ready if after == place)
        yield Product(reduction, k.owners[step], stores)


def packed_pointer(
    k: KernelBuilder,
    read: Read,
    variables: Sequence[Var],
    layout: str,
    size: int,
    arrange: Callable[[np.ndarray], np.ndarray],
    dtype: str = "float32",
) -> str:
    """The argument for a constant that the Prepare stage lays out again.

    `arrange` gets the values with an axis for each variable. `layout` must tell it from others.
    """

    def pack() -> np.ndarray:
        values = Evaluator(list(variables), {}, widen=False).value(read)
        full = np.broadcast_to(values, [var.extent for var in variables])
        return np.ascontiguousarray(arrange(full), dtype)

    view = re.sub(r"@\d+", "", repr((read.offset, variables)))
    digest = hashlib.sha256(view.encode()).hexdigest()[:6]
    return k.pointer(read.tensor, Packing(f"{layout}; view {digest}", size, dtype, pack))
