"""Converts an ONNX model node by node, and reports at once all that it cannot convert."""

from __future__ import annotations

import os
from collections import ChainMap
from collections.abc import Mapping, MutableMapping, Sequence
from dataclasses import replace
from typing import IO, Any

import numpy as np
import onnx

from dfexplore import dtypes, limits
from dfexplore.display import plural
from dfexplore.errors import Error
from dfexplore.importers import onnx_file, onnx_inputs, onnx_nodes
from dfexplore.importers.builder import Builder
from dfexplore.importers.converters import CONVERTERS
from dfexplore.importers.folding import FOLDED_ONLY, Folder, LimitError
from dfexplore.importers.onnx_nodes import Node
from dfexplore.importers.value import Value
from dfexplore.ops.checks import require
from dfexplore.sketch.sketch import Sketch

Scope = MutableMapping[str, Value | None]
"""Values by the model's names. None stands for the result of a node that was refused."""

EXPANDED = {
    "Attention", "Celu", "GroupNormalization", "MeanVarianceNormalization", "Mish", "ReduceL1",
    "ReduceL2", "ReduceLogSum", "ReduceSumSquare", "RotaryEmbedding", "Selu", "Shrink", "Softsign",
    "Swish", "ThresholdedRelu",
}  # fmt: skip
"""Operators that are imported as the bodies that the ONNX standard gives them."""

SUPPORTED = {*CONVERTERS, *EXPANDED} - {onnx_nodes.FOLD_NORM}
"""The operators that run on the device, or vanish at import."""

_OLDEST_OPSET = 7  # older ones broadcast by other rules
_MAX_NESTING = 40
_NODES_SHOWN = 12

# What NumPy and a converter raise on operands or attributes that break ONNX's own rules.
_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RuntimeError)


def from_onnx(
    model: str | os.PathLike[str] | bytes | IO[bytes] | onnx.ModelProto,
    shapes: Mapping[str, Sequence[int] | int] | None = None,
    *,
    constants: Mapping[str, Any] | None = None,
) -> Sketch:
    """A sketch of an ONNX model, with the model's names and layouts at its inputs and outputs.

    `shapes` settles symbolic sizes, by input or by dimension: `{"input_ids": (1, 128)}` or
    `{"batch": 1}`. `constants` binds inputs to arrays, as an input that decides a shape must be.

    >>> sketch = dfx.from_onnx("resnet50.onnx")
    >>> sketch.fuse().compile().run({"pixel_values": image})
    """
    try:
        file = onnx_file.read(model)
        return _Import(file).run(
            {} if shapes is None else shapes, {} if constants is None else constants
        )
    except MemoryError as error:
        raise Error(f"There is not enough memory to import the model. {error}".strip()) from None


