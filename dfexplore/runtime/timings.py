"""What timing gives: profiles, ceilings, comparisons, sweeps and tuning trials."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from dfexplore.codegen.kernel import Schedule
from dfexplore.display import Displayable, format_bytes, format_seconds, plural
from dfexplore.runtime.findings import CheckReport
from dfexplore.runtime.tables import Records, aligned

NOISE_FLOOR = 0.03
"""Two times closer than this share count as equal, however steady their samples were."""


@dataclass(frozen=True, repr=False)
class Timing:
    """Repeated measurements of one thing, in seconds."""

    samples: tuple[float, ...]

    @cached_property
    def quartiles(self) -> tuple[float, ...]:
        return tuple(np.percentile(self.samples, (25, 50, 75)).tolist())

    @property
    def low(self) -> float:
        return self.quartiles[0]

    @property
    def median(self) -> float:
        return self.quartiles[1]

    @property
    def high(self) -> float:
        return self.quartiles[2]

    @property
    def spread(self) -> float:
        """Half the range that holds the middle half of the samples."""
        return (self.high - self.low) / 2

    def beats(self, other: Timing) -> bool:
        """Whether this is shorter than `other` by more than the noise of either."""
        return self.high < other.low and self.median < other.median * (1 - NOISE_FLOOR)

    def __repr__(self) -> str:
        return f"{format_seconds(self.median)} ± {format_seconds(self.spread)}"


@dataclass(frozen=True)
class Ceilings:
    """The best that simple kernels reached on a device."""

    device: str
    bandwidth: float
    """Bytes per second, read and written, in a copy too large for the caches."""
    flops: float
    """float32 operations per second."""

    def __str__(self) -> str:
        return f"{self.device}: {self.bandwidth / 1e9:,.1f} GB/s, {self.flops / 1e9:,.0f} GFLOP/s"


@dataclass(frozen=True)
class KernelProfile:
    """One kernel's measured time, beside what the cost model counted and expected."""

    index: int
    name: str
    skeleton: str
    operators: tuple[str, ...]
    time: Timing
    bytes: int
    flops: int
    predicted: float

    @property
    def seconds(self) -> float:
        return self.time.median

    @property
    def bandwidth(self) -> float:
        """Bytes per second."""
        return self.bytes / self.seconds if self.seconds else 0.0

    @property
    def flop_rate(self) -> float:
        """Operations per second."""
        return self.flops / self.seconds if self.seconds else 0.0

    @property
    def intensity(self) -> float:
        """Operations per byte."""
        return self.flops / self.bytes if self.bytes else 0.0


