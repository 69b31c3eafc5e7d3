"""Custom operators. Each is plain data, its `Spec`, so that it can be saved and shown."""

from __future__ import annotations

import inspect
import keyword
import re
import unicodedata
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any

import numpy as np

from dfexplore import dtypes, limits, ops
from dfexplore.custom import tracing
from dfexplore.custom.text import Interpreter
from dfexplore.errors import Error, unknown
from dfexplore.formula.expr import Expr, call
from dfexplore.formula.primitives import Primitive
from dfexplore.formula.tensor import Tensor, axes_of, define
from dfexplore.ops.checks import broadcast, common_dtype, literal
from dfexplore.ops.pointwise import elements
from dfexplore.sketch.operator import REGISTRY, Definition, Kind

_TAG = re.compile(r"\{\{\s*(.*?)\s*\}\}")
_TEMPLATE_COST = 20  # instructions; about one call of a math function
_RESERVED = ("name", "np", "formula", "abs", "self", "dst", "DATA_TYPE")


@dataclass(frozen=True)
class Spec:
    """All there is to a custom operator."""

    name: str
    operands: tuple[str, ...]
    attributes: Mapping[str, float]
    """Their defaults, by name."""
    formula: str | None
    """What it computes. For a template this is the NumPy reference, if it could be recorded."""
    opencl: str | None = None
    """The template."""
    doc: str = field(default="", compare=False)

    @property
    def parameters(self) -> tuple[str, ...]:
        return (*self.operands, *self.attributes)


class Custom(Definition):
    """A pointwise operator on floats that was defined by a user."""

    from_file = False

    def __init__(self, spec: Spec, reference: Callable[..., Any] | None = None) -> None:
        self.spec, self.opencl = spec, spec.opencl
        try:
            _check_names(spec)
            self._apply = _formula(spec) if spec.opencl is None else _template(spec, reference)
        except Error as error:
            raise _cannot_define(spec.name, error) from None

        def build(**arguments: Any) -> Tensor:
            operands = [arguments[name] for name in spec.operands]
            dtype = common_dtype(*operands, allowed=dtypes.FLOATS)
            shape = broadcast(*(x.shape for x in operands if isinstance(x, Tensor)))
            attributes = [_float32(arguments[name]) for name in spec.attributes]
            body = self._apply(*elements(operands, dtype, *axes_of(shape)), *attributes)
            return define(shape, "bool" if body.dtype == "bool" else dtype, lambda *_: body)

        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        operand = Tensor if len(spec.operands) == 1 else Tensor | float
        parameters = [inspect.Parameter(name, kind, annotation=operand) for name in spec.operands]
        for name, default in spec.attributes.items():
            parameters.append(inspect.Parameter(name, kind, default=default, annotation=float))
        build.__signature__ = inspect.Signature(parameters, return_annotation=Tensor)  # type: ignore[attr-defined]
        build.__name__ = build.__qualname__ = spec.name
        build.__doc__ = spec.doc or spec.opencl or spec.formula
        super().__init__(build, Kind.SIMPLE, "custom")


def pointwise(formula: Callable[..., Any]) -> Custom:
    """Defines an operator by its formula. It fuses and is checked like any other.

    >>> @dfx.pointwise
    ... def swish(x, beta=1.0):
    ...     return x / (1 + dfx.formula.exp(-beta * x))
    >>> y = swish(x, beta=1.5)                       # also ops.swish

    Parameters without a default are tensors, which broadcast; those with one are numbers.
    Defining it again replaces it for later calls, and leaves existing sketches as they are.
    """
    spec = _outline(formula)
    try:
        text = tracing.trace_formula(_by_position(formula, spec), spec.parameters)
    except Error as error:
        raise _cannot_define(spec.name, error) from error.__cause__
    return _register(Custom(replace(spec, formula=text)))


