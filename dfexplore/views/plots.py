"""Measurements on two axes: the roofline, predicted against measured, and a sweep."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import cycle
from numbers import Real
from statistics import median

from dfexplore.display import format_seconds
from dfexplore.runtime.timings import Ceilings, Comparison, KernelProfile, Profile, Sweep
from dfexplore.views.bars import kernel_tip
from dfexplore.views.chart import MARKERS, SERIES, Chart, chart, colour
from dfexplore.views.linking import link
from dfexplore.views.markup import clipped, note, text, verdict
from dfexplore.views.view import WIDTH, Picture, View

HEIGHT = 320
NAMED_POINTS = 8
"""How many of the slowest kernels have their number beside their point."""

Spot = tuple[KernelProfile, float, float]


def roofline(
    measured: Profile | Comparison, ceilings: Ceilings | None = None, *, width: float = WIDTH
) -> View:
    """Each kernel's speed against its operations per byte, under the device's two ceilings.

    Without `ceilings`, they are measured on the profile's device, which takes a moment.
    """
    profiles = _profiles(measured)
    if ceilings is None:
        from dfexplore import runtime

        ceilings = runtime.ceilings(next(iter(profiles.values())).device)
    series = {
        label: [(k, k.intensity, k.flop_rate) for k in p.kernels if k.intensity and k.flop_rate]
        for label, p in profiles.items()
    }
    spots = [spot for found in series.values() for spot in found]
    bandwidth, peak = ceilings.bandwidth, ceilings.flops
    ridge = peak / bandwidth
    left, right = _padded([ridge / 8, ridge * 3, *(x for _, x, _ in spots)])
    bottom, top = _padded([peak, left * bandwidth * 2, *(y for *_, y in spots)])
    with chart(width, HEIGHT, top=28) as plot:
        plot.axes.set(xlim=(left, right), ylim=(bottom, top), ylabel="GFLOP/s")
        plot.axes.set_xlabel("operations per byte moved")
        plot.scale("x", "{:g}".format, log=True)
        plot.scale("y", lambda rate: f"{rate / 1e9:,g}", log=True)
        start = max(left, bottom / bandwidth)
        roof = f"ceilings: {bandwidth / 1e9:,.1f} GB/s, {peak / 1e9:,.0f} GFLOP/s"
        corners = ([start, ridge, right], [start * bandwidth, peak, peak])
        plot.axes.plot(*corners, color=colour("ink"), lw=1.5, label=roof)
        _scatter(plot, series)
        idle = sum(len(profile.kernels) for profile in profiles.values()) - len(spots)
        words = "Left of the bend, memory sets the limit; right of it, arithmetic does."
        if any(y > x * bandwidth for _, x, y in spots):
            words += " A kernel above the slope found its data in the caches."
        words += f" Left out for doing no arithmetic: {idle}." * bool(idle)
        lines = (f"  kernel {k.index}: {x:.3g} FLOP/B, {y / 1e9:.3g} GFLOP/s" for k, x, y in spots)
        return plot.picture("\n".join([f"Roofline of {ceilings}", *lines]), below=note(words))


def predicted(measured: Profile | Comparison, *, width: float = WIDTH) -> View:
    """Each kernel's measured time against the time that the cost model expected."""
    series = {
        label: [(k, k.predicted, k.seconds) for k in profile.kernels if k.predicted and k.seconds]
        for label, profile in _profiles(measured).items()
    }
    spots = [spot for found in series.values() for spot in found]
    if not spots:
        return View(note("No kernel was launched."), "No kernel was launched.")
    low, high = _padded([time for _, *times in spots for time in times])
    ratio = median(y / x for _, x, y in spots)
    words = f"The median kernel takes {ratio:.2f}× its predicted time."
    with chart(width, HEIGHT, left=72, top=28) as plot:
        plot.axes.set(xlim=(low, high), ylim=(low, high), xlabel="predicted", ylabel="measured")
        plot.scale("x", format_seconds, log=True)
        plot.scale("y", format_seconds, log=True)
        plot.axes.plot([low, high], [low, high], color=colour("muted"), lw=1, label="as predicted")
        band = (
            [low, low, high / 2, high, high, low * 2],
            [low, low * 2, high, high, high / 2, low],
        )
        plot.axes.fill(*band, color=colour("faint"), alpha=0.15, lw=0, label="within 2×")
        _scatter(plot, series)
        lines = (
            f"  kernel {k.index}: {format_seconds(y)}, predicted {format_seconds(x)}"
            for k, x, y in spots
        )
        return plot.picture("\n".join([words, *lines]), below=note(words))


