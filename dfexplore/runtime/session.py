"""A device in use: its context and queues, and memory on it."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np

from dfexplore import devices, limits, pocl
from dfexplore.codegen.kernel import Window
from dfexplore.display import format_bytes
from dfexplore.errors import Error
from dfexplore.fusion.memory import ALIGNMENT

devices.available()  # sets the drivers up before pyopencl loads
import pyopencl as cl  # noqa: E402

PAGE = 4096
NO_LINKER = (
    "PoCL needs a linker, `ld`, to finish a kernel, and there is none on the PATH. Install "
    "binutils: `sudo apt install binutils`, `sudo dnf install binutils` or "
    "`conda install -c conda-forge binutils`."
)


class Session:
    """All programs on one device share one, so that they can pass device arrays to each other."""

    def __init__(self, device: Any) -> None:
        if pocl.lacks_linker(device) and device.driver_version.startswith("3."):
            raise Error(NO_LINKER)  # where newer versions fail a launch, this one aborts
        self.device, self.label = device, devices.label(device)
        self.is_pocl_cpu = pocl.is_pocl(device) and devices.is_cpu(device)
        self.shares_memory = self.is_pocl_cpu
        """Whether kernels work directly on host memory, with nothing to map or copy."""
        self.alignment = alignment_of(device)
        with self.reporting():
            self.context = cl.Context([device])
            self.queue = cl.CommandQueue(self.context)
            timed = cl.command_queue_properties.PROFILING_ENABLE
            self.timed_queue = cl.CommandQueue(self.context, properties=timed)

    def wrap(self, array: np.ndarray) -> Any:
        """A buffer that is the array's own memory."""
        access = cl.mem_flags.READ_WRITE if array.flags.writeable else cl.mem_flags.READ_ONLY
        return cl.Buffer(self.context, access | cl.mem_flags.USE_HOST_PTR, 0, array)

    def allocate(self, size: int) -> Any:
        return cl.Buffer(self.context, cl.mem_flags.READ_WRITE, max(size, 1))

    def launch(self, kernel: Any, window: Window, timed: bool = False) -> Any:
        """Runs a kernel to its end, even through an interrupt, and gives its event."""
        queue = self.timed_queue if timed else self.queue
        try:
            event = cl.enqueue_nd_range_kernel(queue, kernel, *window)
            event.wait()
        finally:
            queue.finish()
        return event

    @contextlib.contextmanager
    def reporting(self) -> Iterator[None]:
        """Turns the driver's errors into ours."""
        try:
            yield
        except (cl.Error, MemoryError) as error:
            raise self.failure(error) from None

    def failure(self, error: Exception) -> Error:
        if isinstance(error, MemoryError | cl.MemoryError):
            return Error(f"{self.label} ran out of memory ({error}). Use smaller shapes.")
        if pocl.lacks_linker(self.device):
            return Error(NO_LINKER)
        return Error(f"The driver of {self.label} failed: {error}.")


class Region:
    """One allocation, of which parts serve as kernel arguments."""

    def __init__(self, session: Session, size: int) -> None:
        self.session, self.size = session, size
        self._parts: dict[tuple[int, int], Any] = {}
        # A spare byte at the end gives an empty tensor an address.
        self._host = aligned_bytes(size + 1) if session.shares_memory else None
        self._buffer: Any = None if session.shares_memory else session.allocate(size + 1)

    def part(self, offset: int, size: int) -> Any:
        size = max(size, 1)
        if (offset, size) not in self._parts:
            if self._buffer is not None:
                self._parts[offset, size] = self._buffer.get_sub_region(offset, size)
            elif self._host is not None:
                self._parts[offset, size] = self.session.wrap(self._host[offset : offset + size])
        return self._parts[offset, size]

    def release(self) -> None:
        """Frees the parts, the last made first: NVIDIA's driver crashes if one outlives the
        earlier part that contains it."""
        while self._buffer is not None and self._parts:
            self._parts.popitem()[1].release()

    def write(self, offset: int, array: np.ndarray) -> None:
        data = as_bytes(array)
        if self._host is not None:
            self._host[offset : offset + data.size] = data
        elif data.size:
            cl.enqueue_copy(self.session.queue, self._buffer, data, dst_offset=offset)

    def read(self) -> np.ndarray:
        """All its bytes."""
        if self._host is not None:
            return self._host[: self.size]
        data = np.empty(self.size, np.uint8)
        cl.enqueue_copy(self.session.queue, data, self._buffer)
        return data


_sessions: dict[int, Session] = {}
_opening = threading.Lock()


def session_of(device: Any) -> Session:
    with _opening:
        if device.int_ptr not in _sessions:
            _sessions[device.int_ptr] = Session(device)
        return _sessions[device.int_ptr]


def alignment_of(device: Any) -> int:
    return max(ALIGNMENT, device.mem_base_addr_align // 8)


def require_room(device: Any, total: int, largest: int, what: str) -> None:
    """Raises unless the device can hold `total` bytes, `largest` of them in one buffer."""
    for needed, room, kind in (
        (total, device.global_mem_size, "of memory"),
        (largest, device.max_mem_alloc_size, "in one buffer"),
    ):
        if needed > room:
            raise Error(
                f"{what} needs {format_bytes(needed)} {kind}, and {device.name.strip()} has "
                f"{format_bytes(room)}. Use smaller shapes or another device."
            )
    if devices.is_cpu(device):
        limits.require_memory(total, what)


def aligned_bytes(size: int) -> np.ndarray:
    """Zeroed memory that starts a cache line. Its `.base` owns it."""
    owner = np.zeros(size + ALIGNMENT, np.uint8)
    start = -owner.ctypes.data % ALIGNMENT
    return owner[start : start + size]


def as_bytes(array: np.ndarray) -> np.ndarray:
    return np.ravel(array).view(np.uint8)
