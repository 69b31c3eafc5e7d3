"""Reads an ONNX model and its weights, or says what is wrong with the file."""

from __future__ import annotations

import math
import mmap
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from dfexplore import limits
from dfexplore.errors import Error

_LFS = b"version https://git-lfs"
_OTHER_FORMATS = {
    _LFS: "a Git LFS pointer, not the file itself; run `git lfs pull`",
    b"PK\x03\x04": "a zip archive, not an ONNX model; open a .dfx file with dfx.load, "
    "and a PyTorch module with dfx.from_torch",
    b"\x80": "a pickle, not an ONNX model; open a PyTorch module with dfx.from_torch",
    b"\x1f\x8b": "compressed with gzip; unpack it first",
    b"\x89HDF": "an HDF5 (Keras) file, not an ONNX model; convert it with tf2onnx",
    b"GGUF": "a GGUF file, not an ONNX model",
    b"<!": "a web page, not an ONNX model; download the raw file",
    b"<html": "a web page, not an ONNX model; download the raw file",
}


@dataclass(frozen=True)
class ModelFile:
    """A model, and the place where its external data lies."""

    model: onnx.ModelProto
    path: Path | None

    @property
    def label(self) -> str:
        return "The model" if self.path is None else str(self.path)

    def array(self, tensor: onnx.TensorProto) -> np.ndarray:
        """A stored tensor's values."""
        try:
            if min(tensor.dims, default=0) < 0:
                raise ValueError(f"its shape is {list(tensor.dims)}")
            if tensor.data_location == onnx.TensorProto.EXTERNAL:
                return self._external(tensor)
            return onnx.numpy_helper.to_array(tensor)
        except (ValueError, TypeError, KeyError, OverflowError, OSError) as error:
            raise Error(f"{self.label} has a damaged tensor {tensor.name!r}: {error}.") from None

    def _external(self, tensor: onnx.TensorProto) -> np.ndarray:
        fields = {entry.key: entry.value for entry in tensor.external_data}
        location, offset = fields.get("location", ""), int(fields.get("offset", 0))
        keeps = f"{self.label} keeps tensor {tensor.name!r} in the external data file {location!r}"
        if self.path is None:
            raise Error(f"{keeps}; pass the model's path, so that the file can be found.")
        file = Path(os.path.realpath(self.path.parent / location))
        # Hugging Face's cache links a model and its data to files in one other folder.
        folders = (self.path.parent.resolve(), self.path.resolve().parent)
        if not any(map(file.is_relative_to, folders)):
            raise Error(f"{keeps}, which lies outside the model's folder and so is not read.")
        if not file.is_file():
            raise Error(f"{keeps}, which is missing; put it next to the model.")
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)
        needed, size = math.prod(tensor.dims) * dtype.itemsize, file.stat().st_size
        if int(fields.get("length", needed)) != needed:
            raise ValueError(f"its shape needs {needed:,} bytes, but {fields['length']} are stored")
        with file.open("rb") as data:
            if data.read(len(_LFS)) == _LFS:
                raise Error(f"{keeps}, which is {_OTHER_FORMATS[_LFS]}.")
            if offset + needed > size:
                raise Error(f"{keeps}, which is truncated: {size:,} of {offset + needed:,} bytes.")
            limits.require_memory(needed, f"Tensor {tensor.name!r} of {self.label}")
            data.seek(offset)
            return np.frombuffer(data.read(needed), dtype).reshape(tensor.dims)


def read(source: Any) -> ModelFile:
    """The model in a file, in bytes, in an open binary file or in a `ModelProto`."""
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        file = ModelFile(_parse_file(path), path)
    elif isinstance(source, onnx.ModelProto):
        file = ModelFile(source, None)
    else:
        data = source.read() if hasattr(source, "read") else source
        if not isinstance(data, bytes | bytearray | memoryview):
            given = type(data).__name__
            raise Error(f"from_onnx takes a path, bytes or an onnx.ModelProto, not {given}.")
        file = ModelFile(_parse("The model", memoryview(data)), None)
    if not file.model.graph.output:
        raise Error(f"{file.label} holds no ONNX graph with outputs; it may be truncated.")
    _check_opset(file)
    return file


def opset_of(imports: Any) -> int:
    """The version of ONNX's own operators among a model's or a function's imports, or 0."""
    return max((entry.version for entry in imports if entry.domain in ("", "ai.onnx")), default=0)


def _check_opset(file: ModelFile) -> None:
    opset, newest = opset_of(file.model.opset_import), onnx.defs.onnx_opset_version()
    if not file.model.opset_import:
        raise Error(f"{file.label} names no opset; it may be truncated.")
    versions = (("opset", opset, newest), ("IR version", file.model.ir_version, onnx.IR_VERSION))
    for what, used, known in versions:
        if used > known:
            raise Error(
                f"{file.label} uses {what} {used}, newer than the {known} that onnx "
                f"{onnx.__version__} knows; upgrade onnx, or export for an older opset."
            )


def _parse_file(path: Path) -> onnx.ModelProto:
    if path.is_dir():
        example = min(path.glob("*.onnx"), default=path / "model.onnx")
        raise Error(f"{path} is a folder; name the model's file, such as {example}.")
    try:
        with path.open("rb") as file:
            if not (size := os.fstat(file.fileno()).st_size):
                raise Error(f"{path} is empty.")
            limits.require_memory(2 * size, f"Importing {path}")  # parsed, and as arrays
            # Mapping the file saves a copy of the weights.
            mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            with mapped, memoryview(mapped) as data:
                return _parse(str(path), data)
    except (OSError, ValueError) as error:
        raise Error(f"Cannot read {path}: {getattr(error, 'strerror', error)}.") from None


def _parse(label: str, data: memoryview) -> onnx.ModelProto:
    if not len(data):
        raise Error(f"{label} is empty.")
    model = onnx.ModelProto()
    try:
        model.ParseFromString(data)
        if model.HasField("graph"):
            return model
    except DecodeError:
        pass
    start = bytes(data[:64]).lstrip(b"\xef\xbb\xbf \r\n")
    for signature, what in _OTHER_FORMATS.items():
        if start.startswith(signature):
            raise Error(f"{label} is {what}.")
    if start.startswith(b"\x08"):  # every ONNX writer starts with the IR version
        raise Error(f"{label} ({len(data):,} bytes) is truncated or damaged; copy it again.")
    raise Error(f"{label} is not an ONNX model: it starts with {start[:16]!r}.")
