"""Copy as Python: a script that builds a workload again. Users' text appears only in literals."""

from __future__ import annotations

import builtins
import keyword
import math
import re
import textwrap
import zlib
from collections import Counter
from typing import Any

import numpy as np

from dfexplore import ops
from dfexplore.custom import Custom
from dfexplore.custom.operators import canonical_formula
from dfexplore.formula.tensor import Tensor
from dfexplore.sketch.operator import Definition, Kind, Operator, tensors_in
from dfexplore.storage.document import Document, Savable, as_document

_INLINE_ELEMENTS = 64
_LINE = 100
_SYMBOLS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "matmul": "@"}
_TAKEN = {"dfx", "np", "ops", "formula", "sketch", "saved", "plan", *keyword.kwlist, *dir(builtins)}


def to_python(work: Savable, constants_from: str = "workload.dfx") -> str:
    """A script that leaves the workload in `sketch`, and for a document its plan in `plan`.

    Small constants are written out, and random ones by their seed. The rest are read from the
    file `constants_from`, to which the workload must be saved.
    """
    document, script = as_document(work), _Script()
    workload = document.workload
    blocks = [script.custom(d) for d in workload.definitions if isinstance(d, Custom)]
    lines = [f"sketch = dfx.Sketch({'strict=True' * workload.strict})"]
    lines += [script.input(tensor) for tensor in workload.inputs.values()]
    lines += [script.constant(t, workload.recipes.get(n)) for n, t in workload.constants.items()]
    lines += [script.operator(operator) for operator in workload.operators]
    if script.reads_file:
        lines.insert(0, f"saved = dfx.load({_literal(constants_from)}).constants")
    if isinstance(work, Document) and workload.outputs:
        lines += ["", _call("plan = sketch.fuse", _fuse_arguments(document))]
    body = "\n\n\n".join([*blocks, "\n".join(lines)])
    imports = "import dfexplore as dfx\n"
    used = [module for module in ("formula", "ops") if re.search(rf"\b{module}\.", body)]
    if used:
        imports += f"from dfexplore import {', '.join(used)}\n"
    if re.search(r"\bnp\.", body):
        imports = f"import numpy as np\n\n{imports}"
    gap = "\n\n" if blocks else "\n"
    return f"{imports}{gap}{body}\n"


