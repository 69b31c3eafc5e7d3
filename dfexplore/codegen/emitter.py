"""Turns a fused expression into statements: one named variable for each tensor's element."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any

from dfexplore.codegen import arithmetic
from dfexplore.codegen.accumulator import Accumulator
from dfexplore.codegen.bounds import for_all_lanes, opposite, splits
from dfexplore.codegen.indices import IndexPrinter, needs_long
from dfexplore.codegen.kernel import Probe
from dfexplore.codegen.memory import Memory
from dfexplore.codegen.syntax import Value, literal, register_type
from dfexplore.formula.expr import (
    Bound,
    Call,
    Computed,
    Const,
    Convert,
    Expr,
    Guard,
    IndexValue,
    Lookup,
    Read,
    Reduce,
    bare,
    walk,
)
from dfexplore.formula.index import Index, Var, flatten, step_number
from dfexplore.formula.primitives import EXP, WHERE
from dfexplore.fusion.attention import never_positive
from dfexplore.fusion.plan import Group
from dfexplore.targets import Target

UNROLLED_TAPS = 16
SCOPING = (Guard, Lookup, Reduce)
"""The nodes whose children are evaluated inside braces of their own."""


class Emitter(Memory):
    """A source that can evaluate formulas. Within a scope it loads and computes each value once."""

    def __init__(self, group: Group, target: Target, tuned: bool = True) -> None:
        super().__init__(group, target)
        self.tuned = tuned
        self.bindings: dict[Var, Index] = {}
        """The kernel's index for each variable of the frame."""
        self.gathers: list[tuple[str, int]] = []

    @contextmanager
    def at(self, bindings: Mapping[Var, Index]) -> Iterator[None]:
        """Gives values to the variables of the frame."""
        previous, self.bindings = self.bindings, {**self.bindings, **bindings}
        yield
        self.bindings = previous

    @contextmanager
    def plainly(self) -> Iterator[None]:
        """For a rare path: nothing in it is unrolled, and the footprint leaves it out."""
        tuned, self.tuned, noted = self.tuned, False, len(self.trace.accesses)
        yield
        self.tuned = tuned
        del self.trace.accesses[noted:]

    def bound(self, index: Index) -> Index:
        """An index of the frame, in the kernel's own counters."""
        return index.substitute(self.bindings)

    def width(self, node: Expr) -> int:
        """The lanes that a node's value has here."""
        lane = self.lane
        varies = lane is not None and any(lane in self.bound(var).free for var in node.free)
        return lane.extent if lane is not None and varies else 1

    def pin(self, node: Expr, value: Value) -> None:
        """Says that a variable or a tile's cell holds a node's value here."""
        self.scopes[-1].values[self._key(node)] = value

    def known(self, node: Expr) -> Value | None:
        key = self._key(node)
        for scope in reversed(self.scopes):
            if (value := scope.values.get(key)) is not None:
                if value.lanes > 1 and self.lane is None:
                    return value.lane(self.variables[self._looped_lane(node)])
                return value
        return None

    def value(self, root: Expr) -> Value:
        """A node's value. The statements that it needs are written first."""
        values: dict[Expr, Value] = {}

        def is_open(node: Expr) -> bool:
            if (value := self.known(node)) is not None:
                values[node] = value
            return value is None and not isinstance(node, SCOPING)

        order = list(walk(root, enter=is_open))
        owners, titles, uses = {root: self.owner}, {}, Counter[Expr]()
        for node in reversed(order):
            if isinstance(node, Computed) and node not in values:
                owners[node], titles[node.body] = self.owners[node.tensor], node
            if node not in values and not isinstance(node, SCOPING):
                owners |= dict.fromkeys(node.children, owners[node])
                uses.update(_mentions(node))
        for node in order:
            if node not in values:
                with self.owned_by(owners[node]):
                    value = self.known(node) or self._evaluate(node, values, titles.get(node))
                    is_shared = uses[node] > 1 and not isinstance(node, Const)
                    values[node] = self.named(value, "t") if is_shared else value
        return values[root]

    def under(self, bounds: Iterable[Bound], write: Callable[[], None]) -> None:
        """Runs `write` where bounds on the frame's variables hold, lane by lane if need be."""
        needed = self._bounds(bounds)
        whole = for_all_lanes(needed, self.lane)
        if whole is not None:
            with self.when(whole):
                write()
        if splits(needed, self.lane):
            with nullcontext() if whole is None else self.block("else"):
                with self.each_lane(), self.when(needed):
                    write()

    def note_reads(self, node: Expr) -> None:
        """Records for the footprint the reads of an expression that is loaded in another form."""
        for read in walk(node):
            if isinstance(read, Read):
                self.note(read.tensor, "read", self.bound(read.offset))

    def _key(self, node: Expr) -> Any:
        return node, *map(self.bindings.get, node.free)

    def _looped_lane(self, node: Expr) -> Var:
        return next(v for var in node.free for v in self.bound(var).free if v.name == "lane")

    def _evaluate(self, node: Expr, values: Mapping[Expr, Value], title: Computed | None) -> Value:
        match node:
            case Const():
                return literal(node.value, node.dtype)
            case Call():
                return self._call(node, [values[argument] for argument in node.arguments])
            case Convert():
                return arithmetic.convert(values[node.operand], node.to, node.saturate, self.use)
            case IndexValue():
                return self._number(self.bound(node.index), node.dtype)
            case Computed():
                return self._define(node, node, values[node.body])
            case Read():
                position = tuple(map(self.bound, node.position))
                loaded = self.load(node.tensor, flatten(position, node.tensor.shape))
                return self._define(node, node if title is None else title, loaded)
        name = self.variable(title.tensor) if title is not None else ""
        if isinstance(node, Reduce):
            result = self._reduce(node, name)
        else:
            result = Value(name or self.name("chosen"), node.dtype, self.width(node))
            self.line(f"{result.type} {result};")
            self._assign(result, node)
        self.pin(node, result)
        if title is not None:
            self.pin(title, result)
            self.body[-1] = self.body[-1]._replace(probe=self._probe(title, result))
        return result

    def _define(self, node: Expr, title: Computed | Read, value: Value) -> Value:
        result = Value(self.variable(title.tensor), value.dtype, value.lanes)
        probe = self._probe(title, result) if isinstance(title, Computed) else None
        self.line(f"const {value.type} {result} = {value};", probe)
        self.pin(node, result)
        self.pin(title, result)
        return result

    def _probe(self, node: Computed, value: Value) -> Probe:
        bindings, lane = self.bindings, self.lane

        def statement() -> str:
            offset = flatten(node.position, node.tensor.shape).substitute(bindings)
            in_lanes = lane is not None and lane in offset.free
            names = {**self.variables, lane: "probed"} if lane and in_lanes else self.variables
            index = IndexPrinter(names, (), self.index_type == "long")(offset)
            if lane is None or not in_lanes:
                return f"probe[{index}] = {value.lane('0')};"
            head = f"for ({self.index_type} probed = 0; probed < {lane.extent}; ++probed)"
            return f"{head} probe[{index}] = {value.lane('probed')};"

        return Probe(node.tensor, statement)

    def _call(self, node: Call, arguments: list[Value]) -> Value:
        primitive, lanes = node.primitive, max(argument.lanes for argument in arguments)
        if lanes == 1 or arithmetic.takes_vectors(primitive, arguments[-1].dtype):
            inlines = self.tuned and self.target.kind == "cpu"
            if inlines and primitive is EXP and never_positive(node.arguments[0]):
                return Value(f"{self.use('inline_decay', lanes)}({arguments[0]})", lanes=lanes)
            return arithmetic.apply(primitive, arguments, self.use if inlines else None)
        arguments = [self.named(argument, "t") for argument in arguments]
        results = self.tile("results", lanes, dtype=node.dtype)
        with self.each_lane() as lane:
            scalars = [argument.lane(lane) for argument in arguments]
            self.set_lane(results, lane, arithmetic.apply(primitive, scalars))
        return self.joined(results)

    def _number(self, index: Index, dtype: str) -> Value:
        if self.lane is None or self.lane not in index.free:
            return Value(f"({register_type(dtype)}){self.index(index).within()}", dtype)
        lanes = self.lane.extent
        if not needs_long(index):
            return Value(
                f"convert_{register_type(dtype, lanes)}({self.index(index)})", dtype, lanes
            )
        numbers = self.tile("numbers", lanes, dtype=dtype)
        with self.each_lane() as lane:
            self.set_lane(numbers, lane, self._number(index, dtype))
        return self.joined(numbers)

    def _reduce(self, node: Reduce, name: str) -> Value:
        accumulator = Accumulator(self, node, self.width(node), node.length, name)
        unroll = True if self.tuned and node.variables[-1].extent <= UNROLLED_TAPS else None
        with self.loops(node.variables, unroll) as counters, self.at(counters):
            accumulator.add(self.value(node.body), step_number(counters))
        return accumulator.result()

    def _assign(self, result: Value, node: Expr) -> None:
        """Sets a declared variable to a node's value, evaluating only the side that is chosen."""
        if isinstance(node, Guard):
            self._assign_guarded(result, node)
        elif isinstance(node, Lookup) and self.width(node.choice) > 1:
            self._assign_by_lane(result, node)
        elif isinstance(node, Lookup):
            with self.at({node.variable: self._checked_index(node)}):
                self._assign(result, node.body)
        else:
            self.line(f"{result} = {self.value(node).widened(result.lanes)};")

    def _assign_guarded(self, result: Value, node: Guard) -> None:
        bounds = self._bounds(node.bounds)
        if not bounds or any(bound.never for bound in bounds):
            self._assign(result, node.outside if bounds else node.inside)
            return
        heads = itertools.chain(["if"], itertools.repeat("else if"))
        whole, lane = for_all_lanes(bounds, self.lane), self.lane
        if whole is not None:
            with self.block(f"{next(heads)} ({self.condition(whole)})", whole):
                self._assign(result, node.inside)
            if not splits(bounds, lane):
                with self.block("else", opposite(whole)):
                    self._assign(result, node.outside)
                return
        read, beyond = bare(node.inside), opposite(bounds) and for_all_lanes(opposite(bounds), lane)
        if isinstance(node.outside, Const) and (safe := self._within_buffer(read, bounds)):
            with self.block(f"{next(heads)} ({self.condition(safe)})", bounds):
                self.line("// Lanes outside read a neighbour in the buffer, which is discarded.")
                inside = self.condition(bounds)._replace(lanes=result.lanes)
                sides = [self.value(read), self.value(node.outside)]
                self.line(f"{result} = {arithmetic.apply(WHERE, [inside, *sides])};")
        elif beyond:
            with self.block(f"{next(heads)} ({self.condition(beyond)})", beyond):
                self._assign(result, node.outside)
        with nullcontext() if next(heads) == "if" else self.block("else"):
            self._assign_by_lane(result, node)

    def _within_buffer(self, node: Expr, bounds: list[Bound]) -> list[Bound] | None:
        """Where all lanes of a read can be loaded, whatever its guard says."""
        if self.target.kind != "cpu" or not isinstance(node, Read) or self.width(node) == 1:
            return None
        if node.tensor in self.resident or any(needs_long(bound.subject) for bound in bounds):
            return None
        offset, lane = self.bound(node.offset), self.lane
        if lane is None or offset.stride(lane) not in (1, 2):
            return None
        return for_all_lanes([Bound(offset, 0, node.tensor.size)], lane)

    def _assign_by_lane(self, result: Value, node: Expr) -> None:
        scalars = self.tile("by_lane", result.lanes, dtype=result.dtype)
        if isinstance(node, Lookup) and self.target.kind == "cpu":
            # Left rolled, this loop has made PoCL 7.1 compile a kernel to an endless loop.
            self.line("#pragma unroll")
        with self.each_lane() as lane:
            self._assign(Value(f"{scalars.name}[{lane}]", result.dtype), node)
        joined = self.joined(scalars)
        self.line(f"{result} = {joined}{' != 0' if result.dtype == 'bool' else ''};")

    def _checked_index(self, node: Lookup) -> Var:
        given, extent = self.named(self.value(node.choice), "given"), node.variable.extent
        self.gathers.append((self.owner, extent))
        name, status = self.name("chosen"), self.status()
        self.line(f"long {name} = {given} < 0 ? {given} + {extent}L : {given};")
        with self.block(f"if ({name} < 0 || {name} >= {extent})"):
            self.line(f"{status}[0] = {len(self.gathers)};  // the host reports the bad index")
            self.line(f"{status}[1] = {given};")
            self.line(f"{name} = 0;")
        if self.index_type != "long":
            wide, name = name, self.name("chosen")
            self.line(f"const {self.index_type} {name} = {wide};")
        chosen = self.counter("chosen", extent)
        self.variables[chosen] = name
        return chosen

    def _bounds(self, bounds: Iterable[Bound]) -> list[Bound]:
        bound = (Bound(self.bound(subject), start, stop) for subject, start, stop in bounds)
        return [b for b in bound if not b.always]


def _mentions(node: Expr) -> Iterator[Expr]:
    """A node's children, each as often as its text would appear."""
    if not isinstance(node, Call):
        yield from node.children
        return
    pattern = arithmetic.pattern_of(node.primitive, node.arguments[-1].dtype)
    for place, argument in enumerate(node.arguments):
        yield from [argument] * pattern.count(f"{{{place}}}")
