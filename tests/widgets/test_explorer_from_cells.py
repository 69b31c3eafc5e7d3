"""What a cell can do to an Explorer."""

import re

import numpy as np
import pytest

import dfexplore as dfx
from dfexplore import gallery, ops
from dfexplore.runtime.progress import Cancelled
from dfexplore.widgets import state as state_module
from dfexplore.widgets.session import TABS


def groups(plan):
    return [group.operators for group in plan.groups]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("policy", "acll"), ("writer", "tiles"), ("target", "abacus"), ("device", "abacus"),
        ("selection", "nobody"), ("selection", 7), ("selection", 1.5), ("tab", "x"), ("level", "x"),
    ],
)  # fmt: skip
def test_a_wrong_value_is_refused_and_changes_nothing(explorer, name, value):
    before, state = getattr(explorer, name), explorer.state
    with pytest.raises(dfx.Error):
        setattr(explorer, name, value)
    assert (getattr(explorer, name), explorer.state) == (before, state)


def test_wrong_arguments_leave_no_explorer_behind():
    sketch = gallery.chain()
    for arguments, options in (
        ([sketch.fuse()], {}),
        ([sketch], {"polcy": "acl"}),
        ([sketch], {"policy": "x"}),
    ):
        with pytest.raises(dfx.Error):
            dfx.Explorer(*arguments, **options)
    assert sketch.observers == []


def test_the_selection_takes_what_a_cell_has_at_hand(explorer):
    explorer.policy = "none"
    decision = next(d for d in explorer.plan.decisions if d.producer == "add_1")
    for value, key, kernel in (
        (explorer.sketch.tensor("add_1"), "operator:add_1", 1),
        ("w", "tensor:w", 0),
        (2, "kernel:2", 2),
        (("conv2d_1", "add_1"), 'edge:["conv2d_1","add_1"]', 1),
        (decision, 'edge:["add_1","clamp_1"]', 2),
    ):
        explorer.selection = value
        assert (explorer.selection, explorer.kernel) == (key, kernel)


def test_undo_walks_back_through_edits_and_options(explorer):
    sketch, start = explorer.sketch, repr(explorer.sketch)
    sketch.edit("clamp_1", max=3)
    explorer.policy = "none"
    ops.tanh(sketch.tensor("clamp_1"))
    labels = [step.label for step in explorer.history.steps]
    assert labels == ["start", "edit clamp_1", "policy none", "add tanh_1"]
    end = repr(sketch)
    for _ in range(5):
        explorer.undo()
    assert (repr(sketch), explorer.policy) == (start, "auto")
    for _ in range(5):
        explorer.redo()
    assert (repr(sketch), explorer.policy, len(explorer.plan.groups)) == (end, "none", 4)
    assert "max=3" not in str(explorer.variant(0).workload.operators)


def test_many_changes_are_planned_once_and_only_the_kernel_on_show_is_written(
    explore, act, monkeypatch
):
    calls = []
    for name in ("make_plan", "write_kernel"):
        real = getattr(state_module, name)
        monkeypatch.setattr(
            state_module, name, lambda *a, real=real: calls.append(real.__name__) or real(*a)
        )
    explorer = explore(policy="acl", tab="code")
    act(explorer, "refresh")
    y = explorer.sketch.input("x", (4, 4))
    for _ in range(50):
        y = y @ y
    assert act(explorer, "refresh")["pictures"]
    assert sorted(calls) == ["make_plan", "make_plan", "write_kernel"]  # the plan, and unfused
    assert act(explorer, "refresh")["pictures"] == {}


def test_a_cut_waits_while_its_edge_is_gone(explorer):
    explorer.cut("add_1", "clamp_1")
    explorer.sketch.rename("add_1", "total")
    assert len(explorer.plan.groups) == 1
    assert list(explorer.state.ignored) == [("cut", ("add_1", "clamp_1"))]
    assert "cut" not in explorer.to_python()
    explorer.sketch.rename("total", "add_1")
    assert groups(explorer.plan) == [("conv2d_1", "add_1"), ("clamp_1",)]
    with pytest.raises(dfx.Error, match="nobody"):
        explorer.cut("nobody")


def test_schedules_and_edits_stay_with_their_kernel(explorer):
    explorer.cut("conv2d_1")
    explorer.set_schedule(1, n0=4)
    text = "// mine\n" + explorer.code.kernels[1].source
    explorer.edit_kernel(1, text)
    sketch = explorer.sketch
    sketch.output("a", ops.softmax(sketch.input("other", (4, 4))))
    number = next(g.index for g in explorer.plan.groups if "add_1" in g.operators)
    assert number != 1
    assert explorer.state.numbered_schedules == {number: dfx.Schedule(n0=4)}
    assert explorer.state.numbered_edits == {number: text}

    # With other shapes the text would be wrong, so it is kept but not run.
    sketch.edit_input("x", (1, 6, 6, 8))
    assert explorer.state.numbered_edits == {}
    assert list(explorer.state.edits.values()) == [text]


def test_a_saved_file_brings_everything_back(explore, new_session):
    @dfx.pointwise
    def halve(x):
        return x * 0.5

    first = explore(gallery.conv_add_clamp(12, 8), policy="acl", target="gpu")
    halve(first.sketch.tensor("clamp_1"))
    first.cut("add_1")
    first.set_schedule(0, m0=2)
    first.edit_kernel(1, "// mine\n" + first.code.kernels[1].source)
    assert first.unsaved
    first.save("work.dfx")
    assert not first.unsaved
    new_session()

    second = explore("work.dfx")
    assert (second.policy, second.target) == ("acl", "gpu")
    assert repr(second.sketch) == repr(first.sketch)
    assert repr(second.code) == repr(first.code)
    assert second.state.numbered_edits == first.state.numbered_edits
    assert set(dfx.load("work.dfx").outputs) == {"y", "halve_1"}


