"""Times eight workloads and two models beside ONNX Runtime, PyTorch, Inductor and tinygrad.

Every result is checked first. A time is the median wall time of one synchronous call after
warm-up. On a CPU, dfexplore and ONNX Runtime take and give NumPy arrays; everywhere else the
inputs are already on the device. tinygrad runs on the same OpenCL device as dfexplore.

The share of the ceiling counts the bytes of the inputs, weights and outputs, and the FLOPs of
the operators as written. Caches, Winograd and tensor cores can lift it above 100%.
The report goes to standard output, as Markdown.
"""

from __future__ import annotations

import argparse
import os
import random
import sys
import tempfile
from pathlib import Path

import dfexplore as dfx
from benchmarks import cases, common
from benchmarks.cases import Case
from benchmarks.models import MODELS
from benchmarks.report import milliseconds, report
from benchmarks.systems import OURS, PEERS, Settings
from benchmarks.timing import Contest
from dfexplore import devices, runtime


def _arguments(given: list[str] | None) -> argparse.Namespace:
    from benchmarks.workloads import VARIATIONS, WORKLOADS

    parser = common.parser(__doc__)
    option = parser.add_argument
    option(
        "--workloads",
        nargs="+",
        choices=[*WORKLOADS, *MODELS],
        metavar="NAME",
        help="among %(choices)s (default: all; the models only on a CPU in float32)",
    )
    option(
        "--peers",
        nargs="*",
        choices=PEERS,
        help="default: all, less onnxruntime on a GPU and tinygrad in float16",
    )
    option("--dtype", choices=list(common.TOLERANCE), default="float32")
    option("--sizes", choices=["cpu", "gpu"], help="default: as the device is")
    option(
        "--random",
        nargs="*",
        choices=VARIATIONS,
        help="add random shapes of these kinds, or of all, near the listed ones",
    )
    option("--seed", type=int, default=0, help="of the random shapes")
    option("--seconds", type=float, default=1.0, help="of timed calls for each system and case")
    option("--threads", type=int, default=common.core_count(), help="for every system on a CPU")
    option(
        "--tuned-peers",
        action="store_true",
        help="turn on Inductor's weight freezing and cuDNN's search; else all have their defaults",
    )
    arguments = parser.parse_args(given)
    if arguments.dtype != "float32" and MODELS.keys() & set(arguments.workloads or ()):
        parser.error("the models are float32 only")
    return arguments


def _cases(arguments: argparse.Namespace, gpu: bool) -> list[Case]:
    from benchmarks.workloads import VARIATIONS, WORKLOADS, varied

    with_models = not gpu and arguments.dtype == "float32"
    names = arguments.workloads or [*WORKLOADS, *(MODELS if with_models else ())]
    kind = arguments.sizes or ("gpu" if gpu else "cpu")
    sizes = {name: getattr(WORKLOADS[name], kind) for name in names if name in WORKLOADS}
    chosen = [Case(name, sizes.get(name, ()), dtype=arguments.dtype) for name in names]
    for variation in () if arguments.random is None else arguments.random or VARIATIONS:
        for name, size in sizes.items():
            draw = random.Random(f"{arguments.seed} {name} {variation}")
            chosen.append(Case(name, varied(size, variation, draw), variation, arguments.dtype))
    return chosen


def main(given: list[str] | None = None) -> int:
    arguments = _arguments(given)
    if arguments.threads != common.core_count():
        threads = str(arguments.threads)
        os.environ.update(POCL_MAX_PTHREAD_COUNT=threads, POCL_CPU_MAX_CU_COUNT=threads)
    device = devices.pick(arguments.device)
    gpu = not devices.is_cpu(device)
    unsuited = {"onnxruntime": gpu, "tinygrad": arguments.dtype == "float16"}
    peers = (
        [p for p in PEERS if not unsuited.get(p)] if arguments.peers is None else arguments.peers
    )
    settings = Settings(devices.label(device), gpu, arguments.threads, arguments.tuned_peers)
    torch_device = "cuda" if gpu and _has_cuda() else "cpu"
    contest, rows = Contest([OURS, *peers], settings), {}
    try:
        for case in _cases(arguments, gpu):
            with tempfile.TemporaryDirectory() as folder:
                files = cases.write(case, Path(folder), torch_device)
                rows[case] = row = contest.measure(case, files, arguments.seconds)
            times = ", ".join(f"{system} {milliseconds(result)}" for system, result in row.items())
            print(f"{case.label}, ms: {times}", file=sys.stderr, flush=True)
    except KeyboardInterrupt:
        if not rows:
            raise
    finally:
        contest.close()
    print(f"{arguments.dtype}{', tuned peers' if arguments.tuned_peers else ''}\n")
    print(report(rows, runtime.ceilings(device)))
    return int(any(row[OURS].failure for row in rows.values()))


def _has_cuda() -> bool:
    import torch

    return torch.cuda.is_available()


if __name__ == "__main__":
    try:
        sys.exit(main())
    except dfx.Error as error:
        sys.exit(str(error))
