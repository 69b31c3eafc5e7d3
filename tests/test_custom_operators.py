"""Operators defined in a cell: they compute, fuse, run, and travel in files and scripts."""

import contextlib
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from saved_work import archive_of, assert_same_work, members_of

import dfexplore as dfx
from dfexplore import custom, formula, ops, storage
from dfexplore.storage.script import to_python

pytestmark = pytest.mark.usefixtures("new_session")
X = np.linspace(-3, 3, 3 * 19, dtype="float32").reshape(3, 19)
EXPECTED = 0.5 * np.arctan2(X / (1 + np.exp(-1.5 * X)), X[0]) + 1


def custom_sketch():
    @dfx.pointwise
    def swish(x, beta=1):
        """x times the sigmoid of beta x."""
        return x / (1 + formula.exp(-beta * x))

    @dfx.template("{{dst}} = {{ gain }} *  // in radians\n atan2({{y}}, {{x}});")
    def angle(y, x, gain=1.0):
        return gain * np.arctan2(y, x)

    sketch = dfx.Sketch()
    x, row = sketch.input("x", X.shape), sketch.constant("row", X[0])
    sketch.output("y", angle(ops.swish(x, beta=1.5), row, gain=0.5) + 1)
    return sketch


def applied(operator, x=X):
    sketch = dfx.Sketch()
    sketch.output("y", operator(sketch.input("x", x.shape, x.dtype)))
    return sketch


@pytest.mark.parametrize(
    ("writer", "target"), [("template", None), ("tile", None), ("tile", "gpu")]
)
def test_custom_operators_fuse_and_run(writer, target):
    program = custom_sketch().fuse().compile(writer, target=target)
    assert len(program.code.kernels) == 1
    np.testing.assert_allclose(program.run({"x": X})["y"], EXPECTED, rtol=1e-5, atol=1e-6)
    assert program.check().ok


@pytest.mark.parametrize("target", [None, "gpu"])
def test_a_template_works_around_contractions_and_inside_reductions(target):
    @dfx.template("({{DATA_TYPE}})hypot({{x}}, {{long}})")
    def länge(x, long):
        return np.hypot(x, long)

    sketch = dfx.Sketch()
    x, w = sketch.input("x", (9, 37), "float16"), sketch.random_constant("w", (37, 21), "float16")
    product = länge(länge(x, 0.5, name="before") @ w, sketch.input("row", 21, "float16"))
    sketch.output("y", ops.softmax(länge(product, 1)))
    plan = sketch.fuse(force=["before"], target=target)
    assert len(plan.groups) <= 2
    assert plan.compile(target=target).check(virtual=True).ok


def test_check_catches_a_template_that_differs_from_its_reference():
    @dfx.template("{{x}} / (1.0f + {{x}})")
    def softsign(x):
        return x / (1 + np.abs(x))

    assert not applied(softsign).fuse().compile().check().ok


def test_float16_is_rounded_and_integers_are_refused():
    third = custom.from_text("third", "x / 3")
    assert np.array_equal(
        applied(third, X.astype("float16")).reference({"x": X})["y"], X.astype("float16") / 3
    )
    with pytest.raises(dfx.Error, match="not int32"):
        applied(third, X.astype("int32"))


def test_defining_again_leaves_sketches_as_they_are():
    factor = 2

    def scale(x):
        return factor * x

    sketch = applied(dfx.pointwise(scale))
    factor = 3
    dfx.pointwise(scale)
    sketch.output("z", ops.scale(sketch.tensor("x")))
    sketch.edit_input("x", 1)
    assert [c.name for c in custom.defined()] == ["scale"]
    for again in (sketch, storage.loads(storage.dumps(sketch)).workload):
        assert again.reference({"x": [1]}) == {"y": [2], "z": [3]}


def relu(x):
    return x + 1


def clip(x):
    return x + 1


def branching(x):
    return x if x > 0 else 0


def with_math(x):
    return math.exp(x)


def with_numpy(x):
    return np.exp(x)


def with_equality(x):
    return formula.where(2 * x == 1, 0, x)


def without_return(x):
    x + 1


def with_a_mode(x, mode="fast"):
    return x


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (relu, "built in"),
        (clip, "built in"),
        (branching, "formula.where"),
        (with_math, "dfx.formula"),
        (with_numpy, "dfx.formula"),
        (with_equality, "formula.equal"),
        (without_return, "must return"),
        (with_a_mode, "must be a number"),
        (lambda x: x + 1, "not a name"),
    ],
)
def test_mistakes_in_a_formula(function, message):
    with pytest.raises(dfx.Error, match=message):
        dfx.pointwise(function)
    assert not custom.defined()