def sweep(swept: Sweep, *, width: float = WIDTH) -> Picture:
    """Each variant's time over the swept values, with its spread as a band."""
    values = list(swept.points)
    numeric = all(isinstance(value, Real) for value in values)
    values = sorted(values) if numeric else values
    places = values if numeric else list(range(len(values)))
    comparisons = [swept.points[value] for value in values]
    times = [profile.total for each in comparisons for profile in each.profiles.values()]
    low, high = min(time.low for time in times), max(time.high for time in times)
    with chart(width, HEIGHT, left=72, right=28, top=28) as plot:
        axes = plot.axes
        if numeric and places[0] > 0 and places[-1] >= 8 * places[0]:
            axes.set_xscale("log")
        wide = low > 0 and high > 20 * low
        axes.set(ylim=_padded([low, high]) if wide else (0, high * 1.1 or 1e-6))
        axes.set(xlabel=clipped(swept.parameter, 60), ylabel="time in kernels")
        plot.scale("y", format_seconds, log=wide)
        step = math.ceil(len(values) / (10 if numeric else 5))
        axes.set_xticks(places[::step], [clipped(str(value), 18) for value in values[::step]])
        axes.minorticks_off()
        for label, tone, marker in zip(comparisons[0].profiles, cycle(SERIES), cycle(MARKERS)):
            own = [each.profiles[label].total for each in comparisons]
            lows, medians, highs = zip(*(time.quartiles for time in own), strict=True)
            axes.fill_between(places, lows, highs, color=colour(tone), alpha=0.18, lw=0)
            style = {"color": colour(tone), "marker": marker, "ms": 5, "lw": 1.5}
            axes.plot(places, medians, label=f" {clipped(label, 24)}", **style)
        plot.legend()
        return plot.picture(repr(swept), _sweep_verdict(swept))


def _sweep_verdict(swept: Sweep) -> str:
    first = next(iter(swept.points.values()))
    found: dict[str, list[str]] = {}
    for value, compared in swept.points.items():
        outcome = compared.outcome() if all(compared.checks.values()) else "wrong"
        found.setdefault(outcome, []).append(str(value))
    if len(first.profiles) == 1 and "wrong" not in found:
        return ""
    outcomes = [f"<b>{how}</b> at {text(', '.join(values))}" for how, values in found.items()]
    lead = f"{first.subject} against {first.baseline}, by {swept.parameter}"
    tone = "bad" if "wrong" in found else "warn" if "slower" in found else "plain"
    return verdict(f"{text(lead)}: {'; '.join(outcomes)}.", tone)


def _profiles(measured: Profile | Comparison) -> dict[str, Profile]:
    return dict(measured.profiles) if isinstance(measured, Comparison) else {"kernel": measured}


def _padded(values: Sequence[float]) -> tuple[float, float]:
    """Limits for a logarithmic axis."""
    return min(values) / 2, max(values) * 2


def _scatter(plot: Chart, series: dict[str, list[Spot]]) -> None:
    """Only the first variant is linked, since a selection's kernel numbers are its own."""
    styles = zip(series.items(), cycle(SERIES), cycle(MARKERS))
    for number, ((label, spots), tone, marker) in enumerate(styles):
        style = {"color": colour(tone), "marker": marker, "ls": "", "mec": colour("paper")}
        plot.axes.plot([], [], label=f" {clipped(label, 20)}", ms=8, **style)
        for kernel, x, y in spots:
            (point,) = plot.axes.plot(
                [x], [y], ms=7 if number else 9, mew=0.8, zorder=3 - number / 9, **style
            )
            plot.tie(point, None if number else link("kernel", kernel.index), kernel_tip(kernel))
    named: list[tuple[float, float]] = []
    for kernel, x, y in sorted(next(iter(series.values())), key=lambda spot: -spot[0].seconds):
        place = plot.axes.transData.transform((x, y))
        if len(named) < NAMED_POINTS and all(math.dist(place, other) > 22 for other in named):
            named.append(place)
            plot.axes.annotate(str(kernel.index), (x, y), (6, 5), textcoords="offset points")
    plot.legend()
