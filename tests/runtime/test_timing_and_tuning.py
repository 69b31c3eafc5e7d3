import csv
import io
import pickle
from dataclasses import replace

import pytest

import dfexplore as dfx
from dfexplore import codegen, gallery, ops
from dfexplore.runtime import ceilings, compare, sweep, tuning
from dfexplore.runtime.timings import Comparison, Timing


def test_a_profile_has_each_kernels_time_and_counts(either_memory):
    plan = gallery.chain(64, 64).fuse("none")
    profile = plan.compile().profile(seconds=0.01)
    assert [k.operators for k in profile.kernels] == [group.operators for group in plan.groups]
    assert (profile.kernels[0].bytes, profile.kernels[0].flops) == (3 * 4 * 64 * 64, 64 * 64)
    for kernel in profile.kernels:
        assert 0 < kernel.time.low <= kernel.seconds <= kernel.time.high and kernel.predicted > 0
    assert profile.total.samples[0] == pytest.approx(
        sum(k.time.samples[0] for k in profile.kernels)
    )
    assert profile.wall.median > 0 and "GFLOP/s" in repr(profile)
    assert pickle.loads(pickle.dumps(profile)).records() == profile.records()


@pytest.mark.parametrize("name", ["=cmd()", "+1", "-1", "@sum", "\t=1", 'a,"b"\nc', "名前"])
def test_names_stay_text_in_csv(name, tmp_path):
    sketch = dfx.Sketch()
    sketch.output("y", ops.neg(sketch.input("x", (8,)), name=name))
    text = sketch.fuse().compile().profile(seconds=0).to_csv(tmp_path / "times.csv")
    (row,) = csv.DictReader(io.StringIO(text))
    assert row["operators"] == (name if name[0] in "a名" else f"'{name}")
    assert float(row["seconds"]) > 0 and (tmp_path / "times.csv").read_bytes() == text.encode()


@pytest.fixture(scope="module")
def comparison():
    return compare(gallery.chain(64, 64), ["auto", "acl", "none"], seconds=0)


def test_policies_are_checked_and_compared(comparison):
    assert [(r["variant"], r["right"]) for r in comparison.records()] == [
        ("auto", True),
        ("acl", True),
        ("none", True),
    ]
    assert [len(comparison.profiles[name].kernels) for name in ("auto", "none")] == [1, 7]
    assert repr(comparison).startswith(comparison.verdict)


@pytest.mark.parametrize(
    ("fused", "unfused", "words"),
    [
        ((1, 1.1, 1.2), (2.1, 2.2, 2.3), "auto is 2.00× as fast as none"),
        ((1, 2, 4), (2.1, 2.2, 2.3), "within noise"),
        ((1, 1, 1), (1.01, 1.01, 1.01), "within noise"),
        ((3, 3, 3), (2, 2, 2), "Fusion lost. auto takes 1.50× as long"),
    ],
)
def test_the_verdict_is_honest(comparison, fused, unfused, words):
    times = {"auto": fused, "none": unfused}
    profiles = {k: replace(comparison.profiles[k], total=Timing(v)) for k, v in times.items()}
    assert words in Comparison(profiles, {}).verdict


def test_a_sweep_compares_at_each_size():
    result = sweep(lambda n: gallery.chain(n, 64), [64, 128], ["auto"], parameter="rows", seconds=0)
    small, large = result.records()
    assert (small["value"], large["value"]) == (64, 128) and large["bytes"] > 1.9 * small["bytes"]
    assert repr(result).startswith("rows = 64: auto takes")


def test_bad_requests_are_refused():
    sketch = gallery.chain(64, 64)
    program = sketch.fuse().compile()
    for call in (
        lambda: program.profile(seconds=-1),
        lambda: program.tune(seconds="long"),
        lambda: compare(sketch, []),
        lambda: compare({"a": sketch}),
        lambda: sweep(gallery.chain, []),
    ):
        with pytest.raises(dfx.Error):
            call()


def test_ceilings_are_measured_once():
    found = ceilings()
    assert found.bandwidth > 0 and found.flops > 0 and ceilings(found.device) is found


@pytest.fixture
def plan(monkeypatch, tmp_path):
    monkeypatch.setenv("DFEXPLORE_CACHE", str(tmp_path))
    sketch = dfx.Sketch()
    sketch.output("y", ops.tanh(ops.tanh(sketch.input("x", (4096,)))))
    return sketch.fuse("none", target="cpu")


def test_tuning_keeps_its_winners_for_twins_and_later_compiles(plan, monkeypatch, capsys):
    program = plan.compile(target="cpu")
    default = program.code.kernels[0]
    wanted = codegen.write_kernel(plan.groups[0], "tile", plan.target, default.alternatives[-1])
    assert wanted.source != default.source
    race = tuning._Search._race

    def rigged(search, *kernels):
        assert all(timing.median > 0 for timing in race(search, *kernels))
        return [Timing((1.0 if kernel.source == wanted.source else 2.0,)) for kernel in kernels]

    monkeypatch.setattr(tuning._Search, "_race", rigged)
    trials = program.tune(seconds=1000)
    assert "Tuning" in capsys.readouterr().err and "best" in repr(trials)
    assert trials[0].schedule == default.schedule and trials.schedules == {0: wanted.schedule}
    assert len(trials.records()) == len(trials) > 1
    for tuned in (program, plan.compile(target="cpu")):
        assert [kernel.schedule for kernel in tuned.code.kernels] == [wanted.schedule] * 2
        assert tuned.check().ok
    chosen = plan.compile(target="cpu", schedules={0: default.schedule}).code.kernels
    assert [kernel.schedule for kernel in chosen] == [default.schedule, wanted.schedule]


def test_a_candidate_with_wrong_values_never_wins(plan, monkeypatch):
    program, write = plan.compile(target="cpu"), codegen.write_kernel
    before = program.code

    def broken(*arguments):
        kernel = write(*arguments)
        lines = [
            line._replace(text=line.text.replace("= inline_tanh", "= -inline_tanh"))
            for line in kernel.lines
        ]
        return replace(kernel, lines=tuple(lines))

    monkeypatch.setattr(codegen, "write_kernel", broken)
    first, *others = program.tune(seconds=1000, progress=False)
    assert first.best and program.code is before
    assert others and all(trial.time is None and "wrong" in trial.problem for trial in others)


def test_no_time_means_no_trial(plan):
    assert len(plan.compile().tune(seconds=0, progress=False)) == 0