@dataclass(frozen=True, eq=False, repr=False)
class Profile(Displayable, Records):
    """The outcome of `Program.profile`."""

    device: str
    policy: str
    writer: str
    kernels: tuple[KernelProfile, ...]
    total: Timing
    """The kernels' times added up, run by run."""
    wall: Timing
    """A whole `run` with NumPy arrays, as its caller sees it."""
    build_seconds: float
    """Building the kernels, or fetching them from the cache."""
    prepare_seconds: float
    """Packing and uploading the constants."""
    transfer_seconds: float
    """Copying a run's inputs and outputs; 0 where the device works on host memory."""
    peak_bytes: int

    def records(self) -> list[dict[str, Any]]:
        return [
            {
                "kernel": k.index,
                "name": k.name,
                "skeleton": k.skeleton,
                "operators": ", ".join(k.operators),
                **_columns(k.time),
                "predicted_seconds": k.predicted,
                "bytes": k.bytes,
                "flops": k.flops,
            }
            for k in self.kernels
        ]

    def __repr__(self) -> str:
        rows = [("#", "time", "predicted", "moved", "GB/s", "GFLOP/s", "operators")]
        rows += [
            (
                str(k.index),
                str(k.time),
                format_seconds(k.predicted),
                format_bytes(k.bytes),
                f"{k.bandwidth / 1e9:.1f}",
                f"{k.flop_rate / 1e9:.1f}",
                ", ".join(k.operators),
            )
            for k in self.kernels
        ]
        return (
            f"{plural(len(self.kernels), 'kernel')} in {self.total} on {self.device}\n"
            f"{aligned(rows)}\n"
            f"A whole run takes {self.wall}, transfers {format_seconds(self.transfer_seconds)}. "
            f"Once: build {format_seconds(self.build_seconds)}, "
            f"prepare {format_seconds(self.prepare_seconds)}. "
            f"Memory: {format_bytes(self.peak_bytes)}."
        )


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Displayable, Records):
    """Variants of one workload, timed in turns. The first is judged against the last."""

    profiles: Mapping[str, Profile]
    checks: Mapping[str, CheckReport]
    """By the same labels; empty if checking was turned off."""

    @property
    def subject(self) -> str:
        return next(iter(self.profiles))

    @property
    def baseline(self) -> str:
        return list(self.profiles)[-1]

    def speedup(self, label: str | None = None) -> float:
        """How many times faster than the baseline a variant's kernels are."""
        seconds = self.profiles[label or self.subject].total.median
        return self.profiles[self.baseline].total.median / seconds if seconds else 1.0

    def outcome(self, label: str | None = None) -> Literal["faster", "slower", "within noise"]:
        """How a variant stands to the baseline."""
        own, base = self.profiles[label or self.subject].total, self.profiles[self.baseline].total
        return "faster" if own.beats(base) else "slower" if base.beats(own) else "within noise"

    @property
    def verdict(self) -> str:
        """The outcome as a sentence."""
        own, base = self.profiles[self.subject], self.profiles[self.baseline]
        times = f"{own.total} against {base.total}"
        if wrong := [label for label, check in self.checks.items() if not check.ok]:
            return f"{wrong[0]} gives wrong values, so its time means little: {times}."
        if len(self.profiles) == 1:
            return f"{self.subject} takes {own.total}."
        if self.outcome() == "within noise":
            return f"{self.subject} and {self.baseline} are within noise: {times}."
        if self.outcome() == "faster":
            return f"{self.subject} is {self.speedup():.2f}× as fast as {self.baseline}: {times}."
        lost = "Fusion lost. " if len(own.kernels) < len(base.kernels) else ""
        ratio = own.total.median / base.total.median if base.total.median else np.inf
        return f"{lost}{self.subject} takes {ratio:.2f}× as long as {self.baseline}: {times}."

    def records(self) -> list[dict[str, Any]]:
        return [
            {
                "variant": label,
                "kernels": len(profile.kernels),
                **_columns(profile.total),
                "wall_seconds": profile.wall.median,
                "bytes": sum(kernel.bytes for kernel in profile.kernels),
                "speedup": self.speedup(label),
                "outcome": "baseline" if label == self.baseline else self.outcome(label),
                "right": self.checks[label].ok if label in self.checks else None,
            }
            for label, profile in self.profiles.items()
        ]

    def __repr__(self) -> str:
        rows = [("kernels", "time", "whole run", "speedup", "variant")]
        rows += [
            (str(len(p.kernels)), str(p.total), str(p.wall), f"{self.speedup(label):.2f}×", label)
            for label, p in self.profiles.items()
        ]
        return f"{self.verdict}\n{aligned(rows)}"


@dataclass(frozen=True, eq=False, repr=False)
class Sweep(Displayable, Records):
    """One comparison for each value of a size."""

    parameter: str
    points: Mapping[Any, Comparison]

    def records(self) -> list[dict[str, Any]]:
        return [
            {"parameter": self.parameter, "value": value, **record}
            for value, comparison in self.points.items()
            for record in comparison.records()
        ]

    def __repr__(self) -> str:
        return "\n".join(f"{self.parameter} = {v}: {c.verdict}" for v, c in self.points.items())


@dataclass(frozen=True)
class Trial:
    """One schedule, tried on one kernel. A kernel's first trial is the schedule that it had."""

    kernel: int
    schedule: Schedule
    time: Timing | None
    """None if it failed."""
    problem: str = ""
    """Why it failed: it did not build, or gave wrong values."""
    best: bool = False
    """Whether the kernel has this schedule now."""


@dataclass(frozen=True, eq=False, repr=False)
class Tuning(Displayable, Records):
    """The outcome of `Program.tune`: a sequence of trials, in the order tried."""

    device: str
    trials: tuple[Trial, ...]
    seconds: float
    """How long the search took."""

    @property
    def schedules(self) -> dict[int, Schedule]:
        """The winners by kernel number, as `schedules=` takes them."""
        return {trial.kernel: trial.schedule for trial in self.trials if trial.best}

    def __iter__(self) -> Iterator[Trial]:
        return iter(self.trials)

    def __len__(self) -> int:
        return len(self.trials)

    def __getitem__(self, index: int) -> Trial:
        return self.trials[index]

    def records(self) -> list[dict[str, Any]]:
        return [
            {
                "kernel": trial.kernel,
                **vars(trial.schedule),
                **_columns(trial.time),
                "best": trial.best,
                "problem": trial.problem,
            }
            for trial in self.trials
        ]

    def __repr__(self) -> str:
        rows = [("#", "time", "", "schedule")]
        rows += [
            (str(t.kernel), str(t.time or "failed"), "best" * t.best, f"{t.schedule} {t.problem}")
            for t in sorted(self.trials, key=lambda trial: trial.kernel)
        ]
        head = f"{plural(len(self), 'trial')} in {format_seconds(self.seconds)} on {self.device}"
        return f"{head}\n{aligned(rows)}" if self.trials else head


def _columns(time: Timing | None) -> dict[str, float | None]:
    low, median, high = time.quartiles if time else (None, None, None)
    return {"seconds": median, "low_seconds": low, "high_seconds": high}
