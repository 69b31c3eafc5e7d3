"""Writes a file so that a reader sees either the old one or the whole new one."""

from __future__ import annotations

import errno
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from os import PathLike
from pathlib import Path
from typing import BinaryIO


@contextmanager
def atomic_write(path: str | PathLike[str]) -> Iterator[BinaryIO]:
    """Gives a binary file that takes the place of `path` if the block succeeds.

    A symbolic link is written through, and an existing file keeps its permissions.
    """
    target = Path(os.path.realpath(path))
    exists = target.exists()
    # Renaming would replace what `open` would refuse, or would only write to.
    if exists and not target.is_file():
        raise OSError(errno.EINVAL, "It is a folder or a device, not a file", str(path))
    if exists and not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, "It is read-only", str(path))
    draft = target.with_name(f".{target.name[:40]}.{secrets.token_hex(4)}.part")
    try:
        with open(draft, "xb") as file:
            if exists:
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    finally:
        with suppress(OSError):
            draft.unlink()
