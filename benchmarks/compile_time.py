"""Times the compiler itself, with no device: on the two models, and on ever larger graphs.

Import, fusion and code generation of a model should take under 1.5 s, and planning 10,000
operators at most 15 times as long as 1,000. Each figure is the median of several new processes.
"""

from __future__ import annotations

import argparse
import multiprocessing
import random
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from itertools import pairwise
from pathlib import Path
from typing import Any

import dfexplore as dfx
from benchmarks import common
from benchmarks.models import MODELS, shapes_of
from dfexplore import ops


def chain(x: dfx.Tensor, weights: dfx.Tensor, earlier: list[dfx.Tensor]) -> dfx.Tensor:
    return ops.tanh(x) * 0.5


def layers(x: dfx.Tensor, weights: dfx.Tensor, earlier: list[dfx.Tensor]) -> dfx.Tensor:
    attended = ops.softmax(ops.matmul(x @ weights, x, transpose_b=True) * 0.125) @ x
    return ops.layer_norm(ops.gelu(attended @ weights) + x)


def tangle(x: dfx.Tensor, weights: dfx.Tensor, earlier: list[dfx.Tensor]) -> dfx.Tensor:
    """Random operators that also read results from far back."""
    draw = random.Random(len(earlier))
    step = draw.choice([ops.relu, ops.sigmoid, ops.softmax, ops.transpose, lambda y: y @ weights])
    return step(x) + draw.choice(earlier)


GRAPHS = {graph.__name__: graph for graph in (chain, layers, tangle)}


def _planning(graph: str, operators: int, target: str) -> list[float]:
    def sketch_of(count: int) -> dfx.Sketch:
        sketch = dfx.Sketch()
        results, weights = [sketch.input("x", (64, 64))], sketch.random_constant("w", (64, 64))
        while len(sketch.operators) < count:
            results.append(GRAPHS[graph](results[-1], weights, results))
        sketch.output("y", results[-1])
        return sketch

    sketch_of(20).fuse(target=target)  # loads the planner, which would flatter the ratio
    sketch, start = sketch_of(operators), time.perf_counter()
    sketch.fuse(target=target)
    return [time.perf_counter() - start]


def _stages(name: str, path: Path, target: str) -> list[float]:
    shapes, marks = shapes_of(MODELS[name].inputs()), [time.perf_counter()]
    from_onnx = dfx.from_onnx  # loads the onnx package
    marks.append(time.perf_counter())
    sketch = from_onnx(path, shapes)
    marks.append(time.perf_counter())
    plan = sketch.fuse(target=target)
    marks.append(time.perf_counter())
    plan.generate()
    marks.append(time.perf_counter())
    return [*(after - before for before, after in pairwise(marks)), marks[-1] - marks[1]]


def _medians(runs: int, function: Callable[..., list[float]], *arguments: Any) -> list[float]:
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as processes:
        samples = [processes.submit(function, *arguments).result() for _ in range(runs)]
    return [statistics.median(column) for column in zip(*samples, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["models", "scaling"])
    parser.add_argument("--target", default="cpu", help="a profile, or part of a device's name")
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    runs, target = arguments.runs, arguments.target
    if arguments.only != "scaling":
        times = {n: _medians(runs, _stages, n, model.path(), target) for n, model in MODELS.items()}
        rows = [[name, *(f"{seconds:.2f} s" for seconds in row)] for name, row in times.items()]
        header = ["Model", "Loading onnx, once", "Import", "Fuse", "Generate", "The three"]
        print(common.markdown(header, rows), end="\n\n", flush=True)
    if arguments.only != "models":
        rows = []
        for graph in GRAPHS:
            (small,), (large,) = (
                _medians(runs, _planning, graph, n, target) for n in (1000, 10_000)
            )
            rows.append([graph, f"{small:.2f} s", f"{large:.2f} s", f"{large / small:.1f}x"])
        print(common.markdown(["Planning", "1,000 operators", "10,000", "Ratio"], rows))


if __name__ == "__main__":
    main()
