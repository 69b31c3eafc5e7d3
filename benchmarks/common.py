"""What the benchmark scripts share: how errors are measured, and how results are printed."""

from __future__ import annotations

import argparse
import math
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

TOLERANCE = {"float32": 1e-4, "float16": 1e-2}
"""The largest `relative_error` that counts as right."""


def parser(description: str | None) -> argparse.ArgumentParser:
    """A script's command line, with the option that they all have."""
    made = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    made.add_argument("--device", help="part of an OpenCL device's name (default: the best)")
    return made


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def relative_error(results: Iterable[np.ndarray], expected: Iterable[np.ndarray]) -> float:
    """The largest difference in any output, over that output's largest expected magnitude."""
    errors = []
    for result, truth in zip(results, expected, strict=True):
        if result.shape != truth.shape:
            return math.inf
        difference = np.subtract(result, truth, dtype="float32")
        worst = max(float(difference.max()), -float(difference.min()))
        errors.append(worst / (max(float(truth.max()), -float(truth.min())) or 1))
    return math.inf if any(map(math.isnan, errors)) else max(errors)


def onnxruntime_session(model: Path | bytes, threads: int = 0) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def markdown(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """A table that also lines up in a terminal."""
    cells = [list(header), *([str(cell) for cell in row] for row in rows)]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in cells)
