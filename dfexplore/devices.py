"""Finds OpenCL devices. pyopencl loads on first use, so the engine works without it."""

from __future__ import annotations

import os
from contextlib import suppress
from functools import cache
from typing import Any

from dfexplore import pocl
from dfexplore.errors import Error

NO_DEVICE = "No OpenCL device was found. `dfexplore doctor` says how to get one."


@cache
def available() -> tuple[Any, ...]:
    """Every `pyopencl.Device`, the best first: GPUs, then by compute units."""
    # Unpinned, PoCL's threads share a core at times, which halves a kernel's speed.
    if hasattr(os, "sched_getaffinity") and len(os.sched_getaffinity(0)) == os.cpu_count():
        os.environ.setdefault("POCL_AFFINITY", "1")
    # PoCL 7.1 would load a value from local memory again after a barrier, once it has changed.
    os.environ.setdefault("POCL_PREGION_VALUE_REMAT", "0")
    # A driver that is registered twice lists the same devices twice.
    found = {}
    with pocl.starting():
        try:
            import pyopencl as cl
        except ImportError:
            return ()
        with suppress(cl.Error):
            for platform in cl.get_platforms():
                with suppress(cl.Error):
                    found.update({device.int_ptr: device for device in platform.get_devices()})
    for device in found.values():
        pocl.name_the_cpu(device)
    return tuple(sorted(found.values(), key=lambda d: (is_cpu(d), -d.max_compute_units)))


def is_cpu(device: Any) -> bool:
    import pyopencl as cl

    return bool(device.type & cl.device_type.CPU)


def label(device: Any) -> str:
    """A device's name with its driver, which tells two drivers for one chip apart."""
    return f"{device.name.strip()} ({device.platform.name.strip()} {device.driver_version.strip()})"


def pick(choice: Any = None) -> Any:
    """The device given, or named in part; by default PYOPENCL_CTX's, else the best."""
    if not available():
        raise Error(NO_DEVICE)
    import pyopencl as cl

    if isinstance(choice, cl.Device):
        return choice
    if choice is None:
        if not os.environ.get("PYOPENCL_CTX"):
            return available()[0]
        try:
            return cl.choose_devices(interactive=False)[0]
        except (RuntimeError, ValueError, cl.Error) as error:
            raise Error(f"PYOPENCL_CTX={os.environ['PYOPENCL_CTX']} fails: {error}.") from None
    for device in available():
        if isinstance(choice, str) and choice.lower() in label(device).lower():
            return device
    names = ", ".join(repr(label(device)) for device in available())
    raise Error(f"No device matches {choice!r}. The devices are {names}.")