def test_opening_a_file_endangers_neither_it_nor_the_work_before(explorer, act):
    act(explorer, "build.delete", name="clamp_1")
    clicked, first_copy = repr(explorer.sketch), explorer.recovery
    gallery.chain(8, 8).save("other.dfx")
    explorer.load("other.dfx")
    act(explorer, "build.delete", name=explorer.sketch.operators[1].name)
    for _ in range(2):
        explorer.undo()
    act(explorer, "share.quick_save")
    assert repr(dfx.load("other.dfx")) == repr(gallery.chain(8, 8))
    first_copy.flush()
    assert repr(dfx.load(first_copy.path)) == clicked


def test_trust_covers_only_the_file_that_was_read(explorer):
    for name in ("a.dfx", "b.dfx"):
        explorer.edit_kernel(0, f"// {name}\n" + explorer.code.kernels[0].source)
        explorer.save(name)
    explorer.load("a.dfx")
    explorer.load("b.dfx")
    explorer.trust()
    assert not explorer.needs_trust
    explorer.undo()
    for call in (
        explorer.check, explorer.program, lambda: explorer.try_edit(0),
        lambda: explorer.sanitize(0), lambda: explorer.resources(0), lambda: explorer.export("out"),
    ):  # fmt: skip
        with pytest.raises(dfx.Error, match="native code"):
            call()


def test_a_template_operator_from_a_file_waits_for_trust(explore, act, new_session):
    @dfx.template("{{x}} + 41.0f")
    def shifted(x):
        return x + 41

    sketch = dfx.Sketch()
    sketch.output("y", shifted(sketch.input("x", 8)))
    sketch.save("template.dfx")
    new_session()
    explorer = explore("template.dfx", tab="debug")
    assert "{{x}} + 41.0f" in act(explorer, "refresh")["html"]
    with pytest.raises(dfx.Error, match="came from a file"):
        explorer.run().result()
    explorer.trust()
    result = explorer.program().run({"x": np.ones(8)})
    assert result["y"].tolist() == [42] * 8


def test_a_change_cancels_the_job_and_undo_brings_results_back(explore):
    explorer = explore(gallery.chain(16, 16), writer="template")
    measured = explorer.run([]).result()
    assert explorer.outcome("run").value is measured
    with explorer.lock:  # the job cannot hand in its result meanwhile
        stale = explorer.tune(600)
        explorer.sketch.edit_input("a", (1, 16))
        assert explorer.outcome("run") is None
    with pytest.raises(Cancelled):
        stale.result()
    explorer.undo()
    assert explorer.outcome("run").value is measured
    assert explorer.outcome("tune") is None


def test_a_sweep_resizes_the_axes_that_must_agree(explore):
    sketch = dfx.Sketch()
    sketch.output("y", sketch.input("a", (3, 8)) @ sketch.input("b", (8, 5)))
    explorer = explore(sketch, writer="template", policy="none")
    swept = explorer.sweep("a", 1, [2]).result()
    assert swept.points[2].profiles["none"].kernels[0].bytes == 4 * (3 * 2 + 2 * 5 + 3 * 5)
    explorer.load_example("mlp", rows=4, width=8)
    with pytest.raises(dfx.Error, match="cannot be 9"):
        explorer.sweep("x", -1, [9])


def test_a_policy_of_ones_own_is_offered_and_its_bugs_cost_a_message(explorer, act):
    explorer.policy = dfx.Policy("shy", [lambda candidate: dfx.not_worth_it("I am shy.")])
    explorer.policy = dfx.Policy("broken", [lambda candidate: 1 / 0])
    assert "ZeroDivisionError" in act(explorer, "refresh")["html"]
    act(explorer, "frame.set", name="policy", value="shy")
    assert len(explorer.plan.groups) == 3


def test_only_clicked_work_is_kept_for_recovery(explore, act):
    first = explore(gallery.chain(8, 8))
    first.sketch.delete(first.sketch.operators[1])
    act(first, "frame.set", name="policy", value="none")
    first.recovery.flush()
    assert not first.recovery.path.exists()
    act(first, "build.delete", name=first.sketch.operators[1].name)
    first.recovery.flush()

    second = explore()
    assert "Unsaved work" not in act(second, "refresh")["html"]  # the first is still on show
    second.recover()
    assert repr(second.sketch) == repr(first.sketch)
    second.save("kept.dfx")
    assert explore().recoverable() == []


@pytest.mark.parametrize("example", [None, "acl_casts", "attention", "transformer_block"])
def test_every_view_of_every_pane_draws(explore, act, example):
    explorer = explore(example and gallery.EXAMPLES[example].build())
    for tab in TABS:
        html = act(explorer, "frame.go", tab=tab)["html"]
        offered = re.findall(rf'"{tab}\.view" data-with="{{&#34;value&#34;: &#34;(\w+)', html)
        pages = [html, *(act(explorer, f"{tab}.view", value=view)["html"] for view in offered)]
        pages.append(act(explorer.pane(tab), "refresh")["html"])
        assert not any('role="alert"' in page for page in pages), tab
        assert explorer.notice == ("", "")
