"""The `dfexplore` command, as it is typed."""

import json
import os
import re
import secrets
import shlex
import subprocess
import sys
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import nbformat
import onnx
import pytest
from onnx import parser
from playwright.sync_api import expect
from separate_browser import in_browser

from dfexplore import gallery, storage
from dfexplore.cli import lab, main

MODEL = """<ir_version: 8, opset_import: ["": 17]>
gate (float[batch, 6] x) => (float[batch, 6] y) { s = Sigmoid(x) y = Mul(s, x) }"""


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(parser.parse_model(MODEL), "gate.onnx")
    gallery.res_block(size=8, channels=8).save("block.dfx")

    def command(line):
        try:
            status = main(shlex.split(line))
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return command


def test_explain_prints_the_plan(run):
    status, text, errors = run("explain block.dfx --target cpu")
    assert (status, errors) == (0, "")
    assert "kernels 2 (5 unfused)" in text and "relu_1 → conv2" in text
    assert run("explain block.dfx --why relu_1")[1].startswith("`relu_1` (2.0 kB) is stored")


def test_explain_prints_only_json_while_it_writes_files(run, tmp_path):
    line = "explain gate.onnx --shape batch=3 --policy none --json --html r.html --diagram d.svg"
    plan = json.loads(run(line)[1])
    assert [kernel["cost"]["bytes"] for kernel in plan["kernels"]] == [2 * 72, 3 * 72]
    assert [decision["fused"] for decision in plan["decisions"]].count(False) == 1
    assert "<title>gate.onnx</title>" in (tmp_path / "r.html").read_text("utf-8")
    assert (tmp_path / "d.svg").read_text("utf-8").startswith("<svg")


def test_explain_follows_a_saved_files_choices_unless_told_otherwise(run):
    workload = gallery.chain(4, 4).snapshot()
    storage.save(storage.Document(workload, policy="none"), "chain.dfx")
    assert "kernels 7 " in run("explain chain.dfx")[1]
    assert "kernels 2 " in run("explain chain.dfx --policy auto --cut mul_2")[1]


def test_the_options_that_an_error_suggests_work(run):
    status, _, errors = run("explain gate.onnx")
    suggested = re.search(r"(--shape \S+)\.$", errors)[1]
    assert (status, run(f"explain gate.onnx {suggested}")[0]) == (1, 0)


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("explain nothing.onnx", 1, "nothing.onnx"),
        ("explain .", 1, "is a folder"),
        ("explain block.dfx --policy best", 1, "no policy 'best'"),
        ("explain block.dfx --why nothing", 1, "no tensor 'nothing'"),
        ("explain block.dfx --html missing/r.html", 1, "Cannot write"),
        ("explain block.dfx --html block.dfx", 1, "use .html"),
        ("explain gate.onnx --shape x", 2, "must look like"),
        ("explain gate.onnx --shape x=1xq", 2, "is not a shape"),
        ("explain block.dfx --fast", 2, "unrecognized"),
        ("lab nothing.onnx --dir n", 1, "nothing.onnx"),
        ("lab --dir block.dfx", 1, "Cannot write"),
        ("lab --shape x=1 --dir n", 1, "ONNX model"),
        ("fly", 2, "invalid choice"),
    ],
)
def test_a_mistake_costs_one_line(run, line, status, message):
    found, text, errors = run(line)
    assert (found, text, errors.count("\n")) == (status, "", 1)
    assert message in errors


def test_doctor_and_help(run):
    status, text, _ = run("doctor")
    assert status == 0 and "ready" in text
    assert "explain" in run("")[1]


def test_a_terminal_without_unicode(run):
    command = [sys.executable, "-m", "dfexplore", "explain", "block.dfx", "--target", "cpu"]
    done = subprocess.run(
        command, env=os.environ | {"PYTHONIOENCODING": "ascii"}, capture_output=True
    )
    assert (done.returncode, done.stderr) == (0, b"")


def test_no_notebook_is_overwritten(tmp_path):
    lesson = tmp_path / lab.FIRST_LESSON
    lab.copy_course(tmp_path)
    assert lesson.read_bytes() == (lab.course() / lab.FIRST_LESSON).read_bytes()
    lesson.write_text("my notes")
    lab.copy_course(tmp_path)
    assert lesson.read_text() == "my notes"

    model = tmp_path / "it's a 'model'.onnx"
    first = lab.model_notebook(tmp_path, model, {})
    assert lab.model_notebook(tmp_path, model, {}) == first
    notebook = nbformat.read(first, 4)
    compile(notebook.cells[0].source, "cell", "exec")
    notebook.cells.append(nbformat.v4.new_code_cell("explorer.policy = 'acl'"))
    nbformat.write(notebook, first)
    assert lab.model_notebook(tmp_path, model, {}) != first
    assert len(nbformat.read(first, 4).cells) == 2
    for content in ("my notes", "[]", "{}"):
        lesson.write_text(content)
        assert lab.model_notebook(tmp_path, tmp_path / "01-tour.onnx", {}) != lesson


@pytest.mark.parametrize(
    ("arguments", "notebook", "shown"),
    [
        (["gate.onnx", "--shape", "x=2x6"], "gate", ".dfx-viewport .dfx-simple"),
        ([], "01-tour", ".jp-OutputArea:has(.dfx-verdict) .dfx-image"),
    ],
    ids=["a model", "the first lesson"],
)
def test_lab_opens_with_pictures_behind_a_token(run, tmp_path, arguments, notebook, shown):
    folders = ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR")
    folders += ("JUPYTERLAB_SETTINGS_DIR", "JUPYTERLAB_WORKSPACES_DIR", "XDG_DATA_HOME")
    command = [sys.executable, "-m", "dfexplore", "lab", *arguments, "--dir", "my notes"]
    command += ["--no-browser", "--port", str(30_000 + secrets.randbelow(2000))]
    # These keep JupyterLab itself off the network.
    command += ["--LabApp.news_url=None", "--LabApp.extension_manager=readonly"]
    command += ["--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
    environment = os.environ | {name: str(tmp_path / name) for name in folders}
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as server:
        try:
            pattern = re.compile(
                rf"(http://127\.0\.0\.1:\d+)/lab/tree/{notebook}\.ipynb\?token=\w+"
            )
            url = next(filter(None, map(pattern.search, server.stderr)))

            def steps(page):
                page.set_viewport_size({"width": 1280, "height": 2400})
                page.goto(url[0])
                expect(page.locator(shown).first).to_be_visible()

            in_browser(steps)
            with pytest.raises(HTTPError, match="403"):
                build_opener(ProxyHandler({})).open(f"{url[1]}/api/contents")
            (record,) = (tmp_path / "JUPYTER_RUNTIME_DIR").glob("jpserver-*.json")
            assert json.loads(record.read_text())["hostname"] == "localhost"
        finally:
            server.terminate()
            server.communicate()
    assert (tmp_path / "my notes" / lab.FIRST_LESSON).exists()
