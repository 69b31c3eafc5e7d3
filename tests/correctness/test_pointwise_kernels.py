"""Pointwise arithmetic on the device: accuracy in ulp, special values, and every dtype."""

import itertools

import numpy as np
import pytest
from oracle import bounds
from oracle.operators import POINTWISE
from random_graphs.case import SPECIAL_FLOATS
from setups import Setup, under_every_writer

import dfexplore as dfx
from dfexplore import dtypes, ops

MAX_ULP = {"exp": 2, "tanh": 6, "erf": 6}


@pytest.mark.parametrize("op", MAX_ULP)
def test_inline_function_over_all_of_float32(op):
    spread = np.arange(0, 2**32, 8191, dtype=np.int64).astype(np.uint32).view(np.float32)
    dense = np.concatenate([np.linspace(-6, 6, 200_000), np.linspace(-105, 90, 200_000)])
    x = np.concatenate([spread, np.float32(dense), np.float32(SPECIAL_FLOATS)])
    y = Setup("auto", "tile", "cpu").run(getattr(ops, op), x)
    with np.errstate(all="ignore"):
        exact = POINTWISE[op](x.astype(np.float64))
        rounded = exact.astype(np.float32)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(y[~finite], rounded[~finite])
    np.testing.assert_array_equal(y[np.isinf(x) | (x == 0)], rounded[np.isinf(x) | (x == 0)])
    x, y, exact, rounded = (array[finite] for array in (x, y, exact, rounded))
    ulp = abs(y - exact) / np.spacing(abs(rounded))
    assert ulp.max() <= MAX_ULP[op], f"{ulp.max():.1f} ulp at {x[ulp.argmax()]}"


def edge_values(dtype):
    low, high = dtypes.value_range(dtype)
    edges = {n + d for t in dtypes.INTEGERS for n in dtypes.value_range(t) for d in (-1, 0, 1)}
    floats = [*SPECIAL_FLOATS, -0.9, 2.5, -3.0] if dtype in dtypes.FLOATS else []
    return [n for n in sorted(edges | {2, 7, -7}) if low <= n <= high] + floats


def assert_all_right(way, calls, *operands):
    """Runs many operators on the same operands, which lets them share a kernel."""

    def build(*tensors):
        return [getattr(ops, op)(*tensors[:count], **attributes) for op, count, attributes in calls]

    results = way.run(build, *(ball.value for ball in operands))
    for (op, count, attributes), actual in zip(calls, results, strict=True):
        expected = bounds.apply(op, *operands[:count], **attributes)
        wrong = expected.misses(actual)
        given = [ball.value[wrong] for ball in operands[:count]]
        assert actual.dtype == expected.value.dtype
        assert not wrong.any(), (op, attributes, given, actual[wrong], expected.value[wrong])


@under_every_writer
@pytest.mark.parametrize("dtype", dtypes.ALL)
def test_every_operator_on_every_pair_of_edge_values(way, dtype):
    pairs = zip(*itertools.product(edge_values(dtype), repeat=2), strict=True)
    a, b = (bounds.exactly(values, dtype) for values in pairs)
    x = dfx.Sketch().input("x", (), dtype)
    calls = [
        ("cast", 1, {"dtype": t, "policy": p}) for t in dtypes.ALL for p in ("saturate", "wrap")
    ]
    for op in sorted(POINTWISE.keys() - {"cast", "where"}):
        definition = getattr(ops, op)
        count = sum(parameter.required for parameter in definition.parameters)
        calls += [(op, count, {})] * definition.is_supported(*[x] * count).ok
    assert_all_right(way, calls, a, b)


@under_every_writer
def test_a_lane_does_not_depend_on_its_neighbours(way):
    rng = np.random.default_rng(0)
    x = rng.standard_normal(4096) * 10 ** rng.uniform(-9, 9, 4096)
    calls = [(op, 1, {}) for op in ("sin", "cos", "log", "exp", "tanh", "erf", "elu", "softplus")]
    assert_all_right(way, calls, bounds.exactly(x, "float32"))
