"""Operator definitions, such as `ops.add`, and their uses in a sketch."""

from __future__ import annotations

import functools
import inspect
import reprlib
import typing
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from enum import Enum
from types import UnionType
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from dfexplore.errors import Error
from dfexplore.formula.tensor import Tensor

if TYPE_CHECKING:
    from dfexplore.sketch.sketch import Sketch


class Kind(Enum):
    """How ACL's rules treat an operator or a component."""

    COMPLEX = "Complex"
    SIMPLE = "Simple"
    UNFUSABLE = "Unfusable"
    OUTPUT = "Output"


@dataclass(frozen=True)
class Status:
    """Whether an operator would be accepted, and if not, why."""

    ok: bool
    reason: str = ""

    def __bool__(self) -> bool:
        return self.ok


@dataclass(frozen=True)
class Parameter:
    """One argument of an operator, as a form would ask for it."""

    name: str
    annotation: Any
    default: Any
    required: bool

    @property
    def options(self) -> tuple[Any, ...]:
        """The types that the argument may have."""
        is_union = typing.get_origin(self.annotation) in (UnionType, typing.Union)
        return typing.get_args(self.annotation) if is_union else (self.annotation,)

    @property
    def takes_tensors(self) -> bool:
        return Tensor in self.options or tuple[Tensor, ...] in self.options

    @property
    def choices(self) -> tuple[Any, ...]:
        """The allowed values, where they are few."""
        is_literal = typing.get_origin(self.annotation) is Literal
        return typing.get_args(self.annotation) if is_literal else ()

    @property
    def expected(self) -> str:
        """The allowed values, in words."""
        if self.choices:
            return f"one of {', '.join(map(repr, self.choices))}"
        words = {Tensor: "a tensor", int: "a whole number", float: "a number", type(None): "None"}
        words |= {bool: "True or False", tuple[Tensor, ...]: "a list of tensors"}
        options = (words.get(option, "a tuple of numbers") for option in self.options)
        return " or ".join(dict.fromkeys(options))

    def accepts(self, value: Any) -> bool:
        """Whether a value has one of the allowed types."""
        return _fits(value, self.annotation)


@dataclass(frozen=True, eq=False, repr=False)
class Operator:
    """One use of an operator definition."""

    name: str
    definition: Definition
    arguments: Mapping[str, Any]
    """Every parameter's value: tensors, numbers, strings, None, and tuples of those."""
    results: tuple[Tensor, ...]
    steps: tuple[Tensor, ...]
    """The tensors that it computes, inner ones included, each after those it reads."""

    @property
    def type(self) -> str:
        return self.definition.name

    @property
    def kind(self) -> Kind:
        return self.definition.kind

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        """Its tensor arguments in order; one that is given twice appears twice."""
        return tuple(tensors_in(tuple(self.arguments.values())))

    @property
    def attributes(self) -> dict[str, Any]:
        """The arguments that are not tensors and differ from their defaults."""
        return {name: value for name, value in self.given.items() if not any(tensors_in(value))}

    @property
    def given(self) -> dict[str, Any]:
        """The arguments that a call has to spell out: those that differ from their defaults."""
        return {
            p.name: value
            for p, value in zip(self.definition.parameters, self.arguments.values(), strict=True)
            if p.required or not _same(value, p.default)
        }

    def __repr__(self) -> str:
        shown = [tensor.name for tensor in self.inputs]
        shown += [f"{name}={value!r}" for name, value in self.attributes.items()]
        return f"{self.name} = {self.type}({', '.join(shown)})"


REGISTRY: dict[str, Definition] = {}
"""Every operator definition, by name."""


