"""Recognises softmax(scores(q · k)) · v in a fused expression, however it was spelled."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from dfexplore import dtypes
from dfexplore.formula import primitives as p
from dfexplore.formula.expr import Call, Const, Convert, Expr, Loop, Reduce, bare, walk
from dfexplore.formula.index import Var


@dataclass(frozen=True)
class Attention:
    """The parts of an attention, which an online softmax puts together in one pass."""

    product: Reduce
    """q · k."""
    q: Expr
    k: Expr
    score: Expr
    """What the softmax is taken of: the product, scaled and masked."""
    beta: float
    peak: Reduce
    total: Reduce
    rounded: bool
    """Whether the softmax's result is float16."""
    zeroes_nan: bool
    """Whether `where(isnan(p), 0, p)` follows the softmax, as in PyTorch's exports."""
    v: Expr
    result: Reduce
    query: Var | None
    """The axis along which queries share their keys and values, if there is one."""
    key: Var
    channel: Var


def _unrounded(node: Expr) -> tuple[Expr, bool]:
    node, rounded = bare(node), False
    while isinstance(node, Convert) and node.to in dtypes.FLOATS:
        rounded, node = rounded or node.to == "float16", bare(node.operand)
    return node, rounded


def _operands(node: Expr, primitive: p.Primitive) -> list[Expr]:
    is_call = isinstance(node, Call) and node.primitive is primitive
    return [bare(child) for child in node.children] if is_call else []


def _reduces(node: Expr, combine: p.Primitive, body: Expr) -> Reduce | None:
    if isinstance(node, Reduce) and node.loop is Loop.ROW and node.combine is combine:
        return node if bare(node.body) is body else None
    return None


def never_positive(node: Expr) -> bool:
    """Whether a value is an element minus the largest of its row."""
    difference = _operands(bare(node), p.SUB)
    return bool(difference) and _reduces(difference[1], p.MAXIMUM, difference[0]) is not None


def _without_nan_filter(weights: Expr) -> Expr:
    match _operands(weights, p.WHERE):
        case [test, Const(value=0), kept] if _operands(test, p.NOT_EQUAL) == [kept, kept]:
            return kept
    return weights


def _softmax(weights: Expr) -> tuple[Expr, float, Reduce, Reduce] | None:
    """The score, beta, peak and total of `exp(beta * (score - peak)) / total`."""
    match _operands(weights, p.DIV), _operands(weights, p.MUL):
        case [term, divisor], _:
            pass
        case _, [term, scale]:
            one, divisor = _operands(scale, p.DIV) or [scale, scale]
            if not isinstance(one, Const) or one.value != 1:
                return None
        case _:
            return None
    total, exponent = _reduces(divisor, p.ADD, term), _operands(term, p.EXP)
    if total is None or not exponent:
        return None
    beta, shifted = 1.0, exponent[0]
    match _operands(shifted, p.MUL):
        case [Const() as factor, rest] if factor.value > 0:
            beta, shifted = factor.value, rest
    if not (difference := _operands(shifted, p.SUB)):
        return None
    peak = _reduces(_unrounded(difference[1])[0], p.MAXIMUM, difference[0])
    return None if peak is None else (peak.body, beta, peak, total)


def recognise(
    reductions: Collection[Reduce], results: Sequence[Expr], axes: Sequence[Var]
) -> Attention | None:
    """The attention that these four reductions form, if `results` need only the last one."""

    def reached(*roots: Expr) -> set[Expr]:
        nodes = walk(*roots, enter=lambda node: node not in reductions)
        return {node for node in nodes if node in reductions}

    product, *_, result = reductions
    if {product.loop, result.loop} != {Loop.CONTRACTION} or len(result.variables) != 1:
        return None
    left, v = result.body.children
    filtered, rounded = _unrounded(left)
    zeroes_nan = _without_nan_filter(filtered) is not filtered
    weights, rounded_earlier = _unrounded(_without_nan_filter(filtered))
    rounded |= rounded_earlier
    if (softmax := _softmax(weights)) is None:
        return None
    (score, beta, peak, total), (key,) = softmax, result.variables
    q, k = sorted(product.body.children, key=lambda factor: key in factor.free)
    channels = [var for var in axes if var not in left.free]
    if len(channels) != 1 or key in q.free or reached(q, k, v):
        return None
    if reached(score) != {product} or reached(*results) != {result}:
        return None
    queries = [var for var in axes if var in left.free and var not in k.free | v.free]
    query = queries[-1] if queries else None
    return Attention(
        product,
        q,
        k,
        score,
        beta,
        peak,
        total,
        rounded,
        zeroes_nan,
        v,
        result,
        query,
        key,
        channels[0],
    )
