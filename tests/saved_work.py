"""Sketches and comparisons that the tests of edits, files and scripts share."""

import io
import json
import zipfile

import numpy as np

import dfexplore as dfx
from dfexplore import ops

HOSTILE_NAMES = [
    'a"b', "a'b", "a\nb", "a b", "a_b", "a-b", "*/", "<script>", "class", "float", "sketch", "ops",
    "np", "名前", "имя", "1", "t1", "\\", "{0}", '"""); raise SystemExit #', "\u2028", "\0",
    "add_1",
]  # fmt: skip


def varied_sketch():
    """A sketch with each kind of source, argument and output."""
    sketch = dfx.Sketch()
    x = sketch.input("x", (1, 4, 6, 2))
    w = sketch.random_constant("w", (4, 3, 3, 2), scale=0.25)
    bias = sketch.constant("bias", [0.1, -0.0, np.inf, 1e-45])
    table = sketch.constant("table", np.arange(80, dtype="float16").reshape(20, 4))
    ids = sketch.constant("ids", [[3], [-1]], "int8")
    sketch.constant("flags", [True, False])
    sketch.constant("nothing", np.zeros((0, 3), "uint16"))
    half = sketch.constant("half", 0.5)
    conv = ops.conv2d(x, w, pad=(1, 0, 2, 1), stride=2, name="conv")
    left, right = ops.split(ops.clamp(conv * half, -np.inf, 6), 2, axis=-1)
    joined = ops.concat([right, 1 - left], axis=-1)
    sketch.output("y", ops.minimum(ops.softmax(joined[:, ::-1], beta=2), bias))
    sketch.output("again", "y")
    sketch.output("x", x)
    sketch.output("rows", ops.pad(ops.gather(table, ids), ((0, 1), (0, 0), (1, 0)), value=-0.0))
    return sketch


def hostile_sketch():
    sketch = dfx.Sketch()
    y = sketch.input(HOSTILE_NAMES[0], (3,))
    for step, name in enumerate(HOSTILE_NAMES[1:]):
        y = sketch.output(name, ops.add(y, step, name=name))
    sketch.output("last", y + y)
    return sketch


def inputs_for(sketch):
    random = np.random.default_rng(0)
    return {n: random.normal(size=t.shape).astype(t.dtype) for n, t in sketch.inputs.items()}


def assert_same_work(actual, expected):
    """Names, arguments, constants and results are all the same, to the bit."""
    assert repr(actual) == repr(expected)
    assert actual.strict == expected.strict
    for name, tensor in expected.constants.items():
        assert actual.constants[name].data.tobytes() == tensor.data.tobytes(), name
    results = actual.reference(inputs_for(expected))
    for name, values in expected.reference(inputs_for(expected)).items():
        assert results[name].tobytes() == values.tobytes(), name


def members_of(data):
    """The files in a .dfx archive, with the manifest parsed."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    return members | {"workload.json": json.loads(members["workload.json"])}


def archive_of(members, method=zipfile.ZIP_DEFLATED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content if isinstance(content, bytes) else json.dumps(content))
    return file.getvalue()
