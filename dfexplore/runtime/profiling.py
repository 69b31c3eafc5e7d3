"""Times programs: one alone, several in turns, or across sizes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from dfexplore import devices
from dfexplore.errors import Error
from dfexplore.runtime import progress
from dfexplore.runtime.findings import KernelError
from dfexplore.runtime.timings import Comparison, KernelProfile, Profile, Sweep, Timing
from dfexplore.sketch.sketch import Sketch
from dfexplore.sketch.workload import Workload

if TYPE_CHECKING:
    from dfexplore.fusion.policy import Policy
    from dfexplore.runtime.program import Program
    from dfexplore.runtime.worker import Worker

TURNS = 3
"""Rivals take turns, so that a slow spell of the machine hits them all."""


def compare(
    variants: Sketch | Workload | Mapping[str, Program],
    policies: Sequence[str | Policy] = ("auto", "none"),
    *,
    writer: str = "tile",
    device: Any = None,
    target: Any = None,
    cut: Iterable[Any] = (),
    inputs: Mapping[str, Any] | None = None,
    check: bool = True,
    seconds: float = 0.3,
    worker: Worker | None = None,
) -> Comparison:
    """Checks and times a sketch under several policies, or programs by label, `seconds` each.

    The verdict judges the first against the last, and says so if they are within noise.

    >>> compare(sketch, ["auto", "acl", "none"]).verdict
    >>> compare({"edited": edited, "original": edited.original}).verdict
    """
    from dfexplore.fusion.planner import make_plan
    from dfexplore.runtime.program import Program, compile_plan

    variants = variants.snapshot() if isinstance(variants, Sketch) else variants
    if isinstance(variants, Workload):
        device, cut = devices.pick(device), list(cut)
        chosen = [policies] if isinstance(policies, str) else policies
        plans = [make_plan(variants, policy, cut, (), target or device) for policy in chosen]
        names = [plan.policy.name for plan in plans]
        labels = [name + "'" * names[:at].count(name) for at, name in enumerate(names)]
        built = (compile_plan(plan, writer, device, target, worker=worker) for plan in plans)
        variants = dict(zip(labels, built, strict=True))
    programs = list(variants.values()) if isinstance(variants, Mapping) else []
    if not programs or not all(isinstance(program, Program) for program in programs):
        raise Error('compare takes a sketch and policies, or programs as in {"label": program}.')
    arrays = programs[0].host_inputs(inputs)
    checks = {label: program.check(arrays) for label, program in variants.items() if check}
    if faults := [fault for report in checks.values() for fault in report.faults]:
        raise KernelError(faults)
    return Comparison(dict(zip(variants, profiles(programs, arrays, seconds), strict=True)), checks)


def sweep(
    build: Callable[[Any], Sketch | Workload],
    values: Iterable[Any],
    policies: Sequence[str | Policy] = ("auto", "none"),
    *,
    parameter: str = "n",
    **options: Any,
) -> Sweep:
    """Compares policies on `build(value)` for each value. `options` are those of `compare`.

    >>> sweep(lambda n: gallery.chain(rows=n), [64, 256, 1024], parameter="rows")
    """
    values = [value.item() if isinstance(value, np.generic) else value for value in values]
    values = [tuple(value) if isinstance(value, list) else value for value in values]
    if not values:
        raise Error(f"A sweep needs at least one value of {parameter}.")
    steps = progress.steps(f"Sweeping {parameter}", values)
    return Sweep(parameter, {value: compare(build(value), policies, **options) for value in steps})


def profiles(
    programs: Sequence[Program], inputs: Mapping[str, np.ndarray], seconds: float
) -> list[Profile]:
    require_seconds(seconds)
    turns = TURNS if len(programs) > 1 else 1
    taken = [[_sample(p, inputs, seconds / turns) for p in programs] for _ in range(turns)]
    return [_profile(program, own) for program, *own in zip(programs, *taken, strict=True)]


def require_seconds(seconds: Any) -> None:
    if not isinstance(seconds, Real) or not 0 <= float(seconds) < np.inf:
        raise Error(f"seconds must be a number from 0 up, not {seconds!r}.")


def _sample(program: Program, inputs: Mapping[str, np.ndarray], seconds: float) -> Any:
    try:
        return program.executor.sample(list(program.host_inputs(inputs).values()), seconds)
    except KernelError as error:
        raise KernelError(program.locate(error.faults)) from None


def _profile(program: Program, turns: Sequence[Any]) -> Profile:
    kernels, wall, transfer = map(np.concatenate, zip(*turns, strict=True))
    code = program.code
    rows = [
        KernelProfile(
            group.index,
            kernel.name,
            group.skeleton,
            group.operators or tuple(component.name for component in group.components),
            Timing(tuple(times)),
            group.cost.bytes,
            group.cost.flops,
            group.cost.seconds,
        )
        for kernel, group, times in zip(
            code.kernels, code.plan.groups, kernels.T.tolist(), strict=True
        )
    ]
    build_seconds, prepare_seconds = program.executor.setup_seconds()
    return Profile(
        devices.label(program.device),
        code.plan.policy.name,
        code.writer,
        tuple(rows),
        Timing(tuple(kernels.sum(axis=1).tolist())),
        Timing(tuple(wall.tolist())),
        build_seconds,
        prepare_seconds,
        float(np.median(transfer)),
        program.peak_bytes,
    )
