"""`check` must stay silent on right kernels, and still see one element that is a little off."""

import numpy as np
import pytest
from random_graphs.draw import draw

import dfexplore as dfx
from dfexplore import gallery, ops
from dfexplore.runtime import seeded_inputs
from dfexplore.runtime.expectation import expect, judge

SMALL = {
    "chain": (130, 131),
    "masked_softmax": (1, 2, 67),
    "add_norm": (5, 768),
    "mlp": (7, 96),
    "attention": (1, 2, 67, 32),
    "res_block": (1, 28, 32),
    "mobile_block": (1, 9, 8),
    "resize_gate": (1, 5, 8),
}


@pytest.mark.parametrize(
    ("dtype", "target"), [("float32", None), ("float16", None), ("float32", "gpu")]
)
@pytest.mark.parametrize("name", SMALL)
def test_the_benchmark_workloads_raise_no_alarm(name, dtype, target):
    plan = getattr(gallery, name)(*SMALL[name], dtype).fuse(target=target)
    report = plan.compile(target=target).check(virtual=True)
    assert report.ok, report


@pytest.mark.parametrize("seed", range(25))
def test_random_graphs_with_special_values_raise_no_alarm(seed):
    case = draw(seed)
    report = case.compile(case.plan()).check(case.inputs, virtual=True)
    assert report.ok, f"{report}\n{case}"


def verdicts(sketch, inputs, spoil):
    """Each stored tensor's check, as if the kernels gave `spoil` of the reference's values."""
    code = sketch.fuse(target="cpu").generate()
    workload = code.plan.workload
    values = sketch.reference(inputs, also=workload.tensors)
    arrays = {tensor: values[name] for name, tensor in workload.tensors.items()}
    for kernel in code.kernels:
        for tensor, expected in expect(kernel, arrays, kernel.group.outputs).items():
            actual = spoil(arrays[tensor].copy())
            yield judge(kernel, tensor, expected, actual, np.zeros(tensor.shape, bool))


@pytest.mark.parametrize(("dtype", "share"), [("float32", 2e-3), ("float16", 0.05)])
@pytest.mark.parametrize("name", SMALL)
def test_any_one_element_off_by_a_small_share_of_the_typical_size_is_seen(name, dtype, share):
    sketch = getattr(gallery, name)(*SMALL[name], dtype)

    def spoil(array):
        return array + share * np.maximum(array.std(dtype=float), np.abs(array))

    assert all(check.ok for check in verdicts(sketch, seeded_inputs(sketch), lambda array: array))
    for check in verdicts(sketch, seeded_inputs(sketch), spoil):
        assert check.wrong == np.prod(check.shape), check


@pytest.mark.parametrize("masked", [-np.inf, np.finfo(np.float32).min, -1e4])
def test_a_mask_does_not_blind_the_check(masked):
    sketch = dfx.Sketch()
    scores, keep = sketch.input("scores", (4, 16)), sketch.input("mask", (16,), "int64")
    bias = ops.where(ops.equal(keep, 0), masked, scores * 0)
    if np.isfinite(masked):
        bias = (1 - ops.cast(keep, "float32")) * masked
    sketch.output("y", ops.softmax(scores * 0.3 + bias))
    *_, check = verdicts(sketch, seeded_inputs(sketch), lambda array: array + np.float32(1e-4))
    assert check.wrong == 64 and sketch.fuse().compile().check().ok


def test_a_fused_argmax_is_checked_unless_it_is_a_tie():
    sketch = dfx.Sketch()
    sketch.output("y", ops.argmax(ops.tanh(sketch.input("x", (2, 3)))))
    inputs = {"x": [[0.1, 0.9, 0.3], [0.7, 0.7 + 1e-7, 0]]}
    (check,) = verdicts(sketch, inputs, lambda array: 1 - array)
    assert (check.wrong, check.index) == (1, (0,))


def test_nan_infinity_and_large_integers_must_match():
    sketch = dfx.Sketch()
    sketch.output("y", sketch.input("x", (4,)) * 2)
    (check,) = verdicts(sketch, {"x": [np.nan, np.inf, -np.inf, 1]}, lambda a: np.roll(a, 1))
    assert check.wrong == 4
    sketch = dfx.Sketch()
    sketch.output("y", sketch.input("x", (1,), "int64") + 1)
    (check,) = verdicts(sketch, {"x": [2**60]}, lambda array: array + 1)
    assert check.wrong == 1


@pytest.mark.parametrize("writer", ["template", "tile"])
def test_long_sums_of_equal_terms_raise_no_alarm(writer):
    sketch = dfx.Sketch()
    sketch.output("y", sketch.input("a", (2, 20_000)) @ sketch.input("b", (20_000, 2)))
    inputs = {"a": np.full((2, 20_000), 0.1), "b": np.full((20_000, 2), 0.7)}
    assert sketch.fuse().compile(writer).check(inputs).ok


def test_seeded_inputs_are_valid_and_repeatable():
    sketch = dfx.Sketch()
    table = sketch.random_constant("table", (5, 4))
    ids, shifted = sketch.input("ids", (2, 50), "int64"), sketch.input("shifted", (9,), "int32")
    sketch.output("rows", ops.gather(table, ops.cast(ops.flatten(ids), "int32")))
    sketch.output("last", ops.gather(table, shifted + 4))
    sketch.output("log", ops.log(ops.transpose(sketch.input("x", (8, 8)))))
    sketch.input("attention_mask", (2, 16), "int64")
    inputs = seeded_inputs(sketch)
    assert set(inputs["ids"].flat) == set(range(5))
    assert inputs["attention_mask"].tolist() == [[1] * 14 + [0] * 2] * 2
    assert all(np.isfinite(array).all() for array in sketch.reference(inputs).values())
    assert np.array_equal(inputs["x"], seeded_inputs(sketch)["x"])
    assert not np.array_equal(inputs["x"], seeded_inputs(sketch, seed=1)["x"])
