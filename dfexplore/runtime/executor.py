"""Holds a manifest's kernels and memory on a device, and launches them."""

from __future__ import annotations

import os
import threading
import time
import weakref
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dfexplore.runtime import builds, progress
from dfexplore.runtime.findings import KernelError
from dfexplore.runtime.guarded import run_guarded
from dfexplore.runtime.manifest import Constants, Manifest, Slot
from dfexplore.runtime.pool import DeviceBlock, HostBlock, Pool
from dfexplore.runtime.session import Region, Session, aligned_bytes, as_bytes, cl
from dfexplore.runtime.stopwatch import rounds, span

_PACKING_THREADS = 4


class Samples(NamedTuple):
    """Seconds, one row per round."""

    kernels: np.ndarray
    """A column per kernel."""
    wall: np.ndarray
    transfer: np.ndarray


class Executor:
    """Its methods take one array per input, in order, already checked."""

    def __init__(self, session: Session, manifest: Manifest, constants: Constants) -> None:
        self.session, self.manifest = session, manifest
        self._lock = threading.Lock()
        self._buffers: dict[Slot, Any] = {}
        with session.reporting(), ThreadPoolExecutor(1) as beside:
            preparing = beside.submit(self._prepare, constants)
            start = time.perf_counter()
            self._kernels = builds.build(session, manifest.launches)
            self._setup_seconds = time.perf_counter() - start, preparing.result()
            self._bind()
        self._host_pools = [Pool(partial(HostBlock, session, s)) for s in manifest.outputs]
        self._device_pools = [Pool(partial(DeviceBlock, session, s)) for s in manifest.outputs]
        self._staging: list[Any] = []

    def setup_seconds(self) -> tuple[float, float]:
        """What building and the Prepare stage took."""
        return self._setup_seconds

    def run(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        """The outputs, for host arrays."""
        with self._lock:
            return self._run(arrays, self.session.queue, None)

    def run_on_device(self, buffers: Sequence[Any]) -> list[Any]:
        """The outputs as pyopencl arrays, for the inputs' buffers."""
        with self._lock:
            try:
                blocks = [pool.take() for pool in self._device_pools]
                self._launch([*buffers, *(block.owner for block in blocks)], self.session.queue)
            except (cl.Error, MemoryError) as error:
                raise self.session.failure(error) from None
            return [block.view() for block in blocks]

    def sample(self, arrays: Sequence[np.ndarray], seconds: float) -> Samples:
        """Times whole runs and, by events, their kernels and copies, for about this long."""
        kernels, walls, transfers = [], [], []
        with self._lock:
            self._run(arrays, self.session.queue, None)
            for _ in rounds("Timing", seconds):
                events: list[Any] = []
                self._run(arrays, self.session.timed_queue, events, guard=False)
                spans = [
                    (e.command_type == cl.command_type.NDRANGE_KERNEL, span(e)) for e in events
                ]
                launched = (seconds for is_kernel, seconds in spans if is_kernel)
                kernels.append(
                    [0 if k.is_empty else next(launched) for k in self.manifest.launches]
                )
                transfers.append(sum(seconds for is_kernel, seconds in spans if not is_kernel))
                start = time.perf_counter()
                self._run(arrays, self.session.queue, None, guard=False)
                walls.append(time.perf_counter() - start)
        return Samples(np.array(kernels, float), np.array(walls), np.array(transfers, float))

    def _prepare(self, constants: Constants) -> float:
        """Uploads the constants. Side by side in few regions, they get a CPU's huge pages."""
        start, session = time.perf_counter(), self.session
        places, sizes = {}, [0]
        for slot in constants:
            if sizes[-1] and sizes[-1] + slot.nbytes >= session.device.max_mem_alloc_size:
                sizes.append(0)
            places[slot] = len(sizes) - 1, sizes[-1]
            sizes[-1] += -(-slot.nbytes // session.alignment) * session.alignment
        regions = [Region(session, size) for size in sizes]

        def upload(slot: Slot) -> None:
            region, offset = places[slot]
            values = np.asarray(constants[slot](), slot.dtype).reshape(slot.shape)
            regions[region].write(offset, values)
            self._buffers[slot] = regions[region].part(offset, slot.nbytes)

        with ThreadPoolExecutor(min(os.cpu_count() or 1, _PACKING_THREADS)) as threads:
            list(threads.map(upload, places))
        return time.perf_counter() - start

    def _bind(self) -> None:
        """Sets every argument that stays the same, and notes where the others go."""
        session, manifest = self.session, self.manifest
        shared = [Region(session, size) for size in manifest.shared_sizes]
        for region in shared if not session.shares_memory else ():
            weakref.finalize(self, region.release)
        boundary = {slot: n for n, slot in enumerate((*manifest.inputs, *manifest.outputs))}
        self._varying: list[tuple[Any, int, int]] = []
        self._statuses = []
        self._steps = []
        for launch, kernel in zip(manifest.launches, self._kernels, strict=True):
            for at, slot in enumerate(launch.arguments):
                if slot in boundary:
                    self._varying.append((kernel.set_arg, at, boundary[slot]))
                    continue
                if slot.role == "auxiliary":
                    self._buffers[slot] = shared[slot.buffer].part(slot.offset, slot.nbytes)
                elif slot.role == "status":
                    status = aligned_bytes(slot.nbytes).view(slot.dtype)
                    own = session.wrap(status) if session.shares_memory else session.allocate(16)
                    self._buffers[slot] = own
                    self._statuses.append((launch, status, own))
                kernel.set_arg(at, self._buffers[slot])
            if not launch.is_empty:
                self._steps.append((kernel, *launch.window))
        self._boundary, self._nothing = boundary, session.allocate(0)
        self._is_edited = any(launch.time_limit is not None for launch in manifest.launches)
        self._statuses_clear = False

    def _run(
        self, arrays: Sequence[np.ndarray], queue: Any, events: list[Any] | None, guard: bool = True
    ) -> list[np.ndarray]:
        try:
            blocks = [pool.take() for pool in self._host_pools]
            if self.session.shares_memory:
                buffers = [*map(self._shared, arrays), *(block.buffer for block in blocks)]
                self._launch(buffers, queue, events, guard)
            else:
                self._launch_copying(arrays, blocks, queue, events, guard)
        except (cl.Error, MemoryError) as error:
            raise self.session.failure(error) from None
        return [block.array.view() for block in blocks]

    def _shared(self, array: np.ndarray) -> Any:
        if not array.size:
            return self._nothing
        if self.manifest.wide_loads and array.ctypes.data % 16:
            array, unaligned = aligned_bytes(array.nbytes), array
            array[:] = as_bytes(unaligned)
        return self.session.wrap(array)

    def _launch_copying(
        self,
        arrays: Sequence[np.ndarray],
        blocks: Sequence[HostBlock],
        queue: Any,
        events: list[Any] | None,
        guard: bool,
    ) -> None:
        if not self._staging:
            self._staging = [self.session.allocate(slot.nbytes) for slot in self._boundary]
        copy = partial(cl.enqueue_copy, queue, is_blocking=False)
        ins, outs = self._staging[: len(arrays)], self._staging[len(arrays) :]
        copies = [copy(to, array) for to, array in zip(ins, arrays, strict=True) if array.size]
        results = [(b.array, at) for b, at in zip(blocks, outs, strict=True) if b.array.size]
        copies += self._launch(self._staging, queue, events, guard, results)
        if events is not None:
            events += copies

    def _launch(
        self,
        buffers: Sequence[Any],
        queue: Any,
        events: list[Any] | None = None,
        guard: bool = True,
        results: Sequence[tuple[np.ndarray, Any]] = (),
    ) -> list[Any]:
        """Runs every kernel, copies `results` from the device, and waits once."""
        if self._statuses:
            self._clear_statuses(queue)
            if not self.session.shares_memory:
                results = [*results, *((status, own) for _, status, own in self._statuses)]
        for set_arg, at, place in self._varying:
            set_arg(at, buffers[place])
        enqueue, last = cl.enqueue_nd_range_kernel, None
        try:
            if self._is_edited:
                self._launch_watched(buffers, queue, [] if events is None else events, guard)
            elif events is None:
                for kernel, whole, local in self._steps:
                    last = enqueue(queue, kernel, whole, local)
            else:
                events += [enqueue(queue, *step) for step in self._steps]
            copies = [cl.enqueue_copy(queue, *result, is_blocking=False) for result in results]
        finally:
            queue.finish()  # after an interrupt too: no kernel may outlive the memory that it uses
        if last is not None and last.command_execution_status < 0:
            last.wait()  # raises what `finish` kept quiet about
        for launch, status, _ in self._statuses:
            launch.require_clear(status)
        self._statuses_clear = True
        return copies

    def _clear_statuses(self, queue: Any) -> None:
        was_clear, self._statuses_clear = self._statuses_clear, False
        if not was_clear:
            for _, _, own in self._statuses:
                cl.enqueue_copy(queue, own, np.zeros(2, np.int64))

    def _launch_watched(
        self, buffers: Sequence[Any], queue: Any, events: list[Any], guard: bool
    ) -> None:
        """Waits for each edited kernel alone; with `guard`, it works on copies between guards."""
        where: Mapping[Slot, Any] = self._buffers | dict(zip(self._boundary, buffers, strict=True))
        for launch, kernel in zip(self.manifest.launches, self._kernels, strict=True):
            if launch.is_empty:
                continue
            if launch.time_limit is None:
                events.append(cl.enqueue_nd_range_kernel(queue, kernel, *launch.window))
                continue
            queue.finish()
            if not guard:
                with progress.watched(launch.index, launch.time_limit):
                    events.append(cl.enqueue_nd_range_kernel(queue, kernel, *launch.window))
                    queue.finish()
                continue
            operands = {}
            for at, slot in enumerate(launch.arguments):
                if at not in launch.written and slot.role != "status":
                    operands[at] = np.empty(slot.shape, slot.dtype)
                    if slot.nbytes:
                        cl.enqueue_copy(queue, operands[at], where[slot])
            outcome = run_guarded(self.session, launch, operands, twice=False)
            if outcome.faults:
                raise KernelError(outcome.faults)
            for at, values in outcome.results.items():
                if values.size:
                    cl.enqueue_copy(queue, where[launch.arguments[at]], values)
