"""Exports, files, trust and recovery in the browser."""

import io
import zipfile
from xml.etree import ElementTree

from playwright.sync_api import expect

import dfexplore as dfx


def test_downloads_and_copy_as_python(lab, block, tmp_path):
    lab.python("e.cut('add_1')")
    block.click("Save & share")
    assert "conv2d_1" in "".join(ElementTree.fromstring(block.download("SVG")).itertext())
    assert block.download("PNG").startswith(b"\x89PNG")
    assert block.download("DOT").lstrip().startswith(b"digraph")
    names = zipfile.ZipFile(io.BytesIO(block.download("Download zip"))).namelist()
    assert sum(name.endswith(".cl") for name in names) == 2 and "run.py" in names
    (tmp_path / "copy.dfx").write_bytes(block.download("Download"))
    assert repr(dfx.load(tmp_path / "copy.dfx")) == lab.value("repr(sketch)")

    block.click("Copy as Python")
    rebuilt = {}
    exec(lab.page.evaluate("navigator.clipboard.readText()"), rebuilt)
    assert repr(rebuilt["sketch"]) == lab.value("repr(sketch)")
    assert len(rebuilt["plan"].groups) == 2

    (tmp_path / "report.html").write_bytes(block.download("HTML report"))
    with lab.page.context.new_page() as report:
        report.goto((tmp_path / "report.html").as_uri())
        report.get_by_role("button", name="Fit").first.click()
        report.locator(".dfx-node[data-link$=':clamp_1']").first.click()
        expect(report.locator(".dfx-line.dfx-selected", has_text="6.0f").first).to_be_attached()


def test_cut_a_kernel_out(lab, block):
    block.choose("Policy", "none")
    block.click("Next kernel")
    block.click("Cut out")
    expect(block.clusters).to_have_count(1)
    assert lab.value("e.plan.groups[0].operators") == ["add_1"]
    block.click("Undo cut out kernel 1")
    expect(block.clusters).to_have_count(3)


def test_kernel_text_from_a_file_runs_only_when_allowed(lab, block):
    lab.python("e.writer = 'template'; e.cut('add_1')")
    lab.python("e.edit_kernel(1, '// mine\\n' + e.code.kernels[1].source)")
    (lab.folder / "taken.dfx").write_text("someone's work")
    block.click("Save & share")
    block.fill("File name", "taken")
    block.click("Save")
    assert (lab.folder / "taken.dfx").read_text() == "someone's work"
    block.click("Replace taken.dfx")
    expect(block.status).to_contain_text("Saved")

    screen = lab.show("e = dfx.Explorer('taken.dfx', kernel=1)\ne")
    expect(screen.clusters).to_have_count(2)
    screen.click("Read it")
    assert screen.field("Kernel source").input_value().startswith("// mine\n")
    screen.click("Build and run")
    expect(screen.status).to_contain_text("native code")
    assert lab.value("(e.running, e.outcome('try_edit', 1))") == [None, None]
    screen.click("Allow")
    screen.click("Build and run")
    expect(screen.pane.locator(".dfx-verdict").first).to_contain_text("original")


def test_clicked_work_survives_a_restart_and_a_second_run_of_the_cell(lab):
    screen = lab.show("e = dfx.Explorer(); e")
    screen.add("Input", shape="4, 8")
    screen.add("tanh")
    screen.add("relu")
    screen.click_edge("tanh_1", "relu_1")
    screen.click("Cut here")
    lab.python("e.recovery.flush()")
    lab.restart()
    for _ in range(2):
        screen = lab.show("e = dfx.Explorer(); e")
        expect(screen.root).to_contain_text("2 operators: tanh, relu")
        screen.click("Restore")
        expect(screen.clusters).to_have_count(2)
    assert lab.value("list(e.sketch.outputs)") == []


def test_a_saved_notebook_stays_small_and_holds_no_weights(lab):
    lab.restart()
    lab.save_widget_state()
    screen = lab.show("e = dfx.Explorer(gallery.transformer_block())\ne")
    for tab in ("Why", "Diff", "Build"):
        screen.tab(tab)
    assert lab.value("sum(t.nbytes for t in e.sketch.constants.values())") > 5_000_000
    assert lab.saved_bytes() < 500_000
    assert "widget-state+json" in lab.notebook.read_text()
