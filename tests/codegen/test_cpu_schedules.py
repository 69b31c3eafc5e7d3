"""The CPU's special paths, each against NumPy at a size with tails."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from setups import sketch_of

import dfexplore as dfx
from dfexplore import ops, targets

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.standard_normal(shape).astype("float32")


def run(build, *arrays, target=None, schedule=None):
    """The one result, and the one kernel's source."""
    sketch = sketch_of(build, *arrays)
    schedules = None if schedule is None else {0: schedule}
    program = sketch.fuse().compile(target=target, schedules=schedules)
    (kernel,) = program.code.kernels
    return program.run(dict(zip(sketch.inputs, arrays, strict=True)))["y0"], kernel.source


def assert_close(actual, expected):
    scale = np.abs(expected[np.isfinite(expected)]).max()
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-5 * scale)


def convolved(image, weights, stride=1):
    """NCHW in and out, padded by 1."""
    padded = np.pad(image.astype("float64"), ((0, 0), (0, 0), (1, 1), (1, 1)))
    windows = sliding_window_view(padded, (3, 3), (2, 3))[:, :, ::stride, ::stride]
    return np.einsum("nchwyx,oyxc->nohw", windows, weights)


def nchw_convolution(weights, stride=1):
    def build(x):
        image, constant = ops.transpose(x, (0, 2, 3, 1)), x.sketch.constant("w", weights)
        return ops.transpose(ops.conv2d(image, constant, pad=1, stride=stride), (0, 3, 1, 2))

    return build


@pytest.mark.parametrize("side", [1, 2, 4])
def test_convolution_keeps_nan_and_infinity_where_they_belong(side):
    image, weights = normal(2, 19, 11, 13), normal(21, 3, 3, 19)
    image[0, 3, 5, 5], image[1, 7, 0, 12] = np.inf, np.nan
    result, source = run(nchw_convolution(weights), image, schedule=dfx.Schedule(winograd=side))
    assert ("Winograd" in source) == (side > 1)
    with np.errstate(invalid="ignore"):
        assert_close(result, convolved(image, weights))


@pytest.mark.parametrize("local_bytes", [1 << 20, 3000, 256])
def test_convolution_fits_any_local_memory(local_bytes):
    image, weights = normal(1, 5, 9, 70), normal(18, 3, 3, 5)
    target = replace(targets.PROFILES["cpu"], local_bytes=local_bytes)
    result, source = run(nchw_convolution(weights, 2), image, target=target)
    assert ("__local" in source) == (local_bytes > 256)
    assert_close(result, convolved(image, weights, 2))


@pytest.mark.parametrize(("rows", "columns"), [(1, 37), (29, 3)])
def test_thin_products_are_dot_products(rows, columns):
    a, b = normal(rows, 101), normal(columns, 101)
    result, source = run(lambda a, b: ops.matmul(a, b, transpose_b=True) + 1, a, b)
    assert "Dot products" in source
    assert_close(result, a.astype("float64") @ b.T + 1)


@pytest.mark.parametrize("stride", [1, 2])
def test_pooling_along_the_width(stride):
    def build(x):
        pooled = ops.pool2d(ops.transpose(x, (0, 2, 3, 1)), "max", 3, stride, pad=1)
        return ops.transpose(pooled, (0, 3, 1, 2))

    image = normal(1, 2, 7, 75)
    padded = np.pad(image, ((0, 0), (0, 0), (1, 1), (1, 1)), constant_values=-np.inf)
    expected = sliding_window_view(padded, (3, 3), (2, 3))[:, :, ::stride, ::stride].max((4, 5))
    np.testing.assert_array_equal(run(build, image)[0], expected)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("m0", [1, 3])
def test_rows_side_by_side(axis, m0):
    x = normal(53, 61)
    terms = np.exp(x.astype("float64"))
    result, _ = run(lambda x: ops.softmax(x, axis), x, schedule=dfx.Schedule(m0))
    assert_close(result, terms / terms.sum(axis, keepdims=True))


@pytest.mark.parametrize("target", [None, "gpu"])
def test_a_slice_of_a_product_is_stored_from_its_tiles(target):
    a, b = normal(21, 9), normal(9, 70)
    result, _ = run(lambda a, b: ops.relu((a @ b)[3:-2, 5:61]), a, b, target=target)
    assert_close(result, np.maximum(a @ b, 0)[3:-2, 5:61])


@pytest.mark.parametrize(
    ("stride", "writer", "target"),
    [(1, "tile", None), (2, "tile", "cpu"), (1, "tile", "gpu"), (2, "template", None)],
)
def test_a_mobile_block_is_one_kernel_with_a_halo(stride, writer, target):
    image, taps = normal(3, 13, 11, 5), normal(3, 3, 37)
    expand, project = normal(37, 1, 1, 5), normal(7, 1, 1, 37)

    def build(x):
        wide = ops.relu(ops.conv2d(x, x.sketch.constant("expand", expand)) + 1)
        mixed = ops.depthwise_conv2d(wide, x.sketch.constant("taps", taps), pad=1, stride=stride)
        return ops.conv2d(mixed, x.sketch.constant("project", project))

    plan = sketch_of(build, image).fuse(target="cpu")
    assert len(plan.groups) == 1
    assert "halo" in {decision.rule for decision in plan.decisions}
    wide = np.maximum(image.astype("float64") @ expand[:, 0, 0].T + 1, 0)
    windows = sliding_window_view(np.pad(wide, ((0, 0), (1, 1), (1, 1), (0, 0))), (3, 3), (1, 2))
    mixed = np.einsum("nhwcyx,yxc->nhwc", windows[:, ::stride, ::stride], taps)
    program = plan.compile(writer, target=target)
    assert_close(program.run({"x0": image})["y0"], mixed @ project[:, 0, 0].T)
    assert program.check(virtual=True).ok
