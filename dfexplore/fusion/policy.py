"""A policy is a list of rules. Two groups fuse if they can, and no rule objects."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from dfexplore.errors import Error, unknown
from dfexplore.fusion import rules
from dfexplore.fusion.rules import Rule


@dataclass(frozen=True)
class Policy:
    """Named rules, asked in order. Whatever they allow, the planner refuses what cannot run.

    >>> def small_kernels(candidate):
    ...     if len(candidate.components) > 3:
    ...         return dfx.not_worth_it("I like three components at the most.")
    >>> plan = sketch.fuse(dfx.Policy("small", [small_kernels, dfx.rules.cost_model]))
    """

    name: str
    rules: Sequence[Rule]
    siblings: bool = True
    """Whether kernels that read the same tensor are offered to each other too."""
    repeat_views: bool = True
    """Whether each of a view's readers may take its own copy of the view."""

    def __post_init__(self) -> None:
        if not isinstance(self.rules, list | tuple) or not all(map(callable, self.rules)):
            raise Error("A policy's rules must be a list of functions that take a candidate.")
        object.__setattr__(self, "rules", tuple(self.rules))


_CHAIN = [
    rules.one_chain,
    rules.unfusable,
    rules.complex_first,
    rules.linear,
    rules.same_shape,
    rules.chain_length,
]

POLICIES = {
    "auto": Policy("auto", [rules.cost_model]),
    "acl": Policy("acl", _CHAIN, siblings=False, repeat_views=False),
    "none": Policy("none", [rules.never], siblings=False, repeat_views=False),
}


def resolve(policy: str | Policy) -> Policy:
    if isinstance(policy, Policy):
        return policy
    if not isinstance(policy, str) or policy not in POLICIES:
        raise unknown("policy", policy, POLICIES)
    return POLICIES[policy]
