"""The Build pane's forms: what they ask, and the sketch calls that the answers stand for."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from json import dumps, loads

import numpy as np

from dfexplore import dtypes
from dfexplore.errors import Error
from dfexplore.formula.tensor import Shape, Tensor
from dfexplore.sketch.fields import parse_shape
from dfexplore.sketch.operator import Operator
from dfexplore.sketch.sketch import Sketch

WEIGHT_SCALE = 0.1
"""Keeps values near 1 through sums of a hundred products."""


class FieldError(Error):
    """A mistake in one field of a form."""

    def __init__(self, name: str, message: str) -> None:
        super().__init__(message)
        self.field = name


@contextmanager
def blame(name: str) -> Iterator[None]:
    """Pins the block's errors on a field."""
    try:
        yield
    except FieldError:
        raise
    except Error as error:
        raise FieldError(name, str(error)) from None


@dataclass
class Field:
    name: str
    label: str
    choices: Mapping[str, str] | None = None
    """Labels by value, for a list to choose from."""
    hint: str = ""
    is_switch: bool = False
    is_broad: bool = False


@dataclass
class Form:
    """A form's text. `apply` makes its change, to a copy for a preview or to the real sketch."""

    title: str
    about: str = ""
    editing: str | None = None
    """The name of the part that it changes, unless it adds one."""
    values: dict[str, str] = field(default_factory=dict)
    touched: str = ""
    """The field that was changed last, which is the likely cause of a refusal."""

    def update(self, sketch: Sketch, values: Mapping[str, str | bool]) -> None:
        for name, value in values.items():
            if self.values.get(name) != str(value):
                self.values[name], self.touched = str(value), name

    def fields(self, sketch: Sketch) -> list[Field]:
        raise NotImplementedError

    def apply(self, sketch: Sketch, preview: bool) -> Operator | Tensor:
        """Makes the change, and returns the part that was added or changed."""
        raise NotImplementedError

    def name(self) -> str:
        """The name that was typed. A text field cannot show line breaks, so those stay as is."""
        typed = self.values.get("name", "")
        if self.editing and typed in (self.editing, one_line(self.editing)):
            return self.editing
        return typed.strip()


class SourceForm(Form):
    """Adds or changes an input or a constant."""

    @classmethod
    def adding(cls, kind: str, sketch: Sketch) -> Form:
        letters = "xyzuv" if kind == "input" else "wb"
        free = (name for name in letters if name not in sketch.tensors)
        name = next(free, None) or sketch.free_name(letters[0])
        last = [*sketch.inputs.values()][-1:]
        shape = last[0].shape if last else (1, 56, 56, 64)
        shape = shape if kind == "input" else shape[-1:]
        values = {"name": name, "shape": shape_text(shape), "dtype": "float32"}
        about = "You supply it on each run. Images are NHWC."
        return cls(kind, about if kind == "input" else "Seeded random weights.", None, values)

    @classmethod
    def changing(cls, tensor: Tensor) -> Form:
        values = {"name": tensor.name, "shape": shape_text(tensor.shape), "dtype": tensor.dtype}
        if tensor.data is None:
            return cls("input", "The operators that follow it adapt.", tensor.name, values)
        return cls("constant", "Another shape gives it random values.", tensor.name, values)

    def fields(self, sketch: Sketch) -> list[Field]:
        return [
            Field("shape", "shape", hint="1, 56, 56, 64 or 1x56x56x64", is_broad=True),
            Field("name", "name"),
            Field("dtype", "dtype", {name: name for name in dtypes.ALL}),
        ]

    def apply(self, sketch: Sketch, preview: bool) -> Tensor:
        name, dtype = self.name(), self.values["dtype"]
        with blame("name"):
            if name != self.editing:
                sketch.checked_name(name)
        with blame("shape"):
            shape = parse_shape(self.values["shape"])
            if self.editing is None:
                return add_source(sketch, self.title, name, shape, dtype, preview)
        old = sketch.tensor(self.editing)
        with blame("dtype" if shape == old.shape else "shape"):
            if old.data is None:
                sketch.edit_input(old.name, shape, dtype)
            elif (shape, dtype) != (old.shape, old.dtype):
                drawn = add_source(Sketch(), "constant", name, shape, dtype, preview)
                sketch.edit_constant(old.name, (old if shape == old.shape else drawn).data, dtype)
        sketch.rename(old.name, name)
        return sketch.tensor(name)


class OutputForm(Form):
    """Makes a tensor a result of the workload."""

    @classmethod
    def of(cls, sketch: Sketch, tensor: Tensor, editing: str | None = None) -> Form:
        names = ("y", *(f"y{n}" for n in range(2, len(sketch.outputs) + 3)))
        name = editing or next(name for name in names if name not in sketch.outputs)
        about = "Results that nothing reads are outputs already; this one may have readers too."
        return cls("output", about, editing, {"name": name, "tensor": dumps(tensor.name)})

    def fields(self, sketch: Sketch) -> list[Field]:
        sketch.tensor(loads(self.values["tensor"]))  # an undo may have taken it away
        choices = {dumps(name): tensor_label(t) for name, t in sketch.tensors.items()}
        return [Field("tensor", "tensor", choices, is_broad=True), Field("name", "name")]

    def apply(self, sketch: Sketch, preview: bool) -> Tensor:
        if self.editing is not None:
            sketch.remove_output(self.editing)
        with blame("name"):
            return sketch.output(self.name(), loads(self.values["tensor"]))


def add_source(
    sketch: Sketch, kind: str, name: str, shape: Shape, dtype: str, preview: bool
) -> Tensor:
    """Adds an input or a random constant. A preview's constant takes no memory."""
    if kind == "input":
        return sketch.input(name, shape, dtype)
    if preview:
        zeros = np.broadcast_to(np.zeros((), dtype), shape)
        return sketch.add_source(Tensor(name, shape, dtype, zeros))
    return sketch.random_constant(name, shape, dtype, scale=WEIGHT_SCALE)


def one_line(text: str) -> str:
    return text.replace("\n", "").replace("\r", "").replace("\0", "\ufffd")


def shape_text(shape: Shape) -> str:
    return ", ".join(map(str, shape)) or "()"


def type_text(tensor: Tensor) -> str:
    return f"{tensor.dtype} {'×'.join(map(str, tensor.shape)) or 'scalar'}"


def tensor_label(tensor: Tensor) -> str:
    return f"{tensor.name}  ·  {type_text(tensor)}"
