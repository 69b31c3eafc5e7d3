"""ACL's fusion rules: a kernel is one straight chain, with its heavy operator first.

`validate`, `Sketch(strict=True)` and policy "acl" all ask the functions here.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

from dfexplore.formula.tensor import Tensor
from dfexplore.sketch.operator import Kind

MAX_OPERATORS = 32
MAX_OUTPUTS = 8


class Link(Protocol):
    """An operator or a component."""

    @property
    def name(self) -> str: ...
    @property
    def kind(self) -> Kind: ...
    @property
    def inputs(self) -> tuple[Tensor, ...]: ...
    @property
    def results(self) -> tuple[Tensor, ...]: ...


Chain = Sequence[Link]


def unfusable(chain: Chain, link: Link) -> str | None:
    """Nothing shares a kernel with an Unfusable operator."""
    for member in (chain[0], link):
        if member.kind is Kind.UNFUSABLE and link.kind is not Kind.OUTPUT:
            return f"`{member.name}` is Unfusable, so it shares its kernel with no other operator"
    return None


def complex_first(chain: Chain, link: Link) -> str | None:
    """A Complex operator can only open a kernel."""
    if link.kind is Kind.COMPLEX:
        return f"`{link.name}` is Complex, so it must open a kernel, not follow `{chain[0].name}`"
    return None


def linear(chain: Chain, link: Link) -> str | None:
    """Exactly one input comes from the kernel, and it is the latest result."""
    last = next((member for member in reversed(chain) if member.kind is not Kind.OUTPUT), None)
    if last is None:
        return None
    slots = sum(tensor in last.results for tensor in link.inputs)
    if slots == 0:
        return f"`{link.name}` does not read `{last.name}`, the end of the chain"
    if slots > 1:
        return f"`{link.name}` reads `{last.name}` {slots} times, and a chain passes it on once"
    for member in chain:
        if member is not last and any(tensor in member.results for tensor in link.inputs):
            return f"`{link.name}` reads both `{last.name}` and `{member.name}`, which is a branch"
    return None


def same_shape(chain: Chain, link: Link) -> str | None:
    """Every result has the shape of the first."""
    root = chain[0]
    if link.kind is Kind.OUTPUT or root.kind is Kind.OUTPUT:
        return None
    shape, root_shape = link.results[0].shape, root.results[0].shape
    if (1,) * (len(root_shape) - len(shape)) + shape == (1,) * (
        len(shape) - len(root_shape)
    ) + root_shape:
        return None
    return f"`{link.name}` has shape {shape}, but the kernel of `{root.name}` covers {root_shape}"


def chain_length(chain: Chain, link: Link) -> str | None:
    """A kernel holds at most 32 operators, 8 of them outputs."""
    outputs = sum(member.kind is Kind.OUTPUT for member in (*chain, link))
    if len(chain) >= MAX_OPERATORS:
        return f"the kernel of `{chain[0].name}` already holds the limit of {len(chain)} operators"
    if outputs > MAX_OUTPUTS:
        return f"the kernel of `{chain[0].name}` already has the limit of {MAX_OUTPUTS} outputs"
    return None


RULES = (unfusable, complex_first, linear, same_shape, chain_length)


def refusal(chain: Chain, link: Link) -> str | None:
    """Why `link` cannot join the chain, or None if it can."""
    return next(filter(None, (rule(chain, link) for rule in RULES)), None) if chain else None
