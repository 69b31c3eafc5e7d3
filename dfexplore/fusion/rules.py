"""The rules that the built-in policies are made of. Each returns None or a Refusal."""

from __future__ import annotations

import functools
from collections.abc import Callable

from dfexplore.display import format_bytes, format_seconds
from dfexplore.fusion.candidate import Candidate
from dfexplore.fusion.refusal import Refusal, illegal, not_worth_it
from dfexplore.sketch import acl
from dfexplore.sketch.operator import Kind

Rule = Callable[[Candidate], Refusal | None]

TRY_AUTO = 'Policy "auto" has no such rule.'


def never(candidate: Candidate) -> Refusal | None:
    """Every component gets a kernel of its own."""
    tensor = candidate.tensor
    return not_worth_it(
        f"This policy fuses nothing, so `{tensor.name}` {tensor.shape} "
        f"({format_bytes(tensor.nbytes)}) goes through memory.",
        TRY_AUTO,
    )


def cost_model(candidate: Candidate) -> Refusal | None:
    """The fused kernel must be predicted to be no slower than the two that it replaces."""
    together, apart = candidate.together, candidate.apart
    if together.seconds <= apart.seconds:
        return None
    if together.flops > apart.flops:
        cause = f"recompute {together.flops - apart.flops:,} operations"
    elif candidate.frame.skeleton == "row":
        cause = f"spread over few rows, on a device of {candidate.target.units} units"
    else:
        cause = "repeat its loads and index arithmetic"
    return not_worth_it(
        f"Fused, the kernel would {cause} to save {format_bytes(apart.bytes - together.bytes)} "
        f"and a launch: {format_seconds(together.seconds)} against "
        f"{format_seconds(apart.seconds)} apart."
    )


def one_chain(candidate: Candidate) -> Refusal | None:
    """A component continues one chain, and two chains never join."""
    held = [c for c in candidate.consumers if c.kind is not Kind.OUTPUT]
    if not held or held[0] is candidate.consumer:
        return None
    reason = f"`{candidate.consumer.name}` already continues the chain of `{held[0].name}`"
    return illegal(f"{reason}, so `{candidate.producer.name}` would be a branch.", TRY_AUTO)


def _chain_rule(check: Callable[[acl.Chain, acl.Link], str | None]) -> Rule:
    @functools.wraps(check)
    def rule(candidate: Candidate) -> Refusal | None:
        chain = list(candidate.producers)
        for link in candidate.consumers:
            # An output sits in the chain right after its producer, wherever it was added.
            is_checked = link.kind is not Kind.OUTPUT or check is acl.chain_length
            if is_checked and (reason := check(chain, link)):
                return illegal(f"{reason[0].upper()}{reason[1:]}.", TRY_AUTO)
            chain.append(link)
        return None

    return rule


unfusable, complex_first, linear, same_shape, chain_length = map(_chain_rule, acl.RULES)
