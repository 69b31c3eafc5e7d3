"""Prints primitives and conversions, for scalars and vectors alike."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import cache

from dfexplore import dtypes
from dfexplore.codegen.syntax import STORAGE, Binding, Value, literal, register_type, suffix
from dfexplore.formula import primitives as p

Use = Callable[[str, int], str]
"""Includes a library helper for some number of lanes, and gives its name."""

INLINED = {p.EXP: "inline_exp", p.TANH: "inline_tanh", p.ERF: "inline_erf"}

_BINDINGS = {
    **dict.fromkeys("*/", Binding.PRODUCT),
    **dict.fromkeys("+-", Binding.SUM),
    **dict.fromkeys(("<", "<=", ">", ">=", "==", "!="), Binding.COMPARISON),
    **dict.fromkeys(("&&", "||"), Binding.LOGIC),
}


def pattern_of(primitive: p.Primitive, dtype: str) -> str:
    """A primitive's OpenCL form for arguments of a compute type."""
    return primitive.opencl if dtype == "float32" else primitive.integer or primitive.opencl


def takes_vectors(primitive: p.Primitive, dtype: str) -> bool:
    # A vector `?:` evaluates both sides, so it cannot step around a division by zero.
    return primitive.vectors and not (dtype != "float32" and primitive in (p.DIV, p.ABS))


@cache
def _form(pattern: str) -> tuple[Binding, tuple[int, ...]]:
    """How tightly a pattern binds, and how loosely each of its arguments may."""
    if match := re.fullmatch(r"\{0\} (\S+) \{1\}", pattern):
        binding = _BINDINGS.get(match[1])
        if binding is not None:
            return binding, (binding if binding <= Binding.SUM else binding - 1, binding - 1)
    if re.fullmatch(r"\w+\(\{0\}(, \{\d\})*\)", pattern):
        return Binding.ATOM, (Binding.CHOICE,) * 10
    if pattern == p.WHERE.opencl:
        return Binding.CHOICE, (Binding.LOGIC,) * 3
    return Binding.PRODUCT if re.fullmatch(r"[-!]\{0\}", pattern) else Binding.CHOICE, ()


def apply(primitive: p.Primitive, arguments: Sequence[Value], use: Use | None = None) -> Value:
    """A primitive of values. With `use`, the library's functions replace the built-in ones."""
    dtype, lanes = arguments[-1].dtype, max(argument.lanes for argument in arguments)
    pattern = pattern_of(primitive, dtype)
    if use is not None and primitive in INLINED:
        pattern = f"{use(INLINED[primitive], lanes)}({{0}})"
    arguments = _matched(primitive, arguments, lanes)
    wraps = primitive.wraps and dtype in ("int32", "int64")
    if wraps:
        arguments = [Value(f"as_u{value.type}({value})") for value in arguments]
    binding, loosest = _form(pattern)
    texts = [value.within(loosest[n] if loosest else 0) for n, value in enumerate(arguments)]
    text, result_type = pattern.format(*texts), register_type(dtype, lanes)
    if wraps:
        return Value(f"as_{result_type}({text})", dtype, lanes)
    if "0UL" in pattern:
        return Value(f"({result_type})({text})", dtype)
    if primitive.predicate and dtype == "int64" and lanes > 1:
        return Value(f"convert_int{lanes}({text})", "bool", lanes)
    return Value(text, "bool" if primitive.predicate else dtype, lanes, binding)


def _matched(primitive: p.Primitive, arguments: Sequence[Value], lanes: int) -> list[Value]:
    """The arguments with as many lanes as OpenCL needs. Plain arithmetic takes scalars too."""
    is_float = arguments[-1].dtype == "float32"
    if lanes == 1 or (is_float and _form(primitive.opencl)[0] in _BINDINGS.values()):
        return list(arguments)
    if primitive is not p.WHERE:
        return [argument.widened(lanes) for argument in arguments]
    condition, *sides = arguments
    if condition.lanes > 1 and sides[0].dtype == "int64":
        condition = Value(f"convert_long{lanes}({condition})")
    if is_float and max(side.lanes for side in sides) > 1 and condition.lanes > 1:
        return [condition, *sides]
    return [condition, *(side.widened(lanes) for side in sides)]


def convert(value: Value, to: str, saturate: bool, use: Use) -> Value:
    """A value, rounded or wrapped into the dtype `to`, in that dtype's compute type."""
    lanes, kind = value.lanes, dtypes.compute_type(to)

    def cast(text: str, name: str, mode: str = "") -> str:
        return f"convert_{name}{suffix(lanes)}{mode}({text})"

    if to == "bool":
        is_bool = value.dtype == "bool"
        return value if is_bool else apply(p.NOT_EQUAL, [value, literal(0, value.dtype)])
    if value.dtype == "bool":
        return apply(p.WHERE, [value, literal(1, kind), literal(0, kind)])
    if to in dtypes.FLOATS:
        text = value.text if value.dtype == "float32" else cast(value.text, "float")
        if to == "float16":
            return Value(f"{use('inline_round_half', lanes)}({text})", kind, lanes)
        return value if value.dtype == "float32" else Value(text, kind, lanes)
    text = value.text
    if value.dtype == "float32":
        # Drivers disagree on NaN and at the edges of a saturating conversion from float.
        text = f"{use('inline_whole', lanes)}({text})"
    text = cast(text, STORAGE[to], "_sat" if saturate else "")
    return Value(text if kind == to else cast(text, STORAGE[kind]), kind, lanes)
