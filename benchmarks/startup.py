"""Times ResNet-50 from its file to the first result, beside tinygrad, with cold and warm caches.

Each figure is from a new process. The clock starts before the system is imported.
"""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks import common
from benchmarks.models import MODELS, Inputs, shapes_of
from benchmarks.systems import open_tinygrad


def _dfexplore(path: Path, inputs: Inputs, device: str | None) -> list[Any]:
    import dfexplore as dfx

    program = dfx.from_onnx(path, shapes_of(inputs)).fuse().compile(device=device)
    return list(program.run(inputs).values())


def _tinygrad(path: Path, inputs: Inputs, device: str | None) -> list[Any]:
    open_tinygrad(device)

    from tinygrad import Tensor
    from tinygrad.nn.onnx import OnnxRunner

    outputs = list(OnnxRunner(path)(inputs).values())
    Tensor.realize(*outputs)
    return [y.numpy() for y in outputs]


SYSTEMS = {"dfexplore": _dfexplore, "tinygrad": _tinygrad}


def _first_result(system: str, name: str, path: Path, device: str | None) -> float:
    inputs = MODELS[name].inputs()
    if system == "tinygrad":
        from dfexplore import devices

        devices.pick(device)  # finding the device our way is not on tinygrad's clock
    start = time.perf_counter()
    results = SYSTEMS[system](path, inputs, device)
    seconds = time.perf_counter() - start
    error = common.relative_error(results, common.onnxruntime_session(path).run(None, inputs))
    if error > common.TOLERANCE["float32"]:
        sys.exit(f"{system} is wrong by {error:.1e}.")
    return seconds


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--model", choices=MODELS, default="resnet50")
    parser.add_argument("--systems", nargs="+", choices=SYSTEMS, default=list(SYSTEMS))
    parser.add_argument(
        "--once", type=Path, help="time this file here, with the caches as they are"
    )
    arguments = parser.parse_args()
    if arguments.once:
        print(
            _first_result(arguments.systems[0], arguments.model, arguments.once, arguments.device)
        )
        return
    command = [sys.executable, "-m", "benchmarks.startup", *sys.argv[1:]]
    command += ["--once", str(MODELS[arguments.model].path()), "--systems"]
    times = {}
    for system in arguments.systems:
        with tempfile.TemporaryDirectory() as folder:
            caches = {
                "XDG_CACHE_HOME": "",
                "DFEXPLORE_CACHE": "dfexplore",
                "CUDA_CACHE_PATH": "cuda",
            }
            if system == "tinygrad":  # it relies on the driver's cache, as we do on our own
                caches["POCL_CACHE_DIR"] = "pocl"
            environment = {
                key: value for key, value in os.environ.items() if key != "POCL_CACHE_DIR"
            }
            environment |= {key: str(Path(folder, part)) for key, part in caches.items()}
            cold, *warm = (
                float(subprocess.check_output([*command, system], env=environment))
                for _ in range(4)
            )
            times[system] = cold, statistics.median(warm)
    rows = [[system, *(f"{seconds:.2f} s" for seconds in pair)] for system, pair in times.items()]
    if len(times) == 2:
        pairs = zip(times["tinygrad"], times["dfexplore"], strict=True)
        rows.append(["ratio", *(f"{theirs / ours:.2f}x" for theirs, ours in pairs)])
    print(common.markdown([arguments.model, "Caches empty", "Caches warm"], rows))


if __name__ == "__main__":
    main()
