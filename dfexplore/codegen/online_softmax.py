"""The arithmetic of an online softmax, which every attention schedule shares.

Weights are exp(score - shift), where the shift is the peak score so far. When the peak
rises, the sums so far fade by exp(old peak - shift). The last step divides by the total.
"""

from __future__ import annotations

from dfexplore.codegen.builder import KernelBuilder
from dfexplore.codegen.syntax import Binding, Value, literal
from dfexplore.fusion.attention import Attention


def shift_of(k: KernelBuilder, peak: Value) -> Value:
    k.line("// While every key so far is masked, there is no peak to shift by.")
    return k.named(peak._replace(text=f"{peak} == -INFINITY ? 0.0f : {peak}"), "shift")


def decayed(k: KernelBuilder, attention: Attention, score: Value, shift: Value, name: str) -> Value:
    """A score's weight, or for the old peak the fade."""
    exponent = f"{score} - {shift}"
    if attention.beta != 1:
        exponent = f"{literal(attention.beta)} * ({exponent})"
    is_inline = k.tuned and k.target.kind == "cpu"
    function = k.use("inline_decay", shift.lanes) if is_inline else "exp"
    return k.named(shift._replace(text=f"{function}({exponent})"), name)


def screened(attention: Attention, factor: Value) -> Value:
    """A weight or a fade as the weighted sums take it. The total takes it as it is."""
    if not attention.zeroes_nan:
        return factor
    return factor._replace(text=f"{factor} == {factor} ? {factor} : 0.0f", binding=Binding.CHOICE)


def applied(k: KernelBuilder, attention: Attention, weight: Value) -> Value:
    """A weight as the values are multiplied by it."""
    weight = screened(attention, weight)
    if not attention.rounded:
        return weight
    return Value(f"{k.use('inline_round_half', weight.lanes)}({weight})", lanes=weight.lanes)


def inverse(k: KernelBuilder, attention: Attention, total: Value) -> Value:
    """What a query's weighted sums are multiplied by in the end."""
    text = f"{total} > 0.0f ? 1.0f / {total} : 0.0f" if attention.zeroes_nan else f"1.0f / {total}"
    return k.named(total._replace(text=text), "scale")
