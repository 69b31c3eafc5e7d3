"""A converter's signature says what it supports, so that no attribute is silently ignored.

After the builder come the node's inputs. Parameters before `/` are only inputs, those after `*`
only attributes, and those between are attributes in old opsets and inputs in new ones. A
`Literal` annotation lists the supported values.
"""

from __future__ import annotations

import inspect
import math
import typing
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, Literal, TypeVar

from dfexplore import limits
from dfexplore.errors import Error
from dfexplore.importers.builder import Builder
from dfexplore.importers.value import Value
from dfexplore.ops.checks import require

Integers = Value | Sequence[int] | None
"""A list of numbers that is an attribute in old opsets and an input in new ones."""

Function = TypeVar("Function", bound=Callable[..., Any])


class Converter:
    """Turns nodes of one type into operators."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    @cached_property
    def _parameters(self) -> list[inspect.Parameter]:
        return list(inspect.signature(self.function, eval_str=True).parameters.values())[1:]

    @cached_property
    def _most_inputs(self) -> float:
        if any(p.kind is p.VAR_POSITIONAL for p in self._parameters):
            return math.inf
        return sum(p.kind is not p.KEYWORD_ONLY for p in self._parameters)

    @cached_property
    def _attributes(self) -> dict[str, tuple[Any, ...]]:
        """The supported attributes, each with its supported values if those are few."""
        return {
            p.name: typing.get_args(p.annotation) * (typing.get_origin(p.annotation) is Literal)
            for p in self._parameters
            if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)
        }

    def check(self, input_count: int, attributes: Mapping[str, Any]) -> None:
        """Raises with everything unsupported that shows without the operands."""
        problems = []
        if input_count > self._most_inputs:
            problems.append(f"it takes at most {self._most_inputs} inputs, not {input_count}")
        for name, value in attributes.items():
            if name not in self._attributes:
                problems.append(f"attribute {name} is not supported")
            elif (choices := self._attributes[name]) and value not in choices:
                only = ", ".join(map(repr, choices))
                problems.append(f"{name}={value!r} is not supported, only {only}")
        if problems:
            raise Error("; ".join(problems))

    def convert(
        self, builder: Builder, inputs: Sequence[Value | None], attributes: Mapping[str, Any]
    ) -> Sequence[Value]:
        results = self.function(builder, *inputs, **attributes)
        return [results] if isinstance(results, Value) else results


CONVERTERS: dict[str, Converter] = {}


def converts(*node_types: str) -> Callable[[Function], Function]:
    """Registers a function as the converter of these node types."""

    def register(function: Function) -> Function:
        CONVERTERS.update(dict.fromkeys(node_types, Converter(function)))
        return function

    return register


def numbers(given: Value | Sequence[Any] | None, role: str) -> list[Any]:
    """The numbers in an attribute or a constant input; none if it is left out."""
    if not isinstance(given, Value):
        return list(given or ())
    require(given.size <= limits.MAX_OPERATORS, f"its {role} has {given.size:,} elements")
    return given.known(role).ravel().tolist() if given.size else []
