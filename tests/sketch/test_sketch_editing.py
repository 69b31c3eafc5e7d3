"""Edits give the sketch that one would have built from the start, or change nothing."""

import copy

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from saved_work import assert_same_work, inputs_for, varied_sketch

import dfexplore as dfx
from dfexplore import ops


def block(shape=(1, 6, 6, 2), stride=1, high=6, activation="act", weights="w"):
    sketch = dfx.Sketch()
    x = sketch.input("x", shape)
    w = sketch.random_constant(weights, (2, 3, 3, 2), seed=1)
    conv = ops.conv2d(x, w, pad=1, stride=stride, name="conv")
    sketch.output("y", ops.clamp(ops.tanh(conv, name=activation) * 9, 0, high, name="top"))
    return sketch


@pytest.mark.parametrize(
    ("edit", "built"),
    [
        (lambda s: s.edit("conv", stride=2), {"stride": 2}),
        (lambda s: s.edit(s.tensor("y"), max=1), {"high": 1}),
        (lambda s: s.edit_input("x", (3, 5, 7, 2)), {"shape": (3, 5, 7, 2)}),
        (lambda s: s.rename("act", "new\nname"), {"activation": "new\nname"}),
        (lambda s: s.rename("w", "filters"), {"weights": "filters"}),
    ],
)
def test_an_edit_equals_building_anew_and_can_be_undone(edit, built):
    sketch, told = block(), []
    before = sketch.snapshot()
    sketch.observers.append(lambda: told.append(repr(sketch)))
    edit(sketch)
    assert_same_work(sketch, block(**built))
    assert sketch.recipes == block(**built).recipes
    assert told == [repr(sketch)]
    assert_same_work(dfx.Sketch.from_workload(before), block())
    after = sketch.snapshot()
    sketch.restore(before)
    assert_same_work(sketch, block())
    sketch.restore(after)
    assert_same_work(sketch, block(**built))


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda s: s.edit("conv", strde=2), "no conv2d parameter 'strde'"),
        (lambda s: s.edit("conv", stride="two"), "stride must be"),
        (lambda s: s.edit("conv", x="top"), "cycle"),
        (lambda s: s.edit("act", x="act"), "cycle"),
        (lambda s: s.edit("x", axis=1), "no operator 'x'"),
        (lambda s: s.edit("y", x=3), "Expected a tensor"),
        (lambda s: s.edit_input("x", (1, 6, 6, 3)), "break `conv`.*3 channels"),
        (lambda s: s.edit_input("x", dtype="float16"), "break `conv`.*mix"),
        (lambda s: s.edit_input("w", (1,)), "no input 'w'"),
        (lambda s: s.edit_constant("w", [1, 2]), "break `conv`"),
        (lambda s: s.rename("act", "top"), "taken"),
        (lambda s: s.rename("x", ""), "non-empty"),
        (lambda s: s.rewire("act", "x", "w"), "does not read `x`"),
        (lambda s: s.delete("w"), "`conv` reads `w`.*cascade=True"),
        (lambda s: s.remove_output("top"), "no output 'top'"),
        (lambda s: s.restore(s), "snapshot"),
    ],
)
def test_a_refused_edit_changes_nothing(edit, message):
    sketch, told = block(), []
    sketch.observers.append(lambda: told.append(1))
    operators = list(sketch.operators)
    with pytest.raises(dfx.Error, match=message):
        edit(sketch)
    assert sketch.operators == operators and not told
    assert_same_work(sketch, block())
    ops.exp(sketch.tensor("y"))
    assert told == [1]


def test_a_plan_outlives_edits_and_untouched_operators_are_kept():
    sketch = block()
    plan, conv, inputs = sketch.fuse(), sketch.operator("conv"), inputs_for(sketch)
    text, result = repr(plan), plan.workload.reference(inputs)["y"]
    sketch.edit("top", max=1)
    assert sketch.operator("conv") is conv
    sketch.rename("x", "image")
    sketch.delete("act")
    assert repr(plan) == text
    assert np.array_equal(plan.workload.reference(inputs)["y"], result)


def test_variables_from_before_an_edit_follow_it():
    sketch = block()
    x, act = sketch.tensor("x"), sketch.tensor("act")
    sketch.rename("act", "first")
    sketch.rename("first", "second")
    sketch.rename("x", "image")
    sketch.edit_input(x, (1, 4, 4, 2))
    sketch.input("x", 1)
    total = ops.add(act, x)
    assert [t.name for t in sketch.operator(total).inputs] == ["second", "image"]
    assert total.shape == (1, 4, 4, 2)
    sketch.delete(total)
    with pytest.raises(dfx.Error, match="no longer"):
        ops.exp(total)


def test_rewiring_to_a_later_tensor_moves_the_readers():
    sketch = dfx.Sketch()
    x = sketch.input("x", 2)
    sketch.output("y", ops.sub(x, 1, name="less") * 2)
    sketch.rewire("less", x, ops.square(x))
    assert sketch.reference({"x": [2, 3]})["y"].tolist() == [6, 16]
    sketch.rewire("y", "mul_1", "x")
    assert sketch.reference({"x": [2, 3]})["y"].tolist() == [2, 3]


