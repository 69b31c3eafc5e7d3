"""The .dfx container: a ZIP archive of a JSON manifest and the constants' raw bytes."""

from __future__ import annotations

import io
import json
import math
import os
import zipfile
import zlib
from functools import partial
from os import PathLike
from pathlib import Path
from typing import IO, Any

import numpy as np

from dfexplore import limits, ops
from dfexplore.display import format_bytes
from dfexplore.errors import Error
from dfexplore.formula.tensor import Tensor
from dfexplore.sketch.operator import REGISTRY
from dfexplore.sketch.sketch import Sketch
from dfexplore.storage import manifest
from dfexplore.storage.atomic import atomic_write
from dfexplore.storage.document import Document, Savable, as_document

MANIFEST = "workload.json"
_CHUNK = 1 << 20
_JSON_GROWTH = 30  # the most that Python's objects can outweigh their JSON, as in [[],[],[]]
_DAMAGE = (
    zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, OSError, OverflowError,
    UnicodeError, ValueError,
)  # fmt: skip
_OTHER_FORMATS = {
    b"version https://git-lfs": "it is a Git LFS pointer; fetch the file with `git lfs pull`",
    b"\x08": "it looks like an ONNX model; open it with dfx.from_onnx",
    b"<": "it is a web page or XML; download the raw file",
    b"\x1f\x8b": "it is compressed with gzip; unpack it first",
    b"\x80": "it looks like a pickle, which dfexplore never opens",
}


def save(work: Savable, path: str | PathLike[str]) -> None:
    """Writes a sketch, a snapshot or a document to a .dfx file. A failure keeps the old file."""
    try:
        with atomic_write(_path(path)) as file:
            _write(as_document(work), file)
    except FileNotFoundError:
        raise Error(f"Cannot save {os.fspath(path)!r}: its folder does not exist.") from None
    except OSError as error:
        raise Error(f"Cannot save {os.fspath(path)!r}: {error.strerror or error}.") from None


def dumps(work: Savable) -> bytes:
    """The bytes that `save` would write."""
    file = io.BytesIO()
    _write(as_document(work), file)
    return file.getvalue()


def load(path: str | PathLike[str], trust: bool = False) -> Sketch:
    """Opens a .dfx file as a sketch. None of the file's code runs.

    Template operators in the file are OpenCL, which is native code on a CPU. They can be read
    and fused, but compile only with `trust=True` or after `sketch.trust()`.
    """
    return _read_path(path, trust)[0]


def load_document(path: str | PathLike[str], trust: bool = False) -> Document:
    """Opens a .dfx file with the cuts, schedules and edited kernels that the Explorer saved."""
    return _read_path(path, trust)[1]


def loads(data: bytes | memoryview, trust: bool = False, label: str = "upload.dfx") -> Document:
    """Opens the bytes of a .dfx file. `label` names it in errors."""
    return _read(io.BytesIO(data), label, trust)[1]


def _read_path(path: str | PathLike[str], trust: bool) -> tuple[Sketch, Document]:
    found, label = _path(path), os.fspath(path)
    try:
        if found.exists() and not found.is_file():
            raise Error(f"Cannot open {label!r}: it is a folder or a device, not a file.")
        with open(found, "rb") as file:
            return _read(file, label, trust)
    except OSError as error:
        raise Error(f"Cannot open {label!r}: {error.strerror or error}.") from None


def _path(path: Any) -> Path:
    if not isinstance(path, str | PathLike) or "\0" in str(path) or not str(path):
        raise Error(f"Expected the path of a .dfx file, not {path!r:.60}.")
    return Path(os.path.expanduser(path))


def _write(document: Document, file: IO[bytes]) -> None:
    text = _json(manifest.encode(document)).encode()
    constants = document.workload.constants.values()
    if len(text) > limits.MAX_MANIFEST_BYTES:
        raise Error(f"The workload cannot be saved: {_oversized(len(text))}.")
    # ZipInfo's fixed date makes equal work give equal bytes.
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(MANIFEST), text, zipfile.ZIP_DEFLATED)
        for place, tensor in enumerate(constants):
            assert tensor.data is not None
            values = tensor.data.astype(_stored_type(tensor), copy=False).reshape(-1)
            member = zipfile.ZipInfo(manifest.member_name(place))
            archive.writestr(member, values.view(np.uint8).data)


