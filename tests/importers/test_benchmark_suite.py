"""The benchmark command checks results before it times them, and its arithmetic is right."""

import random

import numpy as np
import pytest

import dfexplore as dfx
from benchmarks import cases, common, suite, timing
from benchmarks.cases import Case
from benchmarks.report import report
from benchmarks.systems import Settings
from benchmarks.timing import Result
from benchmarks.workloads import WORKLOADS, varied
from dfexplore import devices
from dfexplore.runtime.timings import Ceilings


@pytest.mark.parametrize("variation", ["", "odd", "prime"])
@pytest.mark.parametrize("name", WORKLOADS)
def test_exported_workloads_reach_their_kernel_counts(name, variation):
    workload = WORKLOADS[name]
    size = varied(workload.cpu, variation, random.Random(0)) if variation else workload.cpu
    sketch = dfx.from_torch(*workload.build(size))
    assert len(sketch.fuse(target="cpu").groups) <= workload.kernels


def test_the_command_times_us_beside_a_peer(capsys, monkeypatch):
    monkeypatch.setattr(suite, "_cases", lambda *_: [Case("add_norm", (5, 33))])
    assert suite.main(["--peers", "onnxruntime", "--seconds", "0.01"]) == 0
    printed = capsys.readouterr().out
    assert "- onnxruntime: " in printed and "| add_norm 5x33" in printed
    assert "failed" not in printed.lower()


@pytest.mark.parametrize("gpu", [False, True], ids=["numpy", "device arrays"])
def test_a_wrong_result_is_not_timed(tmp_path, gpu):
    case = Case("chain", (3, 5))
    files = cases.write(case, tmp_path, "cpu")
    settings = Settings(devices.label(devices.pick()), gpu, 1)
    assert not timing._prepare("dfexplore", case, files, settings).failure
    np.save(files.expected[0], np.load(files.expected[0]) * 1.001)
    assert timing._prepare("dfexplore", case, files, settings).seconds is None


def test_nan_and_a_wrong_shape_are_errors():
    assert common.relative_error([np.array([1, np.nan])], [np.ones(2)]) == np.inf
    assert common.relative_error([np.ones(1)], [np.ones(2)]) == np.inf


def test_ratios_take_the_fastest_peer_and_leave_failures_out():
    def row(ours, eager, inductor):
        facts = {"bytes": 5, "flops": 1, "kernels": 1}
        return {
            "dfexplore": Result(samples=[ours, ours, 99], facts=facts),
            "eager": Result(samples=[eager]),
            "inductor": Result(samples=[inductor]) if inductor else Result(failure="no compiler"),
        }

    rows = {
        Case("chain", (1,)): row(1, 4, 2),
        Case("mlp", (1,)): row(1, 8, None),
        Case("mlp", (3,), "odd"): row(2, 6, 7),
        Case("resnet50"): row(1, 100, 100),
    }
    text = " ".join(report(rows, Ceilings("chip", 10, 10)).split())
    assert "| listed shapes | 2 of 2 | 4.00x | 2.00x |" in text
    assert "| odd shapes | 1 of 1 | 3.00x | 3.00x | 3.00x | 3.50x | 75% |" in text
    assert "50% of bandwidth" in text and "- inductor on mlp 1: no compiler" in text
