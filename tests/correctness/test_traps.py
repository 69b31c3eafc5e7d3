"""Kinds of fault that other fusing compilers have had, each with its right answer."""

import dataclasses
import functools

import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal
from oracle.operators import conv2d, softmax
from setups import sketch_of, under_every_setup, under_every_writer

import dfexplore as dfx
from dfexplore import ops
from dfexplore.codegen.kernel import Schedule
from dfexplore.targets import PROFILES

f32, f16 = np.float32, np.float16


def ones(*shape, dtype=f32):
    return np.ones(shape, dtype)


@under_every_setup
def test_a_fused_cast_is_kept(way):
    def there_and_back(x):
        return [ops.cast(ops.cast(x, narrow), "float32") for narrow in ("float16", "int8")]

    half, byte = way.run(there_and_back, f32([2049, 70000, -1.5]))
    assert_array_equal(half, [2048, inf, -1.5])
    assert_array_equal(byte, [127, 127, -1])


@under_every_setup
def test_a_float16_intermediate_is_rounded_in_its_register(way):
    y = way.run(lambda a, b: a @ b - 2048, f16([[2048, 1]]), ones(2, 2, dtype=f16))
    assert_array_equal(y, [[0, 0]])


@under_every_setup
def test_nan_survives_pointwise_operators(way):
    def build(x):
        return ops.relu(x), ops.clamp(x, 0, 1), ops.maximum(0, x), ops.minimum(x, 0), ops.exp(x)

    expected = [[nan, 0, 2], [nan, 0, 1], [nan, 0, 2], [nan, -1, 0], np.exp([nan, -1, 2])]
    assert_allclose(way.run(build, f32([nan, -1, 2])), expected, rtol=1e-6)


@under_every_setup
def test_nan_survives_a_largest_element_wherever_it_stands(way):
    x = np.where(np.eye(20, 19), f32(nan), f32(1))
    expected = [nan] * 19 + [1]
    assert_array_equal(way.run(lambda x: ops.max(x, 1), x), expected)
    pooled = way.run(lambda x: ops.pool2d(x, "max", (1, 19)), x[..., None])
    assert_array_equal(pooled.ravel(), expected)


@pytest.mark.parametrize("side", [2, 4])
def test_winograd_spreads_neither_nan_nor_infinity(side):
    x, w = ones(13, 13, 16), ones(16, 3, 3, 16)
    x[2, 2, 0], x[9, 4, 5], x[12, 12, 15], x[6, 9, 1] = nan, inf, -inf, 3e38
    sketch = dfx.Sketch()
    sketch.output("y", ops.conv2d(sketch.input("x", x.shape), sketch.constant("w", w), pad=1))
    program = sketch.fuse().compile(target="cpu", schedules={0: Schedule(winograd=side)})
    assert program.code.kernels[0].schedule.winograd == side
    y, expected = program.run({"x": x})["y"], conv2d(x.astype(float), w, pad=1)
    assert_array_equal(np.isfinite(y), np.isfinite(expected))
    assert_array_equal(y[~np.isfinite(y)], expected[~np.isfinite(y)])
    assert_allclose(y[:4], expected[:4], rtol=1e-4)


@under_every_setup
def test_fast_formulas_neither_overflow_nor_lose_small_values(way):
    def build(x):
        return ops.tanh(x), ops.gelu(x, "tanh"), ops.sigmoid(x), ops.softplus(x)

    tanh, gelu, sigmoid, softplus = way.run(build, f32([100, -100, 1e-6, -13.24]))
    assert_allclose(tanh, [1, -1, 1e-6, -1], rtol=1e-6)
    assert_allclose(gelu, [100, 0, 5e-7, 0], rtol=1e-5, atol=1e-30)
    assert_allclose(sigmoid, [1, 0, 0.5, 1.778e-6], rtol=1e-3, atol=1e-30)
    assert_allclose(softplus, [100, 0, np.log(2), 1.778e-6], rtol=1e-3, atol=1e-30)


@under_every_setup
def test_a_tail_is_not_stored_as_a_whole_vector(way):
    program = way.compile(sketch_of(lambda x: ops.sum(x, 1), ones(2, 3, 66)))
    assert_array_equal(program.run({"x0": ones(2, 3, 66)})["y0"], np.full((2, 66), 3))


@under_every_writer
def test_no_width_writes_past_its_buffer(way):
    arrays = [ones(2, 3, width) for width in range(1, 18)]
    program = way.compile(sketch_of(lambda *xs: [ops.sum(x, 1) for x in xs], *arrays))
    inputs = {f"x{n}": array for n, array in enumerate(arrays)}
    assert all((y == 3).all() for y in program.run(inputs).values())
    report = program.check(inputs)  # it surrounds each buffer with guard bytes
    assert report.ok, str(report)


