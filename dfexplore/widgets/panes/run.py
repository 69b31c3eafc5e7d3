"""Timing on a device: policies compared, each kernel, the roofline, sweeps and tuning."""

from __future__ import annotations

from typing import Any

from dfexplore import devices
from dfexplore.errors import Error
from dfexplore.widgets.panes.pane import Effect, Pane, typed

VIEWS = {
    "compared": "Policies",
    "kernels": "Kernels",
    "roofline": "Roofline",
    "predicted": "Predicted",
    "sweep": "Sweep",
    "tune": "Tuning",
}


class Run(Pane):
    view = "compared"
    against: frozenset[str] | None = None
    """The policies to time beside the plan, once the user has chosen."""
    swept = ""
    """The chosen axis and input, with a space between."""

    def context(self) -> dict[str, Any]:
        explorer, state = self.explorer, self.explorer.state
        axes = {
            f"{axis} {name}": (f"{name}, axis {axis} ({size})", size)
            for name, tensor in state.workload.inputs.items()
            for axis, size in enumerate(tensor.shape)
        }
        swept = self.swept if self.swept in axes else next(iter(axes), "")
        size = axes[swept][1] if axes else 1
        sizes = [size // 8, size // 4, size // 2, size] if size >= 8 else [1, 2, 4, 8]
        labels = [devices.label(device) for device in devices.available()]
        return {
            "titles": VIEWS,
            "devices": {label: label for label in labels},
            "device": devices.label(devices.pick(state.device)) if labels else "",
            "rivals": self._rivals(),
            "outcome": explorer.outcome(self._job),
            "axes": {key: label for key, (label, _) in axes.items()},
            "swept": swept,
            "sizes": ", ".join(map(str, sizes)),
        }

    @property
    def _job(self) -> str:
        return self.view if self.view in ("sweep", "tune") else "run"

    def on_view(self, value: str) -> None:
        super().on_view(value)
        explorer = self.explorer
        measured = explorer.outcome("ceilings") or explorer.running
        if value == "roofline" and explorer.outcome("run") and not measured:
            explorer.ceilings()

    def on_ceilings(self) -> None:
        self.explorer.ceilings()

    def on_against(self, name: str, value: bool) -> None:
        chosen = {rival for rival, is_on in self._rivals().items() if is_on}
        self.against = frozenset(chosen | {name} if value else chosen - {name})

    def on_start(self) -> None:
        self.explorer.tab = "run"
        self.view = self.view if self._job == "run" else "compared"
        self.explorer.run([name for name, is_on in self._rivals().items() if is_on])

    def on_axis(self, value: str) -> None:
        self.swept, self.errors = value, {}

    def on_sweep(self, fields: dict[str, str]) -> None:
        with self.mistakes("sizes"):
            axis, _, name = fields["axis"].partition(" ")
            self.explorer.sweep(name, int(axis), typed("sizes", fields["sizes"], tuple[int, ...]))

    def on_tune(self, fields: dict[str, str]) -> None:
        with self.mistakes("seconds"):
            seconds = typed("seconds", fields["seconds"], float)
            if not 0 < seconds <= 86_400:
                raise Error("Give a time above 0 seconds and up to a day.")
            self.explorer.tune(seconds)

    def on_csv(self) -> Effect | None:
        outcome = self.explorer.outcome(self._job)
        if outcome is None:
            return None
        table = outcome.value
        if self.view in ("kernels", "roofline", "predicted"):
            table = table.profiles[self.explorer.state.label]
        return Effect("download", f"{VIEWS[self.view].lower()}.csv", table.to_csv().encode())

    def _rivals(self) -> dict[str, bool]:
        own = self.explorer.state.label
        is_unset = self.against is None or self.against == {own}
        chosen = {"auto" if own == "none" else "none"} if is_unset else self.against or ()
        return {name: name in chosen for name in self.explorer.policies if name != own}
