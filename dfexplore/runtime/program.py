"""A program: kernels built for a device, ready to run, time, check, edit and tune."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from dfexplore import devices, targets
from dfexplore.codegen.kernel import Code, Kernel, Schedule
from dfexplore.display import format_bytes, plural
from dfexplore.fusion.plan import Plan
from dfexplore.runtime import checking, editing, oclgrind, profiling, tuning
from dfexplore.runtime.compiler import resources_of
from dfexplore.runtime.executor import Executor
from dfexplore.runtime.exporting import export
from dfexplore.runtime.findings import CheckReport, Fault, KernelError, Resources, SanitizeReport
from dfexplore.runtime.inputs import is_device_array, seeded_inputs, to_host
from dfexplore.runtime.manifest import Constants, kernel_number, manifest_of, require_time_limit
from dfexplore.runtime.session import alignment_of, cl, require_room, session_of
from dfexplore.runtime.timings import Profile, Tuning
from dfexplore.runtime.worker import Worker, on_device, shared_worker
from dfexplore.sketch.arrays import check_names, checked_input

Inputs = Mapping[str, Any]
_PRINTED = 20_000


def compile_plan(
    plan: Plan,
    writer: str = "tile",
    device: Any = None,
    target: Any = None,
    schedules: Mapping[int, Schedule] | None = None,
    *,
    worker: Worker | None = None,
) -> Program:
    """See `Plan.compile`. With a `worker`, the kernels are built and run in that process."""
    plan.workload.require_trust()
    device = devices.pick(device)
    target = targets.describe(device) if target is None else target
    code = plan.generate(writer, target=target, schedules=schedules)
    return Program(tuning.with_winners(code, device, keep=schedules or {}), device, worker)


class Program:
    """The outcome of `Plan.compile`. Threads can share one."""

    def __init__(
        self,
        code: Code,
        device: Any,
        worker: Worker | None = None,
        time_limits: Mapping[int, float] = {},
        original: Program | None = None,
    ) -> None:
        self.device, self.worker = device, worker
        self._time_limits, self._original = dict(time_limits), original
        workload = code.plan.workload
        self._inputs, self._outputs = dict(workload.inputs), tuple(workload.outputs)
        self._forms = [(name, t.shape, np.dtype(t.dtype)) for name, t in self._inputs.items()]
        self.code = code
        self._load(code)

    def _load(self, code: Code) -> None:
        layout = alignment_of(self.device), self.device.max_mem_alloc_size - 1
        manifest, constants = manifest_of(code, self._time_limits, *layout)
        slots = [*manifest.inputs, *(slot for k in manifest.launches for slot in k.arguments)]
        largest = max(slot.nbytes for slot in slots)
        require_room(self.device, manifest.peak_bytes, largest, "The workload")
        try:
            if self.worker is None:
                self.executor: Any = Executor(session_of(self.device), manifest, constants)
            else:
                arguments = lambda: (manifest, _prepared(constants))  # noqa: E731
                self.executor = self.worker.hold(Executor, self.device, arguments)
        except KernelError as error:
            raise KernelError(self.locate(error.faults)) from None
        self.code, self.manifest = code, manifest

    @property
    def queue(self) -> Any:
        """The `pyopencl.CommandQueue` for device arrays. All programs on a device share it."""
        return session_of(self.device).queue

    @property
    def peak_bytes(self) -> int:
        """The device memory that a run needs: constants, inputs, outputs and Auxiliary tensors."""
        return self.manifest.peak_bytes

    @property
    def original(self) -> Program:
        """The program before any edit."""
        return self._original or self

    @property
    def edits(self) -> dict[int, str]:
        """The text of each edited kernel, by number."""
        return {index: self.code.kernels[index].source for index in self._time_limits}

    def run(self, inputs: Inputs) -> dict[str, Any]:
        """The outputs by name, for the inputs by name. A later run never overwrites them.

        NumPy arrays, or whatever converts to them, give NumPy arrays. pyopencl arrays on
        `queue` give pyopencl arrays, with no copy.
        """
        if (arrays := self._ready(inputs)) is not None:
            results = self._run(arrays)
        elif isinstance(inputs, Mapping) and any(map(is_device_array, inputs.values())):
            results = self._run_on_device(inputs)
        else:
            check_names(self._inputs, inputs)
            results = self._run(list(self.host_inputs(inputs).values()))
        return dict(zip(self._outputs, results, strict=True))

    def profile(self, inputs: Inputs | None = None, *, seconds: float = 0.3) -> Profile:
        """Times each kernel over about `seconds` of runs, on seeded inputs if none are given."""
        return profiling.profiles([self], self.host_inputs(inputs), seconds)[0]

    def check(
        self, inputs: Inputs | None = None, *, virtual: bool = False, seed: int = 0
    ) -> CheckReport:
        """Compares what each kernel stores with the reference; `.ok` says whether all is right.

        It also finds unwritten elements and writes outside a buffer. Inside the first wrong
        kernel it looks at Virtual tensors too, and with `virtual=True` inside every kernel.
        """
        return checking.check(self, self.host_inputs(inputs, seed), virtual)

    def edit(
        self,
        kernel: int,
        source: str | Kernel,
        *,
        time_limit: float = 10.0,
        window: Sequence[Sequence[int] | None] | None = None,
    ) -> Program:
        """A new program with that kernel's text replaced. It must keep its arguments.

        The new program runs in a worker process, and the kernel is stopped after `time_limit`
        seconds. `window=(global_size, local_size)` launches it on other work-items.
        `source` may also be a kernel from `dfx.KernelBuilder`.
        """
        index = kernel_number(self.code, kernel)
        require_time_limit(time_limit)
        kernels = list(self.code.kernels)
        kernels[index] = editing.edited(kernels[index], source, window)
        code = replace(self.code, kernels=tuple(kernels))
        time_limits = {**self._time_limits, index: float(time_limit)}
        return Program(
            code, self.device, self.worker or shared_worker(), time_limits, self.original
        )

    def tune(self, seconds: float = 10.0, *, progress: bool = True) -> Tuning:
        """Tries other schedules for about this long, slowest kernels first, and checks each.

        The program takes the winners, and so do later compiles for this device. Returns the trials.
        """
        found, code = tuning.tune(self, seconds, progress)
        if code is not self.code:
            self._load(code)
        return found

    def sanitize(self, kernel: int | None = None, *, time_limit: float = 30.0) -> SanitizeReport:
        """Runs a kernel, or each, under Oclgrind, to find bad accesses and races by line."""
        chosen = None if kernel is None else [kernel]
        report = oclgrind.sanitize(self.code, chosen, time_limit, self._time_limits)
        return replace(report, faults=self.locate(report.faults))

    def resources(self, kernel: int) -> Resources:
        """A kernel's local and private memory, and its PTX where the driver gives one."""
        return self.call(resources_of, self.manifest.launches[kernel_number(self.code, kernel)])

    def export(self, folder: str | PathLike[str]) -> Path:
        """Writes .cl files, a manifest, and a script that needs only pyopencl and numpy."""
        return export(self.code, folder)

    def host_inputs(self, inputs: Inputs | None, seed: int = 0) -> dict[str, np.ndarray]:
        """The inputs as the exact arrays that kernels read; seeded ones for None."""
        if inputs is None:
            return seeded_inputs(self.code.plan.workload, seed)
        check_names(self._inputs, inputs)
        return {n: checked_input(t, to_host(t, inputs[n])) for n, t in self._inputs.items()}

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """`function(session, *arguments)`, in the process where this program's kernels run."""
        return on_device(self.worker, function, self.device, *arguments)

    def locate(self, faults: Iterable[Fault]) -> tuple[Fault, ...]:
        """The faults, each with its line and operator where those can be told."""
        now, before = self.code.kernels, self.original.code.kernels
        return tuple(editing.located(f, now[f.kernel], before[f.kernel]) for f in faults)

    def _ready(self, inputs: Any) -> list[np.ndarray] | None:
        """The arrays in order, if each is just as the kernels need it. This is the usual case."""
        if type(inputs) is not dict or len(inputs) != len(self._forms):
            return None
        arrays = []
        for name, shape, dtype in self._forms:
            array = inputs.get(name)
            if type(array) is not np.ndarray or array.shape != shape or array.dtype != dtype:
                return None
            flags = array.flags
            if not (flags.c_contiguous and flags.aligned):
                return None
            arrays.append(array)
        return arrays

    def _run(self, arrays: list[np.ndarray]) -> list[np.ndarray]:
        try:
            results = self.executor.run(arrays)
        except KernelError as error:
            raise KernelError(self.locate(error.faults)) from None
        if self.worker is not None:
            sys.stdout.write(self.worker.output[:_PRINTED])  # an edited kernel's printf
        return results

    def _run_on_device(self, inputs: Inputs) -> list[Any]:
        if inputs.keys() != self._inputs.keys():
            check_names(self._inputs, inputs)
        if self.worker is not None:
            return list(map(self._uploaded, self._run(list(self.host_inputs(inputs).values()))))
        session, buffers = self.executor.session, []
        for name, shape, dtype in self._forms:
            array, tensor = inputs[name], self._inputs[name]
            if not (
                is_device_array(array)
                and (array.shape, array.dtype, array.offset) == (shape, dtype, 0)
                and array.flags.c_contiguous
                and (array.queue is session.queue or array.context == session.context)
            ):
                array = self._uploaded(checked_input(tensor, to_host(tensor, array)))
            elif array.queue is not session.queue and array.events:
                cl.wait_for_events(array.events)
            buffers.append(array.base_data)
        return self.executor.run_on_device(buffers)

    def _uploaded(self, array: np.ndarray) -> Any:
        from pyopencl.array import to_device

        return to_device(self.queue, array)

    def __repr__(self) -> str:
        edited = f" ({len(self._time_limits)} edited)" if self._time_limits else ""
        return (
            f"Program of {plural(len(self.code.kernels), 'kernel')}{edited} by the "
            f"{self.code.writer} writer, on {devices.label(self.device)}, in "
            f"{format_bytes(self.peak_bytes)}"
        )


def _prepared(constants: Constants) -> Constants:
    """The constants in a form that can go to a worker."""
    return {slot: partial(np.asarray, prepare()) for slot, prepare in constants.items()}
