"""Imports a PyTorch module through PyTorch's own ONNX exporter."""

from __future__ import annotations

import inspect
import io
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from dfexplore.errors import Error
from dfexplore.importers.onnx_model import from_onnx
from dfexplore.sketch.sketch import Sketch

OPSET = 17
"""The first opset with LayerNormalization."""


def from_torch(
    module: Any, example_inputs: Any, *, output_names: Sequence[str] | None = None
) -> Sketch:
    """A sketch of a `torch.nn.Module` in evaluation mode, for inputs shaped like the examples.

    The examples are one tensor, a tuple of them, or a dict by argument name; NumPy arrays do too.
    Inputs are named after `forward`'s arguments. Outputs are named after the keys of a dict
    that it returns; else "output", or "output_0", "output_1" and so on.

    >>> sketch = dfx.from_torch(torch.nn.Linear(8, 4), torch.randn(2, 8))
    """
    return from_onnx(export(module, example_inputs, output_names))


def export(module: Any, example_inputs: Any, output_names: Sequence[str] | None = None) -> bytes:
    """The module as an ONNX model."""
    try:
        import torch
    except ImportError:
        raise Error('from_torch needs PyTorch: `pip install ".[torch]"` in the clone.') from None
    if not isinstance(module, torch.nn.Module):
        raise Error(f"from_torch takes a torch.nn.Module, not {type(module).__name__}.")
    modes = {part: part.training for part in module.modules()}
    buffer = io.BytesIO()
    try:
        args, kwargs, input_names = _arguments(module, example_inputs)
        module.eval()
        # The tracer warns of every `if` on a shape, and here all shapes are fixed.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            with torch.no_grad():
                names = output_names or _names("output", module(*args, **kwargs), top=True)
            torch.onnx.export(
                module,
                args,
                buffer,  # type: ignore[arg-type]
                kwargs=kwargs,
                input_names=input_names,
                output_names=list(names),
                opset_version=OPSET,
                dynamo=False,
            )
    except Exception as error:  # the user's `forward` may raise anything
        problem = str(error).strip().partition("\n")[0]
        raise Error(f"PyTorch cannot export {type(module).__name__}: {problem}") from error
    finally:
        for part, training in modes.items():
            part.training = training
    return buffer.getvalue()


def _arguments(module: Any, examples: Any) -> tuple[tuple[Any, ...], dict[str, Any], list[str]]:
    """The examples as arguments of `forward`, and the names of the tensors among them."""
    if isinstance(examples, Mapping):
        args, kwargs = (), {name: _as_torch(value) for name, value in examples.items()}
    else:
        given = examples if isinstance(examples, tuple | list) else [examples]
        args, kwargs = tuple(map(_as_torch, given)), {}
    bound = inspect.signature(module.forward).bind(*args, **kwargs).arguments
    return args, kwargs, [name for key, value in bound.items() for name in _names(key, value)]


def _as_torch(value: Any) -> Any:
    import numpy as np
    import torch

    if not isinstance(value, np.ndarray):
        return value
    return torch.from_numpy(np.array(value, "float32" if value.dtype == "float64" else None))


def _names(stem: str, value: Any, top: bool = False) -> list[str]:
    """One name for each tensor in nested tuples, lists and dicts."""
    import torch

    if isinstance(value, Mapping):
        parts = [(str(key) if top else f"{stem}_{key}", item) for key, item in value.items()]
    elif isinstance(value, tuple | list):
        parts = [(f"{stem}_{index}", item) for index, item in enumerate(value)]
    else:
        return [stem] if isinstance(value, torch.Tensor) else []
    return [name for part in parts for name in _names(*part)]
