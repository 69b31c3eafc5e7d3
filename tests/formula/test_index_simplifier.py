"""The simplifier against plain integer arithmetic, at every value of the variables."""

import math

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from dfexplore.formula.index import (
    Clamp,
    Quotient,
    Remainder,
    Var,
    as_index,
    counter,
    flatten,
    unflatten,
)

factors = st.sampled_from([1, 2, 2, 3, 4, 4, 6, 8, 12, 16])
extents = st.tuples(*[st.sampled_from([2, 3, 4, 6, 8, 13])] * 3)
numbers = st.integers(-20, 20)
trees = st.recursive(
    st.tuples(st.just("variable"), st.integers(0, 2)) | st.tuples(st.just("number"), numbers),
    lambda inner: st.one_of(
        st.tuples(st.sampled_from("+-"), inner, inner),
        st.tuples(st.just("*"), inner, factors | numbers),
        st.tuples(st.sampled_from("/%"), inner, factors),
        st.tuples(st.just("digits"), inner, factors, inner, factors),
        st.tuples(st.just("clamp"), inner, numbers, st.integers(0, 24)),
        st.tuples(st.just("abs"), inner),
    ),
    max_leaves=8,
)


def built(tree, variables):
    """The tree's value, on indices or on arrays."""
    symbolic = not isinstance(variables[0], np.ndarray)
    kind, *parts = tree
    a, *rest = (built(part, variables) if isinstance(part, tuple) else part for part in parts)
    match kind, rest:
        case "variable", _:
            return variables[a]
        case "number", _:
            return as_index(a) if symbolic else np.array(a)
        case "digits", [step, b, divisor]:
            return (a * step + b) // divisor * divisor + (a * step + b) % divisor
        case "clamp", [low, width]:
            return a.clamp(low, low + width) if symbolic else np.clip(a, low, low + width)
        case "abs", _:
            return abs(a)
        case _, [b]:
            return eval(f"a {kind.replace('/', '//')} b", {"a": a, "b": b})


def atoms(index):
    for atom, _ in index.terms:
        yield atom
        if isinstance(atom, Quotient | Remainder | Clamp):
            yield from atoms(atom.operand)


def assert_describes(index, variables, expected):
    grid = np.indices([var.extent for var in variables])
    values = dict(zip(variables, grid, strict=True))
    expected = np.broadcast_to(expected, grid[0].shape)
    assert (index.evaluate(values) == expected).all()
    assert index.low <= expected.min() and expected.max() <= index.high
    assert not (expected % index.alignment if index.alignment else expected).any()
    for axis, var in enumerate(variables):
        if (stride := index.stride(var)) is not None:
            assert (np.diff(expected, axis=axis) == stride).all()
    for atom in atoms(index):
        if isinstance(atom, Quotient | Remainder):  # C rounds negative quotients the other way
            assert np.min(atom.operand.evaluate(values)) >= 0


@settings(max_examples=500)
@given(trees, extents)
def test_value_bounds_alignment_and_strides(tree, sizes):
    variables = [Var(name, size) for name, size in zip("ijk", sizes, strict=True)]
    assert_describes(built(tree, variables), variables, built(tree, np.indices(sizes)))


@settings(max_examples=300)
@given(trees, st.tuples(trees, trees, trees), extents)
def test_substitution(outer, inner, sizes):
    variables = [Var(name, size) for name, size in zip("ijk", sizes, strict=True)]
    # The same variables on both sides show that they are replaced all at once.
    symbols = [built(tree, variables) % n for tree, n in zip(inner, sizes, strict=True)]
    arrays = [
        np.array(built(tree, np.indices(sizes)) % n) for tree, n in zip(inner, sizes, strict=True)
    ]
    index = built(outer, variables).substitute(dict(zip(variables, symbols, strict=True)))
    assert_describes(index, variables, built(outer, arrays))


@st.composite
def shapes_of_one_size(draw):
    primes = draw(st.lists(st.sampled_from([2, 2, 3, 5]), min_size=1, max_size=5))

    def shape():
        axes = [draw(st.integers(0, 3)) for _ in primes]
        return tuple(
            math.prod(p for p, a in zip(primes, axes, strict=True) if a == n) for n in range(4)
        )

    return [shape() for _ in range(draw(st.integers(2, 4)))]


@settings(max_examples=200)
@given(shapes_of_one_size())
def test_reshapes_in_a_row_leave_no_division_in_the_offset(shapes):
    position = tuple(counter(f"i{axis}", n) for axis, n in enumerate(shapes[0]))
    offset = start = flatten(position, shapes[0])
    for shape in shapes[1:]:
        offset = flatten(unflatten(offset, shape), shape)
    assert offset == start
