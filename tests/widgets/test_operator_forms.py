"""The palette's forms, for every operator."""

import json

import pytest

import dfexplore as dfx
from dfexplore import gallery
from dfexplore.sketch.operator import REGISTRY
from dfexplore.widgets.forms import FieldError
from dfexplore.widgets.operator_form import OperatorForm

# What a user must type, since it has no default.
TYPED = {
    "reshape": {"shape": "36, 4"},
    "unsqueeze": {"axis": "0"},
    "slice": {"starts": "0", "stops": "1"},
    "split": {"sections": "2", "axis": "3"},
    "expand": {"shape": "2x6x6x4"},
    "tile": {"reps": "2"},
    "pad": {"pad_width": "1"},
    "resize": {"size": "(12, 12)"},
    "clamp": {"min": "0"},
}
BUILT_IN = [name for name, definition in REGISTRY.items() if definition.category != "custom"]


def offered(form, sketch, slot):
    choices = next(field.choices for field in form.fields(sketch) if field.name == slot)
    return [json.loads(value) for value in choices if value.startswith('"')]


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_form_opens_ready_to_add_and_edits_what_it_added(name):
    sketch = dfx.Sketch()
    sketch.input("mask", (1, 6, 6, 4), "bool")
    sketch.input("x", (1, 6, 6, 4))
    form = OperatorForm(REGISTRY[name], sketch, None)
    form.fields(sketch)
    form.update(sketch, TYPED.get(name, {}))
    added = form.apply(sketch, preview=False)
    assert added.type == name

    before = repr(sketch)
    editing = OperatorForm(REGISTRY[name], sketch, added)
    editing.fields(sketch)
    editing.apply(sketch, preview=False)
    assert repr(sketch) == before


def test_an_edit_offers_nothing_that_would_make_a_cycle():
    sketch = gallery.conv_add_clamp(6, 4)
    form = OperatorForm(REGISTRY["add"], sketch, sketch.operator("add_1"))
    assert offered(form, sketch, "b") == ["x", "conv2d_1"]


def test_later_operands_follow_the_first():
    sketch = dfx.Sketch()
    for name, shape in (("a", (3, 4)), ("b", (4, 5)), ("c", (5, 2))):
        sketch.input(name, shape)
    form = OperatorForm(REGISTRY["matmul"], sketch, sketch.tensor("a"))
    assert (form.values["b"], offered(form, sketch, "b")) == ('"b"', ["b"])
    form.update(sketch, {"a": '"b"'})
    assert (form.values["b"], offered(form, sketch, "b")) == ('"c"', ["c"])
    form.update(sketch, {"transpose_b": True})
    with pytest.raises(FieldError) as refusal:
        form.apply(sketch, preview=True)
    assert refusal.value.field == "transpose_b"


def test_a_list_of_tensors_grows_and_a_number_is_an_operand():
    sketch = dfx.Sketch()
    sketch.input("x", (2, 3))
    form = OperatorForm(REGISTRY["concat"], sketch, None)
    for slot in ("tensors 2", "tensors 3"):
        assert offered(form, sketch, slot) == ["x"]
        form.update(sketch, {slot: '"x"'})
    assert form.apply(sketch, preview=False).results[0].shape == (6, 3)

    form = OperatorForm(REGISTRY["mul"], sketch, None)
    form.update(sketch, {"b": "number", "b.number": "1/4"})
    assert form.apply(sketch, preview=False).arguments["b"] == 0.25


def test_an_operator_can_come_before_any_input(explore, act):
    explorer = explore()
    act(explorer, "build.add", name="conv2d")
    act(explorer, "build.commit", fields={})
    assert len(explorer.plan.groups) == 1
    explorer.undo()
    assert explorer.sketch.tensors == {}


def test_a_constant_too_large_to_draw_costs_a_message(explore, act):
    explorer = explore()
    act(explorer, "build.add_source", kind="constant")
    html = act(explorer, "build.commit", fields={"shape": "400000, 400000"})["html"]
    assert "Constant" in html and "GB" in html
    assert explorer.sketch.tensors == {}
