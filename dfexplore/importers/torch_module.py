"""Imports a PyTorch module through PyTorch's own ONNX exporter."""

from __future__ import annotations

import inspect
import io
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from dfexplore.errors import Error
from dfexplore.importers.onnx_model import from_onnx
from dfexplore.sketch.sketch import Sketch

_TRACER_OPSET = 17  # the first with LayerNormalization


def from_torch(
    module: Any,
    example_inputs: Any,
    *,
    output_names: Sequence[str] | None = None,
    dynamo: bool = False,
) -> Sketch:
    """A sketch of a `torch.nn.Module` in evaluation mode, for inputs shaped like the examples.

    The examples are one tensor, a tuple of arguments, or a dict of them by name; NumPy arrays
    do too. Inputs are named after `forward`'s arguments. Outputs are named after the keys of a
    dict that it returns; else "output", or "output_0", "output_1" and so on. `dynamo=True` takes
    PyTorch's newer exporter, which is slower but knows more operators.

    >>> sketch = dfx.from_torch(torch.nn.Linear(8, 4), torch.randn(2, 8))
    """
    return from_onnx(export(module, example_inputs, output_names, dynamo))


def export(
    module: Any, examples: Any, output_names: Sequence[str] | None = None, dynamo: bool = False
) -> bytes:
    """The module as an ONNX model."""
    try:
        import torch
    except ImportError:
        raise Error('from_torch needs PyTorch: `pip install ".[torch]"` in the clone.') from None
    if not isinstance(module, torch.nn.Module) or isinstance(module, torch.jit.ScriptModule):
        raise Error(f"from_torch takes a plain torch.nn.Module, not {type(module).__name__}.")
    modes = {part: part.training for part in module.modules()}
    fast_path = torch.backends.mha.get_fastpath_enabled()
    try:
        torch.backends.mha.set_fastpath_enabled(False)  # a fused layer that has no ONNX form
        # The tracer warns of every `if` on a shape, and here all shapes are fixed.
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            return _export(module.eval(), examples, output_names, dynamo)
    except Exception as error:  # the user's `forward` may raise anything
        problem = str(error).strip().partition("\n")[0].rstrip(".")
        hint = " Try dynamo=True." if isinstance(error, torch.onnx.OnnxExporterError) else ""
        message = f"PyTorch cannot export {type(module).__name__}: {problem}."
        raise Error(message if dynamo else message + hint) from error
    finally:
        torch.backends.mha.set_fastpath_enabled(fast_path)
        for part, training in modes.items():
            part.training = training


def _export(module: Any, examples: Any, output_names: Sequence[str] | None, dynamo: bool) -> bytes:
    import torch

    signature = inspect.signature(module.forward)
    if isinstance(examples, Mapping):
        call = signature.bind(**examples)
    else:
        call = signature.bind(*(examples if isinstance(examples, tuple | list) else [examples]))
    arguments = dict(call.arguments)
    inputs: dict[str, Any] = {}
    _map_tensors(arguments, "", inputs.setdefault)

    def outputs(tensors: Sequence[Any]) -> dict[str, Any]:
        given = dict(zip(inputs, tensors, strict=True))
        bound = inspect.BoundArguments(signature, _map_tensors(arguments, "", given.get))
        result = module(*bound.args, **bound.kwargs)
        found: dict[str, Any] = {}
        _map_tensors(result, "" if isinstance(result, Mapping) else "output", found.setdefault)
        return found

    class Flat(torch.nn.Module):
        """Takes and gives only tensors, which is all that the exporters handle well."""

        def forward(self, *tensors: Any) -> tuple[Any, ...]:
            return tuple(outputs(tensors).values())

    flat, tensors = Flat().eval(), tuple(inputs.values())
    # Holding the module's parts, and not the module, keeps the names of weights and layers.
    for parts in ("_parameters", "_buffers", "_modules"):
        vars(flat)[parts] = vars(module)[parts]
    names: dict[str, Any] = {"input_names": list(inputs)}
    names["output_names"] = list(output_names or outputs(tensors))
    if dynamo:
        program: Any = torch.onnx.export(flat, tensors, dynamo=True, verbose=False, **names)
        return program.model_proto.SerializeToString()
    file: Any = io.BytesIO()
    torch.onnx.export(flat, tensors, file, dynamo=False, opset_version=_TRACER_OPSET, **names)
    return file.getvalue()


def _map_tensors(value: Any, name: str, change: Callable[[str, Any], Any]) -> Any:
    """Nested tuples, lists and dicts, with `change(name, tensor)` in each tensor's place."""
    import torch

    def part(key: object, item: Any) -> Any:
        return _map_tensors(item, f"{name}_{key}" if name else str(key), change)

    if isinstance(value, Mapping):
        return {key: part(key, item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        items = [part(index, item) for index, item in enumerate(value)]
        return items if isinstance(value, list) else getattr(value, "_make", tuple)(items)
    if isinstance(value, np.ndarray):
        value = torch.from_numpy(np.array(value, "float32" if value.dtype == "float64" else None))
    return change(name, value) if isinstance(value, torch.Tensor) else value
