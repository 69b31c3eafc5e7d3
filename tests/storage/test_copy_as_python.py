"""The script of a workload builds the same workload."""

import numpy as np
import pytest
from random_graphs.draw import draw
from saved_work import assert_same_work, hostile_sketch, varied_sketch

import dfexplore as dfx
from dfexplore import gallery, ops, storage
from dfexplore.storage.script import to_python


def run(script):
    namespace = {}
    exec(script, namespace)
    return namespace


def test_a_script_reads_as_a_person_would_write_it():
    assert gallery.conv_add_clamp().to_python().splitlines() == [
        "import dfexplore as dfx",
        "from dfexplore import ops",
        "",
        "sketch = dfx.Sketch()",
        'x = sketch.input("x", (1, 56, 56, 64))',
        'w = sketch.random_constant("w", (64, 3, 3, 64), scale=0.042)',
        "conv2d_1 = ops.conv2d(x, w, pad=1)",
        "add_1 = conv2d_1 + x",
        "clamp_1 = ops.clamp(add_1, min=0, max=6)",
        'sketch.output("y", clamp_1)',
    ]


def edited():
    sketch = gallery.transformer_block(tokens=3, heads=2, depth=2)
    sketch.rename("add_1", "add_7")
    sketch.rename("q_w", "query")
    ops.split(sketch.tensor("y"), 1)
    return sketch


@pytest.mark.parametrize("build", [varied_sketch, hostile_sketch, edited, dfx.Sketch])
def test_the_script_builds_the_same_sketch(build, tmp_path):
    sketch, path = build(), tmp_path / 'it\'s "here".dfx'
    sketch.save(path)
    assert_same_work(run(sketch.to_python(str(path)))["sketch"], sketch)


def test_random_graphs_come_back_from_files_and_scripts(tmp_path):
    path = tmp_path / "graph.dfx"
    for seed in range(100):
        sketch = draw(seed).sketch()[0]
        sketch.save(path)
        for again in (dfx.load(path), run(sketch.to_python(str(path)))["sketch"]):
            assert repr(again) == repr(sketch), seed
            for name, tensor in sketch.constants.items():
                np.testing.assert_array_equal(again.constants[name].data, tensor.data, strict=True)


def test_only_large_constants_without_a_recipe_need_the_file():
    sketch = dfx.Sketch(strict=True)
    sketch.constant("small", np.random.default_rng(0).normal(size=(8, 8)))
    sketch.constant("edges", [np.nan, -np.inf, 3.4028235e38, 7.038531e-26])
    sketch.constant("uniform", np.full((100, 100), 7, "int8"))
    sketch.random_constant("drawn", (100, 100), "float16", seed=5)
    assert_same_work(run(sketch.to_python())["sketch"], sketch)
    assert max(map(len, sketch.to_python().splitlines())) <= 100
    sketch.edit_constant("drawn", np.eye(100))
    assert 'saved = dfx.load("workload.dfx")' in sketch.to_python()


def test_a_recipe_that_no_longer_gives_the_values_is_not_used():
    sketch = dfx.Sketch()
    sketch.random_constant("w", 5)
    sketch.recipes["w"] = sketch.recipes["w"]._replace(seed=1)
    assert_same_work(run(sketch.to_python())["sketch"], sketch)


def test_a_document_also_gives_its_plan():
    workload = gallery.conv_add_clamp(4, 2).snapshot()
    plan = run(to_python(storage.Document(workload, policy="acl", cuts=("add_1",))))["plan"]
    assert [group.operators for group in plan.groups] == [("conv2d_1", "add_1"), ("clamp_1",)]
