"""`dfexplore doctor`: lists the devices, tries a kernel on each, and says what to mend."""

from __future__ import annotations

import os
import shutil
import sys
import tempfile
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from dfexplore import devices, ops, pocl
from dfexplore.display import format_bytes, plural
from dfexplore.errors import Error
from dfexplore.sketch.sketch import Sketch

_CONDA = "create the conda environment (`conda env create -f environment.yml`), which brings PoCL"
_GET_A_DRIVER = {
    "linux": "For the CPU, `pip install pocl-binary-distribution` (x86-64 only), or "
    f"{_CONDA}. For a GPU, install its maker's OpenCL driver; it must list itself in "
    "/etc/OpenCL/vendors. Inside conda, `conda install ocl-icd-system` makes that folder count.",
    "darwin": f"macOS has OpenCL for its GPU built in. For the CPU, {_CONDA}.",
    "win32": "Install the GPU maker's driver, or Intel's CPU Runtime for OpenCL. Or work in WSL.",
}
_SETTINGS = ("OCL_ICD_VENDORS", "OCL_ICD_FILENAMES", "PYOPENCL_CTX", "POCL_CACHE_DIR")


class Finding(NamedTuple):
    state: Literal["ok", "note", "FAIL"]
    text: str
    remedy: str = ""


@dataclass(frozen=True, repr=False)
class Diagnosis:
    """The outcome of `doctor`."""

    findings: tuple[Finding, ...]
    ok: bool
    """Whether kernels run, and are right, on the default device."""

    def __repr__(self) -> str:
        lines = []
        for state, text, remedy in self.findings:
            lines += [f"{state:4}  {text}", *(f"      {line}" for line in remedy.splitlines())]
        offline = "No kernel can run yet. Building, fusing, diagrams and kernel text work anyway."
        return "\n".join([*lines, "dfexplore is ready." if self.ok else offline])


def doctor() -> Diagnosis:
    """Finds out what works on this machine. Kernels run in a worker, so a bad driver is no risk."""
    findings = [Finding("note", f"{n}={os.environ[n]}") for n in _SETTINGS if n in os.environ]
    default = None
    try:
        default = devices.pick()
    except Error as error:
        findings.append(_no_default(error))
    trials = {device: _trial(device, device == default) for device in devices.available()}
    findings += [*trials.values(), _cache(), _oclgrind()]
    return Diagnosis(tuple(findings), default in trials and trials[default].state == "ok")


def _no_default(error: Error) -> Finding:
    if devices.available():
        return Finding("FAIL", str(error), "Unset it, or give platform:device, such as 0:0.")
    try:
        import pyopencl  # noqa: F401
    except ImportError as failure:
        return Finding("FAIL", f"pyopencl does not load: {failure}", "Run `pip install pyopencl`.")
    return Finding("FAIL", "No OpenCL device was found.", _GET_A_DRIVER.get(sys.platform, ""))


def _trial(device: Any, is_default: bool) -> Finding:
    from dfexplore.runtime.program import compile_plan
    from dfexplore.runtime.worker import Worker

    about = (
        f"{devices.label(device)}: {'CPU' if devices.is_cpu(device) else 'GPU'}, "
        f"{plural(device.max_compute_units, 'compute unit')}, "
        f"{format_bytes(device.global_mem_size)}{', the default' * is_default}."
    )
    sketch = Sketch()
    x = sketch.input("x", (33, 67))
    sketch.output("y", ops.softmax(ops.tanh(x) * x))
    try:
        with Worker() as worker:
            report = compile_plan(sketch.fuse(target=device), device=device, worker=worker).check()
    except Error as error:
        return Finding("FAIL", about, str(error))
    if not report.ok:
        return Finding(
            "FAIL", about, f"{report.summary}\nUpdate the driver, or use another device."
        )
    return Finding("ok", f"{about} A fused kernel gives the right result.")


def _cache() -> Finding:
    folder = pocl.cache_folder()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        text = f"{folder} cannot be written, so every process builds its kernels again."
        return Finding("note", text, "Set DFEXPLORE_CACHE to a folder of yours.")
    return Finding("ok", f"Builds are kept in {folder}.")


def _oclgrind() -> Finding:
    if shutil.which("oclgrind"):
        return Finding("ok", "Oclgrind is installed, for `sanitize`.")
    remedy = "Only `sanitize` needs it: `sudo apt install oclgrind`."
    return Finding("note", "Oclgrind is not installed.", remedy)
