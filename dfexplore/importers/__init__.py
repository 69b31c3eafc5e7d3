"""Turns models from other frameworks into sketches."""

from dfexplore.importers.onnx_model import from_onnx
from dfexplore.importers.torch_module import from_torch

__all__ = ["from_onnx", "from_torch"]
