"""Measured times as bars: by kernel, by variant and by tuning trial."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, groupby
from typing import NamedTuple

from dfexplore.display import format_bytes, format_seconds, plural
from dfexplore.runtime.timings import Comparison, KernelProfile, Profile, Timing, Trial, Tuning
from dfexplore.views.chart import chart, colour
from dfexplore.views.linking import link
from dfexplore.views.markup import (
    badge,
    clipped,
    facts,
    note,
    shortened,
    table,
    text,
    text_width,
    verdict,
)
from dfexplore.views.view import WIDTH, Picture, View, checked_width

ROW = 22
MAX_BARS = 64
"""Beyond this many kernels, only the slowest get a bar."""

_SPREAD = "Bars are medians; whiskers span the middle half of the samples."


class Bar(NamedTuple):
    label: str
    time: Timing | None
    remark: str
    tip: str
    key: str | None = None
    tone: str = "accent"
    parts: Sequence[float] = ()
    """The shares into which the bar is cut."""


def timings(profile: Profile, *, width: float = WIDTH) -> Picture:
    """Time per kernel with its spread, and apart from it the build and transfer times."""
    slowest = sorted(profile.kernels, key=lambda kernel: -kernel.seconds)[:MAX_BARS]
    total = sum(kernel.seconds for kernel in profile.kernels) or 1
    bars = [
        Bar(
            f"{kernel.index}: {_kernel_label(kernel)}",
            kernel.time,
            f"{format_seconds(kernel.seconds)} · {kernel.seconds / total:.0%}",
            kernel_tip(kernel),
            link("kernel", kernel.index),
        )
        for kernel in sorted(slowest, key=lambda kernel: kernel.index)
    ]
    above = verdict(
        f"<b>{plural(len(profile.kernels), 'kernel')} in {profile.total}</b> "
        f"on {text(profile.device)}",
        "plain",
    )
    rest = len(profile.kernels) - len(slowest)
    words = _SPREAD + f" The {rest:,} quickest kernels are left out." * bool(rest)
    apart = {
        "whole run": profile.wall,
        "transfers": format_seconds(profile.transfer_seconds),
        "build, once": format_seconds(profile.build_seconds),
        "prepare, once": format_seconds(profile.prepare_seconds),
        "memory": format_bytes(profile.peak_bytes),
    }
    return _draw(bars, width, repr(profile), above, facts(apart.items()) + note(words))


def comparison(compared: Comparison, *, width: float = WIDTH) -> Picture:
    """The variants' kernel times side by side, with the verdict in words."""
    bars, rows = [], []
    for label, profile in compared.profiles.items():
        is_baseline = label == compared.baseline and len(compared.profiles) > 1
        check = compared.checks.get(label)
        wrong = check is not None and not check.ok
        outcome = "" if label == compared.baseline else f" · {_outcome(compared, label)}"
        bars.append(
            Bar(
                clipped(label, 28),
                profile.total,
                format_seconds(profile.total.median) + (" · wrong values" if wrong else outcome),
                f"{clipped(label, 200)}: {profile.total}",
                tone="bad" if wrong else "faint" if is_baseline else "accent",
                parts=[kernel.seconds for kernel in profile.kernels],
            )
        )
        cells = (
            text(label),
            "not checked"
            if check is None
            else badge(*(("wrong", "bad") if wrong else ("right", "good"))),
            str(len(profile.kernels)),
            format_seconds(profile.total.median),
            format_seconds(profile.transfer_seconds),
            format_seconds(profile.wall.median),
            format_seconds(profile.build_seconds),
        )
        rows.append((None, cells))
    tone = {"faster": "good", "slower": "warn"}.get(compared.outcome(), "plain")
    tone = tone if all(compared.checks.values()) else "bad"
    heads = ("", "values", ">kernels", ">in kernels", ">transfers", ">whole run", ">build")
    device = text(compared.profiles[compared.subject].device)
    below = table(heads, rows) + note(f"On {device}. {_SPREAD} A segment is a kernel.")
    return _draw(bars, width, repr(compared), verdict(text(compared.verdict), tone), below, row=30)


def trials(tuning: Tuning, kernel: int | None = None, *, width: float = WIDTH) -> View:
    """The schedules that tuning tried. With several kernels, each one's first and best."""
    ordered = sorted(tuning.trials, key=lambda trial: trial.kernel)
    tried = {n: list(run) for n, run in groupby(ordered, lambda trial: trial.kernel)}
    tried = {n: run for n, run in tried.items() if kernel in (None, n)}
    if not tried:
        return View(note("No schedule was tried."), repr(tuning))
    brief = sum(map(len, tried.values())) > MAX_BARS and len(tried) > 1
    bars = [
        _trial_bar(trial, run[0])
        for run in tried.values()
        for trial in run
        if not brief or trial.best or trial is run[0]
    ]
    head = f"<b>{plural(len(tuning), 'trial')} in {format_seconds(tuning.seconds)}</b>"
    words = f"{_SPREAD} A schedule is chosen only if it wins by more than the noise."
    words += " views.trials(tuning, kernel=n) shows all of one kernel's trials." * brief
    above = verdict(f"{head} on {text(tuning.device)}", "plain")
    return _draw(bars, width, repr(tuning), above, note(words))