def test_deleting():
    sketch = block()
    sketch.delete("act")
    assert sketch.operator("mul_1").inputs == (sketch.tensor("conv"),)
    sketch.delete("w", cascade=True)
    assert list(sketch.tensors) == ["x"] and not sketch.operators and not sketch.recipes


def test_an_output_and_an_operator_may_share_a_name():
    sketch = dfx.Sketch()
    sketch.output("y", ops.exp(sketch.input("x", 2), name="y"))
    sketch.rename(sketch.operators[-1], "result")
    assert (list(sketch.outputs), list(sketch.tensors)) == (["result"], ["x", "y"])
    sketch.remove_output("result")
    assert [operator.type for operator in sketch.operators] == ["exp"]


def test_a_part_of_a_split_that_is_read_cannot_vanish():
    sketch = dfx.Sketch()
    sketch.output("y", ops.split(sketch.input("x", 12), 3, name="parts")[2])
    with pytest.raises(dfx.Error, match=r"break `y`.*parts\.2"):
        sketch.edit("parts", sections=2)
    sketch.edit("parts.0", sections=4)
    sketch.rename("parts", "quarters")
    assert sketch.reference({"x": np.arange(12)})["y"].tolist() == [6, 7, 8]


def test_inputs_that_must_agree_change_together():
    sketch = dfx.Sketch()
    sketch.output("y", sketch.input("a", 2) + sketch.input("b", 2))
    sketch.reshape_inputs({"a": 5, "b": 5})
    assert sketch.outputs["y"].shape == (5,)


def test_a_strict_sketch_stays_strict():
    sketch = dfx.Sketch(strict=True)
    x = sketch.input("x", 2)
    ops.add(ops.exp(x), x)
    with pytest.raises(dfx.Error, match="ACL's rules"):
        sketch.copy().edit("add_1", b="exp_1")


@pytest.mark.parametrize("duplicate", [dfx.Sketch.copy, copy.copy, copy.deepcopy])
def test_a_copy_is_independent(duplicate):
    sketch = block()
    other = duplicate(sketch)
    other.output("z", -other.tensor("act"))
    other.edit("conv", stride=2)
    assert_same_work(sketch, block())
    assert other.outputs["z"].shape == (1, 3, 3, 2)


def test_a_transaction_is_one_change_even_when_interrupted():
    sketch, told = block(), []
    sketch.observers.append(lambda: told.append(1))
    with pytest.raises(KeyboardInterrupt), sketch.transaction():
        sketch.delete("act")
        sketch.input("z", 1)
        raise KeyboardInterrupt
    assert_same_work(sketch, block())
    with sketch.transaction():
        sketch.delete("act")
        sketch.input("z", 1)
    assert told == [1]


def test_loose_ends_become_outputs():
    sketch = dfx.Sketch()
    x = sketch.input("x", 2)
    sketch.output("end", x + 1)
    ops.mul(x, 3, name="end")
    results = sketch.snapshot().with_loose_ends().reference({"x": [1, 2]})
    assert {name: a.tolist() for name, a in results.items()} == {"end": [2, 3], "end_": [3, 6]}
    assert list(sketch.outputs) == ["end"]


def test_aliases_follow_edits_and_go_with_their_tensors():
    sketch = block()
    sketch.alias("/act/output_0", "act")
    sketch.alias("dead", ops.exp(sketch.constant("unused", 1.0)))
    sketch.rename("act", "squash")
    sketch.prune()
    assert sketch.snapshot().tensor("/act/output_0") is sketch.tensor("squash")
    assert_same_work(sketch, block(activation="squash"))
    sketch.delete("squash")
    assert not sketch.aliases


NAMES = st.sampled_from([*varied_sketch().tensors, "y", "again", "rows", "split_1", "new"])
EDITS = st.one_of(
    st.tuples(st.just("rename"), NAMES, NAMES),
    st.tuples(st.just("delete"), NAMES, st.booleans()),
    st.tuples(st.just("rewire"), NAMES, NAMES, NAMES),
    st.tuples(st.just("edit"), NAMES, NAMES),
    st.tuples(st.just("edit_input"), st.just("x"), st.lists(st.integers(0, 5), max_size=4)),
)


@settings(max_examples=100)
@given(st.lists(EDITS, min_size=3, max_size=10))
def test_random_edits_leave_a_sound_sketch(edits):
    sketch = varied_sketch()
    for method, *arguments in edits:
        before = repr(sketch)
        try:
            if method == "edit":
                sketch.edit(arguments[0], x=arguments[1])
            else:
                getattr(sketch, method)(*arguments)
        except dfx.Error:
            assert repr(sketch) == before
    ready = {*sketch.inputs.values(), *sketch.constants.values()}
    for operator in sketch.operators:
        assert ready.issuperset(operator.inputs)
        ready.update(operator.results)
    assert repr(sketch.copy()) == repr(sketch)
