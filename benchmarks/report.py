"""The suite's results as Markdown. A ratio above 1 means that dfexplore is faster."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from statistics import geometric_mean

from benchmarks.cases import Case
from benchmarks.common import markdown
from benchmarks.systems import OURS
from benchmarks.timing import Result
from dfexplore.runtime.timings import Ceilings

Row = Mapping[str, Result]


def report(rows: Mapping[Case, Row], ceilings: Ceilings) -> str:
    """The devices, a row for each case, the geometric means, and whatever failed."""
    systems = list(next(iter(rows.values())))
    peers = [system for system in systems if system != OURS]
    devices = {
        s: result.device for row in rows.values() for s, result in row.items() if result.device
    }
    lines = [f"- {system}: {device}" for system, device in devices.items()]
    lines.append(f"- ceilings of {ceilings}")
    header = ["Workload", *(f"{system} ms" for system in systems)]
    header += ["vs fastest peer", *(f"vs {peer}" for peer in peers)]
    header += ["Share of ceiling", "Kernels", "Error"]
    table = [_cells(case, row, peers, ceilings) for case, row in rows.items()]
    lines += ["", markdown(header, table)]
    if peers and any(case.size for case in rows):
        lines += ["", _means(rows, peers)]
    failures = [
        f"- {system} on {case.label}: {' '.join(result.failure.split())}"
        for case, row in rows.items()
        for system, result in row.items()
        if result.failure
    ]
    return "\n".join([*lines, *(["", "Failed, and so not timed:", *failures] if failures else [])])


def milliseconds(result: Result) -> str:
    if result.seconds is None:
        return "failed"
    return f"{result.seconds * 1e3:.3g}" if result.seconds < 0.1 else f"{result.seconds * 1e3:.0f}"


def ratio(row: Row, peers: Sequence[str]) -> float | None:
    """The time of the fastest of these peers, over ours."""
    times = [seconds for peer in peers if (seconds := row[peer].seconds)]
    ours = row[OURS].seconds
    return min(times) / ours if times and ours else None


def _times(value: float | None) -> str:
    return "" if value is None else f"{value:.2f}x"


def _cells(case: Case, row: Row, peers: Sequence[str], ceilings: Ceilings) -> list[str]:
    cells = [case.label, *map(milliseconds, row.values())]
    cells += [_times(ratio(row, among)) for among in (peers, *([peer] for peer in peers))]
    ours = row[OURS]
    if ours.seconds is None:
        return [*cells, "", "", ""]
    least, limit = max(
        (ours.facts["bytes"] / ceilings.bandwidth, "bandwidth"),
        (ours.facts["flops"] / ceilings.flops, "float32 FLOP/s"),
    )
    share = f"{least / ours.seconds:.0%} of {limit}"
    return [*cells, share, str(ours.facts["kernels"]), f"{ours.error:.0e}"]


def _means(rows: Mapping[Case, Row], peers: Sequence[str]) -> str:
    """Over the workloads; a model stands alone in its row above."""
    listed = [row for case, row in rows.items() if case.size and not case.variation]
    groups = {"listed shapes": listed}
    for case, row in rows.items():
        if case.variation:
            groups.setdefault(f"{case.variation} shapes", []).append(row)
    if len(groups) > 2:
        groups["all random shapes"] = [row for case, row in rows.items() if case.variation]
    baseline, table = _mean(ratio(row, peers) for row in listed), []
    for name, group in groups.items():
        ratios = [value for row in group if (value := ratio(row, peers))]
        mean = _mean(ratios)
        cells = [
            name,
            f"{len(ratios)} of {len(group)}",
            _times(mean),
            _times(min(ratios, default=None)),
        ]
        cells += [_times(_mean(ratio(row, [peer]) for row in group)) for peer in peers]
        table.append([*cells, f"{mean / baseline:.0%}" if mean and baseline else ""])
    header = ["Geometric mean", "Cases", "vs fastest peer", "Worst", *(f"vs {p}" for p in peers)]
    return markdown([*header, "Share of listed"], table)


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value]
    return geometric_mean(known) if known else None
