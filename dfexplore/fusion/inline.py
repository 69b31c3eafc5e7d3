"""Fuses formulas: a read of a tensor that the group computes becomes that tensor's formula."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from dfexplore.formula.expr import (
    Bound,
    Call,
    Computed,
    Convert,
    Expr,
    Guard,
    IndexValue,
    Lookup,
    Read,
    Reduce,
)
from dfexplore.formula.functions import guard
from dfexplore.formula.index import Index, Position, Var, bind, flatten
from dfexplore.formula.tensor import Tensor
from dfexplore.fusion.placement import Placement, formula_of
from dfexplore.fusion.refusal import Misfit

Element = tuple[Tensor, Position]

MAX_COPIES = 1024
"""Formulas written out more than once. Stacked windows multiply them."""


class Inliner:
    """Builds each wanted element once, without recursion."""

    def __init__(self, placement: Placement) -> None:
        self.placement = placement
        self.elements: dict[Element, Expr] = {}
        self.reductions: dict[Reduce, Tensor] = {}
        """The reductions that the kernel is built around, each after those that it needs."""

    def values(self, wanted: Sequence[Element]) -> list[Expr]:
        steps = self.placement.steps
        demands: dict[Tensor, dict[Position, None]] = {step: {} for step in steps}
        for tensor, position in wanted:
            demands[tensor][position] = None
        instances: list[tuple[Tensor, Position, dict[Var, Index], dict[Read, Element]]] = []
        for step in reversed(steps):
            for position in demands[step]:
                values = self._counters(step, position, len(instances))
                operands = {read: self._operand(read, values) for read in formula_of(step).reads}
                for tensor, place in operands.values():
                    if tensor in demands:
                        demands[tensor][place] = None
                    else:
                        self.elements.setdefault((tensor, place), Read(tensor, place))
                instances.append((step, position, values, operands))
            if len(instances) > len(steps) + MAX_COPIES:
                reason = f"The kernel would spell out `{step.name}` and its readers more than"
                raise Misfit("kernel_size", f"{reason} {MAX_COPIES:,} times.")
        for step, position, values, operands in reversed(instances):
            built: dict[Expr, Expr] = {read: self.elements[e] for read, e in operands.items()}
            formula = formula_of(step)
            for node in formula.nodes:
                if node not in built:
                    built[node] = self._rebuilt(step, node, built, values)
            self.elements[step, position] = Computed(step, position, built[formula.body])
        return [self.elements[element] for element in wanted]

    def _counters(self, step: Tensor, position: Position, serial: int) -> dict[Var, Index]:
        formula = formula_of(step)
        values = {var: index for var, index in bind(formula.axes, position).items() if var != index}
        if step in self.placement.anchors:
            if position != self.placement.exact(step):
                raise Misfit(
                    "computed_once",
                    f"`{step.name}` comes out of a reduction, one element or tile at a time, and "
                    "this kernel would need other elements of it than those at hand.",
                    "Only a reader that takes each element where it is computed can join.",
                )
            values |= self.placement.loop_values(step)
        for node in formula.nodes:
            if isinstance(node, Lookup):
                values[node.variable] = Var(f"chosen@{serial:06}", node.variable.extent)
        return values

    def _operand(self, read: Read, values: Mapping[Var, Index]) -> Element:
        tensor = read.tensor
        position = tuple(index.substitute(values) for index in read.position)
        placed = self.placement.positions.get(tensor, position)
        placed = position if tensor in self.placement.windows else placed
        # One element can be spelled in several ways, such as after a reshape and its inverse.
        if placed != position and flatten(placed, tensor.shape) == flatten(position, tensor.shape):
            position = placed
        return tensor, position

    def _rebuilt(
        self, step: Tensor, node: Expr, built: Mapping[Expr, Expr], values: Mapping[Var, Index]
    ) -> Expr:
        match node:
            case Call():
                return Call(node.primitive, tuple(built[child] for child in node.arguments))
            case Convert():
                return Convert(built[node.operand], node.to, node.saturate)
            case IndexValue():
                return IndexValue(node.index.substitute(values), node.type)
            case Guard():
                bounds = [Bound(b.subject.substitute(values), b.start, b.stop) for b in node.bounds]
                return guard(bounds, built[node.inside], built[node.outside])
            case Lookup():
                variable = values[node.variable]
                assert isinstance(variable, Var)
                return Lookup(variable, built[node.choice], built[node.body])
            case Reduce():
                shared = node.variables[0] in values
                variables = self.placement.columns if shared else node.variables
                reduction = Reduce(node.combine, variables, built[node.body], node.loop)
                if step in self.placement.anchors:
                    self.reductions[reduction] = step
                return reduction
        return node
