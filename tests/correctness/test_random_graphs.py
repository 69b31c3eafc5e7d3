"""A seeded sample of the campaign on the device, and the campaign's own machinery."""

import json
import os
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

import campaign
import numpy as np
import pytest
from random_graphs.case import Case, Source, Step
from random_graphs.draw import draw, single
from random_graphs.motifs import MOTIFS
from random_graphs.moves import MOVES
from random_graphs.shrink import shrink
from setups import WRITERS, under_every_writer

SAMPLE = range(100)


def assert_right(case):
    assert case.fault(case.compile(case.plan()).run(case.inputs)) is None, str(case)


@pytest.mark.parametrize("seed", SAMPLE)
def test_random_graph(seed):
    assert_right(draw(seed))


@pytest.mark.parametrize("op", [op for op, move in MOVES.items() if move.family != "pointwise"])
def test_operator_alone(op):
    for seed, way in enumerate(WRITERS):
        assert_right(replace(single(op, seed), **way._asdict()))


@under_every_writer
@pytest.mark.parametrize("motif", MOTIFS, ids=lambda motif: motif.__name__)
def test_every_motif(motif, way):
    assert_right(replace(draw(1, motif), **way._asdict()))


def test_many_more_graphs_plan_and_generate():
    drawn, skeletons = Counter(), Counter()
    for case in map(draw, range(100, 700)):
        plan = case.plan()
        ready = {*plan.workload.inputs.values(), *plan.workload.constants.values()}
        for group in plan.groups:
            assert ready.issuperset(group.inputs), str(case)
            ready.update(group.outputs)
        assert ready.issuperset(plan.workload.outputs.values()), str(case)
        assert len(plan.generate(case.writer).kernels) == len(plan.groups)
        drawn.update(node.op for node in case.nodes if isinstance(node, Step))
        skeletons.update(group.skeleton for group in plan.groups)
    assert len(skeletons) == 4 and min(skeletons.values()) > 20
    assert len(set(MOVES) - set(drawn)) <= 3  # the logical operators are rare


def test_shrinking_leaves_only_what_fails():
    def has_softmax(case):
        return any(isinstance(node, Step) and node.op == "softmax" for node in case.nodes)

    case = next(c for c in map(draw, SAMPLE) if has_softmax(c) and len(c.nodes) > 10)
    source, step = shrink(case, has_softmax).nodes
    assert (np.prod(source.shape), step.op) == (1, "softmax")


def test_a_printed_case_is_a_program_that_runs():
    case, names = draw(SAMPLE[3]), {}
    exec(str(case), names)
    assert case.fault(names["results"]) is None
    assert "wrong" in case.fault({name: y + 9 for name, y in names["results"].items()})


class Crashing(Case):
    def plan(self):
        os._exit(11)


class Hanging(Case):
    def plan(self):
        while True:
            pass


def test_the_campaign_outlives_a_crash_and_a_hang(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent)
    parts = (Source("x", (3,), "float32", 0), Step("y", "neg", ("x",), {})), ("y",)
    worker = campaign.Worker(device=None, timeout=1)
    assert worker.judge(Hanging(*parts)) == ([], "hang")
    worker.timeout = 120
    assert worker.judge(Crashing(*parts)) == ([], "crash with exit code 11")
    assert worker.judge(Case(*parts)) == (["map"], None)
    worker.stop()


def test_the_campaign_resumes_from_its_log(tmp_path):
    log = tmp_path / "log.jsonl"
    for stop in ("2", "3"):
        subprocess.run([sys.executable, campaign.__file__, "0", stop, "--log", log], check=True)
    assert [json.loads(line)["seed"] for line in log.read_text().splitlines()] == [0, 1, 2]
