"""Runs kernels under Oclgrind, a simulator that reports bad accesses and races by line."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from dfexplore import limits
from dfexplore.codegen.kernel import Code
from dfexplore.errors import Error
from dfexplore.runtime import progress
from dfexplore.runtime.compiler import compiled_alone, kernel_of
from dfexplore.runtime.editing import located
from dfexplore.runtime.expectation import steps_of
from dfexplore.runtime.findings import Fault, FaultKind, KernelError, SanitizeReport
from dfexplore.runtime.inputs import seeded
from dfexplore.runtime.manifest import (
    Launch,
    kernel_number,
    launch_of,
    operands,
    require_time_limit,
)
from dfexplore.runtime.session import Session, as_bytes, cl
from dfexplore.runtime.worker import Worker

NOT_INSTALLED = (
    "Sanitizing needs Oclgrind, and `oclgrind` is not on the PATH. Install it with "
    "`sudo apt install oclgrind` on Debian and Ubuntu, or from your system's own packages."
)
WHOLE_WORK = 1_000_000
"""Operations plus bytes up to which every work-group is simulated: a few seconds' worth."""
_BYTES_PER_BYTE = 55
"""What the race detector keeps for each byte of a buffer, as measured."""

_OPTIONS = (
    "--data-races",
    *("--max-errors", "1000"),
    *("--local-mem-size", str(1 << 24)),
    *("--global-mem-size", str((1 << 32) - 1)),
)


def sanitize(
    code: Code,
    kernels: Iterable[int] | None = None,
    time_limit: float = 30.0,
    edited: Collection[int] = (),
) -> SanitizeReport:
    """Simulates the kernels with these numbers, or all, on seeded values. It needs no device.

    A simulation that takes more than `time_limit` seconds is stopped. That is a fault only
    in the `edited` kernels, since a generated one has no endless loop.
    """
    require_time_limit(time_limit)
    code.plan.workload.require_trust()
    if (command := shutil.which("oclgrind")) is None:
        raise Error(NOT_INSTALLED)
    given = code.kernels if kernels is None else kernels
    chosen = tuple(kernel_number(code, kernel) for kernel in given)
    if any(re.search(r"\basm\b", code.kernels[index].source) for index in chosen):
        raise Error('Oclgrind cannot simulate inline PTX. Compile with target="gpu" to sanitize.')
    faults: list[Fault] = []
    logs, sampled, seen = [], [], set()
    with Worker([command, *_OPTIONS]) as worker:
        for index in progress.steps("Simulating kernels", chosen):
            kernel = code.kernels[index]
            launch = launch_of(kernel, time_limit)
            sample = launch.work > WHOLE_WORK
            if launch.is_empty or (twin := (kernel.normal_source, launch.window)) in seen:
                continue
            seen.add(twin)
            size = sum(slot.nbytes for slot in launch.arguments)
            limits.require_memory(size * _BYTES_PER_BYTE, f"Simulating kernel {index}")
            arrays = seeded(kernel.group.inputs, steps_of(kernel), 0)
            try:
                worker.call(_simulate, None, launch, operands(kernel, arrays), sample)
            except KernelError as error:
                if index in edited or error.faults[0].kind != "timeout":
                    faults += map(_as_simulated, error.faults)
                else:
                    sample = True
            sampled += [index] * sample
            logs.append(worker.output)
            faults += parse(index, worker.output)
            if worker.output:
                worker.close()  # its count of errors starts again
    placed = (located(f, code.kernels[f.kernel], code.kernels[f.kernel]) for f in faults)
    return SanitizeReport(chosen, tuple(placed), "".join(logs), tuple(sampled))


def _as_simulated(fault: Fault) -> Fault:
    slow = " Oclgrind is thousands of times slower than a device, so smaller shapes may do too."
    return replace(fault, message=fault.message + slow) if fault.kind == "timeout" else fault


def _simulate(
    session: Session, launch: Launch, values: Mapping[int, np.ndarray], sample: bool
) -> None:
    if "Oclgrind" not in session.label:
        raise Error(f"Oclgrind did not take the place of the driver {session.label}.")
    os.environ["OCLGRIND_QUICK"] = str(int(sample))
    # Unoptimised, each access keeps its own line.
    options = (*launch.options, "-cl-opt-disable")
    with session.reporting():
        kernel = kernel_of(compiled_alone(session, replace(launch, options=options)), launch)
        buffers = [session.allocate(slot.nbytes) for slot in launch.arguments]
        for at, (slot, buffer) in enumerate(zip(launch.arguments, buffers, strict=True)):
            if slot.nbytes:
                data = as_bytes(values[at]) if at in values else np.zeros(slot.nbytes, np.uint8)
                cl.enqueue_copy(session.queue, buffer, data)
            kernel.set_arg(at, buffer)
        with progress.watched(launch.index, launch.time_limit):
            session.launch(kernel, launch.window)


def parse(kernel: int, log: str) -> list[Fault]:
    """One fault for each kind of report at each place."""
    found: dict[tuple[str, frozenset[int]], Fault] = {}
    for head, body in re.findall(r"^(\S.*)\n((?:\t.*\n?)+)", log, re.MULTILINE):
        lines = tuple(dict.fromkeys(map(int, re.findall(r"At line (\d+)", body))))
        head = re.sub(r"( address)? 0x[0-9a-f]+", "", head).rstrip(":")
        found.setdefault((head, frozenset(lines)), _fault(kernel, head, lines))
    return list(found.values())


def _fault(kernel: int, head: str, lines: Sequence[int]) -> Fault:
    kinds: dict[str, FaultKind] = {
        "data race": "race",
        "Invalid write": "stray write",
        "Invalid read": "stray read",
    }
    kind = next((kinds[words] for words in kinds if words in head), None) or "other"
    other = f", with line {lines[1]}" if len(lines) > 1 else ""
    hint = " A barrier may be missing." if kind == "race" and "local" in head else ""
    return Fault(kind, kernel, f"{head}{other}.{hint}", lines[0] if lines else None)
