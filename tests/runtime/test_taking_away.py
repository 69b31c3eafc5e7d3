import json

import numpy as np
import pytest

import dfexplore as dfx
from dfexplore import gallery, ops
from dfexplore.runtime import doctor, export, extract, seeded_inputs


@pytest.mark.parametrize("policy", ["auto", "acl", "none"])
def test_every_kernel_can_be_cut_out_and_gives_the_models_values(policy):
    model = gallery.transformer_block(tokens=8, heads=2, depth=4)
    model.output("echo", next(iter(model.inputs)))
    plan, inputs = model.fuse(policy, target="cpu"), seeded_inputs(model)
    values = model.reference(inputs, also=plan.workload.tensors)
    for group in plan.groups:
        part = extract(plan, group.index)
        assert {op.name for op in part.operators} >= set(group.operators)
        results = part.reference({name: values[name] for name in part.inputs})
        assert results
        for name, result in results.items():
            np.testing.assert_array_equal(result, values[name])
        if policy == "auto":
            assert len(part.fuse(target="cpu").groups) == 1
    with pytest.raises(dfx.Error, match="no kernel 99"):
        extract(plan, 99)


def test_an_export_runs_without_dfexplore(python, tmp_path):
    sketch = dfx.Sketch()
    ids = sketch.input("file", (9,), "int64")
    rows = ops.gather(sketch.random_constant("table */\n", (20, 24)), ids)
    product = ops.matmul(rows, sketch.random_constant("w", (24, 33)), name="../'\"")
    sketch.output("y/名", ops.softmax(product))
    folder = sketch.fuse().compile().export(tmp_path / "new" / "block")
    launches = json.loads((folder / "manifest.json").read_text())["launches"]
    assert sorted(path.name for path in folder.glob("*.cl")) == [k["file"] for k in launches]
    script = f"""
import runpy, sys
sys.modules["dfexplore"] = None
sys.argv[1:] = [{str(folder / "inputs.npz")!r}, "out.npz"]
exported = runpy.run_path({str(folder / "run.py")!r}, run_name="__main__")
try:
    exported["Workload"]().run({{"file": [20] * 9}})
except IndexError as error:
    print(error)
"""
    assert "index 20 is out of range" in python(script)
    with np.load(tmp_path / "out.npz") as results:
        expected = sketch.reference(seeded_inputs(sketch))["y/名"]
        np.testing.assert_allclose(results["y/名"], expected, rtol=1e-4)


def test_an_export_overwrites_nothing(tmp_path):
    (tmp_path / "run.py").write_text("mine")
    code = gallery.chain(4, 4).fuse(target="cpu").generate()
    for place in (tmp_path, tmp_path / "run.py", tmp_path / "run.py" / "inside"):
        with pytest.raises(dfx.Error, match=tmp_path.name):
            export(code, place)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_the_doctor_tries_a_kernel():
    diagnosis = doctor()
    assert diagnosis.ok and "the default. A fused kernel gives the right result" in str(diagnosis)


@pytest.mark.parametrize(
    ("variables", "advice"),
    [
        ({"OCL_ICD_VENDORS": "no-such-driver.so"}, "pip install pocl-binary-distribution"),
        ({"PYOPENCL_CTX": "9:9"}, "Unset it"),
    ],
)
def test_the_doctor_says_how_to_mend(python, variables, advice):
    said = python("from dfexplore.runtime import doctor\nprint(doctor())", **variables)
    assert advice in said and "No kernel can run yet" in said