class _Script:
    """Writes the statements, and keeps the variable that stands for each tensor."""

    def __init__(self) -> None:
        self.variables: dict[Tensor | Definition, str] = {}
        self.taken = set(_TAKEN)
        self.repeats = Counter[str]()
        self.names: set[str] = set()
        self.counts = Counter[str]()
        self.reads_file = False

    def variable(self, owner: Tensor | Definition) -> str:
        stem = re.sub(r"[^A-Za-z0-9]+", "_", owner.name).strip("_")[-40:]
        name = stem = stem if stem[:1].isalpha() else f"t{stem}"
        while name in self.taken:
            self.repeats[stem] += 1
            name = f"{stem}_{self.repeats[stem] + 1}"
        self.taken.add(name)
        self.variables[owner] = name
        return name

    def custom(self, custom: Custom) -> str:
        spec, name = custom.spec, self.variable(custom)
        while hasattr(ops, name) and not isinstance(getattr(ops, name), Custom):
            name = self.variable(custom)
        defaults = [f"{key}={_literal(value)}" for key, value in spec.attributes.items()]
        head = "pointwise" if spec.opencl is None else f"template({_literal(spec.opencl)})"
        text = canonical_formula(spec) or "np.nan  # the NumPy reference goes here"
        *steps, result = text.splitlines()
        body = [*([_literal(spec.doc)] if spec.doc else []), *steps, f"return {result}"]
        signature = f"def {name}({', '.join([*spec.operands, *defaults])}):"
        return "\n    ".join([f"@dfx.{head}\n{signature}", *body])

    def source(self, method: str, tensor: Tensor, *arguments: str) -> str:
        self.names.add(tensor.name)
        head = f"{self.variable(tensor)} = sketch.{method}"
        return _call(head, [_literal(tensor.name), *arguments])

    def input(self, tensor: Tensor) -> str:
        return self.source("input", tensor, _literal(tensor.shape), *_dtype(tensor))

    def constant(self, tensor: Tensor, recipe: Any) -> str:
        data = tensor.data
        assert data is not None
        # A recipe from a file, or from another NumPy, may not give these values.
        if recipe and np.array_equal(recipe.values(tensor.shape, tensor.dtype), data):
            options = _dtype(tensor)
            options += [f"seed={recipe.seed}"] * (recipe.seed != zlib.crc32(tensor.name.encode()))
            options += [f"scale={_literal(recipe.scale)}"] * (recipe.scale != 1)
            return self.source("random_constant", tensor, _literal(tensor.shape), *options)
        bits = data.view(f"u{data.itemsize}")
        if not data.size or (data.size > 4 and bits.min() == bits.max()):
            value = _literal(data.flat[0] if data.size else 0)
            values = f"np.full({_literal(tensor.shape)}, {value}, {_literal(tensor.dtype)})"
            return self.source("constant", tensor, values)
        if data.size <= _INLINE_ELEMENTS:
            return self.source("constant", tensor, _literal(data), *_dtype(tensor))
        self.reads_file = True
        return self.source("constant", tensor, f"saved[{_literal(tensor.name)}].data")

    def operator(self, operator: Operator) -> str:
        if operator.kind is Kind.OUTPUT:
            self.names.update(step.name for step in operator.steps)
            return _call("sketch.output", [_literal(operator.name), self.value(operator.inputs[0])])
        definition, given = operator.definition, operator.given
        custom = isinstance(definition, Custom)
        callee = self.variables[definition] if custom else f"ops.{operator.type}"
        arguments, by_position = [], True
        for parameter in definition.parameters:
            value = given.get(parameter.name)
            plain = parameter.required or any(tensors_in(value))
            by_position = by_position and parameter.name in given and plain
            if parameter.name in given:
                arguments.append(
                    f"{'' if by_position else parameter.name + '='}{self.value(value)}"
                )
        if operator.name != self.automatic_name(callee.removeprefix("ops.")):
            arguments.append(f"name={_literal(operator.name)}")
        self.names.update([operator.name, *(step.name for step in operator.steps)])
        results = ", ".join(map(self.variable, operator.results))
        if definition.returns_several and len(operator.results) == 1:
            results = f"({results},)"
        if operator.type in _SYMBOLS and not custom and len(arguments) == 2:
            return f"{results} = {arguments[0]} {_SYMBOLS[operator.type]} {arguments[1]}"
        return _call(f"{results} = {callee}", arguments)

    def automatic_name(self, stem: str) -> str:
        """The name that the script's sketch would give its next operator of a type."""
        while f"{stem}_{self.counts[stem] + 1}" in self.names:
            self.counts[stem] += 1
        return f"{stem}_{self.counts[stem] + 1}"

    def value(self, value: Any) -> str:
        if isinstance(value, Tensor):
            return self.variables[value]
        if any(tensors_in(value)):
            return f"[{', '.join(map(self.value, value))}]"
        return _literal(value)


def _fuse_arguments(document: Document) -> list[str]:
    arguments = [f"policy={_literal(document.policy)}"] * (document.policy != "auto")
    for name, edges in (("cut", document.cuts), ("force", document.forces)):
        arguments += [f"{name}={_literal(list(edges))}"] * bool(edges)
    return arguments + [f"target={_literal(document.target)}"] * bool(document.target)


def _dtype(tensor: Tensor) -> list[str]:
    return [_literal(tensor.dtype)] * (tensor.dtype != "float32")


def _call(head: str, arguments: list[str]) -> str:
    line = f"{head}({', '.join(arguments)})"
    if len(line) <= _LINE:
        return line
    return "".join([f"{head}(\n", *(f"{_indented(argument)},\n" for argument in arguments), ")"])


def _indented(argument: str) -> str:
    if re.search("['\"]", argument):  # a string cannot be broken at its spaces
        return f"    {argument}"
    lines = textwrap.wrap(argument, _LINE - 6, break_long_words=False, break_on_hyphens=False)
    return "    " + "\n     ".join(lines)


def _literal(value: Any) -> str:
    if isinstance(value, np.ndarray) and not value.ndim:
        value = value[()]
    if isinstance(value, tuple):
        return f"({', '.join(map(_literal, value))}{',' * (len(value) == 1)})"
    if isinstance(value, list | np.ndarray):
        return f"[{', '.join(map(_literal, value))}]"
    if isinstance(value, str):
        return repr(value) if '"' in value or "'" in value else f'"{repr(value)[1:-1]}"'
    if isinstance(value, float | np.floating) and not math.isfinite(value):
        return f"{'-' * bool(value < 0)}np.{abs(value)}"
    if isinstance(value, np.floating) and type(value)(float(str(value))) != value:
        return repr(float(value))  # the shortest digits would be rounded twice, the wrong way
    return str(value)