@under_every_setup
def test_an_epilogue_reads_at_the_right_index(way):
    def build(a, identity, bias):
        return ops.relu(ops.transpose(a @ identity)) + bias

    y = way.run(build, f32([[1, 2], [3, 4]]), np.eye(2, dtype=f32), f32([0, 10]))
    assert_array_equal(y, [[1, 13], [2, 14]])


@under_every_setup
@pytest.mark.parametrize("filters", [1, 2])  # a window and a contraction
def test_padding_does_not_pass_through_a_prologue(way, filters):
    def build(x, w):
        return ops.conv2d(ops.exp(x), w, pad=(0, 1))

    y = way.run(build, np.zeros((1, 2, 1), f32), ones(filters, 1, 3, 1))
    assert_array_equal(y, np.full((1, 2, filters), 2))


@under_every_writer
def test_the_edge_of_a_tile_does_not_pass_through_a_prologue(way):
    y = way.run(lambda a, b: ops.exp(a) @ (1 / b), np.zeros((5, 7), f32), ones(7, 3))
    assert_array_equal(y, np.full((5, 3), 7))


@under_every_setup
def test_pooling_counts_the_right_cells(way):
    def build(x):
        average = functools.partial(ops.pool2d, x, "average", 2, 1, (0, 1, 0, 1))
        return average(), average(count_padding=True)

    inside, counted = way.run(build, ones(2, 2, 1))
    assert_array_equal(inside[..., 0], [[1, 1], [1, 1]])
    assert_array_equal(counted[..., 0], [[1, 0.5], [0.5, 0.25]])


@under_every_setup
def test_softmax_of_huge_values(way):
    assert_array_equal(way.run(lambda x: ops.softmax(x * 1e14), f32([3, 5])), [0, 1])


@under_every_writer
def test_attention_with_huge_scores_and_masked_blocks(way):
    def build(q, k, v, mask):
        return ops.softmax(q @ k * 1e14 + mask) @ v

    keys = np.arange(300, dtype=f32)
    mask = np.zeros((3, 300), f32)
    mask[1, :290], mask[1, 295:], mask[2] = -inf, -inf, -inf
    y = way.run(build, ones(3, 2), np.stack([keys, keys]), np.stack([keys, -keys], 1), mask)
    assert_array_equal(y, [[299, -299], [294, -294], [nan, nan]])


@pytest.fixture(scope="module")
def past_32_bits():
    array = np.zeros(2**31 + 16, np.int8)  # untouched pages take no memory
    array[-32:] = np.arange(32)
    return array


@under_every_setup
def test_a_read_past_32_bits(way, past_32_bits):
    def build(x, indices):
        return x[-32:] + 1, ops.gather(x, indices)

    tail, picked = way.run(build, past_32_bits, np.int64([2**31 + 1, -1]))
    assert_array_equal(tail, np.arange(32) + 1)
    assert_array_equal(picked, [17, 31])


@under_every_writer
def test_a_loop_past_32_bits(way, past_32_bits):
    y = way.run(lambda x: x + 1, past_32_bits)
    assert_array_equal(y[-32:], np.arange(32) + 1)
    assert (y[:-32:4099] == 1).all()


@under_every_setup
def test_a_diamond_makes_no_cycle(way):
    def build(x):
        a = ops.relu(x, name="a")
        return ops.add(a, ops.softmax(a, name="softmax"), name="sum")

    assert_array_equal(way.run(build, f32([0, 0])), [0.5, 0.5])
    for group in sketch_of(build, f32([0, 0])).fuse(way.policy, target=way.target).groups:
        assert "softmax" in group.operators or not {"a", "sum"} <= set(group.operators)


@under_every_setup
def test_a_fused_tensor_reaches_its_second_reader(way):
    def build(a, b):
        product = a @ b
        return product, ops.relu(product - 2)

    product, result = way.run(build, f32([[1, 2], [3, 4]]), np.eye(2, dtype=f32))
    assert_array_equal(product, [[1, 2], [3, 4]])
    assert_array_equal(result, [[0, 0], [1, 2]])


@under_every_setup
def test_more_inputs_than_a_kernel_has_arguments(way):
    arrays = [np.full(3, n, f32) for n in range(150)]
    assert_array_equal(way.run(lambda *xs: sum(xs[1:], xs[0]), *arrays), sum(arrays))


