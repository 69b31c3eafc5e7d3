"""What each ONNX operator becomes. Converters register themselves."""

from dfexplore.importers.converters import (
    constants,
    matrix,
    pointwise,
    reductions,
    resize,
    spatial,
    views,
)
from dfexplore.importers.converters.registry import CONVERTERS

_MODULES = (constants, matrix, pointwise, reductions, resize, spatial, views)

__all__ = ["CONVERTERS"]
