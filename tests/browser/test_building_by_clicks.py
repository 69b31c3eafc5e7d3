"""Building a workload in the browser."""

import numpy as np
import onnx
from playwright.sync_api import expect

import dfexplore as dfx


def test_from_an_empty_explorer_to_a_timing_plot(lab):
    screen = lab.show("e = dfx.Explorer(); e")
    screen.add("Input", shape="1x12x12x8")
    screen.add("conv2d", pad="1")
    expect(screen.node("conv2d_1")).to_be_visible()  # its loose end counts as an output
    screen.add("add")
    screen.add("clamp", min="0", max="6")
    expect(screen.clusters).to_have_count(1)

    screen.choose("Policy", "none")
    expect(screen.clusters).to_have_count(3)
    screen.tab("Diff")
    expect(screen.pane).to_contain_text("kernel 0 → kernels 0, 1, 2")

    screen.click("Run")
    screen.finish()
    expect(screen.pane.locator("svg.dfx-picture")).to_contain_text("auto")
    assert lab.value("{k: c.ok for k, c in e.outcome('run').value.checks.items()}") == {
        "auto": True,
        "none": True,
    }


def test_a_form_offers_what_fits_and_previews_the_result(lab, block):
    lab.python(
        "sketch.input('row', (8,)); sketch.input('odd', (5,)); sketch.input('i', 8, 'int32')"
    )
    block.tab("Build")
    block.click("mul")
    block.pick("a", '"clamp_1"')
    offered = block.field("b").locator("option").all_inner_texts()
    assert {text.split()[0] for text in offered} >= {"row", "x", "add_1"}
    assert not {"odd", "i", "w"} & {text.split()[0] for text in offered}
    preview = block.find(".dfxe-preview")
    expect(preview).to_contain_text("float32 1×12×12×8")
    expect(preview).to_contain_text("will fuse")

    block.click("Cancel")
    block.choose("Policy", "acl")
    block.click("pool2d")
    expect(preview).to_contain_text("float32 1×11×11×8")
    expect(preview).to_contain_text("will not fuse")
    assert lab.value("len(sketch.operators)") == 4


def test_a_mistake_shows_beside_its_field_and_changes_nothing(lab, block):
    before = lab.value("repr(sketch)")
    block.tab("Build")
    block.click("Edit x")
    for text, words in (("1, 12, twelve", "is not a shape"), ("(1, 12, 12, 3)", "conv2d_1")):
        block.fill("shape", text)
        block.click("Apply")
        expect(block.field("shape")).to_have_attribute("aria-invalid", "true")
        expect(block.find(".dfxe-field", has_text="shape").get_by_role("alert")).to_contain_text(
            words
        )
        expect(block.field("shape")).to_have_value(text)
        assert lab.value("repr(sketch)") == before
    block.fill("shape", "2x6x6x8")
    block.click("Apply")
    assert lab.value("sketch.outputs['y'].shape") == [2, 6, 6, 8]


def test_edit_rewire_delete_undo_and_redo(lab, block):
    block.tab("Build")
    block.click("Edit clamp_1")
    block.fill("max", "3")
    block.pick("x", '"conv2d_1"')
    block.click("Apply")
    rewired = "clamp_1 = clamp(conv2d_1, min=0, max=3)"
    assert rewired in lab.value("repr(sketch)")

    block.select("clamp_1")
    block.click("Delete", within=block.inspector)
    expect(block.node("clamp_1")).to_have_count(0)
    block.click("Undo delete clamp_1")
    assert rewired in lab.value("repr(sketch)")
    block.click("Redo delete clamp_1")
    assert "clamp" not in lab.value("repr(sketch)")

    block.click("Delete w")
    expect(block.pane.get_by_role("alert")).to_contain_text("conv2d_1 reads w")
    block.click("Delete with all that follows")
    assert lab.value("len(sketch.operators)") == 0


def test_cells_and_clicks_follow_each_other(lab, block):
    lab.python("ops.tanh(sketch.tensor('clamp_1'), name='from_cell'); e.policy = 'none'")
    expect(block.node("from_cell")).to_be_visible()
    expect(block.clusters).to_have_count(4)
    block.tab("Build")
    lab.python("@dfx.pointwise\ndef twice(x):\n    return x + x")
    block.add("twice")
    block.find("summary", has_text="Define your own").click()
    block.fill("Operator's name", "mish")
    block.fill("Formula", "x * tanh(softplus(x))")
    block.click("Define")
    block.click("Add")
    assert lab.value("[op.type for op in sketch.operators[-2:]]") == ["twice", "mish"]


def test_open_an_example_a_path_and_an_upload(lab, tmp_path):
    screen = lab.show("e = dfx.Explorer(); e")
    screen.click("Open")
    screen.pane.get_by_role("button", name="Masked softmax").click()
    expect(screen.diagram).to_contain_text("softmax")

    # It takes three messages, and has a size that the user must give.
    weights = onnx.numpy_helper.from_array(np.ones((1500, 1500), "float32"), "w")
    x, y = (onnx.helper.make_tensor_value_info(name, 1, ["n", 1500]) for name in "xy")
    node = onnx.helper.make_node("MatMul", ["x", "w"], ["y"], name="product")
    graph = onnx.helper.make_graph([node], "model", [x], [y], [weights])
    onnx.save(onnx.helper.make_model(graph), tmp_path / "model.onnx")
    screen.click("Open")
    screen.fill("Input shapes", "x = 7x1500")
    screen.find("[type=file]").set_input_files(tmp_path / "model.onnx")
    expect(screen.diagram).to_contain_text("7×1500")

    screen.click("Open")
    screen.fill("Path", "missing.dfx")
    screen.click("Open file")
    expect(screen.pane.get_by_role("alert")).to_contain_text("missing.dfx")
    sketch = dfx.Sketch()
    sketch.output("out", dfx.ops.tanh(sketch.input("in", 4), name="from_file"))
    sketch.save(lab.folder / "small.dfx")
    screen.fill("Path", ' "small.dfx" ')
    screen.click("Open file")
    expect(screen.node("from_file")).to_be_visible()
