"""The operators. Call one to add it to its operands' sketch; each also takes `name=`.

`ops.add.is_supported(a, b)` and `ops.add.validate(a, b)` ask first, and change nothing.
Definitions register themselves, so a new one appears here with no further step.
"""

from dfexplore.ops import convolution, elementwise, linalg, pooling, reductions, resampling, views
from dfexplore.sketch.operator import REGISTRY, Definition

_MODULES = (elementwise, linalg, convolution, pooling, resampling, reductions, views)
_NUMPY_NAMES = {
    "subtract": "sub", "multiply": "mul", "divide": "div", "power": "pow", "negative": "neg",
    "clip": "clamp", "concatenate": "concat", "take": "gather", "broadcast_to": "expand",
    "expand_dims": "unsqueeze",
}  # fmt: skip


def __getattr__(name: str) -> Definition:
    try:
        return REGISTRY[_NUMPY_NAMES.get(name, name)]
    except KeyError:
        raise AttributeError(f"dfexplore.ops has no operator {name!r}") from None


def __dir__() -> list[str]:
    return sorted([*REGISTRY, *_NUMPY_NAMES])