def template(opencl: str) -> Callable[[Callable[..., Any]], Custom]:
    """Defines an operator by an OpenCL expression, over a NumPy function that checks it.

    >>> @dfx.template("atan2({{y}}, {{x}})")
    ... def angle(y, x):
    ...     return np.arctan2(y, x)

    Each `{{tag}}` is one of the function's parameters, as a scalar float.
    """
    if not isinstance(opencl, str):
        raise Error('Give the OpenCL first, as in @dfx.template("fabs({{x}})").')

    def define_operator(reference: Callable[..., Any]) -> Custom:
        spec = _outline(reference)
        function = _by_position(reference, spec)
        text = tracing.trace_numpy(function, spec.parameters)
        custom = Custom(replace(spec, formula=text, opencl=opencl), function)
        return _register(custom)

    return define_operator


def from_text(name: str, text: str) -> Custom:
    """Defines an operator from a typed formula, such as "x * tanh(softplus(x))".

    Its operands are the variables, in order of appearance. The text is never executed.
    """
    # A built-in pointwise operator wraps its scalar formula, and a custom one can be applied.
    functions = {
        key: d._apply if isinstance(d, Custom) and d.opencl is None else inspect.unwrap(d)
        for key, d in REGISTRY.items()
        if hasattr(d.build, "__wrapped__")
        or (isinstance(d, Custom) and d.opencl is None and not d.spec.attributes)
    }
    functions |= tracing.FORMULA_FUNCTIONS
    functions |= {"max": functions["maximum"], "min": functions["minimum"]}
    try:
        typed = Interpreter(text, functions, _float32)
        names = tuple(typed.variables)
        traced = tracing.trace_formula(lambda *x: typed(dict(zip(names, x, strict=True))), names)
    except Error as error:
        raise _cannot_define(name, error) from None
    return _register(Custom(Spec(name, names, {}, traced, doc=text.strip())))


def defined() -> list[Custom]:
    """The custom operators that `ops` offers now."""
    return [definition for definition in REGISTRY.values() if isinstance(definition, Custom)]


def canonical_formula(spec: Spec) -> str | None:
    """A spec's formula as Python, recorded afresh so that none of a file's own text is in it."""
    if spec.opencl is None:
        return tracing.trace_formula(_formula(spec), spec.parameters)
    reference = Interpreter(spec.formula or "", tracing.NUMPY_FUNCTIONS, np.float64)
    with np.errstate(all="ignore"):
        return tracing.trace_numpy(
            lambda *x: reference(dict(zip(spec.parameters, x, strict=True))), spec.parameters
        )


def _register(custom: Custom) -> Custom:
    if hasattr(ops, custom.name) and not isinstance(getattr(ops, custom.name), Custom):
        problem = f"ops.{custom.name} is built in; choose another name, such as my_{custom.name}"
        raise _cannot_define(custom.name, problem)
    REGISTRY[custom.name] = custom
    return custom


def _cannot_define(name: object, problem: Error | str) -> Error:
    return Error(f"Operator {name!r} cannot be defined: {str(problem).rstrip('.')}.")


def _outline(function: Callable[..., Any]) -> Spec:
    """The spec of a function, all but what it computes."""
    if not inspect.isfunction(function):
        raise Error(f"An operator is defined by a function written with def, not by {function!r}.")
    name, operands, attributes = function.__name__, [], {}
    for p in inspect.signature(function).parameters.values():
        if p.kind not in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY):
            raise _cannot_define(name, f"give it plain named parameters, not {p}")
        if p.default is p.empty:
            operands.append(p.name)
        elif isinstance(p.default, Real) and not isinstance(p.default, bool):
            attributes[p.name] = float(p.default)
        else:
            raise _cannot_define(name, f"the default of {p.name} must be a number")
    return Spec(name, tuple(operands), attributes, None, doc=inspect.getdoc(function) or "")


