"""Where a workload comes from: the gallery, a path, an upload or a recovery copy."""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import Any

from dfexplore import gallery
from dfexplore.errors import Error
from dfexplore.formula.tensor import Shape
from dfexplore.sketch.fields import parse_shape
from dfexplore.widgets.forms import blame
from dfexplore.widgets.panes.build import Build
from dfexplore.widgets.panes.pane import Pane

MAX_LISTED = 12


class Open(Pane):
    needs_plan = False
    shapes = ""
    _folder: tempfile.TemporaryDirectory[str] | None = None
    uploaded: Path | None = None
    """An upload that did not open, kept for another try with shapes."""

    def context(self) -> dict[str, Any]:
        nearby = sorted(p.name for suffix in ("dfx", "onnx") for p in Path().glob(f"*.{suffix}"))
        return {
            "examples": gallery.EXAMPLES.values(),
            "benchmarks": gallery.BENCHMARKS,
            "nearby": nearby[:MAX_LISTED],
            "copies": self.explorer.recoverable()[:MAX_LISTED],
        }

    def on_example(self, name: str) -> None:
        self.explorer.load_example(name)
        self._opened()

    def on_clear(self) -> None:
        self.explorer.clear()
        self._opened()

    def on_shapes(self, value: str) -> None:
        self.shapes = value

    def on_path(self, fields: dict[str, str]) -> None:
        self.shapes = fields.get("shapes", self.shapes)
        # File managers put quotes around a copied path.
        path = fields["path"].strip().strip("\"'")
        with self.mistakes("path"):
            if not path and self.uploaded is None:
                raise Error("Type the path of a .dfx or .onnx file, or upload one.")
            self._load(Path(path) if path else self.uploaded)

    def on_upload(self, piece: memoryview, name: str, offset: int, size: int) -> None:
        if offset == 0 or self._folder is None:
            self._folder = tempfile.TemporaryDirectory(prefix="dfexplore-upload-")
        file = Path(self._folder.name) / Path(name).name
        with file.open("ab") as stream:
            stream.write(piece)
        if offset + len(piece) < size:
            self.explorer.say(f"Uploading {name}: {(offset + len(piece)) / size:.0%}")
            return
        self.uploaded = file
        with self.mistakes("path"):
            self._load(file)

    def _load(self, path: Any) -> None:
        with blame("shapes"):
            shapes = _shapes(self.shapes)
        self.explorer.load(path, shapes or None)
        if path == self.uploaded:
            self.explorer.state.origin.path = None
        self.uploaded, self._folder, self.shapes = None, None, ""
        self._opened()

    def _opened(self) -> None:
        explorer = self.explorer
        self.screen.panes["build"] = Build(self.screen)  # its open form was for the last workload
        explorer.tab = "build" if explorer.state.is_empty else "code"
        if not explorer.history.steps[-2].state.is_empty:
            explorer.say("Undo brings the last workload back.")


def _shapes(text: str) -> dict[str, Shape]:
    """Shapes by input, from `input_ids = 1,128; mask = 1x128`."""
    shapes = {}
    for entry in filter(str.strip, text.split(";")):
        name, sign, shape = entry.rpartition("=" if "=" in entry else ":")
        if not sign:
            raise Error("Type each input as name = shape, with semicolons between.")
        shapes[name.strip().strip("\"'")] = parse_shape(shape)
    return shapes
