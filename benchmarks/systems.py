"""How each system runs a case, in the way that its own users would."""

from __future__ import annotations

import ctypes
import os
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Any

import numpy as np

from benchmarks.cases import Case, Files
from benchmarks.common import onnxruntime_session
from benchmarks.models import shapes_of


@dataclass(frozen=True)
class Settings:
    """What all systems have in common."""

    device: str
    """The OpenCL device's label."""
    gpu: bool
    threads: int
    tuned_peers: bool = False


@dataclass(frozen=True)
class Runner:
    """A case that is ready to run."""

    call: Callable[[], Any]
    """One synchronous call; this is what is timed."""
    to_numpy: Callable[[Any], list[np.ndarray]]
    device: str
    facts: dict[str, float] = field(default_factory=dict)


def dfexplore(case: Case, files: Files, settings: Settings) -> Runner:
    import dfexplore as dfx
    from dfexplore import devices

    inputs: dict[str, Any] = files.arrays()
    device = devices.pick(settings.device)
    plan = dfx.from_onnx(files.model, shapes_of(inputs)).fuse(target=device)
    program = plan.compile(device=device)
    where, facts = f"{dfx.__version__} on {devices.label(program.device)}", _work(plan)
    if not settings.gpu:
        return Runner(lambda: program.run(inputs), lambda out: list(out.values()), where, facts)

    from pyopencl.array import to_device

    queue = program.queue
    inputs = {name: to_device(queue, array) for name, array in inputs.items()}

    def call() -> Any:
        outputs = program.run(inputs)
        queue.finish()
        return outputs

    return Runner(call, lambda outputs: [y.get() for y in outputs.values()], where, facts)


def _work(plan: Any) -> dict[str, float]:
    """The bytes and FLOPs that the workload needs however it is fused, and the plan's kernels."""
    workload = plan.workload
    boundary = (workload.inputs, workload.constants, workload.outputs)
    steps = [step for operator in workload.operators for step in operator.steps]
    return {
        "bytes": sum(tensor.nbytes for table in boundary for tensor in table.values()),
        "flops": sum(step.size * step.formula.flops for step in steps),
        "kernels": len(plan.groups),
    }


def onnxruntime(case: Case, files: Files, settings: Settings) -> Runner:
    session, inputs = onnxruntime_session(files.model, settings.threads), files.arrays()
    where = f"{version('onnxruntime')} on the CPU, {settings.threads} threads"
    return Runner(lambda: session.run(None, inputs), list, where)


def eager(case: Case, files: Files, settings: Settings, compiled: bool = False) -> Runner:
    import torch

    from benchmarks.workloads import forbid_tf32

    forbid_tf32()
    torch.set_grad_enabled(False)
    torch.set_num_threads(settings.threads)
    torch.backends.cudnn.benchmark = settings.tuned_peers
    device = "cuda" if settings.gpu else "cpu"
    module = case.module().to(device)
    inputs = {name: torch.from_numpy(x).to(device, copy=True) for name, x in files.arrays().items()}
    if compiled:
        torch.compiler.reset()
        torch._inductor.config.freezing = settings.tuned_peers
        module = torch.compile(module, dynamic=False)

    def call() -> Any:
        outputs = module(**inputs)
        if settings.gpu:
            torch.cuda.synchronize()
        return outputs

    def to_numpy(outputs: Any) -> list[np.ndarray]:
        tensors = outputs.values() if isinstance(outputs, Mapping) else [outputs]
        return [y.cpu().numpy() for y in tensors]

    chip = torch.cuda.get_device_name() if settings.gpu else f"the CPU, {settings.threads} threads"
    return Runner(call, to_numpy, f"PyTorch {torch.__version__} on {chip}")


def inductor(case: Case, files: Files, settings: Settings) -> Runner:
    import torch._inductor.config  # noqa: F401

    warnings.filterwarnings("ignore", "TensorFloat32 tensor cores")
    return eager(case, files, settings, compiled=True)


def open_tinygrad(label: str | None) -> Any:
    """tinygrad's OpenCL back end on the device that we use. By itself it takes the first."""
    import psutil

    from dfexplore import devices

    device = devices.pick(label)
    loaded = (region.path for region in psutil.Process().memory_maps())
    os.environ.update(DEV="CL", OPENCL_PATH=next(p for p in loaded if "libOpenCL" in p))

    from tinygrad import Device
    from tinygrad.runtime import ops_cl

    ops_cl.CLDevice.device_ids = [ctypes.cast(device.int_ptr, ops_cl.cl.cl_device_id)]
    return Device["CL"]


def tinygrad(case: Case, files: Files, settings: Settings) -> Runner:
    device = open_tinygrad(settings.device)

    from tinygrad import Tensor, TinyJit
    from tinygrad.nn.onnx import OnnxRunner

    model = OnnxRunner(files.model)
    inputs = {name: Tensor(array).realize() for name, array in files.arrays().items()}

    @TinyJit
    def run(**tensors: Any) -> list[Any]:
        # Without `contiguous`, a result that ends in a view would never be computed in full.
        outputs = [y.contiguous() for y in model(tensors).values()]
        Tensor.realize(*outputs)
        return outputs

    def call() -> Any:
        outputs = run(**inputs)
        device.synchronize()
        return outputs

    where = f"{version('tinygrad')}, OpenCL on {device.device_name} ({device.driver_version})"
    return Runner(call, lambda outputs: [y.numpy() for y in outputs], where)


SYSTEMS: dict[str, Callable[[Case, Files, Settings], Runner]] = {
    system.__name__: system for system in (dfexplore, onnxruntime, eager, inductor, tinygrad)
}
OURS, *PEERS = SYSTEMS