def _json(content: manifest.Json) -> str:
    """JSON with one line for each entry of a list, which reads and compares well."""
    dump = partial(json.dumps, allow_nan=False)

    def field(value: Any) -> str:
        if not (isinstance(value, list) and value):
            return dump(value)
        return "[\n  " + ",\n  ".join(map(dump, value)) + "\n ]"

    try:
        return "{\n" + ",\n".join(f' "{key}": {field(v)}' for key, v in content.items()) + "\n}\n"
    except (TypeError, ValueError) as error:
        raise Error(f"The document holds something that is not plain data: {error}.") from None


def _stored_type(tensor: Tensor) -> np.dtype:
    return np.dtype(tensor.dtype).newbyteorder("<")


def _oversized(size: int) -> str:
    limit = format_bytes(limits.MAX_MANIFEST_BYTES)
    return f"its {MANIFEST} takes {format_bytes(size)}, and the limit is {limit}"


def _read(file: IO[bytes], label: str, trust: bool) -> tuple[Sketch, Document]:
    try:
        with _open(file) as archive:
            read = partial(_constant, archive)
            sketch, document = manifest.decode(_manifest(archive), read, trust)
    except Error as error:
        raise Error(f"Cannot open {label!r}: {str(error).rstrip('.')}.") from None
    except MemoryError:
        raise Error(f"Cannot open {label!r}: there is not enough free memory.") from None
    for custom in document.operators:
        if not hasattr(ops, custom.name):
            REGISTRY[custom.name] = custom
    return sketch, document


def _open(file: IO[bytes]) -> zipfile.ZipFile:
    start = file.read(64)
    try:
        return zipfile.ZipFile(file)
    except _DAMAGE:
        if not start:
            raise Error("it is empty") from None
        if start.startswith(b"PK"):
            raise Error("it is cut short or damaged; copy or download it again") from None
        known = (why for mark, why in _OTHER_FORMATS.items() if start.startswith(mark))
        raise Error(next(known, "it is not a .dfx file, which is a ZIP archive")) from None


def _member(archive: zipfile.ZipFile, name: str) -> zipfile.ZipInfo:
    try:
        member = archive.getinfo(name)
    except KeyError:
        raise Error(f"it is a ZIP archive with no {name} in it, so not a whole .dfx file") from None
    # Python unpacks the other methods without a bound on their size.
    if (
        member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
        or member.flag_bits & 1
    ):
        raise Error(f"its {name} is encrypted, or compressed with something other than deflate")
    return member


def _unpack(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> np.ndarray:
    content = np.empty(member.file_size, np.uint8)
    try:
        with archive.open(member) as file:
            for start in range(0, content.size, _CHUNK):
                part = content.data[start : start + _CHUNK]
                if file.readinto(part) != len(part):  # type: ignore[attr-defined]
                    raise EOFError("it ends early")
    except _DAMAGE as error:
        raise Error(f"its {member.filename} is damaged ({error}); copy the file again") from None
    return content


def _manifest(archive: zipfile.ZipFile) -> Any:
    member = _member(archive, MANIFEST)
    if member.file_size > limits.MAX_MANIFEST_BYTES:
        raise Error(_oversized(member.file_size))
    limits.require_memory(member.file_size * _JSON_GROWTH, f"reading its {MANIFEST}")
    text = _unpack(archive, member).tobytes()
    try:
        return json.loads(text, parse_float=_finite, parse_constant=_finite)
    except (ValueError, RecursionError) as error:
        raise Error(f"its {MANIFEST} is not valid JSON ({error})") from None


def _finite(word: str) -> float:
    if not math.isfinite(number := float(word)):
        raise ValueError(f"{word:.20} is not a finite number")
    return number


def _constant(archive: zipfile.ZipFile, place: int, tensor: Tensor) -> np.ndarray:
    member = _member(archive, manifest.member_name(place))
    if member.file_size != tensor.nbytes:
        needs = f"{tensor.dtype} {tensor.shape} takes {tensor.nbytes:,} bytes"
        raise Error(f"constant {tensor.name!r}: {needs}, but it has {member.file_size:,}")
    content = _unpack(archive, member)
    if tensor.dtype == "bool":
        np.minimum(content, 1, out=content)  # kernels count on a bool being 0 or 1
    return content.view(_stored_type(tensor)).astype(tensor.dtype, copy=False).reshape(tensor.shape)
