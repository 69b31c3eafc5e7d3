"""Edits of a sketch. These functions are its methods.

Tensors and operators never change, since plans and programs hold them. An edit adds the whole
workload to the emptied sketch again, and makes anew only what the change reaches.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from dfexplore.errors import Error, unknown
from dfexplore.formula.tensor import Tensor
from dfexplore.sketch.arrays import constant_tensor, source_tensor
from dfexplore.sketch.operator import Kind, Operator, map_tensors
from dfexplore.sketch.workload import Workload

if TYPE_CHECKING:
    from dfexplore.sketch.sketch import Sketch

Part = Operator | Tensor | str


def edit(sketch: Sketch, operator: Part, /, **arguments: Any) -> None:
    """Changes some arguments of an operator; what follows it is brought up to date.

    >>> sketch.edit("conv2d_1", stride=2, bias="b")

    Like every edit, it either succeeds or raises `dfx.Error` and changes nothing.
    """
    old = sketch.operator(operator)
    parameters = {parameter.name: parameter for parameter in old.definition.parameters}
    for name, value in arguments.items():
        if name not in parameters:
            raise unknown(f"{old.type} parameter", name, parameters)
        if parameters[name].takes_tensors:
            arguments[name] = _looked_up(sketch, value)
    new = replace(old, arguments={**old.arguments, **arguments})
    if old.kind is Kind.OUTPUT:
        sketch.tensor(new.arguments["x"])
    workload = sketch.snapshot()
    order = _after_its_inputs(workload.operators, old, new.inputs)
    _rebuild(sketch, replace(workload, operators=order), operators={old: new})


def rewire(sketch: Sketch, operator: Part, old: Tensor | str, new: Tensor | str) -> None:
    """Makes an operator or an output read the tensor `new` wherever it reads `old`."""
    found, before, after = sketch.operator(operator), sketch.tensor(old), sketch.tensor(new)
    if before not in found.inputs:
        names = ", ".join(f"`{tensor.name}`" for tensor in found.inputs)
        raise Error(f"`{found.name}` does not read `{before.name}`; it reads {names}.")
    edit(sketch, found, **_arguments(found, {before: after}))


def rename(sketch: Sketch, old: Part, new: str) -> None:
    """Renames an input, a constant, an operator, or else an output."""
    part, workload = _part(sketch, old), sketch.snapshot()
    if new == part.name:
        return
    if isinstance(part, Tensor):
        sketch.checked_name(new)
        recipes = {new if n == part.name else n: recipe for n, recipe in workload.recipes.items()}
        renamed = replace(part, name=new)
        _rebuild(sketch, replace(workload, recipes=recipes), sources={part: renamed})
        _follow(sketch, {part: new})
        return
    if part.kind is not Kind.OUTPUT:
        sketch.checked_name(new)
    _rebuild(sketch, workload, operators={part: replace(part, name=new)})
    if part.kind is not Kind.OUTPUT:
        _follow(sketch, {t: new + t.name.removeprefix(part.name) for t in part.results})


def delete(sketch: Sketch, part: Part, cascade: bool = False) -> None:
    """Deletes an operator, an input, a constant or an output.

    Whatever read an operator's result reads its first input instead. With `cascade=True`,
    everything that depends on the deleted part goes with it.
    """
    found, workload = _part(sketch, part), sketch.snapshot()
    lost = (found,) if isinstance(found, Tensor) else found.results
    readers = _readers(workload.operators, lost)
    hint = f"Rewire it first, or delete all that depends on `{found.name}` with cascade=True."
    if isinstance(found, Tensor) and readers and not cascade:
        raise Error(f"`{next(iter(readers)).name}` reads `{found.name}`. {hint}")
    gone = {found, *(readers if cascade else ())}
    rest = replace(
        workload,
        inputs={name: t for name, t in workload.inputs.items() if t not in gone},
        constants={name: t for name, t in workload.constants.items() if t not in gone},
        operators=tuple(operator for operator in workload.operators if operator not in gone),
    )
    bypass = {} if isinstance(found, Tensor) else dict.fromkeys(lost, found.inputs[0])
    try:
        _rebuild(sketch, rest, bypass=bypass)
    except Error as error:
        raise Error(f"{error} {hint}") from None


def remove_output(sketch: Sketch, name: str) -> None:
    """Makes a tensor an ordinary intermediate again."""
    outputs = {op.name: op for op in sketch.operators if op.kind is Kind.OUTPUT}
    if name not in outputs:
        raise unknown("output", name, outputs)
    delete(sketch, outputs[name])


def edit_input(
    sketch: Sketch, name: Tensor | str, shape: Sequence[int] | int | None = None, dtype: Any = None
) -> None:
    """Gives an input another shape or dtype; the operators that follow it adapt."""
    old = _source(sketch, name, "input", sketch.inputs)
    shape = old.shape if shape is None else shape
    new = source_tensor(old.name, shape, old.dtype if dtype is None else dtype)
    _rebuild(sketch, sketch.snapshot(), sources={old: new})


def reshape_inputs(sketch: Sketch, shapes: Mapping[str, Sequence[int] | int]) -> None:
    """Gives several inputs other shapes at once, where one alone would not fit the rest."""
    inputs = [_source(sketch, name, "input", sketch.inputs) for name in shapes]
    new = [source_tensor(t.name, s, t.dtype) for t, s in zip(inputs, shapes.values(), strict=True)]
    _rebuild(sketch, sketch.snapshot(), sources=dict(zip(inputs, new, strict=True)))


def edit_constant(sketch: Sketch, name: Tensor | str, values: Any, dtype: Any = None) -> None:
    """Gives a constant other values, of any shape. Its dtype stays unless one is given."""
    old, workload = _source(sketch, name, "constant", sketch.constants), sketch.snapshot()
    new = constant_tensor(old.name, values, old.dtype if dtype is None else dtype)
    recipes = {key: recipe for key, recipe in workload.recipes.items() if key != old.name}
    _rebuild(sketch, replace(workload, recipes=recipes), sources={old: new})


def prune(sketch: Sketch) -> None:
    """Deletes the operators and constants that no output needs."""
    workload, needed, kept = sketch.snapshot(), set[Tensor](), []
    for operator in reversed(workload.operators):
        if operator.kind is Kind.OUTPUT or not needed.isdisjoint(operator.results):
            needed.update(operator.inputs)
            kept.append(operator)
    constants = {name: tensor for name, tensor in workload.constants.items() if tensor in needed}
    _rebuild(sketch, replace(workload, constants=constants, operators=tuple(reversed(kept))))


def restore(sketch: Sketch, workload: Workload) -> None:
    """Makes the sketch hold a `snapshot()`: an earlier one, for undo, or another sketch's."""
    if not isinstance(workload, Workload):
        raise Error(f"Expected the result of sketch.snapshot(), not {type(workload).__name__}.")
    _rebuild(sketch, workload)


