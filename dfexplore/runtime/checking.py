"""Checks a program kernel by kernel, each on the values that the kernels before it really gave.

An error therefore shows in the kernel that made it, and tolerances do not grow along a model.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from dfexplore import devices
from dfexplore.codegen.kernel import Kernel
from dfexplore.formula.tensor import Tensor
from dfexplore.runtime import probes, progress
from dfexplore.runtime.expectation import expect, judge, steps_of
from dfexplore.runtime.findings import CheckReport, Fault, KernelError, TensorCheck
from dfexplore.runtime.guarded import Outcome, run_guarded
from dfexplore.runtime.manifest import Launch, operands
from dfexplore.runtime.tolerance import Estimate

if TYPE_CHECKING:
    from dfexplore.runtime.program import Program

_PROBES_AT_ONCE = 12

Arrays = dict[Tensor, np.ndarray]


def check(program: Program, inputs: Mapping[str, np.ndarray], virtual: bool) -> CheckReport:
    workload, kernels = program.code.plan.workload, program.code.kernels
    arrays = {workload.inputs[name]: array for name, array in inputs.items()}
    last_reader = {tensor: kernel for kernel in kernels for tensor in kernel.group.inputs}
    outputs = set(workload.outputs.values())
    checks: list[TensorCheck] = []
    faults: list[Fault] = []
    for kernel in progress.steps("Checking kernels", kernels):
        launch = program.manifest.launches[kernel.group.index]
        try:
            outcome = program.call(run_guarded, launch, operands(kernel, arrays))
        except KernelError as error:
            faults += error.faults
            break
        faults += outcome.faults
        expected = expect(kernel, arrays, kernel.group.outputs)
        found = judged(kernel, outcome, expected)
        right = all(check.ok for check in found.values())
        if virtual or (not right and all(check.ok for check in checks)):
            found |= _look_inside(program, kernel, launch, arrays)
        checks += [found[step] for step in steps_of(kernel) if step in found]
        for tensor, at in _written(kernel).items():
            # After a wrong kernel, the later ones get right values, which keeps indices valid.
            with np.errstate(all="ignore"):
                values = outcome.results[at] if right else expected[tensor].values
                arrays[tensor] = values.astype(tensor.dtype, copy=False)
        for tensor in kernel.group.inputs:
            if last_reader[tensor] is kernel and tensor not in outputs:
                arrays.pop(tensor, None)
    if not faults and all(check.ok for check in checks) and not program.edits:
        faults += _unrepeatable(program, inputs, arrays)
    return CheckReport(devices.label(program.device), tuple(checks), program.locate(faults))


def judged(
    kernel: Kernel, outcome: Outcome, expected: Mapping[Tensor, Estimate]
) -> dict[Tensor, TensorCheck]:
    """The verdict on each tensor that the kernel stored."""
    return {
        tensor: judge(kernel, tensor, expected[tensor], outcome.results[at], outcome.unwritten[at])
        for tensor, at in _written(kernel).items()
    }


def _written(kernel: Kernel) -> dict[Tensor, int]:
    return {
        a.tensor: at for at, a in enumerate(kernel.arguments) if a.access == "write" and a.tensor
    }


def _look_inside(
    program: Program, kernel: Kernel, launch: Launch, arrays: Arrays
) -> dict[Tensor, TensorCheck]:
    steps, found = set(steps_of(kernel)), {}
    tensors = [tensor for tensor in probes.visible(kernel) if tensor in steps]
    for start in range(0, len(tensors), _PROBES_AT_ONCE):
        some = tensors[start : start + _PROBES_AT_ONCE]
        try:
            probing = probes.probed(kernel, launch, some)
            outcome = program.call(run_guarded, probing, operands(kernel, arrays))
        except KernelError:
            if launch.time_limit is None:
                raise
            continue  # the edit took away a name that a probe needs
        expected = expect(kernel, arrays, some)
        for at, tensor in enumerate(some, len(launch.arguments)):
            seen = outcome.results[at], outcome.unwritten[at]
            found[tensor] = judge(kernel, tensor, expected[tensor], *seen)
    return found


def _unrepeatable(
    program: Program, inputs: Mapping[str, np.ndarray], arrays: Arrays
) -> list[Fault]:
    """A real run, with shared buffers, must give the very values that were checked."""
    plan, results = program.code.plan, program.run(inputs)
    writers = {tensor: group.index for group in plan.groups for tensor in group.outputs}
    return [
        Fault("race", writers[tensor], f"output `{name}` differs from one run to the next.")
        for name, tensor in plan.workload.outputs.items()
        if not np.array_equal(results[name], arrays[tensor], equal_nan=True)
    ]
