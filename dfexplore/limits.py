"""Limits on a workload's size, set well above real use."""

from __future__ import annotations

import contextlib
from pathlib import Path

from dfexplore.display import format_bytes
from dfexplore.errors import Error

MAX_RANK = 8
MAX_OPERATORS = 200_000
MAX_TENSORS = 1_000_000
MAX_FORMULA_NODES = 5_000_000
"""Reads, numbers and functions in all the formulas of a sketch."""
MAX_ELEMENTS = 2**40
MAX_PARTS = 4096
"""Results of one operator."""
MAX_CUSTOM_OPERATORS = 256
"""In one file."""
MAX_FORMULA_STEPS = 2000
"""Functions in the formula of one custom operator."""
MAX_FILE_BYTES = 64 * 10**9
"""The constants of a .dfx file, unpacked."""
MAX_MANIFEST_BYTES = 64 * 10**6
"""The rest of a .dfx file, unpacked."""

_WORTH_ASKING = 16 * 10**6  # asking the system takes longer than allocating less than this


def require_memory(count: int, what: str) -> None:
    """Raises unless the process can have `count` more bytes. `what` opens the message."""
    if count >= _WORTH_ASKING and count > (free := free_memory()):
        raise Error(
            f"{what} needs {format_bytes(count)} of memory, and {format_bytes(free)} is free. "
            "Use smaller shapes, or free some memory."
        )


def free_memory() -> int:
    """The bytes that this process may still take, by the machine, `ulimit` and its container."""
    import psutil

    free = [psutil.virtual_memory().available]
    if psutil.LINUX:
        process = psutil.Process()
        if (cap := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
            free.append(cap - process.memory_info().vms)
        # The file is missing outside a container, and holds "max" where there is no cap.
        with contextlib.suppress(OSError, ValueError):
            cap = int(Path("/sys/fs/cgroup/memory.max").read_text())
            free.append(cap - process.memory_info().rss)
    return max(min(free), 0)
