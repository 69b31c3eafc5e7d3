"""The builder that every kernel is written with, the skeletons' and a student's alike."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from dfexplore import targets
from dfexplore.codegen.emitter import Emitter
from dfexplore.codegen.fingerprint import fingerprint
from dfexplore.codegen.kernel import Argument, Kernel, Line, Schedule
from dfexplore.codegen.library import WIDE_VECTORS
from dfexplore.codegen.names import identifier
from dfexplore.codegen.source import INDENT
from dfexplore.codegen.syntax import STORAGE
from dfexplore.formula.index import flatten
from dfexplore.fusion.frame import Frame, Store
from dfexplore.fusion.placement import formula_of
from dfexplore.fusion.plan import Group
from dfexplore.sketch.operator import Kind

MAX_NAMED_OPERATORS = 5


class KernelBuilder(Emitter):
    """Writes one group's kernel: `grid`, `loop`, `lanes`, `tile`, `load`, `value`, `store`.

    >>> k = dfx.KernelBuilder(plan.groups[0])
    >>> (i,) = k.grid(i=x.size)
    >>> k.store(y, i, k.value(x.at(i) * 2))
    >>> program.edit(0, k.finish())
    """

    def __init__(self, group: Group, target: Any = None, tuned: bool = True) -> None:
        super().__init__(group, targets.resolve(target), tuned)
        self.summary = "Written by hand."
        """The comment above the kernel."""

    @contextmanager
    def framed(self, part: Frame) -> Iterator[None]:
        """Writes one part of a halo as if it were the whole."""
        whole, self.frame = self.frame, part
        yield
        self.frame = whole

    def store_results(self, stores: Iterable[Store] | None = None) -> None:
        """Computes and writes the group's results at the point that `at` has set."""
        for store in self.frame.stores if stores is None else stores:
            output = self.outputs.get(store.tensor)
            with self.owned_by(self.owners[store.tensor] if output is None else output.name):
                self.under(store.bounds, partial(self._store_result, store))

    def _store_result(self, store: Store) -> None:
        offset = flatten(tuple(map(self.bound, store.position)), store.tensor.shape)
        self.store(store.tensor, offset, self.value(store.value))

    def finish(
        self, schedule: Schedule | None = None, alternatives: Sequence[Schedule] = ()
    ) -> Kernel:
        """The kernel, with its signature and the helpers that it uses."""
        for tensor in self.frame.stored:
            self.pointer(tensor)
        order = {t: n for n, t in enumerate((*self.frame.inputs, *self.frame.stored, None))}
        arguments = sorted(self.arguments.values(), key=lambda a: order.get(a.tensor, -1))
        name = kernel_name(self.group)
        lines = [
            Line(text, owner)
            for source, owner in self.helpers.values()
            for text in (*source.splitlines(), "")
        ]
        lines += self.frame_lines(name, arguments)
        divides = self.target.kind == "gpu" and self.target.exact_division
        return Kernel(
            name,
            self.group,
            tuple(lines),
            tuple(arguments),
            self.window,
            ("-cl-std=CL1.2",) + ("-cl-fp32-correctly-rounded-divide-sqrt",) * divides,
            f"{name}-{self.target.kind}{self.target.lanes * self.tuned}-{fingerprint(self.frame)}",
            schedule or Schedule(),
            tuple(dict.fromkeys(other for other in alternatives if other != schedule)),
            tuple(self.gathers),
            user_names=frozenset(self.user_names),
            trace=self.trace,
        )

    def frame_lines(self, name: str, arguments: Sequence[Argument]) -> list[Line]:
        """The `__kernel` function."""
        head = [f"// {self.summary}"]
        if self.target.kind == "gpu" and self.window.local_size is not None:
            head.append(f"__attribute__((reqd_work_group_size({self.window.local_size[0]}, 1, 1)))")
        if self.tuned and self.target.kind == "cpu" and self.target.lanes == 16:
            head.append(WIDE_VECTORS)
        top = ["{", *(INDENT + declaration for declaration in self.declarations)]
        return [
            *(Line(text, self.root) for text in (*head, f"__kernel void {name}(")),
            *self.parameter_lines(arguments),
            *(Line(text, self.root) for text in top),
            *self.body,
            Line("}", self.root),
        ]

    def parameter_lines(self, arguments: Sequence[Argument]) -> list[Line]:
        lines = []
        for argument in arguments:
            tensor, packing = argument.tensor, argument.packing
            dtype = "int64" if tensor is None else (packing or tensor).dtype
            qualifier = "const " * (argument.access == "read")
            end = ")" if argument is arguments[-1] else ","
            text = f"{INDENT}__global {qualifier}{STORAGE[dtype]} *restrict {argument.name}{end}"
            if tensor is not None:
                text += f"  // {packing.layout.partition(';')[0] if packing else tensor.shape}"
            lines.append(Line(text, self.argument_owners[argument.name]))
        return lines


def kernel_name(group: Group) -> str:
    """The types of a group's operators; of many, those that say the most about it."""
    weights: dict[str, int] = {}
    for component in group.components:
        if component.kind is not Kind.OUTPUT:
            formulas = [formula_of(step) for step in component.steps]
            weight = max(f.instructions + 1000 * (f.reduction is not None) for f in formulas)
            weights[component.operator.type] = weight
    named = sorted(weights, key=lambda word: -weights[word])[:MAX_NAMED_OPERATORS]
    words = [identifier(word).strip("_") for word in weights if word in named] or ["copy"]
    return "_".join([*words, "kernel"])
