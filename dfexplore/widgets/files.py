"""The Explorer's work on disk: opening, saving, recovering, and trusting what a file holds."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from dfexplore import custom, gallery, storage
from dfexplore.errors import Error, unknown
from dfexplore.sketch.sketch import Sketch
from dfexplore.storage import Document, Recovery, RecoveryCopy, script
from dfexplore.widgets.origin import notebook_key
from dfexplore.widgets.session import Session
from dfexplore.widgets.state import State

PathLike = str | os.PathLike[str]
Shapes = Mapping[str, Sequence[int]]


class Files(Session):
    def _begin(self, sketch: Sketch) -> None:
        super()._begin(sketch)
        self.state.origin.saved = self.state.work

    @property
    def path(self) -> Path | None:
        """The .dfx file that the workload was opened from or last saved to."""
        return self.state.origin.path

    @property
    def shown_path(self) -> str:
        """That path from the notebook's folder, or else a name to save under."""
        if self.path is None:
            return "workload.dfx"
        is_near = self.path.is_relative_to(Path.cwd())
        return str(self.path.relative_to(Path.cwd()) if is_near else self.path)

    @property
    def recovery(self) -> Recovery:
        """The workload's recovery copy; each workload that is opened has its own."""
        return self.state.origin.recovery

    @property
    def unsaved(self) -> bool:
        """Whether there is work that no file holds."""
        return self.state.work != self.state.origin.saved

    @property
    def needs_trust(self) -> bool:
        """Whether it holds OpenCL from a file that has not been allowed to run."""
        state = self.state
        return bool(state.workload.untrusted or (state.edits and not state.origin.trusted))

    def trust(self) -> None:
        """Allows the edited kernels and the template operators that came from a file to run."""
        self.state.origin.trusted = True
        self.sketch.trust()

    def load(self, path: PathLike, shapes: Shapes | None = None) -> None:
        """Opens a .dfx file or an ONNX model in place of the workload. Undo brings that back.

        `shapes` gives an ONNX model's inputs their sizes, as in `dfx.from_onnx`.
        """
        file = Path(path).expanduser()
        if file.suffix.lower() == ".dfx":
            self._adopt(f"open {file.name}", storage.load_document(file))
            self.state.origin.path = file.resolve()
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
            origin = self.state.origin
            origin.path, origin.saved = file.resolve(), self.state.work
            self.recovery.discard()
        self.say(f"Saved {file.resolve()}.", "good")

    def to_python(self) -> str:
        """A script that builds the workload again and fuses it as it is fused here."""
        state, document = self.state, self.document()
        if not state.is_empty:
            cuts = tuple(edge for edge in state.cuts if ("cut", edge) not in state.ignored)
            forces = tuple(edge for edge in state.forces if ("force", edge) not in state.ignored)
            document = replace(document, cuts=cuts, forces=forces)
        return script.to_python(document, constants_from=self.shown_path)

    def recoverable(self, here: bool = False) -> list[RecoveryCopy]:
        """Other Explorers' unsaved work, newest first; with `here`, only this notebook's."""
        others = [copy for copy in storage.recoverable() if copy.path != self.recovery.path]
        return [c for c in others if not here or c.path.name.startswith(notebook_key())]

    def recover(self, copy: RecoveryCopy | None = None) -> None:
        """Takes over a recovery copy: by default this notebook's latest."""
        copy = copy or next(iter(self.recoverable(here=True)), None)
        if copy is None:
            raise Error("This notebook has no recovery copy.")
        self._adopt("recover", storage.load_document(copy.path))
        self.state.origin.saved = ()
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
            state.origin.trusted = document.trusted or not document.edits
            state.origin.saved = state.work
            self._push(label, state)
            self.selection, self.kernel, self.level, self.expanded = None, 0, "auto", ()
