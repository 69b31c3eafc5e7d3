"""Settles the shapes of a model's inputs from what it declares and what the caller gives."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import onnx

from dfexplore import dtypes
from dfexplore.errors import Error, unknown
from dfexplore.formula.tensor import Shape
from dfexplore.sketch.arrays import as_array, converted


class Declared(NamedTuple):
    """An input as the model declares it. A dimension is a size, a symbol or None."""

    name: str
    dtype: str
    dims: tuple[int | str | None, ...] | None

    @property
    def shown(self) -> str:
        return f"({', '.join('?' if dim is None else str(dim) for dim in self.dims or ())})"


def dtype_of(element_type: int) -> np.dtype:
    """The NumPy type for an ONNX element type."""
    if element_type not in onnx.helper.get_all_tensor_dtypes():
        raise Error(f"{element_type} is not an ONNX element type")
    return onnx.helper.tensor_dtype_to_np_dtype(element_type)


def declared(info: onnx.ValueInfoProto) -> Declared:
    tensor = info.type.tensor_type
    is_tensor = tensor.elem_type in onnx.helper.get_all_tensor_dtypes()
    dtype = dtype_of(tensor.elem_type).name if is_tensor else "not a tensor"
    dims = tuple(
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None
        for dim in tensor.shape.dim
    )
    return Declared(info.name, dtype, dims if tensor.HasField("shape") else None)


def bound_arrays(inputs: Sequence[Declared], constants: Any) -> dict[str, np.ndarray]:
    """Copies of the arrays that the caller binds to inputs."""
    if not isinstance(constants, Mapping):
        raise Error("constants= takes a dict from input name to array.")
    by_name, arrays = {given.name: given for given in inputs}, {}
    for name, value in constants.items():
        if name not in by_name:
            raise unknown("input", name, by_name)
        label, dtype = f"constants[{name!r}]", by_name[name].dtype
        array = as_array(label, value)
        arrays[name] = np.array(converted(label, array, dtype) if dtype in dtypes.ALL else array)
    return arrays


def settled_shapes(
    inputs: Sequence[Declared], shapes: Any, bound: Mapping[str, np.ndarray], call: str
) -> dict[str, Shape]:
    """Every input's shape. A symbol that one input settles holds for the others too."""
    if not isinstance(shapes, Mapping):
        raise Error(f"shapes= takes a dict by input name, as in {_example(inputs, call)}.")
    by_name = {given.name: given for given in inputs}
    symbols = [dim for given in inputs for dim in given.dims or () if isinstance(dim, str)]
    sizes: dict[Any, int] = {}
    settled = {}
    for name, value in {**shapes, **{name: a.shape for name, a in bound.items()}}.items():
        if name in by_name:
            settled[name] = shape = _checked(by_name[name], value)
            for dim, size in zip(by_name[name].dims or (), shape, strict=False):
                if isinstance(dim, str):
                    sizes.setdefault(dim, size)
        elif name not in symbols:
            raise unknown("input or dimension", name, dict.fromkeys([*by_name, *symbols]))
        elif not _is_size(value):
            raise Error(f"shapes[{name!r}] must be a whole number from 0 up, not {value!r}.")
        else:
            sizes[name] = int(value)
    lacking = []
    for given in (given for given in inputs if given.name not in settled):
        dims: Any = given.dims and tuple(sizes.get(dim, dim) for dim in given.dims)
        if dims is None or not all(map(_is_size, dims)):
            lacking.append(given._replace(dims=dims))
        settled[given.name] = dims
    if lacking:
        listed = "; ".join(
            f"{given.name!r} {'has no shape' if given.dims is None else f'is {given.shown}'}"
            for given in lacking
        )
        raise Error(
            f"The model leaves sizes open: input {listed}. "
            f"Give them, as in {_example(lacking, call, shapes)}."
        )
    return settled


def _is_size(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= 0


def _checked(given: Declared, value: Any) -> Shape:
    sizes = tuple(value) if np.iterable(value) else (value,)
    if isinstance(value, str | bytes) or not all(map(_is_size, sizes)):
        raise Error(f"shapes[{given.name!r}] must be whole numbers from 0 up, not {value!r}.")
    shape = tuple(map(int, sizes))
    dims = shape if given.dims is None else given.dims
    fixed = zip(dims, shape, strict=False)
    if len(dims) != len(shape) or any(isinstance(dim, int) and dim != n for dim, n in fixed):
        raise Error(
            f"Input {given.name!r} is {given.shown} in the model, so it cannot be {shape}; "
            "export the model again for other sizes."
        )
    return shape


def _example(inputs: Sequence[Declared], call: str, given: Mapping[str, Any] | None = None) -> str:
    """A call that would work: batch 1, and 128 along any other open axis."""
    shapes = dict(given or {})
    for name, _, dims in inputs:
        open_dims = enumerate((None,) if dims is None else dims)
        shapes[name] = tuple(d if isinstance(d, int) else 128 if a else 1 for a, d in open_dims)
    return f"dfx.from_onnx({call}, shapes={shapes})"
