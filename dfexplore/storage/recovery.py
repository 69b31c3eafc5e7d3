"""Recovery copies, so that work built by clicking survives a kernel restart."""

from __future__ import annotations

import secrets
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import platformdirs

from dfexplore.display import plural
from dfexplore.errors import Error
from dfexplore.sketch.operator import Kind
from dfexplore.storage.archive import save
from dfexplore.storage.document import Document, Savable, as_document

KEEP_DAYS = 30
"""Older copies are deleted when a new one is begun."""


class RecoveryCopy(NamedTuple):
    path: Path
    saved_at: datetime
    summary: str


class Recovery:
    """One editor's recovery copy. It is an ordinary .dfx file in the user's data folder."""

    def __init__(self, key: str | None = None) -> None:
        self.path = _folder() / f"{key or secrets.token_hex(6)}.dfx"
        self.error: str | None = None
        """Why the latest copy could not be written."""
        self._waiting: Document | None = None
        self._lock = threading.Lock()
        self._writer = ThreadPoolExecutor(1, "dfexplore-recovery")
        self._latest: Future[None] = self._writer.submit(_delete_old_copies, self.path.parent)

    def keep(self, work: Savable) -> None:
        """Writes a copy in the background. Of several that wait, only the last is written."""
        with self._lock:
            self._waiting = as_document(work)
            self._latest = self._writer.submit(self._write)

    def flush(self) -> None:
        """Waits until the latest copy is on disk."""
        self._latest.result()

    def discard(self) -> None:
        """Deletes the copy, as after the work has been saved."""
        with self._lock:
            self._waiting = None
        self.flush()
        for path in (self.path, self.path.with_suffix(".txt")):
            with suppress(OSError):
                path.unlink()

    def _write(self) -> None:
        with self._lock:
            document, self._waiting = self._waiting, None
        if document is None:
            return
        try:
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            save(document, self.path)
            self.path.with_suffix(".txt").write_text(_summary(document), "utf-8")
            self.error = None
        except (Error, OSError) as error:
            self.error = str(error)


def recoverable() -> list[RecoveryCopy]:
    """The recovery copies on this machine, newest first. `load_document` opens one."""
    copies = []
    for path in _folder().glob("*.dfx"):
        summary = "A workload"
        with suppress(OSError):
            summary = path.with_suffix(".txt").read_text("utf-8", "replace") or summary
        with suppress(OSError):  # another process may have just discarded it
            copies.append(RecoveryCopy(path, datetime.fromtimestamp(path.stat().st_mtime), summary))
    return sorted(copies, key=lambda copy: copy.saved_at, reverse=True)


def _folder() -> Path:
    return platformdirs.user_data_path("dfexplore", appauthor=False) / "recovery"


def _delete_old_copies(folder: Path) -> None:
    with suppress(OSError):
        for path in folder.iterdir():
            ours = path.suffix in (".dfx", ".txt", ".part")
            if ours and path.stat().st_mtime < time.time() - KEEP_DAYS * 86400:
                path.unlink()


def _summary(document: Document) -> str:
    types = [op.type for op in document.workload.operators if op.kind is not Kind.OUTPUT]
    if not types:
        return plural(len(document.workload.inputs), "input")
    return f"{plural(len(types), 'operator')}: {', '.join(types[:5])}{', …' * (len(types) > 5)}"
