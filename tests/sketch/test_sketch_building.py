"""Building a sketch: sources, names, outputs, and ACL's verdicts on each next operator."""

import numpy as np
import pytest

import dfexplore as dfx
from dfexplore import limits, ops


@pytest.fixture
def sketch():
    return dfx.Sketch()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("", (2,)), "non-empty string"),
        ((3, (2,)), "non-empty string"),
        (("\ud800", (2,)), "surrogate"),
        (("x", (2, -1)), "whole numbers"),
        (("x", (2.0,)), "whole numbers"),
        (("x", "23"), "whole numbers"),
        (("x", (1,) * 9), "rank 9"),
        (("x", (2**30, 2**30)), "elements"),
        (("x", (2,), "float64"), "supported dtype"),
    ],
)
def test_a_bad_input_is_refused(sketch, arguments, message):
    with pytest.raises(dfx.Error, match=message):
        sketch.input(*arguments)
    assert not sketch.tensors


def test_a_constant_is_a_frozen_copy(sketch):
    values = np.ones(3, "float32")
    frozen_view = values[:]
    frozen_view.flags.writeable = False
    constants = [sketch.constant("a", values), sketch.constant("b", frozen_view)]
    values[:] = 2
    for constant in constants:
        assert constant.data.tolist() == [1, 1, 1]
        assert not constant.data.flags.writeable


def test_a_constant_over_bytes_is_not_copied(sketch):
    values = np.frombuffer(np.arange(4, dtype="float32").tobytes(), "float32").reshape(2, 2)
    assert np.shares_memory(sketch.constant("w", values).data, values)


def test_random_constants_follow_their_names(sketch):
    a, b = (sketch.random_constant(name, 4000, scale=0.1).data for name in "ab")
    assert np.array_equal(a, dfx.Sketch().random_constant("a", 4000, scale=0.1).data)
    assert abs(np.corrcoef(a, b)[0, 1]) < 0.1
    assert a.std() == pytest.approx(0.1, rel=0.05)


def test_what_memory_cannot_hold_is_refused_with_its_size(sketch):
    with pytest.raises(dfx.Error, match=r"'w' needs 4398\.0 GB of memory"):
        sketch.constant("w", np.broadcast_to(np.float32(1), (2**20, 2**20)))
    sketch.output("y", ops.expand(sketch.input("x", ()), (2**20, 2**20)))
    with pytest.raises(dfx.Error, match=r"reference of `expand_1` needs .* GB"):
        sketch.reference({"x": 1})


@pytest.mark.parametrize(
    ("what", "limit"), [("OPERATORS", 2), ("TENSORS", 3), ("FORMULA_NODES", 4)]
)
def test_the_size_of_a_sketch_is_limited(sketch, monkeypatch, what, limit):
    monkeypatch.setattr(limits, f"MAX_{what}", limit)
    y = ops.exp(ops.exp(sketch.input("x", 2)))
    with pytest.raises(dfx.Error, match=f"at most {limit} "):
        ops.exp(y)


def test_names_are_unique_and_automatic_ones_step_aside(sketch):
    x = sketch.input("exp_1", 2)
    assert ops.exp(x).name == "exp_2"
    with pytest.raises(dfx.Error, match="taken"):
        ops.exp(x, name="exp_2")
    with pytest.raises(dfx.Error, match="another sketch"):
        x + dfx.Sketch().input("x", 2)


def test_an_input_or_one_tensor_twice_can_be_output(sketch):
    x = sketch.input("x", 2)
    sketch.output("same", x)
    sketch.output("a", -x)
    sketch.output("b", "a")
    assert sketch.tensor("b") is sketch.tensor("a")
    results = {name: a.tolist() for name, a in sketch.reference({"x": [1, 2]}).items()}
    assert results == {"same": [1, 2], "a": [-1, -2], "b": [-1, -2]}


def test_asking_changes_nothing(sketch):
    x, told = sketch.input("x", (2, 3)), []
    sketch.observers.append(lambda: told.append(1))
    assert ops.cast.is_supported(x, "float16").ok
    assert ops.cast.validate(x, "float16").ok
    refusal = ops.matmul.is_supported(x, x)
    assert not refusal and "matmul(x: float32 (2, 3), x: float32 (2, 3))" in refusal.reason
    assert not told and not sketch.operators
    assert ops.cast(x, "float16").name == "cast_1"


def second_complex(x, w):
    return ops.matmul, (ops.matmul(x, w), w)


def complex_after_simple(x, w):
    return ops.reshape, (x + 1, (16,))


def branch(x, w):
    root = x + 1
    return ops.mul, (root, ops.sigmoid(root))


def read_twice(x, w):
    root = x + 1
    return ops.mul, (root, root)


def unrelated(x, w):
    ops.exp(x)
    return ops.tanh, (w,)


def after_softmax(x, w):
    return ops.tanh, (ops.softmax(x),)


def softmax_second(x, w):
    return ops.softmax, (x + 1,)


def enlarging(x, w):
    return ops.add, (ops.exp(x.sketch.input("row", 4)), x)


def too_long(x, w):
    for _ in range(32):
        x = x + 1
    return ops.tanh, (x,)


REFUSALS = {
    second_complex: "is Complex",
    complex_after_simple: "is Complex",
    branch: "a branch",
    read_twice: "2 times",
    unrelated: "does not read `exp_1`",
    after_softmax: "Unfusable",
    softmax_second: "Unfusable",
    enlarging: r"covers \(4,\)",
    too_long: "limit of 32",
}


@pytest.mark.parametrize("case", REFUSALS, ids=lambda case: case.__name__)
def test_acl_refusals(case):
    def start(strict):
        sketch = dfx.Sketch(strict=strict)
        return sketch, *case(sketch.input("x", (4, 4)), sketch.input("w", (4, 4)))

    strict, definition, arguments = start(strict=True)
    before = repr(strict)
    assert definition.is_supported(*arguments).ok
    with pytest.raises(dfx.Error, match=REFUSALS[case]) as refusal:
        definition(*arguments)
    assert definition.validate(*arguments).reason in str(refusal.value)
    assert repr(strict) == before

    _, definition, arguments = start(strict=False)
    assert not definition.validate(*arguments).ok
    # The refused operator opens the next kernel, which the one after it can join.
    result = definition(*arguments)
    assert ops.tanh.validate(result).ok == (definition is not ops.softmax)


def test_a_strict_chain_stores_a_value_and_goes_on():
    sketch = dfx.Sketch(strict=True)
    a, b = sketch.input("a", 3), sketch.input("b", 3)
    stored = sketch.output("t", a + b)
    sketch.output("y", ops.cast(stored + b, "float16"))
    with pytest.raises(dfx.Error, match="end of the chain"):
        sketch.output("late", stored)
    assert list(sketch.outputs) == ["t", "y"]