def _by_position(function: Callable[..., Any], spec: Spec) -> Callable[..., Any]:
    return lambda *values: function(**dict(zip(spec.parameters, values, strict=True)))


def _check_names(spec: Spec) -> None:
    for name in (spec.name, *spec.parameters):
        plain = name.isidentifier() and unicodedata.normalize("NFKC", name) == name
        if not plain or keyword.iskeyword(name) or name.startswith("__"):
            raise Error(f"{name!r} is not a name that a Python function or parameter can have")
    if reserved := [name for name in spec.parameters if name in _RESERVED]:
        raise Error(f"a parameter cannot be called {reserved[0]!r}")
    if not spec.operands or len(set(spec.parameters)) < len(spec.parameters):
        raise Error("it needs at least one tensor parameter, and no parameter twice")


def _float32(value: float) -> Expr:
    return literal(value, "float32")


def _formula(spec: Spec) -> Callable[..., Expr]:
    interpreter = Interpreter(spec.formula or "", tracing.FORMULA_FUNCTIONS, _float32)

    def apply(*values: Expr) -> Expr:
        return interpreter(dict(zip(spec.parameters, values, strict=True)))

    tracing.trace_formula(apply, spec.parameters)  # finds mistakes now, and not at each use
    return apply


def _template(spec: Spec, reference: Callable[..., Any] | None) -> Callable[..., Expr]:
    pattern = _pattern(spec)
    recorded = reference is None and spec.formula is not None
    interpreter = Interpreter(spec.formula or "", tracing.NUMPY_FUNCTIONS, np.float64)

    def numpy(*values: Any) -> np.ndarray:
        if reference is None and not recorded:
            raise Error(
                f"the NumPy reference of {spec.name} is Python code, which a file does not hold; "
                "run the cell that defines it, and open the file again"
            )
        # The function gets arrays of one shape that it may write to.
        arrays = [np.array(array, "float64", ndmin=1) for array in np.broadcast_arrays(*values)]
        named = dict(zip(spec.parameters, arrays, strict=True))
        try:
            with np.errstate(all="ignore"):
                result = interpreter(named) if reference is None else reference(*arrays)
            if result is None or np.shape(result) not in (arrays[0].shape, ()):
                raise TypeError("it must return one number per element")
            result = np.broadcast_to(np.asarray(result, "float64"), arrays[0].shape)
        except (TypeError, ValueError) as error:
            raise Error(f"the reference of {spec.name} failed on arrays: {error}") from error
        return result.reshape(np.broadcast(*values).shape)

    if reference is not None or recorded:
        numpy(*[np.array([0.25, 0.5])] * len(spec.parameters))
    primitive = Primitive(spec.name, numpy, pattern, _TEMPLATE_COST, vectors=False)
    return lambda *values: call(primitive, *values)


def _pattern(spec: Spec) -> str:
    """A template as the `str.format` pattern of a primitive."""
    assert spec.opencl is not None
    if len(spec.opencl) > 10 * limits.MAX_FORMULA_STEPS or len(spec.parameters) > 32:
        raise Error("the template is too long")
    text = " ".join(re.sub(r"//[^\n]*|/\*.*?\*/", " ", spec.opencl, flags=re.DOTALL).split())
    # ACL's templates are statements.
    text = re.sub(r"^\{\{ ?dst ?\}\} ?=(?!=)", "", text).removesuffix(";").strip()
    tags = {name: f"({{{place}}})" for place, name in enumerate(spec.parameters)}
    tags["DATA_TYPE"] = "float"
    pieces = _TAG.split(text)
    if not text or re.search(r"[;{}#\\]|/\*", " ".join(pieces[::2])):
        raise Error("a template is one OpenCL expression with {{tags}}, as in fabs({{x}}) + 1.0f")
    for tag in pieces[1::2]:
        if tag not in tags:
            raise unknown("tag", tag, tags)
    return f"(float)({_TAG.sub(lambda match: tags[match[1]], text)})"