def _rebuild(
    sketch: Sketch,
    workload: Workload,
    sources: Mapping[Tensor, Tensor] = {},
    operators: Mapping[Operator, Operator] = {},
    bypass: Mapping[Tensor, Tensor] = {},
) -> None:
    """Fills the sketch with the workload, some of whose sources and operators are replaced."""
    successors = dict(bypass)
    with sketch.transaction():
        sketch._clear()
        sketch.strict = workload.strict
        for old in (*workload.inputs.values(), *workload.constants.values()):
            new = sources.get(old) or (old if old.sketch is sketch else replace(old))
            sketch.add_source(new, workload.recipes.get(new.name))
            if new is not old:
                successors[old] = new
        for operator in workload.operators:
            wanted = operators.get(operator, operator)
            try:
                _add_again(sketch, wanted, operator in operators, successors)
            except Error as error:
                if operator in operators:
                    raise
                raise Error(f"That would break `{operator.name}`: {error}") from None
        present = set(sketch.tensors.values())
        for name, old in workload.aliases.items():
            if old not in bypass and successors.get(old, old) in present:
                sketch.alias(name, successors.get(old, old))


def _add_again(
    sketch: Sketch, operator: Operator, changed: bool, successors: dict[Tensor, Tensor]
) -> None:
    if operator.kind is Kind.OUTPUT:
        sketch.output(operator.name, _arguments(operator, successors)["x"])
    elif changed or any(tensor in successors for tensor in operator.inputs):
        _, new = operator.definition.draft(**_arguments(operator, successors), name=operator.name)
        sketch.add(new)
        # A result that is left over maps to itself, so that its readers look for it and fail.
        results = (*new.results, *operator.results[len(new.results) :])
        successors.update(zip(operator.results, results, strict=False))
    else:
        sketch.add(operator)


def _arguments(operator: Operator, successors: Mapping[Tensor, Tensor]) -> dict[str, Any]:
    return {
        name: map_tensors(value, lambda tensor: successors.get(tensor, tensor))
        for name, value in operator.arguments.items()
    }


def _readers(operators: Iterable[Operator], tensors: Iterable[Tensor]) -> dict[Operator, None]:
    """The operators that depend on the tensors, directly or not, in order."""
    reached, found = set(tensors), dict[Operator, None]()
    for operator in operators:
        if not reached.isdisjoint(operator.inputs):
            found[operator] = None
            reached.update(operator.results)
    return found


def _after_its_inputs(
    operators: tuple[Operator, ...], moved: Operator, inputs: Collection[Tensor]
) -> tuple[Operator, ...]:
    """The operators, with `moved` and its readers put off until all of `inputs` exist."""
    late = {moved, *_readers(operators, moved.results)}
    end = 0
    for position, operator in enumerate(operators, 1):
        for tensor in set(operator.results).intersection(inputs):
            if operator in late:
                raise Error(
                    f"`{tensor.name}` is computed by or from `{moved.name}`, so reading it there "
                    "would make a cycle; choose a tensor that does not depend on it."
                )
            end = position
    return (*sorted(operators[:end], key=late.__contains__), *operators[end:])


def _follow(sketch: Sketch, renamed: Mapping[Tensor, str]) -> None:
    """Lets the user's variables find their tensors under the new names."""
    names = {tensor.name: name for tensor, name in renamed.items()}
    earlier = {tensor: names[name] for tensor, name in sketch._renamed.items() if name in names}
    sketch._renamed.update({**earlier, **renamed})


def _looked_up(sketch: Sketch, value: Any) -> Any:
    if isinstance(value, list | tuple):
        return tuple(_looked_up(sketch, item) for item in value)
    return sketch.tensor(value) if isinstance(value, Tensor | str) else value


def _part(sketch: Sketch, key: Part) -> Tensor | Operator:
    """An input, a constant or an operator."""
    if isinstance(key, Operator):
        return sketch.operator(key)
    name = sketch.tensor(key).name if isinstance(key, Tensor) else key
    return sketch.inputs.get(name) or sketch.constants.get(name) or sketch.operator(name)


def _source(sketch: Sketch, key: Tensor | str, what: str, table: dict[str, Tensor]) -> Tensor:
    name = sketch.tensor(key).name if isinstance(key, Tensor) else key
    if name not in table:
        raise unknown(what, name, table)
    return table[name]
