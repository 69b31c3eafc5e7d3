"""Measures a device's ceilings: the bandwidth of a copy, and the rate of bare multiply-adds."""

from __future__ import annotations

from typing import Any

from dfexplore import devices, targets
from dfexplore.codegen.kernel import Window
from dfexplore.codegen.library import WIDE_VECTORS
from dfexplore.runtime import progress
from dfexplore.runtime.manifest import Launch, Slot
from dfexplore.runtime.session import Session
from dfexplore.runtime.stopwatch import race
from dfexplore.runtime.timings import Ceilings
from dfexplore.runtime.worker import Worker, on_device

_CHAINS = 12
"""Independent sums: enough to fill two pipelined multiply-add units, few enough for registers."""
_SECONDS = 0.6
"""Many short samples, of which the best counts: other programs can only slow one down."""

_COPY = """
__kernel void copy(__global const {vector} *from, __global {vector} *to) {{
    size_t start = get_global_id(0) * {run};
    for (size_t i = start; i < start + {run}; i++) to[i] = {read}[i] + 1.0f;
}}
"""
_MULTIPLY_ADD = """
__kernel void multiply_add(__global const {vector} *seeds, __global {vector} *to) {{
    {vector} sums[{chains}], total = 0.0f, factor = seeds[0], term = seeds[1] + 1.0f;
    for (int i = 0; i < {chains}; i++) sums[i] = seeds[i] + (float)(get_global_id(0) + i);
    for (int step = 0; step < {steps}; step += 4) {{
        #pragma unroll
        for (int i = 0; i < 4 * {chains}; i++)
            sums[i % {chains}] = sums[i % {chains}] * factor + term;
    }}
    for (int i = 0; i < {chains}; i++) total += sums[i];
    to[get_global_id(0)] = total;
}}
"""

_measured: dict[int, Ceilings] = {}


def ceilings(device: Any = None, *, worker: Worker | None = None) -> Ceilings:
    """A device's measured bandwidth and float32 rate. They are measured once in a process."""
    device = devices.pick(device)
    if device.int_ptr not in _measured:
        progress.report("Measuring the device", 0, 1)
        _measured[device.int_ptr] = on_device(worker, _measure, device)
    return _measured[device.int_ptr]


def _measure(session: Session) -> Ceilings:
    device, target = session.device, targets.describe(session.device)
    on_cpu = target.kind == "cpu"
    local = (1 if on_cpu else min(256, target.max_work_group),)

    uncached = max(4 * device.global_mem_cache_size, (128 if on_cpu else 512) << 20)
    size = min(uncached, 1 << 30, device.max_mem_alloc_size // 2) >> 20 << 20
    run = 2048 if on_cpu else 1
    window = Window((size // (4 * target.lanes * run),), local)
    # A CPU reads a cache line before it writes it, so there a copy in place wastes least.
    source = _COPY.format(vector=f"float{target.lanes}", run=run, read="to" if on_cpu else "from")
    copy = Launch(
        0, source, (), window, (_floats(1 if on_cpu else size // 4), _floats(size // 4)), (1,)
    )

    lanes, steps = (target.lanes, 20_000) if on_cpu else (1, 4096)
    items = target.units * (8 if on_cpu else 16 * local[0])
    source = WIDE_VECTORS * (lanes == 16) + _MULTIPLY_ADD.format(
        vector=f"float{lanes if on_cpu else ''}", chains=_CHAINS, steps=steps
    )
    slots = _floats(_CHAINS * lanes), _floats(items * lanes)
    arithmetic = Launch(1, source, (), Window((items,), local), slots, (1,))

    times = race(session, [(copy, {}), (arithmetic, {})], _SECONDS)
    copying, computing = (min(timing.samples) for timing in times)
    return Ceilings(
        session.label, 2 * size / copying, 2 * _CHAINS * steps * lanes * items / computing
    )


def _floats(count: int) -> Slot:
    return Slot("", "auxiliary", (count,), "float32")
