"""Reshapes a frame's loops to suit its indices, and picks the one that vectors run along."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from dfexplore.codegen.indices import atoms
from dfexplore.codegen.sampler import Sampler, fit_lanes
from dfexplore.codegen.source import Source
from dfexplore.formula.expr import Expr, Guard, IndexValue, Lookup, Read, walk
from dfexplore.formula.index import Index, Quotient, Remainder, Var, flatten
from dfexplore.fusion.frame import Store

MIN_SPLIT = 8
"""A loop is split at a divisor only if the inner part can still fill a vector."""


@dataclass(frozen=True)
class Uses:
    """The indices that a loop nest computes."""

    offsets: tuple[Index, ...]
    subjects: tuple[Index, ...]
    """What guards test, and formulas take as numbers."""
    choices: tuple[Index, ...]
    """The offsets of gathers' indices."""

    @staticmethod
    def of(
        roots: Iterable[Expr], stores: Iterable[Store] = (), known: Container[Expr] = ()
    ) -> Uses:
        stores = list(stores)
        nodes = list(walk(*roots, *(s.value for s in stores), enter=lambda node: node not in known))
        offsets = [node.offset for node in nodes if isinstance(node, Read)]
        # A scattered store costs about twice a gathered load.
        offsets += [flatten(store.position, store.tensor.shape) for store in stores] * 2
        bounds = [bound for node in nodes if isinstance(node, Guard) for bound in node.bounds]
        subjects = [b.subject for b in (*bounds, *(b for store in stores for b in store.bounds))]
        subjects += [node.index for node in nodes if isinstance(node, IndexValue)]
        choosers = walk(*(node.choice for node in nodes if isinstance(node, Lookup)))
        choices = [node.offset for node in choosers if isinstance(node, Read)]
        return Uses(tuple(offsets), tuple(subjects), tuple(choices))

    def substitute(self, values: Mapping[Var, Index]) -> Uses:
        groups = (self.offsets, self.subjects, self.choices)
        return Uses(*(tuple(index.substitute(values) for index in group) for group in groups))

    def __iter__(self) -> Iterator[Index]:
        return iter((*self.offsets, *self.subjects))

    def cost(self, var: Var, lanes: int) -> float:
        """Roughly the instructions per element, with vectors along `var`."""
        lanes = fit_lanes(lanes, var.extent)
        total = 4.0 + 2 * sum(var in subject.free for subject in self.subjects)
        for offset in self.offsets:
            step = offset.stride(var)
            total += 1 if step in (0, 1) else 4 if step is None and _creeps(offset, var) else lanes
        total += 4 * lanes * sum(var in offset.free for offset in self.choices)
        return total * Sampler(var.extent, lanes).blocks / var.extent


def _creeps(offset: Index, var: Var) -> bool:
    return all(factor == 1 for atom, factor in offset.terms if var in atom.free)


class Nest:
    """Loops that cover the same points as `variables`, with fewer divisions and longer runs."""

    def __init__(self, variables: Sequence[Var], uses: Uses, name: str = "i") -> None:
        self.loops, self.uses = list(variables), uses
        self.values: dict[Var, Index] = {var: var for var in variables}
        """Each of the frame's variables, from the loops'."""
        self._name, self._count = name, 0
        while self._split():
            pass
        for place in reversed(range(len(self.loops) - 1)):
            self._merge(place)

    def lane_loop(self, lanes: int) -> Var | None:
        """The loop that vectors are cheapest along."""
        return min(reversed(self.loops), key=lambda v: self.uses.cost(v, lanes), default=None)

    def gathered_along(self, along: Var | None) -> Var | None:
        """Where lanes along a loop gather from several rows, the loop that walks along those."""
        for offset in self.uses.offsets if along is not None else ():
            if along is not None and abs(offset.stride(along) or 0) > 4:
                return next((var for var in self.loops if offset.stride(var) == 1), None)
        return None

    def bind(self, counters: Mapping[Var, Index]) -> dict[Var, Index]:
        """The frame's variables, from a value for each loop."""
        return {var: value.substitute(counters) for var, value in self.values.items()}

    def _new(self, extent: int) -> Var:
        self._count += 1
        return Var(f"{self._name}@nest{self._count}", extent)

    def _replace(self, values: Mapping[Var, Index]) -> None:
        self.uses, self.values = self.uses.substitute(values), self.bind(values)

    def _split(self) -> bool:
        for atom in (atom for index in self.uses for atom in atoms(index)):
            if isinstance(atom, Quotient | Remainder) and atom.operand in self.loops:
                place, divisor = self.loops.index(atom.operand), atom.divisor  # type: ignore[arg-type]
                var = self.loops[place]
                if divisor >= MIN_SPLIT and var.extent % divisor == 0:
                    outer, inner = self._new(var.extent // divisor), self._new(divisor)
                    self.loops[place : place + 1] = [outer, inner]
                    self._replace({var: outer * divisor + inner})
                    return True
        return False

    def _merge(self, place: int) -> None:
        outer, inner = self.loops[place : place + 2]
        steps = [(index.stride(outer), index.stride(inner)) for index in self.uses]
        if all(b is not None and a == b * inner.extent for a, b in steps):
            both = self._new(outer.extent * inner.extent)
            self.loops[place : place + 2] = [both]
            self._replace({outer: both // inner.extent, inner: both % inner.extent})


def named_extents(loops: Sequence[Var]) -> dict[str, int]:
    """The extents of nested loops, under names that count outward from "row"."""
    names = ["row", "plane", "batch", *(f"batch{n}" for n in range(2, len(loops)))]
    return {name: var.extent for name, var in zip(names[: len(loops)][::-1], loops, strict=True)}


@contextmanager
def shared_loops(
    k: Source, extents: Mapping[str, int], turns: int, work_group: int | None
) -> Iterator[list[Index]]:
    """Shares a loop nest among work-items: each takes about `turns` of its innermost turns."""
    names, inner = list(extents), {}
    while names and extents[names[-1]] <= turns:
        name = names.pop()
        inner[name], turns = extents[name], turns // extents[name]
    outer = {name: extents[name] for name in names}
    shares = None
    if names and turns > 1:
        extent = outer.pop(names[-1])
        shares = Sampler(extent, -(-extent // Sampler(extent, turns).blocks), "none")
        outer["share"] = shares.blocks
    counters = k.grid(work_group, **outer)
    with ExitStack() as stack:
        if shares is not None:
            first = shares.start(counters.pop())
            turn = stack.enter_context(k.loop("turn", shares.size, stop=shares.extent - first))
            counters.append(k.let(names[-1], first + turn))
        counters += [stack.enter_context(k.loop(name, inner[name])) for name in reversed(inner)]
        yield counters