class _Import:
    """The state of one import."""

    def __init__(self, file: onnx_file.ModelFile) -> None:
        self.file, self.graph = file, file.model.graph
        self.functions = {
            onnx_nodes.qualified(f.domain, f.name, f.overload): f for f in file.model.functions
        }
        self.problems: dict[tuple[str, str], list[str]] = {}
        """The nodes that were refused, by type and reason."""
        self.named: dict[str, Value] = {}
        self.node_count = self.depth = 0
        self.weights = self._initializers(self.graph)
        weight_bytes = sum(weight.known("value").nbytes for weight in self.weights.values())
        boundary = [info.name for info in self.graph.input if info.name not in self.weights]
        boundary += [info.name for info in self.graph.output]
        self.builder = Builder(Folder(weight_bytes), boundary)

    def run(self, shapes: Any, constants: Any) -> Sketch:
        sketch, scope = self.builder.sketch, self._inputs(shapes, constants)
        results = list(dict.fromkeys(info.name for info in self.graph.output))
        opset = onnx_file.opset_of(self.file.model.opset_import)
        try:
            values = self._graph(onnx_nodes.parse(self.graph.node), scope, results, opset)
            for name, value in zip(results, values, strict=True):
                if value is not None and value.dtype not in dtypes.ALL:
                    self._refuse("Output", f"dtype {value.dtype} is not supported", name)
                elif value is not None:
                    sketch.output(name, self.builder.tensor(value))
        except Error as error:
            raise Error(f"{self.file.label} cannot be imported: {_clause(error)}.") from None
        if self.problems:
            raise Error(self._report())
        sketch.prune()
        self._add_aliases()
        return sketch

    def _initializers(self, graph: onnx.GraphProto) -> dict[str, Value]:
        if graph.sparse_initializer:
            raise Error(f"{self.file.label} has sparse weights, which are not supported.")
        return {t.name: Value.constant(t.name, self.file.array(t)) for t in graph.initializer}

    def _inputs(self, shapes: Any, constants: Any) -> Scope:
        inputs = [onnx_inputs.declared(info) for info in self.graph.input]
        bound = onnx_inputs.bound_arrays(inputs, constants)
        # An input that has an initializer is a weight, as old exporters wrote them.
        inputs = [
            given for given in inputs if given.name in bound or given.name not in self.weights
        ]
        usable = [given for given in inputs if given.name in bound or given.dtype in dtypes.ALL]
        call = "model" if self.file.path is None else repr(str(self.file.path))
        settled = onnx_inputs.settled_shapes(usable, shapes, bound, call)
        scope: Scope = dict(self.weights)
        for name, dtype, _ in inputs:
            if name in bound:
                scope[name] = Value.constant(name, bound[name])
            elif dtype in dtypes.ALL:
                scope[name] = Value.of(self.builder.sketch.input(name, settled[name], dtype))
            else:
                scope[name] = None
                self._refuse("Input", f"its type ({dtype}) is not supported", name)
        return scope

    def _graph(
        self, nodes: Sequence[Node], scope: Scope, results: Sequence[str], opset: int
    ) -> list[Value | None]:
        """Converts the model's graph, a branch or a function's body."""
        self.node_count += len(nodes) + 1
        if self.node_count > limits.MAX_OPERATORS or self.depth > _MAX_NESTING:
            raise LimitError(
                f"it has at least {self.node_count:,} nodes, nested {self.depth} deep; "
                f"the limits are {limits.MAX_OPERATORS:,} and {_MAX_NESTING}"
            )
        nodes = onnx_nodes.in_order(nodes, scope, results)
        if any(node.type == "BatchNormalization" for node in nodes):
            varying = [name for name, x in scope.items() if x is None or x.array is None]
            nodes = onnx_nodes.fold_batch_norms(nodes, varying, results)
        read = {*results, *(name for node in nodes for name in node.reads)}
        self.depth += 1
        try:
            for node in nodes:
                values = self._node(node, scope, opset)
                for index, name in enumerate(node.outputs):
                    scope[name] = value = values[index] if index < len(values) else None
                    if index >= len(values) and name in read:
                        self._refuse(node.type, f"output {index + 1} is not supported", node.name)
                    if value is not None and value.tensor is not None and name:
                        self.named.setdefault(node.name, value)
                        self.named.setdefault(name, value)
        finally:
            self.depth -= 1
        return [scope[name] for name in results]

    def _node(self, node: Node, scope: Scope, opset: int) -> Sequence[Value | None]:
        inputs = [scope[name] if name else None for name in node.inputs]
        complete = all(scope[name] is not None for name in node.inputs if name)
        self.builder.node, self.builder.opset = node, opset
        try:
            values = self._convert(node, inputs, complete, scope, opset)
        except LimitError as error:
            where = f"at node {node.name!r}, " if self.depth == 1 else ""
            raise LimitError(f"{where}{error}") from None
        except Error as error:
            self._refuse(node.type, _clause(error), node.name)
        except _MALFORMED as error:
            self._refuse(node.type, f"the node is malformed ({_clause(error)})", node.name)
        else:
            return [None] * len(node.outputs) if values is None else values
        return self._stand_ins(node, inputs, opset)

    def _convert(
        self, node: Node, inputs: list[Value | None], complete: bool, scope: Scope, opset: int
    ) -> Sequence[Value | None] | None:
        """A node's results; None if it cannot be judged further without an earlier one's."""
        if node.type in self.functions:
            return self._call(node, self.functions[node.type], inputs, {}, opset)
        if opset < _OLDEST_OPSET and node.type in SUPPORTED:
            _require_unchanged(node.type, opset)
        if node.type in CONVERTERS:
            converter = CONVERTERS[node.type]
            attributes = {name: self._attribute(a) for name, a in node.attributes.items()}
            converter.check(len(inputs), attributes)
            return converter.convert(self.builder, inputs, attributes) if complete else None
        if node.type in EXPANDED:
            return self._expand(node, inputs, opset) if complete else None
        if node.type == "If":
            return self._branch(node, inputs[0], scope, opset) if inputs[0] else None
        require(node.type in FOLDED_ONLY, "this operator is not supported")
        varies = any(x is not None and x.array is None for x in inputs)
        require(not varies, "this operator is supported only on constants")
        if not complete:
            return None
        return list(map(self.builder.constant, self.builder.folder.reference(node, inputs, opset)))

    def _attribute(self, attribute: onnx.AttributeProto) -> Any:
        value = onnx.helper.get_attribute_value(attribute)
        if isinstance(value, onnx.TensorProto):
            return self.file.array(value)
        return value.decode() if isinstance(value, bytes) else value

    def _branch(self, node: Node, condition: Value, scope: Scope, opset: int) -> list[Value | None]:
        graph = node.attributes["then_branch" if condition.known("condition") else "else_branch"].g
        inner: Scope = ChainMap(dict(self._initializers(graph)), scope)
        results = [info.name for info in graph.output]
        return self._graph(onnx_nodes.parse(graph.node), inner, results, opset)

    def _expand(self, node: Node, inputs: Sequence[Value | None], opset: int) -> list[Value | None]:
        require(onnx.defs.has(node.type, opset), f"opset {opset} has no such operator")
        schema: Any = onnx.defs.get_schema(node.type, opset)
        unknown = ", ".join(sorted(node.attributes.keys() - schema.attributes.keys()))
        require(not unknown, f"attribute {unknown} is not supported")
        defaults = {
            n: a.default_value for n, a in schema.attributes.items() if a.default_value.name
        }
        # A body serves from its own opset on, and names the opset that it is written in.
        if versions := schema.context_dependent_function_opset_versions:
            whole = replace(node, attributes={**defaults, **node.attributes}).proto
            types = [(_type_of(x) if x else onnx.TypeProto()).SerializeToString() for x in inputs]
            body = schema.get_context_dependent_function_with_opset_version(
                max(opset, min(versions)), whole.SerializeToString(), types
            )
        else:
            require(schema.function_opset_versions, f"it is not supported in opset {opset}")
            body = schema.get_function_with_opset_version(
                max(opset, min(schema.function_opset_versions))
            )
        require(body, "these operands are not supported")
        return self._call(node, onnx.FunctionProto.FromString(body), inputs, defaults, opset)

    def _call(
        self,
        node: Node,
        function: onnx.FunctionProto,
        inputs: Sequence[Value | None],
        defaults: Mapping[str, onnx.AttributeProto],
        opset: int,
    ) -> list[Value | None]:
        arguments = {**defaults, **{a.name: a for a in function.attribute_proto}, **node.attributes}
        scope: Scope = {
            formal: value
            for formal, name, value in zip(function.input, node.inputs, inputs, strict=False)
            if name
        }
        omitted = set(function.input).difference(scope)
        body = [
            replace(inner, inputs=tuple("" if name in omitted else name for name in inner.inputs))
            for inner in onnx_nodes.parse(function.node, f"{node.name}/", arguments)
        ]
        opset = onnx_file.opset_of(function.opset_import) or opset
        wanted = [
            formal for formal, name in zip(function.output, node.outputs, strict=False) if name
        ]
        results = iter(self._graph(body, scope, wanted, opset))
        return [next(results) if name else None for name in node.outputs[: len(function.output)]]

    def _stand_ins(
        self, node: Node, inputs: Sequence[Value | None], opset: int
    ) -> list[Value | None]:
        """Tensors shaped like a refused node's results, so that later nodes are judged too."""
        given = {name: x for name, x in zip(node.inputs, inputs, strict=True) if x is not None}
        try:
            types = onnx.shape_inference.infer_node_outputs(
                onnx.defs.get_schema(node.type, opset),
                node.proto,
                {name: _type_of(x) for name, x in given.items()},
                {
                    name: onnx.numpy_helper.from_array(x.array)
                    for name, x in given.items()
                    if x.array is not None and x.size <= 2 * limits.MAX_RANK
                },
            )
            results = (onnx.ValueInfoProto(name=name, type=types[name]) for name in node.outputs)
            return [
                Value.of(self.builder.sketch.input(self.builder.free_name(name), dims, dtype))  # type: ignore[arg-type]
                for name, dtype, dims in map(onnx_inputs.declared, results)
            ]
        except Exception:  # ONNX cannot tell the shapes either, and has many ways to say so
            return [None] * len(node.outputs)

    def _add_aliases(self) -> None:
        """Lets `plan.why` and `cut=` take the names of edges, and of nodes that left no trace."""
        sketch = self.builder.sketch
        kept = sketch.tensors
        for name, value in self.named.items():
            if name not in kept and name not in sketch.outputs:
                source = value.tensor and self.builder.reshaped_from.get(value.tensor)
                for tensor in (self.builder.existing(value), value.tensor, source):
                    if tensor is not None and tensor.name in kept:
                        sketch.alias(name, tensor)
                        break

    def _refuse(self, kind: str, reason: str, name: str) -> None:
        kind = "BatchNormalization" if kind == onnx_nodes.FOLD_NORM else kind
        self.problems.setdefault((kind, reason), []).append(name)

    def _report(self) -> str:
        lines = [f"{self.file.label} cannot be imported; {plural(len(self.problems), 'problem')}:"]
        for (kind, reason), names in self.problems.items():
            shown = ", ".join(map(repr, names[:_NODES_SHOWN]))
            more = f" and {len(names) - _NODES_SHOWN:,} more" if len(names) > _NODES_SHOWN else ""
            lines.append(f"- {kind} at {shown}{more}: {reason}.")
        lines.append("docs/onnx.md lists what is supported, and how to cut a part out of a model.")
        return "\n".join(lines)


def _require_unchanged(kind: str, opset: int) -> None:
    """Allows an older opset only for an operator that meant the same then."""
    known = onnx.defs.has(kind, opset)
    require(
        known and onnx.defs.get_schema(kind, _OLDEST_OPSET).since_version <= opset,
        f"opset {opset} is too old for it; upgrade the model with onnx.version_converter",
    )


def _type_of(x: Value) -> onnx.TypeProto:
    element = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(x.dtype))
    return onnx.helper.make_tensor_type_proto(element, x.shape)


def _clause(error: Exception) -> str:
    return str(error).strip().rstrip(".")