def _kernel_label(kernel: KernelProfile) -> str:
    """As many of the kernel's operators as fit, and a count of the rest."""
    names = [shortened(name, 30) for name in kernel.operators or (kernel.name,)]
    fitting = max(1, sum(end <= 30 for end in accumulate(len(name) + 2 for name in names)))
    return ", ".join(names[:fitting]) + f" +{len(names) - fitting}" * (len(names) > fitting)


def kernel_tip(kernel: KernelProfile) -> str:
    return (
        f"kernel {kernel.index} ({kernel.skeleton}): {clipped(', '.join(kernel.operators), 200)}\n"
        f"{kernel.time}, predicted {format_seconds(kernel.predicted)}\n"
        f"{kernel.bandwidth / 1e9:.1f} GB/s, {kernel.flop_rate / 1e9:.1f} GFLOP/s"
    )


def _outcome(compared: Comparison, label: str) -> str:
    speedup, outcome = compared.speedup(label), compared.outcome(label)
    if outcome == "within noise" or not speedup:
        return outcome
    return f"{speedup:.2f}× as fast" if outcome == "faster" else f"{1 / speedup:.2f}× as long"


def _trial_bar(trial: Trial, first: Trial) -> Bar:
    label, key = f"{trial.kernel}: {trial.schedule}", link("kernel", trial.kernel)
    if trial.time is None:
        return Bar(label, None, f"failed: {clipped(trial.problem, 50)}", trial.problem, key)
    role = ("kept" if trial.best else "before") if trial is first else "chosen" * trial.best
    remark = format_seconds(trial.time.median) + f" · {role}" * bool(role)
    tone = "good" if trial.best else "accent" if trial is first else "faint"
    return Bar(label, trial.time, remark, f"{label}: {trial.time}", key, tone)


def _draw(
    bars: Sequence[Bar], width: float, words: str, above: str, below: str, row: int = ROW
) -> Picture:
    from matplotlib.patches import Rectangle

    left = max((text_width(bar.label, 11) for bar in bars), default=0) + 20
    left = min(left, 240)
    room = max((text_width(bar.remark, 11) for bar in bars if bar.time), default=0) + 14
    longest = max((bar.time.high for bar in bars if bar.time), default=0) or 1e-6
    span = checked_width(width) - left - 16
    with chart(width, row * max(len(bars), 1) + 46, left, top=6) as plot:
        axes, point = plot.axes, longest / max(span - room, span / 3)
        axes.set(xlim=(0, span * point), ylim=(max(len(bars), 1) - 0.5, -0.5), yticks=[])
        axes.set_xlabel("time in kernels")
        plot.scale("x", format_seconds)
        whiskers, cuts = [], []
        for y, bar in enumerate(bars):
            band = Rectangle((-left * point, y - 0.5), width * point, 1, clip_on=False, zorder=0)
            plot.tie(axes.add_artist(band), bar.key, bar.tip, "dfx-row")
            axes.text((8 - left) * point, y, bar.label, va="center_baseline")
            end = (bar.time.high if bar.time else 0) + 6 * point
            axes.text(end, y, bar.remark, va="center_baseline", color=colour("muted"))
            if bar.time is not None:
                box = Rectangle((0, y - 0.3), bar.time.median, 0.6, color=colour(bar.tone), lw=0)
                axes.add_artist(box)
                whiskers.append((y, bar.time.low, bar.time.high))
                cuts += [(x, y - 0.3, y + 0.3) for x in _cuts(bar, least=3 * point)]
        if cuts:
            axes.vlines(*zip(*cuts, strict=True), color=colour("paper"), lw=1, zorder=2)
        if whiskers:
            axes.hlines(*zip(*whiskers, strict=True), color=colour("ink"), lw=1.5, zorder=3)
        return plot.picture(words, above, below)


def _cuts(bar: Bar, least: float) -> list[float]:
    """Where one kernel's part of a bar ends, leaving out cuts too close to tell apart."""
    assert bar.time is not None
    scale, cuts, end = bar.time.median / (sum(bar.parts) or 1), [0.0], 0.0
    for part in bar.parts[:-1]:
        end += part * scale
        if end - cuts[-1] >= least:
            cuts.append(end)
    return cuts[1:]
