"""The model that a command is given: an ONNX or .dfx file, and sizes for its inputs."""

from __future__ import annotations

import argparse
import ast
import re
import shlex
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dfexplore.errors import Error
from dfexplore.sketch.fields import parse_shape
from dfexplore.sketch.sketch import Sketch

if TYPE_CHECKING:
    from dfexplore.storage import Document

Shapes = dict[str, Any]


def add_options(parser: argparse.ArgumentParser, required: bool) -> None:
    parser.add_argument(
        "model",
        nargs=None if required else "?",
        type=lambda name: Path(name).expanduser(),
        help="an ONNX model or a .dfx file",
    )
    parser.add_argument(
        "--shape",
        action="append",
        default=[],
        type=_shape,
        metavar="NAME=1x128",
        help="an input's shape, or a symbolic dimension's size; repeat it for several",
    )


def is_saved_work(path: Path) -> bool:
    return path.suffix.lower() == ".dfx"


def open_model(path: Path, shapes: Shapes) -> Document:
    """The workload in a file, with the choices that a .dfx file saved."""
    from dfexplore import storage

    if is_saved_work(path):
        document = storage.load_document(path)
        if not shapes:
            return document
        sketch = Sketch.from_workload(document.workload)
        sketch.reshape_inputs(shapes)
        return replace(document, workload=sketch.snapshot())
    from dfexplore.importers import from_onnx

    try:
        return storage.Document(from_onnx(path, shapes).snapshot())
    except Error as error:
        raise Error(
            re.sub(r"dfx\.from_onnx\(.*shapes=(\{.*\})\)", _as_options, str(error))
        ) from None


def _shape(text: str) -> tuple[str, Any]:
    name, _, sizes = text.rpartition("=")
    if not name:
        raise argparse.ArgumentTypeError(f"{text!r} must look like input_ids=1x128")
    try:
        shape = parse_shape(sizes)
    except Error as error:
        raise argparse.ArgumentTypeError(str(error).rstrip(".")) from None
    # One number serves both a symbolic dimension and an input of rank 1.
    return name, shape[0] if len(shape) == 1 else shape


def _as_options(call: re.Match[str]) -> str:
    """The Python call that an importer's error suggests, as command-line options."""
    return " ".join(
        "--shape " + shlex.quote(f"{name}={'x'.join(re.findall('[0-9]+', str(shape))) or '()'}")
        for name, shape in ast.literal_eval(call[1]).items()
    )