class Definition:
    """An operator: call it to add it to the sketch of its operands."""

    trusted = True
    """False while it holds OpenCL from a file that the user has not allowed to run."""

    def __init__(self, build: Callable[..., Any], kind: Kind, category: str) -> None:
        functools.update_wrapper(self, build)
        self.name: str = build.__name__
        self.build, self.kind, self.category = build, kind, category
        self.signature = inspect.signature(build, eval_str=True)
        self.parameters = tuple(
            Parameter(p.name, p.annotation, p.default, p.default is p.empty)
            for p in self.signature.parameters.values()
        )
        name = inspect.Parameter("name", inspect.Parameter.KEYWORD_ONLY, default=None)
        self.__signature__ = self.signature.replace(
            parameters=[*self.signature.parameters.values(), name]
        )

    def __repr__(self) -> str:
        return f"<operator {self.name}>"

    @property
    def returns_several(self) -> bool:
        """Whether a call gives a tuple of tensors."""
        return bool(self.signature.return_annotation == tuple[Tensor, ...])

    def create(self, *args: Any, name: str | None = None, **kwargs: Any) -> Any:
        """Adds the operator and returns its result. A refusal leaves the sketch unchanged."""
        sketch, operator = self.draft(*args, name=name, **kwargs)
        sketch.add(operator)
        return operator.results if self.returns_several else operator.results[0]

    __call__ = create

    def is_supported(self, *args: Any, **kwargs: Any) -> Status:
        """Whether the types, shapes and attributes are acceptable. Changes nothing."""
        try:
            self.draft(*args, **kwargs)
        except Error as error:
            return Status(False, str(error))
        return Status(True)

    def validate(self, *args: Any, **kwargs: Any) -> Status:
        """Whether it is supported and would join the open kernel under ACL's rules."""
        try:
            sketch, operator = self.draft(*args, **kwargs)
        except Error as error:
            return Status(False, str(error))
        refusal = sketch.acl_refusal(operator)
        return Status(True) if refusal is None else Status(False, refusal)

    def draft(self, *args: Any, name: str | None = None, **kwargs: Any) -> tuple[Sketch, Operator]:
        """The operator that this call would add, and the sketch that it would go to."""
        given = list(tensors_in((*args, *kwargs.values())))
        sketch = given[0].sketch if given else None
        try:
            if sketch is None:
                raise Error("it needs a tensor from sketch.input() or sketch.constant()")
            arguments = self._bind(sketch, args, kwargs)
            built = self.build(**arguments)
        except Error as error:
            operands = ", ".join(f"{t.name}: {t.dtype} {t.shape}" for t in given)
            raise Error(f"{self.name}({operands}): {str(error).rstrip('.')}.") from None
        results = built if isinstance(built, tuple) else (built,)
        name = sketch.free_name(self.name) if name is None else sketch.checked_name(name)
        steps = _steps(results)
        for step in steps:
            if step not in results:
                step.name = f"{name}.{step.name}"
            else:
                step.name = name if built is step else f"{name}.{results.index(step)}"
        return sketch, Operator(name, self, arguments, results, steps)

    def _bind(self, sketch: Sketch, args: Any, kwargs: Any) -> dict[str, Any]:
        try:
            bound = self.signature.bind(*args, **kwargs)
        except TypeError as error:
            names = ", ".join(parameter.name for parameter in self.parameters)
            raise Error(f"{error}; its parameters are {names}") from None
        bound.apply_defaults()
        arguments = {}
        for parameter in self.parameters:
            value = _plain(bound.arguments[parameter.name], parameter, sketch)
            if not parameter.accepts(value):
                shown = reprlib.repr(value)
                raise Error(f"{parameter.name} must be {parameter.expected}, not {shown}")
            arguments[parameter.name] = value
        return arguments


def operator(kind: Kind, category: str) -> Callable[[Callable[..., Any]], Definition]:
    """Registers a function from tensors and attributes to defined tensors as an operator."""

    def register(build: Callable[..., Any]) -> Definition:
        REGISTRY[build.__name__] = Definition(build, kind, category)
        return REGISTRY[build.__name__]

    return register


def tensors_in(value: Any) -> Iterator[Tensor]:
    """The tensors in an argument, or in nested sequences of arguments."""
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, tuple | list):
        for item in value:
            yield from tensors_in(item)


def map_tensors(value: Any, function: Callable[[Tensor], Any]) -> Any:
    """An argument with `function` applied to each tensor in it."""
    if isinstance(value, tuple):
        return tuple(map_tensors(item, function) for item in value)
    return function(value) if isinstance(value, Tensor) else value


def _steps(results: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    ordered: dict[Tensor, None] = {}

    def visit(tensor: Tensor) -> None:
        if tensor.sketch is None and tensor.formula is not None and tensor not in ordered:
            for read in tensor.formula.reads:
                visit(read.tensor)
            ordered[tensor] = None

    for result in results:
        visit(result)
    return tuple(ordered)


def _plain(value: Any, parameter: Parameter, sketch: Sketch) -> Any:
    """An argument in the immutable form that is stored, saved and printed."""
    if isinstance(value, Tensor):
        return sketch.tensor(value)
    if isinstance(value, np.ndarray) and value.ndim and parameter.takes_tensors:
        raise Error(f"{parameter.name} is an array; add it with sketch.constant(name, array) first")
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, list | tuple | range):
        return tuple(_plain(item, parameter, sketch) for item in value)
    if isinstance(value, np.dtype | type):
        return np.dtype(value).name
    if isinstance(value, int) and value.bit_length() > 64:
        raise Error(f"{parameter.name} is a whole number beyond 64 bits")
    return value


def _fits(value: Any, annotation: Any) -> bool:
    origin, inner = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (UnionType, typing.Union):
        return any(_fits(value, option) for option in inner)
    if origin is Literal:
        return isinstance(value, str) and value in inner
    if origin is tuple:
        return isinstance(value, tuple) and all(_fits(item, inner[0]) for item in value)
    if annotation is int and isinstance(value, bool):
        return False
    return isinstance(value, (int, float) if annotation is float else annotation)


def _same(value: Any, default: Any) -> bool:
    """Equality that tells -0.0 from 0."""
    return bool(value == default and (value != 0 or np.signbit(value) == np.signbit(default)))
