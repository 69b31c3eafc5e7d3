"""Runs the workload in this folder. It needs only pyopencl and numpy.

    python run.py [inputs.npz [outputs.npz]]

The inputs default to the sample in this folder. In Python, `Workload().run({"x": array})`
returns the outputs by name. Set PYOPENCL_CTX to choose the device.
"""

import contextlib
import ctypes  # noqa: F401
import json
import os
import sys
import warnings
import zipfile
from pathlib import Path
from typing import Any  # noqa: F401

import numpy as np
import pyopencl as cl

from dfexplore.pocl import name_the_cpu

FOLDER = Path(__file__).resolve().parent
# PoCL 7.1 would load a value from local memory again after a barrier, once it has changed.
os.environ.setdefault("POCL_PREGION_VALUE_REMAT", "0")


def default_context() -> cl.Context:
    """For the device that PYOPENCL_CTX names; else for a GPU, or else a CPU."""
    if os.environ.get("PYOPENCL_CTX"):
        return cl.create_some_context(interactive=False)
    devices = []
    for platform in cl.get_platforms():
        with contextlib.suppress(cl.Error):
            devices += platform.get_devices()
    return cl.Context([min(devices, key=lambda device: device.type & cl.device_type.CPU)])


class Workload:
    """The kernels of manifest.json, built, with a buffer for each tensor."""

    def __init__(self, context: cl.Context | None = None) -> None:
        context = context or default_context()
        name_the_cpu(context.devices[0])
        self.queue = cl.CommandQueue(context)
        self.manifest = json.loads((FOLDER / "manifest.json").read_text("utf-8"))
        self.buffers = {}
        for key, tensor in self.manifest["buffers"].items():
            size = int(np.prod(tensor["shape"])) * np.dtype(tensor["dtype"]).itemsize
            self.buffers[key] = cl.Buffer(context, cl.mem_flags.READ_WRITE, max(size, 1))
        with np.load(FOLDER / "constants.npz") as constants:
            for key in constants:
                self.write(key, constants[key])
        self.kernels = []
        for launch in self.manifest["launches"]:
            source = (FOLDER / launch["file"]).read_text("utf-8")
            with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
                program = cl.Program(context, source).build([*launch["options"], "-w"])
            (kernel,) = program.all_kernels()
            kernel.set_args(*(self.buffers[key] for key in launch["arguments"]))
            self.kernels.append(kernel)

    def run(self, inputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The outputs by name, for the inputs by name."""
        for name, key in self.manifest["inputs"].items():
            self.write(key, np.asarray(inputs[name]))
        for launch, kernel in zip(self.manifest["launches"], self.kernels, strict=True):
            if launch["status"]:
                self.write(launch["status"], np.zeros(2, np.int64))
            if 0 not in launch["global_size"]:
                cl.enqueue_nd_range_kernel(
                    self.queue, kernel, launch["global_size"], launch["local_size"]
                ).wait()
            if launch["status"] and (status := self.read(launch["status"]))[0]:
                raise IndexError(f"Gather index {status[1]} is out of range in {launch['file']}.")
        return {name: self.read(key) for name, key in self.manifest["outputs"].items()}

    def write(self, key: str, array: np.ndarray) -> None:
        tensor = self.manifest["buffers"][key]
        if list(array.shape) != tensor["shape"]:
            raise ValueError(f"{tensor['name']} needs shape {tensor['shape']}, not {array.shape}.")
        if array.size:
            data = array.astype(tensor["dtype"], order="C", casting="same_kind", copy=False)
            cl.enqueue_copy(self.queue, self.buffers[key], data)

    def read(self, key: str) -> np.ndarray:
        tensor = self.manifest["buffers"][key]
        array = np.empty(tensor["shape"], tensor["dtype"])
        if array.size:
            cl.enqueue_copy(self.queue, array, self.buffers[key])
        return array


def main(inputs: str | Path = FOLDER / "inputs.npz", outputs: str | None = None) -> None:
    with np.load(inputs) as arrays:
        results = Workload().run(dict(arrays))
    for name, array in results.items():
        print(f"{name!a}: {array.dtype} {array.shape}, starting {array.ravel()[:4]}")
    if outputs:
        save_arrays(outputs, results)


def save_arrays(path: str | Path, arrays: dict[str, np.ndarray]) -> None:
    """As `np.savez`, which cannot take an array named "file"."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array)


if __name__ == "__main__":
    main(*sys.argv[1:3])
