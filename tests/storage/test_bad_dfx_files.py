"""Damaged and hostile files: each gets a quick `dfx.Error` that names the cause."""

import contextlib
import copy
import gzip
import pickle
import random
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from saved_work import archive_of, assert_same_work, members_of, varied_sketch

import dfexplore as dfx
from dfexplore import limits, storage

GOOD = storage.dumps(varied_sketch())
WITH_STATE = Path(__file__).with_name("format-1.dfx").read_bytes()


def changed(data=GOOD, **fields):
    members = members_of(data)
    members["workload.json"] |= fields
    return archive_of(members)


def with_operators(*operators):
    return changed(
        operators=[dict(zip(("name", "type", "arguments"), o, strict=True)) for o in operators]
    )


def with_constant(*shape):
    return changed(constants=[{"name": "w", "shape": shape, "dtype": "float32"}])


CAUSES = {
    "is empty": b"",
    "cut short": GOOD[: len(GOOD) // 2],
    "git lfs pull": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n",
    "dfx.from_onnx": b"\x08\x07\x12\x07pytorch",
    "web page": b"<!DOCTYPE html>",
    "gzip": gzip.compress(GOOD),
    "pickle": pickle.dumps({}),
    "not a .dfx file": b"hello",
    "no workload.json": archive_of({"arr_0.npy": b""}),
    "not valid JSON": archive_of({"workload.json": b"[" * 100_000}),
    "other than deflate": archive_of(members_of(GOOD), zipfile.ZIP_BZIP2),
    "format 2.*upgrade": changed(dfexplore_format=2, inputs="as format 2 has them"),
    "'inputs' must be a list": changed(inputs="x"),
    "takes 8 bytes, but it has 288": with_constant(2),
    "unpack to 4398.0 GB": with_constant(2**20, 2**20),
    "rank 9": with_constant(*[1] * 9),
    "'fft' is unknown": with_operators(("a", "fft", {})),
    "cycle": with_operators(
        ("a", "exp", {"x": {"tensor": "b"}}), ("b", "exp", {"x": {"tensor": "a"}})
    ),
    "no exp parameter 'name'": with_operators(("a", "exp", {"x": {"tensor": "x"}, "name": "b"})),
    "200,001 operators": changed(operators=[0] * 200_001),
    "constants/0.bin is damaged": GOOD.replace(members_of(GOOD)["constants/0.bin"][:8], bytes(8)),
}


@pytest.mark.parametrize("cause", CAUSES)
def test_the_cause_is_named(cause, tmp_path):
    (tmp_path / "bad.dfx").write_bytes(CAUSES[cause])
    with pytest.raises(dfx.Error, match=rf"Cannot open .*bad\.dfx': .*{cause}"):
        dfx.load(tmp_path / "bad.dfx")


def test_a_manifest_is_measured_before_it_is_unpacked(monkeypatch):
    monkeypatch.setattr(limits, "MAX_MANIFEST_BYTES", 1000)
    with pytest.raises(dfx.Error, match=r"takes 1\.0 MB, and the limit is 1\.0 kB"):
        storage.loads(archive_of({"workload.json": b" " * 10**6}))
    with pytest.raises(dfx.Error, match="cannot be saved"):
        storage.dumps(varied_sketch())


def test_under_a_memory_cap_the_need_is_named(tmp_path):
    (tmp_path / "big.dfx").write_bytes(with_constant(10**8))
    script = """
import resource, sys, psutil, dfexplore as dfx, dfexplore.storage
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 10**8, -1))
dfx.load(sys.argv[1])
"""
    command = [sys.executable, "-c", script, tmp_path / "big.dfx"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert "needs 400.0 MB of memory" in done.stderr.splitlines()[-1]


def test_damaged_bytes_are_noticed_or_harmless():
    generator, original = random.Random(0), varied_sketch()
    for _ in range(600):
        data = bytearray(GOOD)
        start = generator.randrange(len(data))
        data[start : start + generator.choice([1, 1, 1, 4, 50])] = generator.choice(
            [b"", b"\xff" * 4, bytes(4), generator.randbytes(1), generator.randbytes(1)]
        )
        with contextlib.suppress(dfx.Error):
            assert_same_work(dfx.Sketch.from_workload(storage.loads(data).workload), original)


ODD_VALUES = [
    None, True, 0, -1, 1, 3, 2**31, 2**63, -(10**400), 1e308, float("nan"), "", "x", "\ud800", [],
    [[]], [0], [-1, 2], [None], ["x"], [2**40], [[[[[[1]]]]]], {}, {"tensor": "x"}, {"tensor": 1},
    [{"tensor": "x"}], {"float": "nan"}, {"float": "inf"}, "float16", "output", "9**9**9**9",
]  # fmt: skip


def places(value):
    """Each container inside a JSON value, with each of its keys."""
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


@pytest.mark.parametrize("data", [GOOD, WITH_STATE], ids=["operators", "state"])
def test_any_manifest_gives_a_document_or_an_error(data, new_session, rounds=700):
    generator, original = random.Random(0), members_of(data)
    outcomes = set()
    for _ in range(rounds):
        members = copy.deepcopy(original)
        container, key = generator.choice(list(places(members["workload.json"])))
        container[key] = generator.choice(ODD_VALUES)
        if generator.random() < 0.1:
            del container[key]
        try:
            document = storage.loads(archive_of(members, zipfile.ZIP_STORED))
        except dfx.Error:
            outcomes.add("refused")
        else:
            outcomes.add("opened")
            storage.dumps(document)
    assert outcomes == {"opened", "refused"}
