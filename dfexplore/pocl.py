"""Sets up PoCL, the CPU driver that comes with dfexplore, and mends what its old wheel lacks."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import platformdirs

_STALE_SECONDS = 30 * 86400

scratch: Path | None = None
"""PoCL's working folder, if it is this process's own. A worker is given its parent's."""


def cache_folder() -> Path:
    """Where builds and tuning results are kept: $DFEXPLORE_CACHE, or the user's cache."""
    return Path(os.environ.get("DFEXPLORE_CACHE") or platformdirs.user_cache_dir("dfexplore"))


def is_pocl(device: Any) -> bool:
    return device.platform.name == "Portable Computing Language"


@contextlib.contextmanager
def starting() -> Iterator[None]:
    """Surrounds the first import of pyopencl and the first listing of devices.

    Both keep caches in the home folder, and fail or abort where those are damaged or
    read-only. So they get none that outlives the process; dfexplore's own has checksums.
    """
    global scratch
    settings = {"PYOPENCL_NO_CACHE": "1"}
    if "POCL_CACHE_DIR" not in os.environ:
        scratch = scratch or _new_scratch()
        settings["POCL_CACHE_DIR"] = str(scratch)
    added = {name: value for name, value in settings.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            del os.environ[name]


def _new_scratch() -> Path:
    # The temporary folder comes second, as some systems forbid running code from it.
    parent = cache_folder() / "scratch"
    try:
        parent.mkdir(parents=True, exist_ok=True)
        folder = tempfile.mkdtemp(dir=parent)
    except OSError:
        folder = tempfile.mkdtemp(prefix="dfexplore-")
    with contextlib.suppress(OSError):
        for left in parent.iterdir():  # by processes that were killed
            if time.time() - left.stat().st_mtime > _STALE_SECONDS:
                shutil.rmtree(left, ignore_errors=True)
    atexit.register(_remove, folder, os.getpid())
    return Path(folder)


def _remove(folder: str, owner: int) -> None:
    if os.getpid() == owner:  # and not a forked child
        shutil.rmtree(folder, ignore_errors=True)


def name_the_cpu(device: Any) -> None:
    """Lets pip's PoCL 3.0 build for a CPU newer than its LLVM 14, such as AMD's Zen 5.

    LLVM calls such a CPU "generic", and then refuses that name in every build. This PoCL has no
    setting for it, so the name is replaced in the driver's memory with that of an older CPU
    with the same vector instructions. Any other driver is left alone.
    """
    # Exported scripts get a copy of this function, so it uses nothing else from this module.
    if sys.platform != "linux" or not device.version.endswith("-generic"):
        return
    loaded = Path("/proc/self/maps").read_text(errors="replace")
    if device.driver_version != "3.0-rc2" or "libpocl-21062cec.so" not in loaded:
        return
    name = ctypes.c_char_p.from_address(device.int_ptr + 640)  # `llvm_cpu`, in that one build
    if name.value == b"generic":
        flags = set(Path("/proc/cpuinfo").read_text().split())
        older = b"haswell" if {"avx2", "fma", "bmi2", "f16c"} <= flags else b"x86-64"
        if {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"} <= flags:
            older = b"skylake-avx512"
        lasting_copy = ctypes.CDLL(None).strdup
        lasting_copy.restype = ctypes.c_void_p
        name.value = lasting_copy(older)


def lacks_linker(device: Any) -> bool:
    """Whether the device is PoCL's, and the `ld` that it runs for each kernel is missing."""
    return is_pocl(device) and sys.platform == "linux" and shutil.which("ld") is None
