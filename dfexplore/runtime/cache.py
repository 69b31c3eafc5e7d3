"""A cache on disk that is never wrong: a damaged or missing entry is only a miss."""

from __future__ import annotations

import contextlib
import hashlib
import os
import secrets
from pathlib import Path

from dfexplore.pocl import cache_folder

MAX_BYTES = 500 * 10**6
"""Of one kind of entry. Past it, those unused for longest go."""


def digest(*parts: object) -> str:
    """A key for these values."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def fetch(kind: str, key: str) -> bytes | None:
    path = cache_folder() / kind / key
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    with contextlib.suppress(OSError):
        os.utime(path)
    data = stored[32:]
    return data if stored[:32] == _seal(key, data) else None


def store(kind: str, key: str, data: bytes) -> None:
    write_whole(cache_folder() / kind / key, _seal(key, data) + data)


def write_whole(path: Path, data: bytes) -> None:
    """Writes a file whole or not at all. Where nothing can be written, nothing is kept."""
    partial = path.with_name(f"{path.name}.{secrets.token_hex(6)}")
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            partial.write_bytes(data)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def prune(kind: str) -> None:
    with contextlib.suppress(OSError):
        entries = [(entry.stat(), entry.path) for entry in os.scandir(cache_folder() / kind)]
        kept = 0
        for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
            kept += max(status.st_size, 4096)
            if kept > MAX_BYTES:
                os.unlink(path)


def _seal(key: str, data: bytes) -> bytes:
    return hashlib.sha256(key.encode() + data).digest()
