"""An operator's form, made from its definition. It offers only the tensors that fit."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from json import dumps, loads
from typing import Any

from dfexplore.errors import Error
from dfexplore.formula.tensor import Shape, Tensor
from dfexplore.sketch.fields import format_argument, parse_argument, parse_shape
from dfexplore.sketch.operator import Definition, Kind, Operator, Parameter
from dfexplore.sketch.sketch import Sketch
from dfexplore.widgets.forms import Field, Form, add_source, blame, shape_text, tensor_label

# An operand's value is a tensor's name in JSON quotes, or one of these.
NEW = {"constant": "New constant…", "input": "New input…"}
NUMBER, NOTHING = "number", "nothing"

Type = tuple[Shape, str]


class OperatorForm(Form):
    """Each tensor argument has a slot. The first slot leads, and the others follow it."""

    def __init__(self, definition: Definition, sketch: Sketch, start: Operator | Tensor | None):
        """`start` is the operator to change, or the tensor that a new one should read."""
        super().__init__(definition.name, inspect.getdoc(definition) or "")
        self.definition = definition
        self._scratch = Sketch()
        self._stand_in = cache(lambda t: self._scratch.input(f"{t}", *t))
        for parameter in self._attributes():
            default = "" if parameter.required else parameter.default
            default = parameter.choices[0] if parameter.choices and not default else default
            self.values[parameter.name] = "" if default is None else format_argument(default)
        if isinstance(start, Operator):
            self._read(start)
            return
        self.values["name"] = ""
        lead = next(iter(self._slots()))
        fitting = self._fitting(sketch, lead)
        preferred = [t for t in fitting if t.data is None] or fitting
        tensor = start if start in fitting else preferred[-1] if preferred else None
        self.values[lead] = "input" if tensor is None else dumps(tensor.name)
        self.values[f"{lead}.shape"] = shape_text((1, 56, 56, 64))
        self._follow(sketch)

    def update(self, sketch: Sketch, values: Mapping[str, str | bool]) -> None:
        super().update(sketch, values)
        slots = list(self._slots())
        if self.touched in (slots[0], f"{slots[0]}.shape"):
            self._follow(sketch)
        elif self.touched in slots and self.values[self.touched] in NEW:
            self._suggest(sketch, self.touched)
        self._follow_lists()

    def fields(self, sketch: Sketch) -> list[Field]:
        fields = []
        for position, (slot, parameter) in enumerate(self._slots().items()):
            value = self.values.setdefault(slot, NOTHING)
            tensors = self._fitting(sketch, slot)
            if value.startswith('"') and loads(value) in sketch.tensors:
                tensors = [*dict.fromkeys([*tensors, sketch.tensor(loads(value))])]
            choices = {dumps(tensor.name): tensor_label(tensor) for tensor in tensors} | NEW
            if float in parameter.options:
                choices[NUMBER] = "A number…"
            if not parameter.required or (_is_list(parameter) and position):
                choices = {NOTHING: "None"} | choices
            fields.append(Field(slot, slot, choices, is_broad=value not in (*NEW, NUMBER)))
            if value in NEW:
                self.values.setdefault(f"{slot}.shape", "")
                fields.append(Field(f"{slot}.shape", f"{slot} shape", hint="64, 3, 3, 64"))
            elif value == NUMBER:
                self.values.setdefault(f"{slot}.number", "1")
                fields.append(Field(f"{slot}.number", f"{slot} value"))
        for p in self._attributes():
            options = {choice: choice for choice in p.choices} or None
            fields.append(Field(p.name, p.name, options, p.expected, p.annotation is bool))
        return [*fields, Field("name", "name", hint=sketch.free_name(self.definition.name))]

    def apply(self, sketch: Sketch, preview: bool) -> Operator:
        name = self.name() or self.editing or sketch.free_name(self.definition.name)
        with blame("name"):
            if name != self.editing:
                sketch.checked_name(name)
        operands = {slot: self._operand(sketch, slot) for slot in self._slots()}
        for slot, operand in operands.items():
            if self.values[slot] in NEW:
                stem = f"{name}_{slot.replace(' ', '')}"
                free = sketch.free_name(stem) if stem in sketch.tensors else stem
                kind, (shape, dtype) = self.values[slot], operand
                with blame(f"{slot}.shape"):
                    operands[slot] = add_source(sketch, kind, free, shape, dtype, preview)
            elif isinstance(operand, tuple):
                operands[slot] = sketch.tensor(loads(self.values[slot]))
        arguments = self._arguments(operands)
        with blame("" if self.touched == "name" else self.touched):
            if self.editing is None:
                self.definition(**arguments, name=name)
            else:
                sketch.edit(self.editing, **arguments)
                sketch.rename(self.editing, name)
        return sketch.operator(name)

    def _read(self, operator: Operator) -> None:
        self.editing = self.values["name"] = operator.name
        for parameter in self.definition.parameters:
            name, value = parameter.name, operator.arguments[parameter.name]
            if _is_list(parameter):
                self.values |= {f"{name} {n}": dumps(t.name) for n, t in enumerate(value, 1)}
            elif not parameter.takes_tensors:
                self.values[name] = "" if value is None else format_argument(value)
            elif isinstance(value, Tensor):
                self.values[name] = dumps(value.name)
            elif value is None:
                self.values[name] = NOTHING
            else:
                self.values |= {name: NUMBER, f"{name}.number": format_argument(value)}
        self._follow_lists()

    def _attributes(self) -> list[Parameter]:
        return [p for p in self.definition.parameters if not p.takes_tensors]

    def _slots(self) -> dict[str, Parameter]:
        """A list of tensors has a slot for each, and an empty one at its end."""
        slots: dict[str, Parameter] = {}
        for parameter in self.definition.parameters:
            if _is_list(parameter):
                names = [f"{parameter.name} {n}" for n in range(1, len(self.values) + 2)]
                used = [n for n, s in enumerate(names, 1) if self.values.get(s, NOTHING) != NOTHING]
                slots |= dict.fromkeys(names[: max(used, default=0) + 1], parameter)
            elif parameter.takes_tensors:
                slots[parameter.name] = parameter
        return slots

    def _follow_lists(self) -> None:
        for slot in self._slots():
            self.values.setdefault(slot, NOTHING)

    def _follow(self, sketch: Sketch) -> None:
        """Gives the other slots values that suit the first."""
        slots = self._slots()
        others = list(slots)[1:]
        read = {tensor for operator in sketch.operators for tensor in operator.inputs}
        for slot in others:
            if not slots[slot].required or _is_list(slots[slot]):
                self.values.setdefault(slot, NOTHING)
        for slot in others:
            fitting = [dumps(tensor.name) for tensor in self._fitting(sketch, slot)]
            if self.values.get(slot) in (NOTHING, NUMBER, *fitting):
                continue
            sources = (*sketch.inputs.values(), *sketch.constants.values())
            unused = [dumps(t.name) for t in sources if t not in read]
            spare = [v for v in unused if v in fitting and v not in self.values.values()]
            if self.values.get(slot) not in NEW:
                # Random indices would be out of range.
                new = "input" if slot == "indices" else "constant"
                self.values[slot] = spare[-1] if spare else new
            self._suggest(sketch, slot)

    def _suggest(self, sketch: Sketch, slot: str) -> None:
        with suppress(Error):
            known = self._known(sketch, slot)
            for kind in self._guesses(slot, known):
                if self._completes({**known, slot: kind}):
                    self.values[f"{slot}.shape"] = shape_text(kind[0])
                    self.values[f"{slot}.dtype"] = kind[1]
                    return

    def _operand(self, sketch: Sketch, slot: str) -> Any:
        """A slot's shape and dtype, its number, or None."""
        value = self.values.get(slot, NOTHING)
        if value in NEW:
            with blame(f"{slot}.shape"):
                shape = parse_shape(self.values.get(f"{slot}.shape", ""))
            return shape, self.values.get(f"{slot}.dtype", "float32")
        if value == NUMBER:
            number = Parameter(slot, float, None, True)
            with blame(f"{slot}.number"):
                return parse_argument(number, self.values.get(f"{slot}.number", "1"))
        if value == NOTHING:
            return None
        with blame(slot):
            tensor = sketch.tensor(loads(value))
        return tensor.shape, tensor.dtype

    def _arguments(self, operands: Mapping[str, Any]) -> dict[str, Any]:
        arguments: dict[str, Any] = {}
        for slot, parameter in self._slots().items():
            operand = operands.get(slot)
            if _is_list(parameter):
                more = () if operand is None else (operand,)
                arguments[parameter.name] = arguments.get(parameter.name, ()) + more
            else:
                arguments[slot] = operand
        for parameter in self._attributes():
            with blame(parameter.name):
                arguments[parameter.name] = parse_argument(parameter, self.values[parameter.name])
        return arguments

    def _known(self, sketch: Sketch, slot: str) -> dict[str, Any]:
        """The operands in the slots before this one."""
        before = itertools.takewhile(lambda other: other != slot, self._slots())
        return {other: self._operand(sketch, other) for other in before}

    def _fitting(self, sketch: Sketch, slot: str) -> list[Tensor]:
        """The tensors that a slot can take, given the attributes and the slots before it."""
        tensors = list(sketch.tensors.values())
        if self.editing is not None:
            later = set(sketch.operator(self.editing).results)
            for operator in sketch.operators:
                if operator.kind is not Kind.OUTPUT and not later.isdisjoint(operator.inputs):
                    later.update(operator.results)
            tensors = [tensor for tensor in tensors if tensor not in later]
        try:
            known = self._known(sketch, slot)
            fits = cache(lambda kind: self._completes({**known, slot: kind}))
            return [tensor for tensor in tensors if fits((tensor.shape, tensor.dtype))]
        except Error:
            return tensors  # a field is unreadable, so nothing can be ruled out yet

    def _completes(self, known: Mapping[str, Any]) -> bool:
        """Whether some choice for the remaining slots makes the operator acceptable."""
        for slot, parameter in self._slots().items():
            if slot not in known and parameter.required and not _is_list(parameter):
                guesses = self._guesses(slot, known)
                return any(self._completes({**known, slot: kind}) for kind in guesses)
        operands = {s: self._stand_in(v) if isinstance(v, tuple) else v for s, v in known.items()}
        return self.definition.is_supported(**self._arguments(operands)).ok

    def _guesses(self, slot: str, known: Mapping[str, Any]) -> Iterator[Type]:
        """Likely types for a new operand, the most usual first."""
        types = [kind for kind in known.values() if isinstance(kind, tuple)]
        shape, dtype = types[0] if types else ((1, 56, 56, 64), "float32")
        width = shape[-1] if shape else 1
        shapes = [(width,), shape, *((n,) for other, _ in types[1:] for n in other)]
        if slot == "weights":
            shapes = [(width, 3, 3, width), (3, 3, width), (width, 1, 1, width), *shapes]
        elif self.definition.category == "matrix":
            shapes = [(width, width), *shapes]
        elif not types or self.definition.category == "view":
            shapes = [shape, *shapes] if slot != "indices" else [(4,)]
        kinds = ["float32", dtype] if slot in ("a", "b") and len(self._slots()) > 2 else [dtype]
        return ((s, d) for d in dict.fromkeys([*kinds, "int32"]) for s in shapes)


def _is_list(parameter: Parameter) -> bool:
    return parameter.takes_tensors and Tensor not in parameter.options
