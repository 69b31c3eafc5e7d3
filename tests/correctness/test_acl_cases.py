"""The integration tests of Arm Compute Library's dynamic fusion: kernel counts and values."""

import numpy as np
import pytest
from oracle.operators import OPERATORS, conv2d, depthwise_conv2d
from random_graphs.case import sample
from setups import Setup, sketch_of

import dfexplore as dfx
from dfexplore import ops

under_acl = pytest.mark.parametrize(
    "way",
    [Setup("acl", "tile", None), Setup("acl", "tile", "gpu"), Setup("acl", "template", None)],
    ids=str,
)


def arrays(*shapes):
    return [sample(shape, "float32", seed) for seed, shape in enumerate(shapes)]


def assert_runs(way, build, operands, kernels, expected):
    assert len(sketch_of(build, *operands).fuse("acl").groups) == kernels
    np.testing.assert_allclose(way.run(build, *operands), expected, rtol=1e-4, atol=1e-4)


@under_acl
def test_conv2d(way):
    x, w = arrays((12, 12, 384), (16, 1, 1, 384))
    assert_runs(way, ops.conv2d, (x, w), 1, conv2d(x.astype(float), w))


@under_acl
def test_add_output_add_output(way):
    a, b, c = arrays(*[(2, 3, 33)] * 3)
    assert_runs(way, lambda a, b, c: (t := a + b, t + c), (a, b, c), 1, [a + b, a + b + c])


@under_acl
def test_add_output_add_cast_cast_output(way):
    def build(a, b, c):
        return (t := a + b), ops.cast(ops.cast(t + c, "float16"), "float32")

    a, b, c = arrays(*[(5, 8, 3)] * 3)
    assert_runs(way, build, (a, b, c), 1, [a + b, (a + b + c).astype(np.float16)])


def first_half(x, w, b):
    return ops.sigmoid(ops.conv2d(x, w, b))


def second_half(y, taps, bias, b):
    return ops.depthwise_conv2d(y, taps, bias) * b


@under_acl
def test_conv2d_sigmoid_depthwise_conv2d_mul(way):
    def whole(x, w, b, taps, bias):
        return second_half(first_half(x, w, b), taps, bias, b)

    x, w, b, taps, bias = operands = arrays((30, 20, 10), (5, 3, 3, 10), (5,), (3, 3, 5), (5,))
    y = OPERATORS["sigmoid"](conv2d(x.astype(float), w, b))
    z = depthwise_conv2d(y, taps, bias) * b
    assert (y.shape, z.shape) == ((28, 18, 5), (26, 16, 5))
    assert_runs(way, first_half, (x, w, b), 1, y)
    assert_runs(way, second_half, (y.astype(np.float32), taps, bias, b), 1, z)
    assert_runs(way, whole, operands, 2, z)


@pytest.mark.parametrize(
    ("second", "shape"), [(ops.conv2d, (16, 1, 1, 16)), (ops.depthwise_conv2d, (3, 3, 16))]
)
def test_a_strict_sketch_refuses_a_second_complex_operator(second, shape):
    sketch = dfx.Sketch(strict=True)
    y = ops.conv2d(sketch.input("x", (12, 12, 384)), sketch.input("w", (16, 1, 1, 384)))
    weights = sketch.input("w2", shape)
    assert second.is_supported(y, weights).ok
    assert "Complex" in second.validate(y, weights).reason
    with pytest.raises(dfx.Error, match="cannot fuse under ACL's rules"):
        second(y, weights)
    assert len(sketch.operators) == 1


def test_softmax_takes_two_kernels():
    assert len(sketch_of(ops.softmax, *arrays((4, 9))).fuse("acl").groups) == 2


def test_a_chain_of_one_tensor_output_twice():
    plan = sketch_of(lambda x: [ops.tanh(x)] * 2, *arrays((4,))).fuse("acl")
    assert {t for group in plan.groups for t in group.outputs} == {*plan.workload.outputs.values()}
