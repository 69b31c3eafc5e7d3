"""Each operator's formula, as `sketch.reference` evaluates it, against plain NumPy."""

import numpy as np
import pytest
from oracle import bounds
from oracle.operators import OPERATORS
from random_graphs.case import SPECIAL_FLOATS
from random_graphs.draw import draw, single
from random_graphs.moves import MOVES

import dfexplore as dfx
from dfexplore import dtypes, ops
from dfexplore.components import ComponentGraph

BUILT_IN = sorted(name for name, d in ops.REGISTRY.items() if d.category != "custom")


def evaluated(build, *arrays):
    sketch = dfx.Sketch()
    inputs = {f"x{n}": np.asarray(array) for n, array in enumerate(arrays)}
    sketch.output("y", build(*(sketch.input(n, a.shape, a.dtype) for n, a in inputs.items())))
    return sketch.reference(inputs)["y"]


def test_every_operator_has_a_reference_and_is_drawn():
    assert BUILT_IN == sorted(OPERATORS) == sorted(MOVES)


@pytest.mark.parametrize("op", BUILT_IN)
def test_operator_over_shapes_dtypes_and_attributes(op):
    for seed in range(40 if MOVES[op].family == "pointwise" else 100):
        case = single(op, seed)
        assert case.fault(case.sketch()[0].reference(case.inputs)) is None, str(case)


def test_whole_graphs():
    for case in map(draw, range(200)):
        assert case.fault(case.sketch()[0].reference(case.inputs)) is None, str(case)


@pytest.mark.parametrize("policy", ["saturate", "wrap"])
@pytest.mark.parametrize("source", dtypes.ALL)
def test_every_cast_at_the_edges_of_every_type(source, policy):
    edges = [n + d for t in dtypes.INTEGERS for n in dtypes.value_range(t) for d in (-1, 0, 1)]
    low, high = dtypes.value_range(source)
    extra = [*SPECIAL_FLOATS, -0.9, 2.5] if source in dtypes.FLOATS else []
    x = bounds.exactly([n for n in edges if low <= n <= high] + extra, source)
    for dtype in dtypes.ALL:
        actual = evaluated(lambda t, dtype=dtype: ops.cast(t, dtype, policy), x.value)
        expected = bounds.apply("cast", x, dtype=dtype, policy=policy).value
        np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize("count", [32, 33, 1100])
def test_many_pieces_come_in_components_that_fit_a_kernel(count):
    sketch, array = dfx.Sketch(), np.arange(count * 2, dtype=np.float32)
    pieces = ops.split(sketch.input("x", array.shape), count)
    sketch.output("y", ops.concat(pieces[::-1]))
    expected = array.reshape(-1, 2)[::-1].ravel()
    np.testing.assert_array_equal(sketch.reference({"x": array})["y"], expected)
    components = ComponentGraph(sketch.snapshot()).components
    assert max(len(c.inputs) + len(c.results) for c in components) == 33


def floats(*values):
    return np.array(values, np.float32)


@pytest.mark.parametrize(
    ("build", "operands", "expected"),
    [
        (lambda x: ops.cast(x, "int8"), [floats(-1.9, 300, np.nan)], [-1, 127, 0]),
        (lambda x: ops.cast(x, "uint8", "wrap"), [floats(-1.9, 300, np.nan)], [255, 44, 0]),
        (ops.div, [np.int8([-7, 7, 7, -128]), np.int8([2, -2, 0, -1])], [-3, -3, 0, -128]),
        (ops.add, [np.uint8([250]), np.uint8([10])], [4]),
        (ops.sum, [np.int8([100, 100])], -56),
        (ops.reciprocal, [floats(0.0, -0.0)], [np.inf, -np.inf]),
        (ops.argmax, [floats(1, np.nan, 3, np.nan)], 1),
        (lambda x: ops.argmin(x, last=True), [floats(1, 0, 3, 0)], 3),
        (ops.sum, [floats()], 0),
        (ops.mean, [floats()], np.nan),
        (ops.softmax, [floats(-np.inf, 0)], [0, 1]),
        (ops.softmax, [floats(-np.inf, -np.inf)], [np.nan, np.nan]),
        (ops.softplus, [floats(200, -200)], [200, 0]),
        (lambda x: ops.expand(x, (2, -1)), [floats(1, 2)], [[1, 2], [1, 2]]),
        (lambda x: ops.pad(x, ((0, 1),)), [np.int8([[5]])], [[5, 0], [0, 0]]),
    ],
)
def test_values_worked_out_on_paper(build, operands, expected):
    np.testing.assert_array_equal(evaluated(build, *operands), expected)


@pytest.mark.parametrize(
    "expression",
    [
        "x[1]", "x[-1, ::-1]", "x[..., 1:4:2]", "x[:, None]", "x[None, 0, ..., None, -2]", "x[()]",
        "x[np.int64(1), np.uint8(2)]", "x[0, 0, 0]", "x[5:]", "x[...]", "2 - x", "6 / (x + 1)",
        "-abs(x) ** 2", "np.float32(2) * x", "(x > 3) & ~(x >= 9) | (x < 1)", "x[0, :, :3] @ x",
    ],
)  # fmt: skip
def test_python_operators_act_as_in_numpy(expression):
    def run(x):
        return eval(expression, {"np": np, "x": x})

    array = np.arange(30, dtype=np.float32).reshape(2, 3, 5)
    np.testing.assert_array_equal(evaluated(run, array), run(array), strict=True)


def test_numpy_names_are_aliases():
    assert (ops.clip, ops.concatenate, ops.take) == (ops.clamp, ops.concat, ops.gather)
    assert {"clip", "conv2d"} <= set(dir(ops))
    assert not hasattr(ops, "conv3d")
