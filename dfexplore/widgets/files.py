"""The Explorer's work on disk: opening, saving, recovering, and trusting what a file holds."""

from __future__ import annotations

import os
import secrets
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from dfexplore import custom, gallery, storage
from dfexplore.errors import Error, unknown
from dfexplore.sketch.sketch import Sketch
from dfexplore.storage import Document, Recovery, RecoveryCopy, script
from dfexplore.widgets.session import Session
from dfexplore.widgets.state import State

PathLike = str | os.PathLike[str]
Shapes = Mapping[str, Sequence[int]]


class Files(Session):
    def _begin(self, sketch: Sketch) -> None:
        super()._begin(sketch)
        self.path: Path | None = None
        """The .dfx file that was last opened or saved."""
        self.openings = 0
        """How many workloads were opened; a new one starts with a fresh view of its diagram."""
        self._saved = self.state.work
        self.recovery = Recovery(f"{_notebook_key()}-{secrets.token_hex(4)}")

    @property
    def unsaved(self) -> bool:
        """Whether there is work that no file holds."""
        return self.state.work != self._saved

    @property
    def needs_trust(self) -> bool:
        """Whether it holds OpenCL from a file that has not been allowed to run."""
        state = self.state
        return bool(state.workload.untrusted or (state.edits and not state.trust.given))

    def trust(self) -> None:
        """Allows the edited kernels and the template operators that came from a file to run."""
        self.state.trust.given = True
        self.sketch.trust()

    def load(self, path: PathLike, shapes: Shapes | None = None) -> None:
        """Opens a .dfx file or an ONNX model in place of the workload. Undo brings that back.

        `shapes` gives an ONNX model's inputs their sizes, as in `dfx.from_onnx`.
        """
        file = Path(path).expanduser()
        if file.suffix.lower() == ".dfx":
            self._adopt(f"open {file.name}", storage.load_document(file))
            self.path = file
        else:
            from dfexplore.importers import from_onnx

            self._adopt_sketch(f"open {file.name}", from_onnx(file, shapes=shapes))

    def load_example(self, name: str, **sizes: Any) -> None:
        """Opens one of `dfexplore.gallery.EXAMPLES` in place of the workload."""
        if name not in gallery.EXAMPLES:
            raise unknown("example", name, gallery.EXAMPLES)
        self._adopt_sketch(f"open {name}", gallery.EXAMPLES[name].build(**sizes))

    def clear(self) -> None:
        """Starts an empty workload. Undo brings the old one back."""
        self._adopt_sketch("start anew", Sketch())

    def document(self) -> Document:
        """The workload with its cuts, schedules, custom operators and edited kernels."""
        state = self.state
        # Loose ends are saved as outputs, so that `dfx.load(path).fuse()` gives this plan.
        workload = state.workload.with_loose_ends()
        return Document(
            workload,
            state.policy if isinstance(state.policy, str) else "auto",
            state.writer,
            state.target if isinstance(state.target, str) else None,
            state.cuts,
            state.forces,
            state.schedules,
            state.edits,
            tuple(custom.defined()),
            {"loose": [name for name in workload.outputs if name not in state.workload.outputs]},
        )

    def save(self, path: PathLike) -> None:
        """Writes the `document()` to a .dfx file, atomically."""
        with self.lock:
            file = Path(path).expanduser()
            storage.save(self.document(), file)
            self.path, self._saved = file, self.state.work
            self.recovery.discard()
        self.say(f"Saved {file.resolve()}.", "good")

    def to_python(self) -> str:
        """A script that builds the workload again and fuses it as it is fused here."""
        state, document = self.state, self.document()
        if not state.is_empty:
            cuts = tuple(edge for edge in state.cuts if ("cut", edge) not in state.ignored)
            forces = tuple(edge for edge in state.forces if ("force", edge) not in state.ignored)
            document = replace(document, cuts=cuts, forces=forces)
        return script.to_python(document, constants_from=str(self.path or "workload.dfx"))

    def recoverable(self, here: bool = False) -> list[RecoveryCopy]:
        """Other Explorers' unsaved work, newest first; with `here`, only this notebook's."""
        others = [copy for copy in storage.recoverable() if copy.path != self.recovery.path]
        return [c for c in others if not here or c.path.name.startswith(_notebook_key())]

    def recover(self, copy: RecoveryCopy | None = None) -> None:
        """Takes over a recovery copy: by default this notebook's latest."""
        copy = copy or next(iter(self.recoverable(here=True)), None)
        if copy is None:
            raise Error("This notebook has no recovery copy.")
        saved = self._saved
        self._adopt("recover", storage.load_document(copy.path))
        self._saved = saved
        self.keep_recovery_copy()
        self.recovery.flush()
        if self.recovery.error is None:
            Recovery(copy.path.stem).discard()

    def keep_recovery_copy(self) -> None:
        """Writes the unsaved work in the background. Every click that changes it does so."""
        state = self.state
        if self.unsaved and (state.workload.tensors or state.edits):
            self.recovery.keep(self.document())

    def _adopt_sketch(self, label: str, sketch: Sketch) -> None:
        """Takes a workload, and keeps the policy and the writer."""
        self._adopt(label, Document(sketch.snapshot(), self.state.policy_name, self.writer))

    def _adopt(self, label: str, document: Document) -> None:
        with self.lock:
            before = self.state
            # A file may name a device that this machine lacks.
            try:
                target = self._checked("target", document.target) or before.target
            except Error:
                target = before.target
            policy = self._checked("policy", document.policy)
            writer = self._checked("writer", document.writer)
            loose = document.view.get("loose")
            with self.sketch.transaction():
                self.sketch.restore(document.workload)
                for name in list(self.sketch.outputs):
                    if isinstance(loose, list) and name in loose:
                        self.sketch.remove_output(name)
            self._edited = None
            work = (document.cuts, document.forces, document.schedules, document.edits)
            state = State(self.sketch.snapshot(), policy, writer, target, before.device, *work)
            state.trust.given = document.trusted or not document.edits
            self._push(label, state)
            self.path, self._saved = None, state.work
            self.openings += 1
            self.selection, self.kernel, self.level, self.expanded = None, 0, "auto", ()


def _notebook_key() -> str:
    """The same after a kernel restart, and different for another notebook."""
    return f"{zlib.crc32(os.fsencode(os.environ.get('JPY_SESSION_NAME') or os.getcwd())):08x}"
