"""Saving and opening .dfx files."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from saved_work import archive_of, assert_same_work, hostile_sketch, members_of, varied_sketch

import dfexplore as dfx
from dfexplore import storage
from dfexplore.storage import recovery

FORMAT_1 = Path(__file__).with_name("format-1.dfx")


@pytest.mark.parametrize("build", [varied_sketch, hostile_sketch, dfx.Sketch])
def test_a_sketch_comes_back_as_it_was(build, tmp_path):
    sketch, path = build(), tmp_path / "блок 1.dfx"
    sketch.save(path)
    loaded = dfx.load(str(path))
    assert_same_work(loaded, sketch)
    assert loaded.recipes == sketch.recipes
    assert storage.dumps(loaded) == path.read_bytes()


def test_a_document_comes_back_as_it_was():
    sketch = dfx.Sketch(strict=True)
    sketch.alias("edge", sketch.input("x", 2))
    state = {
        "policy": "acl",
        "writer": "template",
        "target": "gpu",
        "cuts": ("a", ("b", "c")),
        "forces": ("d",),
        "schedules": {("a", "b"): dfx.Schedule(m0=4, n0=8)},
        "edits": {("a",): "// é\r\n__kernel void k() {}"},
        "view": {"tab": [1, None]},
    }
    data = storage.dumps(storage.Document(sketch.snapshot(), **state))
    loaded = storage.loads(data)
    assert {key: getattr(loaded, key) for key in state} == state
    assert loaded.workload.strict and loaded.workload.tensor("edge").name == "x"
    assert not loaded.trusted
    assert not storage.loads(storage.dumps(loaded)).trusted
    assert storage.loads(data, trust=True).trusted
    assert storage.loads(storage.dumps(sketch)).trusted


def test_a_file_of_format_1_still_opens(new_session):
    document = storage.load_document(FORMAT_1)
    x = np.linspace(-2, 2, 6, dtype="float32").reshape(2, 3)
    product = x @ np.arange(12).reshape(3, 4) / 8 + [1, -1, 0.5, 0]
    expected = np.arctan2(product / (1 + np.exp(-1.5 * product)), 2)
    results = document.workload.reference({"x": x})
    np.testing.assert_allclose(results["y"], np.maximum(expected, 0), rtol=1e-5)
    assert (document.policy, document.cuts) == ("acl", ("product",))
    assert document.schedules == {("product",): dfx.Schedule(m0=2, n0=4)}
    assert document.edits == {("swish_1",): "// an edited kernel\n"}
    assert [custom.name for custom in document.workload.untrusted] == ["angle"]


def test_a_file_that_was_unpacked_edited_and_zipped_again_opens():
    members = members_of(storage.dumps(varied_sketch()))
    text = json.dumps(members["workload.json"] | {"later_field": 1}, indent=2)
    members["workload.json"] = text.replace("\n", "\r\n").encode("utf-8-sig")
    loaded = storage.loads(archive_of({"constants/": b"", "__MACOSX/._x": b"?", **members}))
    assert_same_work(dfx.Sketch.from_workload(loaded.workload), varied_sketch())


def test_a_failed_save_keeps_the_old_file(tmp_path):
    path = tmp_path / "work.dfx"
    path.write_bytes(b"old")
    with pytest.raises(dfx.Error, match="not plain data"):
        storage.save(storage.Document(dfx.Sketch().snapshot(), view={"a": object()}), path)
    assert [(p.name, p.read_bytes()) for p in tmp_path.iterdir()] == [("work.dfx", b"old")]


def test_a_full_disk_or_a_kill_in_mid_write_keeps_the_old_file(tmp_path):
    path = tmp_path / "work.dfx"
    varied_sketch().save(path)
    script = """
import os, resource, sys, dfexplore as dfx, dfexplore.storage
sketch = dfx.Sketch()
sketch.random_constant("w", 100_000)
resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, -1))
try:
    sketch.save(sys.argv[1])
except dfx.Error as error:
    print(error, len(os.listdir(os.path.dirname(sys.argv[1]))), flush=True)
resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))
os.fsync = lambda _: os._exit(9)
sketch.save(sys.argv[1])
"""
    done = subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True)
    assert done.returncode == 9 and done.stdout.endswith("File too large. 1\n")
    assert_same_work(dfx.load(path), varied_sketch())


def test_saving_keeps_links_and_permissions(tmp_path):
    real, link = tmp_path / "real.dfx", tmp_path / "link.dfx"
    real.touch(mode=0o600)
    link.symlink_to(real)
    varied_sketch().save(link)
    assert link.is_symlink() and real.stat().st_mode & 0o777 == 0o600
    assert_same_work(dfx.load(real), varied_sketch())


def test_bad_paths(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path, saving, opening in [
        (tmp_path / "no" / "a.dfx", "folder does not exist", "No such file"),
        (tmp_path, "not a file", "not a file"),
        (tmp_path / "pipe", "not a file", "not a file"),
        (None, "Expected the path", "Expected the path"),
    ]:
        with pytest.raises(dfx.Error, match=saving):
            dfx.Sketch().save(path)
        with pytest.raises(dfx.Error, match=opening):
            dfx.load(path)


@pytest.fixture
def recovery_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(recovery, "_folder", lambda: tmp_path / "recovery")
    return tmp_path / "recovery"


def test_a_recovery_copy_holds_the_latest_state(recovery_folder):
    sketch, copy = dfx.Sketch(), storage.Recovery()
    y = sketch.input("x", 2)
    for _ in range(20):
        y = y + 1
        copy.keep(sketch)
    copy.flush()
    [found] = storage.recoverable()
    assert found.summary.startswith("20 operators: add")
    assert_same_work(dfx.load(found.path), sketch)
    copy.keep(sketch)
    copy.discard()
    assert not list(recovery_folder.iterdir())


def test_only_old_recovery_copies_are_deleted(recovery_folder):
    recovery_folder.mkdir()
    for name in ("old.dfx", "new.dfx"):
        dfx.Sketch().save(recovery_folder / name)
    os.utime(recovery_folder / "old.dfx", (0, 0))
    storage.Recovery().flush()
    assert [copy.path.name for copy in storage.recoverable()] == ["new.dfx"]


def test_a_recovery_copy_that_cannot_be_written_says_why(recovery_folder):
    recovery_folder.write_text("a file in the way")
    copy = storage.Recovery()
    copy.keep(dfx.Sketch())
    copy.flush()
    assert "exists" in copy.error and storage.recoverable() == []
