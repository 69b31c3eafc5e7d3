"""The Explorer's work on a device. It runs in a worker process, one job at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from typing import Any

from dfexplore import devices, runtime
from dfexplore.errors import Error, unknown
from dfexplore.runtime.program import Program
from dfexplore.runtime.progress import Cancelled, Job, Progress, checkpoint, steps
from dfexplore.runtime.timings import Comparison, Sweep, Tuning
from dfexplore.runtime.worker import Worker
from dfexplore.sketch.sketch import Sketch
from dfexplore.storage.document import KernelKey
from dfexplore.widgets.files import Files
from dfexplore.widgets.state import State

EDIT_TIME_LIMIT = 10.0


@dataclass(frozen=True)
class Outcome:
    """What a job gave: a value or an error, for the kernel texts that it ran."""

    value: Any
    error: Exception | None
    edits: Mapping[KernelKey, str]


@dataclass
class Running:
    title: str
    progress: Progress
    job: Job | None = None


class Jobs(Files):
    """Each job returns a `concurrent.futures.Future` at once; `.result()` waits for it.

    A change to the workload or its options cancels the job, and hides the results until an
    undo makes them true again.
    """

    def _begin(self, sketch: Sketch) -> None:
        super()._begin(sketch)
        self.worker = Worker()
        self.running: Running | None = None

    def outcome(self, job: str, kernel: int | None = None) -> Outcome | None:
        """What a job, named as its method is, last gave for the present state."""
        return self.state.results.get((job, kernel))

    def cancel(self) -> None:
        """Stops the job that is running, if there is one."""
        running, self.running = self.running, None
        if running is not None and running.job is not None:
            running.job.cancel()
            self.say(f"{running.title} was cancelled.")

    def program(self, edited: bool = True) -> Program:
        """The program for the present state, in the worker, with or without the edited kernels."""
        return self._trusted_builder()() if edited else self._program(self.state)

    def run(self, against: Iterable[str] | None = None) -> Future[Comparison]:
        """Checks the plan and times it in turns with other policies; by default with "none"."""
        state = self.state
        variants = self._variants(state, against)

        def work() -> Comparison:
            programs = {
                label: self._program(variants[label]) for label in steps("Building", [*variants])
            }
            return runtime.compare(programs)

        return self._start("run", "The run", work)

    def ceilings(self) -> Future[Any]:
        """Measures the device's bandwidth and arithmetic rate, for the roofline."""
        device = self.state.device
        return self._start(
            "ceilings", "Measuring the device", lambda: runtime.ceilings(device, worker=self.worker)
        )

    def sweep(self, name: str, axis: int, sizes: Iterable[int]) -> Future[Sweep]:
        """Times fused against unfused at each size of one axis of an input.

        Other inputs' axes follow it where the operators need that.
        """
        state = self.state
        workloads = {size: _resized(state, name, axis, size).snapshot() for size in sizes}
        if not workloads:
            raise Error("Give at least one size to sweep over.")

        def work() -> Sweep:
            points = {}
            for size in steps("Sweeping", [*workloads]):
                variants = self._variants(state.changed(workload=workloads[size]), None)
                points[size] = runtime.compare({k: self._program(v) for k, v in variants.items()})
            return Sweep(f"{name}, axis {axis}", points)

        return self._start("sweep", "The sweep", work)

    def tune(self, seconds: float = 10) -> Future[Tuning]:
        """Searches schedules within a time budget. The winners become the kernels' schedules."""
        state = self.state

        def work() -> Tuning:
            tuning = self._program(state).tune(seconds, progress=False)
            with self.lock:
                now = self.state  # this notices a cell's change, which cancels the job
                checkpoint()
                self.running = None
                # Only the winners that differ need to be pinned.
                better = {k: s for k, s in tuning.schedules.items() if s != now.kernel(k).schedule}
                self._set_schedules("tune", better)
                self.state.results["tune", None] = Outcome(tuning, None, now.edits)
            return tuning

        return self._start("tune", "Tuning", work)

    def check(self, virtual: bool = False) -> Future[Any]:
        """Finds the first wrong value, edited kernels included. See `Program.check`."""
        build = self._trusted_builder()
        return self._start("check", "The check", lambda: build().check(virtual=virtual))

    def sanitize(self, kernel: int) -> Future[Any]:
        """Runs a kernel, or its edited text, under Oclgrind."""
        build = self._trusted_builder()
        return self._start("sanitize", "Sanitizing", lambda: build().sanitize(kernel), kernel)

    def resources(self, kernel: int) -> Future[Any]:
        """Asks the driver for a kernel's local and private memory, and its PTX."""
        build = self._trusted_builder()
        return self._start("resources", "The build", lambda: build().resources(kernel), kernel)

    def try_edit(self, kernel: int, time_limit: float = EDIT_TIME_LIMIT) -> Future[Any]:
        """Builds the text that `edit_kernel` kept, checks it, and times it beside the original.

        It gives the `Comparison`, or only the `CheckReport` if the kernel crashed or hung.
        """
        state = self.state
        self._require_trust()
        source = state.numbered_edits.get(kernel, state.kernel(kernel).source)

        def work() -> Any:
            original = self._program(state)
            edited = original.edit(kernel, source, time_limit=time_limit)
            report = edited.check()
            if report.faults:
                return report
            timed = runtime.compare({"edited": edited, "original": original}, check=False)
            return Comparison(timed.profiles, {"edited": report})

        return self._start("try_edit", "The edited kernel", work, kernel)

    def _variants(self, state: State, against: Iterable[str] | None) -> dict[str, State]:
        """The state and its rivals by label, with the unfused one last, as the baseline."""
        own = state.label
        names = [*against] if against is not None else ["auto" if own == "none" else "none"]
        variants = {own: state}
        for name in names:
            policy = self._checked("policy", name)
            variants.setdefault(name, state.changed(policy=policy, cuts=(), forces=()))
        return dict(sorted(variants.items(), key=lambda item: item[0] == "none"))

    def _program(self, state: State) -> Program:
        """Runs exactly the text on show; `compile` might swap in schedules tuned earlier."""
        state.workload.require_trust()
        return Program(state.code, devices.pick(state.device), self.worker)

    def _edited_program(self, state: State) -> Program:
        program = self._program(state)
        for kernel, source in state.numbered_edits.items():
            program = program.edit(kernel, source, time_limit=EDIT_TIME_LIMIT)
        return program

    def _trusted_builder(self) -> Callable[[], Program]:
        self._require_trust()
        return partial(self._edited_program, self.state)

    def _require_trust(self) -> None:
        if self.needs_trust:
            raise Error(
                "OpenCL that came from a file would run as native code with your rights. Read it, "
                "then press Allow or call explorer.trust()."
            )

    def _start(
        self, name: str, title: str, work: Callable[[], Any], kernel: int | None = None
    ) -> Future[Any]:
        def on_progress(progress: Progress) -> None:
            running.progress = progress
            self.announce()

        def recorded() -> Any:
            value = error = None
            try:
                value = work()
                checkpoint()
                return value
            except Exception as caught:
                error = caught
                raise
            finally:
                with self.lock:
                    if self.running is running and not isinstance(error, Cancelled):
                        state.results[name, kernel] = Outcome(value, error, state.edits)
                        self.running = None
                        if self.tab not in ("run", "debug"):
                            self.say(f"{title} {'failed' if error else 'has finished'}.")
                self.announce()

        with self.lock:
            state = self.state
            state.kernel(kernel or 0)  # an empty workload or a wrong number fails here, at once
            self.cancel()
            self.notice = ("", "")
            self.running = running = Running(title, Progress("Starting", 0, 0))
            running.job = Job(recorded, on_progress)
        self.announce()
        return running.job.future

    def _outdate(self) -> None:
        super()._outdate()
        self.cancel()


def _resized(state: State, name: str, axis: int, size: int) -> Sketch:
    """The workload with another size on one axis, and on as few other axes as that takes."""
    inputs = state.workload.inputs
    if name not in inputs:
        raise unknown("input", name, inputs)
    shape = inputs[name].shape
    if not -len(shape) <= axis < len(shape):
        raise Error(f"`{name}` has shape {shape}, so it has no axis {axis}.")
    from_end = axis % len(shape) - len(shape)
    equal = [
        (other, place)
        for other, tensor in inputs.items()
        for place in range(-tensor.ndim, 0)
        if tensor.shape[place] == shape[axis]
    ]
    sketch, refusals = Sketch.from_workload(state.workload), []
    aligned = [(other, place) for other, place in equal if place == from_end]
    for chosen in (aligned, [(name, from_end)], equal):
        shapes = {other: list(inputs[other].shape) for other, _ in chosen}
        for other, place in chosen:
            shapes[other][place] = size
        try:
            sketch.reshape_inputs(shapes)
        except Error as error:
            refusals.append(error)
        else:
            return sketch
    raise Error(f"Axis {axis} of `{name}` cannot be {size}. {refusals[0]}")
