"""Saved work: .dfx files, recovery copies and Python scripts. See docs/file-format.md."""

from dfexplore.storage.archive import dumps, load, load_document, loads, save
from dfexplore.storage.document import Document
from dfexplore.storage.recovery import Recovery, RecoveryCopy, recoverable

__all__ = [
    "Document", "Recovery", "RecoveryCopy", "dumps", "load", "load_document", "loads",
    "recoverable", "save",
]  # fmt: skip
