"""Shapes and arguments as people type them."""

import contextlib
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from saved_work import HOSTILE_NAMES, varied_sketch

import dfexplore as dfx
from dfexplore.sketch.fields import format_argument, parse_argument, parse_shape
from dfexplore.sketch.operator import REGISTRY


def parameter(path):
    operator, name = path.split(".")
    return next(p for p in REGISTRY[operator].parameters if p.name == name)


@pytest.mark.parametrize(
    "text",
    [
        "1,56,56,64", "(1, 56, 56, 64)", "1x56x56x64", "1×56×56×64", "[1 56 56 64]",
        " 1 X 56 X 56 X 64\n", "1*56*56*64", "1;56;56;64", "(1,56,56,64,)", "{1, 56, 56, 64}",
        "torch.Size([1, 56, 56, 64])", "shape=(1, 56, 56, 64)", "1\t56\u00a056\u202f64",
        "（１，５６，５６，６４）", "\ufeff1, 56, 56, 64", '"1,56,56,64"',
    ],
)  # fmt: skip
def test_spellings_of_a_shape(text):
    assert parse_shape(text) == (1, 56, 56, 64)


@pytest.mark.parametrize(
    ("text", "shape"),
    [("()", ()), ("[]", ()), ("7", (7,)), ("(7,)", (7,)), ("0x10", (0, 10)), ("1_000", (1000,))],
)
def test_short_shapes(text, shape):
    assert parse_shape(text) == shape


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "missing"), ("1,,2", "missing"), ("1x", "missing"), ("(1, 2", "missing"),
        ("1, 2]", "closes no"), ("N,3", "not a number"), ("-1, 3", "from 0 up"),
        ("1.5", "whole"), ("1,024", "thousands"), ("56²", "not a digit"), ("None, 3", "whole"),
        ("(1,2),(3,4)", "whole"), ("1," * 9, "rank 9"), ("9999999x9999999", "elements"),
        ("9" * 5000, "whole"), ("(" * 5000, "brackets"),
    ],
    ids=lambda value: value[:12],
)  # fmt: skip
def test_what_is_no_shape(text, cause):
    with pytest.raises(dfx.Error, match=cause) as error:
        parse_shape(text)
    assert len(str(error.value)) < 250


@pytest.mark.parametrize(
    ("path", "text", "value"),
    [
        ("conv2d.stride", "2", 2), ("conv2d.stride", "2x1", (2, 1)), ("conv2d.stride", " ", 1),
        ("conv2d.stride", "2.0", 2), ("conv2d.bias", "None", None), ("clamp.min", "−1.5", -1.5),
        ("clamp.max", "∞", math.inf), ("clamp.max", "6.0f", 6.0), ("softmax.beta", "1/8", 0.125),
        ("layer_norm.eps", "1E-5", 1e-5), ("softmax.log", "Yes", True), ("softmax.log", "0", False),
        ("cast.dtype", "np.float16", "float16"), ("pool2d.mode", "'MAX'", "max"),
        ("resize.sampling", "top left", "top_left"), ("expand.shape", "4", (4,)),
        ("pad.pad_width", "(0, 1), (2, 0)", ((0, 1), (2, 0))), ("slice.stops", "", None),
        ("slice.stops", "None, -1", (None, -1)), ("add.b", "2", 2), ("add.b", " x ", "x"),
        ("concat.tensors", "[a, b]", ("a", "b")),
    ],
)  # fmt: skip
def test_arguments(path, text, value):
    assert repr(parse_argument(parameter(path), text)) == repr(value)


@pytest.mark.parametrize(
    ("path", "text", "cause"),
    [
        ("clamp.min", "0,5", "with a point"),
        ("clamp.max", "six", ": 'six' is not a number"),
        ("mul.b", "0,5", "with a point"),
        ("conv2d.groups", "1.5", "whole number"),
        ("conv2d.groups", "true", "whole number"),
        ("pool2d.mode", "mean", "one of 'max'"),
        ("reshape.shape", "", "is needed"),
        ("softmax.beta", "1/0", "not a number"),
        ("softmax.beta", "__import__('os')", "not a number"),
        ("add.b", "bais", "no tensor 'bais'"),
    ],
)
def test_bad_arguments(path, text, cause):
    with pytest.raises(dfx.Error, match=cause):
        parse_argument(parameter(path), text, varied_sketch())


def test_formatted_arguments_read_back():
    sketch = varied_sketch()
    names = [*HOSTILE_NAMES, "(a)", " a", "a,b", "None"]
    dfx.ops.concat([sketch.input(name, 1) for name in names])
    for operator in sketch.operators:
        for p in operator.definition.parameters:
            value = operator.arguments[p.name]
            assert parse_argument(p, format_argument(value, sketch), sketch) == value


PIECES = [*"0123456789,,  x×()[]-._e/\"'\n", "none", "inf", "nan", "true", "max", "²", "９"]
TEXT = st.text(max_size=12) | st.lists(st.sampled_from(PIECES), max_size=12).map("".join)
ATTRIBUTES = list({p.annotation: p for d in REGISTRY.values() for p in d.parameters}.values())


@settings(max_examples=400)
@given(TEXT)
def test_any_text_gives_a_fitting_value_or_an_error(text):
    sketch = dfx.Sketch()
    sketch.input("x", 1)
    with contextlib.suppress(dfx.Error):
        shape = parse_shape(text)
        assert sketch.input("y", shape).shape == parse_shape(str(shape))
    for p in ATTRIBUTES:
        with contextlib.suppress(dfx.Error):
            assert p.accepts(parse_argument(p, text, sketch))
