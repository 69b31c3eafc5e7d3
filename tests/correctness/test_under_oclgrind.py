"""Every skeleton under Oclgrind, which reports stray accesses, races and split barriers."""

import itertools
import os
import pickle
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from campaign import FOR_OCLGRIND
from random_graphs import motifs
from random_graphs.draw import draw
from setups import under_every_writer

SKELETONS = {
    motifs.pointwise_and_views: "map",
    motifs.windows: "map",
    motifs.rows: "row",
    motifs.product: "contraction",
    motifs.wide_convolution: "contraction",
    motifs.mobile_block: "contraction",
    motifs.attention: "attention",
}

JUDGE = """
import pickle, sys
for case in pickle.load(sys.stdin.buffer):
    fault = case.fault(case.compile(case.plan(), "Oclgrind").run(case.inputs))
    assert fault is None, f"{case}\\n{fault}"
"""

RACE = """
import pyopencl as cl
from dfexplore import devices
context = cl.Context([devices.pick("Oclgrind")])
program = cl.Program(context, "__kernel void race(__global int *y) { *y = get_global_id(0); }")
queue, y = cl.CommandQueue(context), cl.Buffer(context, cl.mem_flags.READ_WRITE, 4)
program.build().race(queue, (2,), None, y).wait()
"""


def simulate(script, cases=()):
    command = ["oclgrind", "--data-races", "--max-errors", "3", sys.executable, "-c", script]
    place = {"cwd": Path(__file__).parents[1], "env": os.environ | FOR_OCLGRIND}
    result = subprocess.run(command, input=pickle.dumps(cases), capture_output=True, **place)
    return result.returncode, result.stderr.decode()


def test_a_race_would_be_reported():
    assert "data race" in simulate(RACE)[1]


@under_every_writer
@pytest.mark.parametrize("motif", SKELETONS, ids=lambda motif: motif.__name__)
def test_no_report(motif, way):
    def suits(case):
        plan = case.plan()
        is_small = plan.cost.flops < 200_000 and 500 < plan.cost.bytes < 50_000
        return is_small and SKELETONS[motif] in [group.skeleton for group in plan.groups]

    changes = {**way._asdict(), "target": way.target or "cpu"}
    cases = (replace(draw(seed, motif), **changes) for seed in range(1000))
    count = 1 if way.writer == "template" else 4
    sample = list(itertools.islice(filter(suits, cases), count))
    assert len(sample) == count
    assert simulate(JUDGE, sample) == (0, "")
