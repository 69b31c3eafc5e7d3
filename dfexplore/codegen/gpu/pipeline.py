"""The loop along the depth: later tiles load while earlier ones are multiplied."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

from dfexplore.codegen.gpu import ptx
from dfexplore.codegen.gpu.cores import Cores, Sums
from dfexplore.codegen.gpu.matrix import below
from dfexplore.codegen.gpu.panels import Panel
from dfexplore.codegen.gpu.team import BARRIER
from dfexplore.formula.expr import Bound
from dfexplore.formula.index import ZERO, Index


class Supplier(Protocol):
    """Fills a panel in two parts, between which other work fits."""

    panel: Panel
    is_direct: bool
    """Whether its loads go to local memory asynchronously, so that `stash` has nothing to do."""

    def fetch(self, first: Index, first_depth: Index, copy: Index = ZERO) -> None:
        """Starts the loads of the tile with this corner."""

    def stash(self, copy: Index = ZERO) -> None:
        """Puts what waits in registers into the panel."""


def wait_for(cores: Cores, suppliers: Sequence[Supplier], pending: int = 0) -> None:
    """After this, the whole group sees every tile but those of the last `pending` waits."""
    if any(supplier.is_direct for supplier in suppliers):
        cores.k.line(f"{ptx.use(cores.k, 'AWAIT_COPIES')}({pending});")
    cores.publish()
    cores.k.line(BARRIER)


def sum_up(
    cores: Cores, suppliers: Sequence[Supplier], corner: tuple[Index, Index], steps: int, k0: int
) -> Sums:
    """The product of two operands' tiles over `steps` steps. It ends with a barrier."""
    k, (left, right) = cores.k, (supplier.panel for supplier in suppliers)
    sums, copies = cores.sums("sums", left, right), left.copies
    # With a panel to spare, cores that work in the background are left one step behind.
    behind = int(cores.in_background and copies >= 4)
    ahead = max(1, copies - 1 - behind)

    def fetch() -> None:
        with below(k, stage, steps) as step:
            for supplier, first in zip(suppliers, corner, strict=True):
                supplier.fetch(first, step * k0, stage % copies)

    k.section("Each stage loads later tiles while it multiplies earlier ones.")
    with k.loop("stage", steps + ahead, False) as stage:
        if not cores.in_background:
            fetch()
        with k.when([Bound(stage, ahead, steps + ahead)]):
            cores.multiply(sums, left, right, (stage + (copies - ahead)) % copies)
        if cores.in_background:
            fetch()
        if not all(supplier.is_direct for supplier in suppliers):
            with k.when([Bound(stage, 0, steps)]):
                for supplier in suppliers:
                    supplier.stash(stage % copies)
        cores.settle(sums, behind)
        wait_for(cores, suppliers, ahead - 1)
    if behind:
        cores.settle(sums)
        k.line(BARRIER)
    return sums
