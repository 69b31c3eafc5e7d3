"""Measures memory: the peak on the device, attention's growth with length, and leaks.

The peak should be at most 1.2 times the weights plus the largest set of live tensors.
"""

from __future__ import annotations

import gc
from typing import Any

import psutil

import dfexplore as dfx
from benchmarks import common
from benchmarks.models import MODELS, shapes_of
from dfexplore import gallery, ops, runtime
from dfexplore.display import format_bytes
from dfexplore.fusion.memory import assign_buffers


def _resident() -> int:
    gc.collect()
    return psutil.Process().memory_info().rss


def peaks(sketches: dict[str, dfx.Sketch], device: str | None) -> str:
    """The inputs and the outputs count as live throughout, since the caller holds them."""
    rows = []
    for name, sketch in sketches.items():
        plan = sketch.fuse()
        buffers, peak = assign_buffers(plan), plan.compile(device=device).peak_bytes
        weights, live = buffers.constant_bytes, buffers.boundary_bytes + max(buffers.live)
        rows.append(
            [name, *map(format_bytes, (weights, live, peak)), f"{peak / (weights + live):.2f}"]
        )
    return common.markdown(["Workload", "Weights", "Largest live set", "Peak", "Ratio"], rows)


def attention(device: str | None) -> str:
    rows = []
    for length in (256, 1024, 4096, 16384):
        sketch = dfx.Sketch()
        q, k, v = (sketch.input(name, (1, 12, length, 64)) for name in "qkv")
        sketch.output("y", ops.softmax(ops.matmul(q, k, transpose_b=True) / 8) @ v)
        peak = sketch.fuse().compile(device=device).peak_bytes
        rows.append([length, format_bytes(peak), format_bytes(peak / length)])
    return common.markdown(["Attention, 12 heads of 64: length", "Peak", "Per token"], rows)


def growth(runs: int, device: str | None) -> str:
    from pyopencl.array import to_device

    sketch = gallery.mlp(rows=32, width=64)
    program, rows = sketch.fuse().compile(device=device), []
    arrays: dict[str, Any] = runtime.seeded_inputs(sketch)
    on_device = {name: to_device(program.queue, array) for name, array in arrays.items()}
    for kind, inputs in (("NumPy arrays", arrays), ("device arrays", on_device)):
        marks = []
        for count in (1000, runs):  # the first lets pools and allocators settle
            for _ in range(count):
                program.run(inputs)
                program.queue.finish()
            marks.append(_resident())
        rows.append([kind, format_bytes(marks[0]), format_bytes(marks[1] - marks[0])])
    return common.markdown(["Inputs", "Resident memory", f"Growth over {runs:,} runs"], rows)


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--runs", type=int, default=10_000)
    parser.add_argument("--no-models", action="store_true", help="download nothing")
    arguments = parser.parse_args()
    sketches = {name: gallery.EXAMPLES[name].build() for name in gallery.BENCHMARKS}
    for name, model in () if arguments.no_models else MODELS.items():
        sketches[name] = dfx.from_onnx(model.path(), shapes_of(model.inputs()))
    print(growth(arguments.runs, arguments.device), end="\n\n", flush=True)
    print(peaks(sketches, arguments.device), end="\n\n", flush=True)
    print(attention(arguments.device))


if __name__ == "__main__":
    main()