@under_every_writer
def test_more_pieces_than_a_kernel_has_arguments(way):
    arrays = [np.full(2, n, f32) for n in range(140)]
    assert_array_equal(way.run(lambda *xs: ops.concat(xs), *arrays), np.concatenate(arrays))
    assert_array_equal(way.run(lambda x: ops.split(x, 140), np.concatenate(arrays)), arrays)


def test_a_split_for_want_of_arguments_is_explained():
    sketch = sketch_of(lambda *xs: sum(xs[1:], xs[0]), *[ones(3)] * 30)
    plan = sketch.fuse(target=dataclasses.replace(PROFILES["gpu"], max_arguments=24))
    assert all(len(kernel.arguments) <= 24 for kernel in plan.generate().kernels)
    refusals = [decision for decision in plan.decisions if not decision.fused]
    assert refusals and all(d.verdict == "illegal" and "arguments" in d.reason for d in refusals)


SKELETONS = {
    "map": lambda x: ops.transpose(x) + 1,
    "row": ops.softmax,
    "contraction": lambda x: x @ x,
    "attention": lambda x: ops.softmax(x @ x) @ x,
}


@pytest.mark.parametrize("skeleton", SKELETONS)
@pytest.mark.parametrize("schedule", [Schedule(), Schedule(512, 512, 512, 4096)], ids=str)
def test_kernels_fit_a_small_device(skeleton, schedule):
    small = dataclasses.replace(PROFILES["gpu"], local_bytes=4096, max_work_group=32)
    x = np.random.default_rng(0).standard_normal((130, 130), f32) / 8
    sketch = sketch_of(SKELETONS[skeleton], x)
    plan = sketch.fuse(target=small)
    program = plan.compile(target=small, schedules=dict.fromkeys(range(len(plan.groups)), schedule))
    for n, kernel in enumerate(program.code.kernels):
        assert np.prod(kernel.window.local_size or 1) <= 32
        assert program.resources(n).local_bytes <= 4096
    assert_allclose(program.run({"x0": x})["y0"], sketch.reference({"x0": x})["y0"], atol=1e-5)


@under_every_setup
def test_float16_sums_accumulate_in_float32(way):
    x = ones(2, 5000, dtype=f16)  # in float16, 2048 + 1 is 2048
    total, product = way.run(lambda a, b: (ops.sum(a, 1), a @ b), x, x.T)
    assert_array_equal(total, [5000, 5000])
    assert_array_equal(product, np.full((2, 2), 5000))


@under_every_setup
def test_a_million_columns(way):
    def build(x):
        return ops.sum(x, 1), ops.softmax(x)

    total, shares = way.run(build, ones(2, 10**6))
    assert_array_equal(total, [10**6, 10**6])
    assert_allclose(shares, 1e-6, rtol=1e-6)


@under_every_writer
def test_a_million_steps_of_a_product_and_keys_of_an_attention(way):
    assert_array_equal(way.run(ops.matmul, ones(2, 10**6), ones(10**6, 2)), np.full((2, 2), 10**6))
    y = way.run(lambda q, k, v: ops.softmax(q @ k) @ v, ones(2, 2), ones(2, 2**20), ones(2**20, 2))
    assert_allclose(y, 1, rtol=1e-6)


@under_every_writer
def test_tensors_without_elements(way):
    empty, total = way.run(lambda x: (ops.exp(x), ops.sum(x, 0)), ones(0, 3))
    assert empty.shape == (0, 3)
    assert_array_equal(total, [0, 0, 0])


@under_every_writer
def test_float16_vectors_at_odd_addresses(way):
    def build(x):
        y = abs(x)
        return y, ops.expand(ops.softplus(y[..., None]), (2, 4, 7, 3))

    y, spread = way.run(build, -ones(4, 7, dtype=f16))
    assert (y == 1).all() and (spread == f16(np.log1p(np.e))).all()


@under_every_writer
@pytest.mark.parametrize("dtype", [f32, f16])
def test_an_array_that_starts_between_vectors(way, dtype):
    x = np.arange(1025, dtype=dtype)[1:].reshape(16, 64)
    assert_array_equal(way.run(lambda x: x + x, x), x + x)


@under_every_setup
def test_log_softmax_keeps_a_small_log_probability(way):
    y = way.run(ops.log_softmax, f32([[0, -18, -18], [5, 5, -inf]]))
    assert_allclose(y, [[-3.046e-8, -18, -18], [-np.log(2), -np.log(2), -inf]], rtol=1e-4)


@under_every_writer
def test_values_outlive_a_barrier(way):
    # PoCL 7.1 would load the row's peak again, from local memory that has been reused.
    x = np.random.default_rng(0).standard_normal((2, 16), f32)
    assert_allclose(way.run(ops.log_softmax, x), softmax(x.astype(float), log=True), rtol=1e-5)
