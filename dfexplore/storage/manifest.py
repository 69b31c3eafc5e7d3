"""Turns a document into the JSON of a .dfx file, and back. Nothing in the JSON is trusted."""

from __future__ import annotations

import math
import reprlib
from collections.abc import Callable, Mapping
from dataclasses import asdict, fields
from typing import Any

import numpy as np

from dfexplore import limits
from dfexplore.codegen.kernel import Schedule
from dfexplore.custom import Custom, Spec
from dfexplore.display import format_bytes
from dfexplore.errors import Error, unknown
from dfexplore.formula.tensor import Tensor
from dfexplore.sketch.arrays import Recipe, source_tensor
from dfexplore.sketch.operator import REGISTRY, Definition, Operator
from dfexplore.sketch.sketch import Sketch
from dfexplore.storage.document import Document, Edge

FORMAT = 1
Json = dict[str, Any]
_REQUIRED: Any = object()
_WORDS = {
    str: "text",
    list: "a list",
    dict: "an object",
    int: "a whole number",
    bool: "true or false",
}


def member_name(place: int) -> str:
    """Where in the archive a constant's values are."""
    return f"constants/{place}.bin"


def encode(document: Document) -> Json:
    """The manifest of a document."""
    workload = document.workload
    customs = {custom: place for place, custom in enumerate(document.custom_operators)}
    constants = [_source(tensor) for tensor in workload.constants.values()]
    for entry in constants:
        if recipe := workload.recipes.get(entry["name"]):
            entry["random"] = {"seed": recipe.seed, "scale": _value(recipe.scale)}
    return {
        "dfexplore_format": FORMAT,
        "strict": workload.strict,
        "inputs": [_source(tensor) for tensor in workload.inputs.values()],
        "constants": constants,
        "custom_operators": [_spec(custom.spec) for custom in customs],
        "operators": [_operator(operator, customs) for operator in workload.operators],
        "aliases": {name: tensor.name for name, tensor in workload.aliases.items()},
        "policy": document.policy,
        "writer": document.writer,
        "target": document.target,
        "cuts": list(document.cuts),
        "forces": list(document.forces),
        "schedules": [{"kernel": k, **asdict(s)} for k, s in document.schedules.items()],
        "edits": [{"kernel": key, "source": source} for key, source in document.edits.items()],
        "view": dict(document.view),
    }


def _source(tensor: Tensor) -> Json:
    return {"name": tensor.name, "shape": tensor.shape, "dtype": tensor.dtype}


def _spec(spec: Spec) -> Json:
    return asdict(spec) | {"attributes": {k: _value(v) for k, v in spec.attributes.items()}}


def _operator(operator: Operator, customs: Mapping[Any, int]) -> Json:
    # Defaults are written too, so that a file keeps its meaning if one ever changes.
    arguments = {name: _value(value) for name, value in operator.arguments.items()}
    kind = customs.get(operator.definition, operator.type)
    return {"name": operator.name, "type": kind, "arguments": arguments}


