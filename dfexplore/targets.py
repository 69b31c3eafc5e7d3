"""What the cost model and the kernel writers know of a device. A profile needs no device."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Literal

from dfexplore import devices
from dfexplore.errors import Error


@dataclass(frozen=True)
class Target:
    """A device's shape and rough speed. `dataclasses.replace` gives what-if variants."""

    name: str
    kind: Literal["cpu", "gpu"]
    lanes: int
    """Floats in one vector load."""
    registers: int
    """A CPU's vector registers, or the scalar ones that a GPU work-item may have."""
    units: int
    """Cores or compute units."""
    bandwidth: float
    """Bytes per second to and from memory."""
    flops: float
    """float32 operations per second."""
    launch: float
    """Seconds that one more kernel costs."""
    local_bytes: int
    max_work_group: int = 256
    max_arguments: int = 128
    exact_division: bool = False
    """Whether it can be asked to round `/` and `sqrt` correctly."""
    nvidia: int = 0
    """The compute capability times ten where inline PTX is allowed, else 0."""


PROFILES = {
    profile.name: profile
    for profile in (
        Target("cpu", "cpu", 8, 16, 4, 30e9, 300e9, 15e-6, 256 << 10),
        Target("cpu-avx512", "cpu", 16, 32, 4, 40e9, 500e9, 15e-6, 512 << 10),
        Target("cpu-neon", "cpu", 4, 32, 4, 30e9, 200e9, 15e-6, 256 << 10),
        Target("gpu", "gpu", 4, 128, 32, 400e9, 10e12, 8e-6, 32 << 10),
        Target("h100", "gpu", 4, 255, 132, 3e12, 50e12, 5e-6, 226 << 10, 1024, 544, True, 90),
    )
}


def resolve(target: Any = None) -> Target:
    """The target for a profile's name, a device or part of its name, or the best device."""
    if isinstance(target, Target):
        return target
    if isinstance(target, str) and target.lower() in PROFILES:
        return PROFILES[target.lower()]
    try:
        return describe(devices.pick(target))
    except Error as error:
        if target is None:
            return PROFILES["cpu"]
        raise Error(f"{error} Profiles need no device: {', '.join(PROFILES)}.") from None


def describe(device: Any) -> Target:
    """The target for a `pyopencl.Device`. Speeds are estimates, so that plans are repeatable."""
    import pyopencl as cl

    units = device.max_compute_units
    if devices.is_cpu(device):
        lanes = max(4, min(16, device.native_vector_width_float))
        profile = PROFILES[{4: "cpu-neon", 8: "cpu", 16: "cpu-avx512"}[lanes]]
        bandwidth = min(15e9 * units, 100e9)
    else:
        profile = PROFILES["gpu"]
        if "cl_nv_device_attribute_query" in device.extensions:
            capability = device.compute_capability_major_nv * 10
            profile = replace(
                PROFILES["h100"], nvidia=capability + device.compute_capability_minor_nv
            )
        bandwidth = profile.bandwidth * units / profile.units
    rounding = cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
    return replace(
        profile,
        name=device.name.strip(),
        units=units,
        bandwidth=bandwidth,
        flops=profile.flops * units / profile.units,
        local_bytes=_local_bytes(device, profile),
        max_work_group=min(device.max_work_group_size, 1024),
        max_arguments=device.max_parameter_size // 8,
        exact_division=bool(device.single_fp_config & rounding),
    )


def _local_bytes(device: Any, profile: Target) -> int:
    """Hopper reports 48 KiB. Driver 580 was seen to grant a kernel all that the chip has."""
    if profile.nvidia == 90 and int(device.driver_version.partition(".")[0]) >= 580:
        return profile.local_bytes
    return device.local_mem_size - 1024 * bool(profile.nvidia)  # its driver takes a little
