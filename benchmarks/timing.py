"""Times the systems in turns, each in a process of its own.

So none inherits another's threads or memory, a crash costs one figure, and a change in the
machine's speed meets all alike.
"""

from __future__ import annotations

import gc
import multiprocessing
import statistics
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from benchmarks.cases import Case, Files
from benchmarks.common import TOLERANCE, relative_error
from benchmarks.systems import SYSTEMS, Runner, Settings

ROUNDS = 5
WARM_UP_CALLS = 3
"""tinygrad's JIT is ready on the third."""


@dataclass
class Result:
    """How one system did on one case."""

    device: str = ""
    error: float = 0.0
    failure: str = ""
    samples: list[float] = field(default_factory=list)
    facts: dict[str, float] = field(default_factory=dict)

    @property
    def seconds(self) -> float | None:
        """The median time of a call; None if it failed or was wrong."""
        return None if self.failure else statistics.median(self.samples)


class Contest:
    """The processes of the systems that take part."""

    def __init__(self, systems: Sequence[str], settings: Settings) -> None:
        self.settings = settings
        self.processes = {system: _process() for system in systems}

    def measure(self, case: Case, files: Files, seconds: float) -> dict[str, Result]:
        """Checks every system's result, then gives each about `seconds` of calls."""
        results = {}
        for system in self.processes:
            try:
                results[system] = self.call(system, _prepare, system, case, files, self.settings)
            except RuntimeError as error:
                results[system] = Result(failure=str(error))
        for _ in range(ROUNDS):
            for system, result in results.items():
                try:
                    if not result.failure:
                        result.samples += self.call(system, _sample, seconds / ROUNDS)
                except RuntimeError as error:
                    result.failure = str(error)
        return results

    def call(self, system: str, function: Callable[..., Any], *arguments: Any) -> Any:
        """Runs a function in a system's process. Any failure is a RuntimeError."""
        try:
            return self.processes[system].submit(_quietly, function, *arguments).result()
        except BrokenProcessPool:
            self.processes[system] = _process()
            raise RuntimeError("its process crashed") from None

    def close(self) -> None:
        for process in self.processes.values():
            process.shutdown()


def _process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


# The rest runs in the systems' processes.

_ready: list[Runner] = []


def _quietly(function: Callable[..., Any], *arguments: Any) -> Any:
    """Returns only when this process's thread pools have stopped spinning."""
    try:
        return function(*arguments)
    except Exception as error:  # not every library's errors can be pickled
        raise RuntimeError(f"{type(error).__name__}: {error}".strip()[:300]) from None
    finally:
        for _ in range(100):
            before = time.process_time()
            time.sleep(0.01)
            if time.process_time() - before < 0.001:
                break


def _prepare(system: str, case: Case, files: Files, settings: Settings) -> Result:
    _ready.clear()
    gc.collect()
    runner = SYSTEMS[system](case, files, settings)
    for _ in range(WARM_UP_CALLS):
        outputs = runner.call()
    expected = (np.load(path, mmap_mode="r") for path in files.expected)
    error = relative_error(runner.to_numpy(outputs), expected)
    failure = f"wrong by {error:.1e}" if error > TOLERANCE[case.dtype] else ""
    _ready.append(runner)
    return Result(runner.device, error, failure, facts=runner.facts)


def _sample(seconds: float) -> list[float]:
    (runner,) = _ready
    _calls(runner, seconds / 4)  # wakes the threads, and refills the caches
    return _calls(runner, seconds)


def _calls(runner: Runner, seconds: float) -> list[float]:
    samples, deadline = [], time.perf_counter() + seconds
    while not samples or time.perf_counter() < deadline:
        start = time.perf_counter()
        runner.call()
        samples.append(time.perf_counter() - start)
    return samples
