"""A refusal is a value: the planner, the widgets and the tests read the same record."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

LAWS = {
    "cut": "A boundary that `cut=` asks for stays.",
    "no_cycle": "No kernel may have to run both before and after another.",
    "one_loop_nest": "One loop nest must reach everything that the kernel stores.",
    "computed_once": "A reduction's result is used only where it is computed.",
    "device_limits": "Arguments, registers and local memory must fit the device.",
    "kernel_size": "A kernel holds at most 64 components (256 if pointwise), and stays short.",
}
"""The rules that no policy can waive."""


@dataclass(frozen=True)
class Refusal:
    """A rule's objection to putting two groups in one kernel."""

    verdict: Literal["illegal", "not worth it", "cut"]
    reason: str
    remedy: str = ""
    rule: str = ""
    """The planner fills in the name of the rule's function."""


def illegal(reason: str, remedy: str = "") -> Refusal:
    """A refusal that `force=` cannot override."""
    return Refusal("illegal", reason, remedy)


def not_worth_it(reason: str, remedy: str = "") -> Refusal:
    """A refusal that `force=` overrides."""
    return Refusal("not worth it", reason, remedy)


class Misfit(Exception):
    """Raised on the way to a kernel that cannot exist."""

    def __init__(self, rule: str, reason: str, remedy: str = "") -> None:
        assert rule in LAWS
        super().__init__(reason)
        self.refusal = Refusal("illegal", reason, remedy, rule)
