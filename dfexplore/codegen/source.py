"""The text of a kernel as it is written: lines, scopes, names, loops and the grid."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

from dfexplore.codegen.footprint import Trace
from dfexplore.codegen.indices import IndexPrinter, atoms
from dfexplore.codegen.kernel import Line, Probe, Window
from dfexplore.codegen.library import helper
from dfexplore.codegen.sampler import Sampler
from dfexplore.codegen.syntax import Binding, Value, suffix
from dfexplore.formula.expr import Bound
from dfexplore.formula.index import ZERO, Clamp, Index, Var, as_index, unflatten

INDENT = "    "
FEW_TURNS = 9


@dataclass
class Scope:
    """What is known between a pair of braces."""

    names: set[str] = field(default_factory=set)
    indices: list[tuple[Index, str]] = field(default_factory=list)
    values: dict[Any, Value] = field(default_factory=dict)
    bounds: tuple[Bound, ...] = ()


class Source:
    """Writes a kernel's body. Counters are `Index` values, which simplify before they print."""

    def __init__(self, root: str, index_type: str) -> None:
        self.root = self.owner = root
        """The components that own the scaffolding, and the lines being written."""
        self.index_type = index_type
        self.body: list[Line] = []
        self.helpers: dict[str, tuple[str, str]] = {}
        self.scopes = [Scope()]
        self.variables: dict[Var, str] = {}
        self.lane: Var | None = None
        """The counter whose values are the lanes of vectors."""
        self.window = Window((0,), None)
        self.trace = Trace()
        self._serial = itertools.count()

    def line(self, text: str, probe: Probe | None = None) -> None:
        self.body.append(Line(INDENT * len(self.scopes) + text, self.owner, probe))

    def take_back_line(self) -> None:
        self.body.pop()

    def section(self, comment: str) -> None:
        """Opens a part of the kernel with a comment."""
        if self.body and not self.body[-1].text.endswith("{"):
            self.body.append(Line("", self.owner))
        self.line(f"// {comment}")

    def name(self, wish: str) -> str:
        """An identifier that hides no other: the wish itself, if it is free."""
        candidates = itertools.chain([wish], (f"{wish}_{n}" for n in itertools.count(2)))
        name = next(c for c in candidates if not any(c in scope.names for scope in self.scopes))
        self.scopes[-1].names.add(name)
        return name

    def use(self, name: str, lanes: int = 1) -> str:
        """The name of a helper from the library, which the kernel then includes."""
        if (full_name := name + suffix(lanes)) not in self.helpers:
            self.include(full_name, helper(name, lanes))
        return full_name

    def include(self, name: str, source: str) -> None:
        """Puts a function or a macro above the kernel, once."""
        if name.startswith("inline_"):
            self.use("INLINE")
        self.helpers.setdefault(name, (source, self.owner))

    @contextmanager
    def owned_by(self, component: str) -> Iterator[None]:
        previous, self.owner = self.owner, component
        yield
        self.owner = previous

    @contextmanager
    def block(self, head: str = "", bounds: Iterable[Bound] = ()) -> Iterator[None]:
        """A pair of braces, inside which `bounds` hold."""
        if head.startswith("else"):
            self.take_back_line()
            head = f"}} {head}"
        self.line(f"{head} {{".lstrip())
        self.scopes.append(Scope(bounds=tuple(bounds)))
        yield
        self.scopes.pop()
        self.line("}")

    def counter(self, name: str, extent: int) -> Var:
        """A new variable with values below `extent`, for the caller to declare as `name`."""
        var = Var(f"{name}@{next(self._serial):04}", extent)
        self.variables[var] = name
        return var

    @contextmanager
    def loop(
        self, name: str, extent: int, unroll: int | bool | None = None, stop: Index | None = None
    ) -> Iterator[Index]:
        """Counts below `extent`, and below `stop` too. One turn needs no loop.

        `unroll` is True for the whole loop, False for none of it, or a factor.
        """
        if extent == 1 and (stop is None or stop.low >= 1):
            yield ZERO
            return
        if unroll is not None:
            self.line("#pragma unroll" + ("" if unroll is True else f" {max(1, unroll)}"))
        name = self.name(name)
        var, end = self.counter(name, extent), as_index(extent)
        if stop is not None:
            end = stop.clamp(high=extent)
        head = f"for ({self.index_type} {name} = 0; {name} < {self.index(end)}; ++{name})"
        with self.block(head, [Bound(end - var, 1, extent + 1)] if end.free else []):
            yield var
        self.scopes[-1].names.discard(name)

    @contextmanager
    def loops(
        self, variables: Sequence[Var], unroll: int | bool | None = None
    ) -> Iterator[dict[Var, Index]]:
        """A loop for each variable, nested. `unroll` is for the innermost; if True, for all few."""
        is_few = unroll is True and math.prod(var.extent for var in variables) <= FEW_TURNS
        with ExitStack() as stack:
            yield {
                var: stack.enter_context(
                    self.loop(
                        var.name, var.extent, unroll if is_few or var is variables[-1] else None
                    )
                )
                for var in variables
            }

    @contextmanager
    def lanes(self, count: int) -> Iterator[Index]:
        """A counter that runs across the lanes of vectors, in place of a loop."""
        previous, self.lane = self.lane, self.counter("lane", count) if count > 1 else None
        yield self.lane or ZERO
        self.lane = previous

    @contextmanager
    def each_lane(self) -> Iterator[str]:
        """A scalar loop over the lanes, for what vectors cannot express."""
        lane, self.lane = self.lane, None
        assert lane is not None
        name = self.variables[lane] = self.name("lane")
        with self.block(f"for ({self.index_type} {name} = 0; {name} < {lane.extent}; ++{name})"):
            yield name
        self.scopes[-1].names.discard(name)
        self.lane = lane

    @contextmanager
    def when(self, bounds: Iterable[Bound]) -> Iterator[None]:
        """An `if`, unless the bounds always hold. They must not depend on the lane."""
        needed = [bound for bound in bounds if not bound.always]
        with self.block(f"if ({self.condition(needed)})", needed) if needed else ExitStack():
            yield

    def grid(self, work_group: int | None = 1, **extents: int) -> list[Index]:
        """Launches a work-item for each point, and gives its coordinates. The last runs fastest."""
        count = math.prod(extents.values())
        padded = count if work_group is None else -(-count // work_group) * work_group
        self.window = Window((padded,), None if work_group is None else (work_group,))
        self.trace.work_item = item = Var("work_item", padded)
        if padded == 1:
            return [ZERO] * len(extents)
        return self._coordinates("id", "get_global_id(0)", item, padded, extents)

    def group_grid(self, groups: Mapping[str, int], items: Mapping[str, int]) -> list[Index]:
        """Launches a work-group for each point of `groups`; gives both sets of coordinates."""
        count, size = math.prod(groups.values()), math.prod(items.values())
        self.window = Window((count * size,), (size,))
        self.trace.work_item = item = Var("work_item", count * size)
        return [
            *self._coordinates("group", "get_group_id(0)", item // size, count, groups),
            *self._coordinates("item", "get_local_id(0)", item % size, size, items),
        ]

    def _coordinates(
        self, name: str, call: str, number: Index, launched: int, extents: Mapping[str, int]
    ) -> list[Index]:
        varying = [axis for axis, extent in extents.items() if extent > 1]
        count = math.prod(extents.values())
        if launched == 1:
            return [ZERO] * len(extents)
        flat = self.counter(self.name(varying[0] if len(varying) == 1 else name), count)
        self.trace.coordinates[flat] = number
        self.line(f"const {self.index_type} {self.variables[flat]} = {call};")
        if launched > count:
            self.line(f"if ({self.variables[flat]} >= {count}) return;")
            self.scopes[-1].bounds += (Bound(flat, 0, count),)
        coordinates = list(unflatten(flat, list(extents.values())))
        for place, axis in enumerate(extents):
            if axis in varying and len(varying) > 1:
                digit, var = coordinates[place], self.counter(self.name(axis), extents[axis])
                self.line(f"const {self.index_type} {self.variables[var]} = {self.index(digit)};")
                self.trace.coordinates[var] = digit.substitute({flat: number})
                coordinates[place] = var
        return coordinates

    def let(self, name: str, index: Index) -> Index:
        """Gives an index a name, which later lines use wherever it appears."""
        printed = self.index(index)
        if not index.terms or printed.text.isidentifier():
            return index
        (atom, factor), *rest = index.terms
        if isinstance(atom, Clamp) and factor > 1 and not rest:
            # `min(block * 16, 24)` reads better than its factored form, `min(block * 2, 3) * 8`.
            whole = Clamp(atom.operand * factor, atom.low * factor, atom.high * factor)
            printed = self.index(whole + index.constant)
        name = self.name(name)
        self.line(f"const {self.index_type} {name} = {printed};")
        self.scopes[-1].indices.append((index, name))
        return index

    def start(self, name: str, sampler: Sampler, block: Index) -> Index:
        """The first element of one of a sampler's blocks, under a name."""
        first = sampler.start(block)
        for atom in atoms(first):
            if isinstance(atom, Clamp) and atom not in atoms(block):
                self.trace.modes[atom] = sampler.mode
        return self.let(name, first)

    def index(self, index: Index) -> Value:
        """An index as OpenCL: an int vector if it depends on the lane."""
        if self.lane is not None and self.lane in index.free:
            self.use("LANES", self.lane.extent)
        names = [named for scope in self.scopes for named in scope.indices]
        return IndexPrinter(self.variables, names, self.index_type == "long", self.lane)(index)

    def condition(self, bounds: Iterable[Bound]) -> Value:
        """Whether all bounds hold. Comparisons that the ranges settle are left out."""
        tests = []
        for subject, start, stop in bounds:
            text = self.index(subject)
            if stop == start + 1 and subject.low == start:
                tests.append(f"{text} == {start}")
                continue
            tests += [f"{text} >= {start}"] if subject.low < start else []
            tests += [f"{text} < {stop}"] if subject.high >= stop else []
        return Value(" && ".join(tests) or "true", "bool", 1, Binding.LOGIC)