@pytest.mark.parametrize(
    ("opencl", "reference", "message"),
    [
        ("{{src}} + 1", with_numpy, "no tag 'src'.*'x'"),
        ("{x} + 1", with_numpy, "one OpenCL expression"),
        ("{{x}}; return", with_numpy, "one OpenCL expression"),
        ("{{x}}", with_math, "failed on arrays"),
        ("{{x}}", without_return, "one number per element"),
        (with_numpy, with_numpy, "OpenCL first"),
    ],
)
def test_mistakes_in_a_template(opencl, reference, message):
    with pytest.raises(dfx.Error, match=message):
        dfx.template(opencl)(reference)
    assert not custom.defined()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x * tanh(softplus(x))", X * np.tanh(np.log1p(np.exp(X)))),
        (
            "e = np.exp(-x)\nreturn max(e, 2) / e - pi",
            np.maximum(np.exp(-X), 2) / np.exp(-X) - np.pi,
        ),
        (
            "where((x > 0) & ~(x == 3), -x ** 2, (-2) ** 3)",
            np.where((X > 0) & (X != 3), -(X**2), -8),
        ),
    ],
)
def test_typed_formulas(text, expected):
    result = applied(custom.from_text("typed", text)).reference({"x": X})["y"]
    np.testing.assert_allclose(result, expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    "text",
    [
        "open('{path}', 'w')",
        "__import__('pathlib').Path('{path}').touch()",
        "import os\nx",
        "x.__class__",
        "[x for x in x]",
        "np.save('{path}', x)",
        "np.exp(x, x)",
        "-" * 1500 + "x",
        "(" * 50_000,
        "t = x\n" + "t = t * t\n" * 3000 + "t",
    ],
    ids=lambda text: text[:16],
)
@pytest.mark.parametrize("place", [0, 1], ids=["formula", "reference"])
def test_opening_a_file_runs_none_of_its_code(text, place, tmp_path):
    members = members_of(storage.dumps(custom_sketch()))
    entry = members["workload.json"]["custom_operators"][place]
    entry["formula"] = text.format(path=tmp_path / "ran")
    with pytest.raises(dfx.Error, match="cannot be defined"):
        storage.loads(archive_of(members))
    assert not list(tmp_path.iterdir())


WORDS = [*"xy()+-*/,<&~=\n ", "**", "1", "1e99", "exp(", "where(", "abs(", "gelu(", "t=", "nan"]


@settings(max_examples=300)
@given(st.lists(st.sampled_from(WORDS), max_size=9).map("".join))
def test_any_typed_formula_gives_an_operator_or_an_error(text):
    with contextlib.suppress(dfx.Error):
        operator = custom.from_text("typed", text)
        x = dfx.Sketch().input("x", 2)
        assert operator.is_supported(*[x] * len(operator.parameters)).ok


def test_opencl_from_a_file_runs_only_when_trusted(new_session, tmp_path):
    path = tmp_path / "custom.dfx"
    custom_sketch().save(path)
    assert not dfx.load(path).snapshot().untrusted, "this session defined the same template"
    new_session()
    dfx.load(path, trust=True).fuse().compile()
    sketch = dfx.load(path)
    np.testing.assert_allclose(sketch.reference({"x": X})["y"], EXPECTED, rtol=1e-5, atol=1e-6)
    assert "atan2" in sketch.fuse().generate().kernels[0].source
    sketch.edit("swish_1", beta=2)
    for again in (sketch, sketch.copy()):
        with pytest.raises(dfx.Error, match=r"`angle` came from a file.*trust=True"):
            again.fuse().compile()
    sketch.trust()
    assert sketch.fuse().compile().check().ok


def test_opening_a_file_replaces_no_operator(new_session):
    members = members_of(storage.dumps(custom_sketch()))
    members["workload.json"]["custom_operators"][1]["name"] = "add"
    new_session()
    mine, add = custom.from_text("swish", "x + 1"), ops.add
    document = storage.loads(archive_of(members))
    assert (ops.swish, ops.add) == (mine, add)
    namespace = {}
    exec(to_python(document), namespace)
    for workload in (document.workload, namespace["sketch"]):
        np.testing.assert_allclose(workload.reference({"x": X})["y"], EXPECTED, atol=1e-6)


def test_a_reference_in_full_python_stays_out_of_the_file(new_session):
    def gamma(x):
        return np.vectorize(math.gamma)(np.abs(x) + 1)

    define = dfx.template("tgamma(fabs({{x}}) + 1.0f)")
    data = storage.dumps(applied(define(gamma)))
    new_session()
    with pytest.raises(dfx.Error, match="run the cell that defines it"):
        storage.loads(data).workload.reference({"x": X})
    define(gamma)
    assert storage.loads(data).workload.reference({"x": X})["y"][0, 0] == 6


def test_a_script_defines_the_custom_operators(new_session):
    sketch, namespace = custom_sketch(), {}
    new_session()
    exec(sketch.to_python(), namespace)
    assert_same_work(namespace["sketch"], sketch)