def _value(value: Any) -> Any:
    if isinstance(value, Tensor):
        return {"tensor": value.name}
    if isinstance(value, tuple):
        return [_value(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    return value


def decode(
    manifest: Any, read: Callable[[int, Tensor], np.ndarray], trust: bool
) -> tuple[Sketch, Document]:
    """A manifest's sketch and document. `read(place, tensor)` gives a constant's values."""
    version = _get(manifest, "dfexplore_format", int)
    if version != FORMAT:
        raise Error(
            f"it has format {version}, and this dfexplore reads format {FORMAT}; upgrade dfexplore"
        )
    # The options are cheap to check, and so come before the constants are read.
    options: dict[str, Any] = {
        "policy": _get(manifest, "policy", str, "auto"),
        "writer": _get(manifest, "writer", str, "tile"),
        "target": _get(manifest, "target", str, None),
        "cuts": tuple(map(_edge, _get(manifest, "cuts", list, []))),
        "forces": tuple(map(_edge, _get(manifest, "forces", list, []))),
        "schedules": {
            _names(e, "kernel"): _schedule(e) for e in _get(manifest, "schedules", list, [])
        },
        "edits": {
            _names(e, "kernel"): _get(e, "source", str) for e in _get(manifest, "edits", list, [])
        },
        "view": _get(manifest, "view", dict, {}),
    }
    customs = [
        _custom(entry, trust)
        for entry in _entries(manifest, "custom_operators", limits.MAX_CUSTOM_OPERATORS)
    ]
    operators = _entries(manifest, "operators", limits.MAX_OPERATORS)
    sketch = Sketch(_get(manifest, "strict", bool, False))
    for entry in _entries(manifest, "inputs", limits.MAX_TENSORS):
        sketch.add_source(_tensor(entry))
    _add_constants(sketch, _entries(manifest, "constants", limits.MAX_TENSORS), read)
    for entry in operators:
        _add_operator(sketch, entry, customs)
    aliases = _get(manifest, "aliases", dict, {})
    for name in aliases:
        sketch.alias(name, _get(aliases, name, str))
    trusted = trust or (not options["edits"] and all(custom.trusted for custom in customs))
    return sketch, Document(sketch.snapshot(), operators=tuple(customs), trusted=trusted, **options)


def _get(record: Any, key: str, kind: type, default: Any = _REQUIRED) -> Any:
    """A field of a JSON object, checked for its type."""
    if not isinstance(record, dict):
        raise Error(f"it has {reprlib.repr(record)} where an object with {key!r} belongs")
    value = record.get(key)
    if value is None and default is not _REQUIRED:
        return default
    if type(value) is not kind:
        raise Error(f"its field {key!r} must be {_WORDS[kind]}, not {reprlib.repr(value)}")
    return value


def _entries(manifest: Json, key: str, limit: int) -> list[Any]:
    entries: list[Any] = _get(manifest, key, list, [])
    if len(entries) > limit:
        raise Error(f"it has {len(entries):,} {key.replace('_', ' ')}, and the limit is {limit:,}")
    return entries


def _names(record: Any, key: str) -> tuple[str, ...]:
    return tuple(_get({key: item}, key, str) for item in _get(record, key, list))


def _edge(edge: Any) -> Edge:
    match edge:
        case str():
            return edge
        case [str(producer), str(consumer)]:
            return producer, consumer
    raise Error(f"a cut or a force must be a name or a pair of names, not {reprlib.repr(edge)}")


def _schedule(entry: Json) -> Schedule:
    return Schedule(**{f.name: entry[f.name] for f in fields(Schedule) if f.name in entry})


def _tensor(entry: Any) -> Tensor:
    return source_tensor(
        _get(entry, "name", str), _get(entry, "shape", list), _get(entry, "dtype", str)
    )


def _number(value: Any) -> float:
    match value:
        case {"float": "nan" | "inf" | "-inf" as word}:
            return float(word)
        case float():
            return value
        case int() if value.bit_length() <= 64:
            return float(value)
    raise Error(f"it has {reprlib.repr(value)} where a number belongs")


def _add_constants(
    sketch: Sketch, entries: list[Any], read: Callable[[int, Tensor], np.ndarray]
) -> None:
    tensors = [_tensor(entry) for entry in entries]
    size = sum(tensor.nbytes for tensor in tensors)
    if size > limits.MAX_FILE_BYTES:
        limit = format_bytes(limits.MAX_FILE_BYTES)
        raise Error(f"its constants unpack to {format_bytes(size)}, and the limit is {limit}")
    limits.require_memory(size, "reading its constants")
    for place, (entry, tensor) in enumerate(zip(entries, tensors, strict=True)):
        recipe = None
        if random := _get(entry, "random", dict, None):
            recipe = Recipe(abs(_get(random, "seed", int)), _number(random.get("scale")))
        tensor.data = read(place, tensor)
        sketch.add_source(tensor, recipe)


def _custom(entry: Any, trust: bool) -> Custom:
    spec = Spec(
        _get(entry, "name", str),
        _names(entry, "operands"),
        {name: _number(value) for name, value in _get(entry, "attributes", dict, {}).items()},
        _get(entry, "formula", str, None),
        _get(entry, "opencl", str, None),
        _get(entry, "doc", str, ""),
    )
    # The running program's twin brings the user's trust, and a reference in full Python.
    twin = REGISTRY.get(spec.name)
    if isinstance(twin, Custom) and twin.spec == spec and twin.trusted and not twin.from_file:
        return twin
    custom = Custom(spec)
    custom.trusted, custom.from_file = trust or spec.opencl is None, True
    return custom


def _add_operator(sketch: Sketch, entry: Any, customs: list[Custom]) -> None:
    name, kind = _get(entry, "name", str), entry.get("type")
    try:
        given = _get(entry, "arguments", dict)
        arguments = {key: _argument(value, sketch) for key, value in given.items()}
        if kind == "output":
            sketch.output(name, arguments.get("x"))  # type: ignore[arg-type]
            return
        definition = _definition(kind, customs)
        names = [parameter.name for parameter in definition.parameters]
        if stray := [key for key in arguments if key not in names]:
            raise unknown(f"{definition.name} parameter", stray[0], names)
        definition.create(**arguments, name=name)
    except Error as error:
        raise Error(f"operator {reprlib.repr(name)}: {error}") from None


def _definition(kind: Any, customs: list[Custom]) -> Definition:
    if type(kind) is int and 0 <= kind < len(customs):
        return customs[kind]
    built_in = REGISTRY.get(kind) if isinstance(kind, str) else None
    if built_in is None or isinstance(built_in, Custom):
        raise Error(f"its type {reprlib.repr(kind)} is unknown; a newer dfexplore may have it")
    return built_in


def _argument(value: Any, sketch: Sketch, depth: int = 0) -> Any:
    match value:
        case {"tensor": str(name)}:
            try:
                return sketch.tensor(name)
            except Error:
                problem = "is missing, or comes later, as in a cycle"
                raise Error(f"it reads {reprlib.repr(name)}, which {problem}") from None
        case list() if depth < 4:
            return tuple(_argument(item, sketch, depth + 1) for item in value)
        case dict() | list():
            return _number(value)
    return value
