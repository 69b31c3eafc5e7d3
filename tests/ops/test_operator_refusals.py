"""A refusal names the operator, its operands and the way out, and changes nothing."""

import math
import random

import numpy as np
import pytest
from random_graphs.draw import single
from random_graphs.moves import MOVES

import dfexplore as dfx
from dfexplore import ops

OPERANDS = {
    "x": ((2, 3), "float32"),
    "row": ((4,), "float32"),
    "scalar": ((), "float32"),
    "empty": ((0, 3), "float32"),
    "half": ((2, 3), "float16"),
    "byte": ((2, 3), "uint8"),
    "image": ((1, 5, 5, 4), "float32"),
    "w": ((6, 3, 3, 4), "float32"),
    "w_oihw": ((6, 4, 3, 3), "float32"),
    "taps": ((3, 3, 6), "float32"),
    "long": ((2**40,), "int8"),
}

REFUSALS = {
    "add(x, row)": "shapes (2, 3) and (4,) do not broadcast",
    "add(x, half)": "mix float32 and float16; use ops.cast",
    "add(x, np.ones(3))": "sketch.constant",
    "add(byte, -1)": "uint8 cannot hold the number -1",
    "mul(byte, 0.5)": "uint8 cannot hold the number 0.5",
    "pow(byte, byte)": "only to the number 1, 2, 3 or 4",
    "exp(byte)": "float32, float16, not uint8; use ops.cast",
    "logical_not(x)": "it takes bool, not float32",
    "where(x, x, x)": "must be bool",
    "gelu(x, 'fast')": "one of 'none', 'tanh'",
    "cast(x, 'float64')": "one of 'float32'",
    "clamp(x, 2, 1)": "min 2 must not be above max 1",
    "clamp(x, np.nan, 1)": "a bound is NaN",
    "matmul(x, x)": "3 elements but b's columns have 2",
    "matmul(x, scalar)": "use ops.mul",
    "conv2d(x, w)": "(N, H, W, C)",
    "conv2d(image, w_oihw)": "x has 4 channels but the weights take 3; images are NHWC",
    "conv2d(image, w, row)": "bias must have shape (6,)",
    "conv2d(image, w, groups=4)": "groups must divide the 6 filters",
    "conv2d(image, w, dilation=3)": "7x7 window is larger than the padded image",
    "conv2d(image, w, stride=0)": "stride must be one or two numbers from 1 up",
    "conv2d(image, w, pad=(1, 2, 3))": "(top, bottom, left, right)",
    "conv2d(image, w, padding=1)": "its parameters are x, weights, bias, pad",
    "depthwise_conv2d(image, taps)": "6 channels, not x's 4 times the multiplier 1",
    "pool2d(image, size=2, pad=2)": "wholly in the padding",
    "pool2d(image, size=2, pad=2, dilation=7)": "wholly in the padding",
    "resize(image, (0, 2))": "size must be one or two numbers from 1 up",
    "resize(image, 2, scale=(0, 1))": "two positive numbers",
    "softmax(x, 2)": "axis 2 is out of range for rank 2",
    "softmax(x, beta=np.inf)": "finite",
    "layer_norm(row, x)": "do not broadcast",
    "layer_norm(row, image)": "must broadcast to (4,)",
    "sum(x, (0, -2))": "name an axis twice",
    "max(empty, 0)": "empty axis",
    "reshape(x, (4, -1))": "exactly 6 elements",
    "reshape(x, (1,) * 9 + (6,))": "rank 10 is above the limit",
    "squeeze(x, 0)": "must have size 1",
    "transpose(x, (0,))": "each of the 2 axes once",
    "slice(x, 0, 1, steps=0)": "step cannot be 0",
    "split(x, 2, 1)": "3 does not divide into 2 parts",
    "split(x, (1, 2))": "must add up to 2",
    "split(long, 2**40)": "parts exceed the limit",
    "expand(x, (-2, 3))": "negative size",
    "expand(x, (2**62, 2, 3))": "elements",
    "tile(x, -1)": "cannot be negative",
    "pad(x, -1)": "from 0 up",
    "pad(empty, 1, 'edge')": "nothing for mode 'edge' to repeat",
    "concat([x, row])": "must agree on every axis but 0",
    "gather(x, row)": "not float32",
    "gather(x, two)": "index 2 is out of range for size 2",
}


@pytest.fixture
def sketch():
    sketch = dfx.Sketch()
    for name, (shape, dtype) in OPERANDS.items():
        sketch.input(name, shape, dtype)
    sketch.constant("two", [2])
    return sketch


@pytest.mark.parametrize(("call", "words"), REFUSALS.items(), ids=REFUSALS)
def test_refusal(sketch, call, words):
    op, arguments = call.split("(", 1)
    names, before = {"ops": ops, "np": np, **sketch.tensors}, repr(sketch)
    with pytest.raises(dfx.Error) as refusal:
        eval(f"ops.{call}", names)
    message = str(refusal.value)
    assert words in message
    assert message.startswith(f"{op}(")
    assert any(f"{name}: {dtype} {shape}" in message for name, (shape, dtype) in OPERANDS.items())
    for question in ("is_supported", "validate"):
        assert eval(f"ops.{op}.{question}({arguments}", names) == dfx.Status(False, message)
    assert repr(sketch) == before


@pytest.mark.parametrize(
    "key",
    [2, (0, -4), (0, 0, 0), (..., ...), [0], np.array([0, 1]), 0.5, True, slice(0.5)],
    ids=str,
)
def test_bad_subscript(sketch, key):
    with pytest.raises(dfx.Error):
        sketch.inputs["x"][key]
    assert not sketch.operators


JUNK = [
    None, True, 0, 1, -1, 2, 7, -9, 2**31, 2**70, 10**400, 0.5, -1e300, math.nan, math.inf, "",
    (), (0,), (-1,), (1, 1), (2, 2**40), (2**70, 1), (0, 1, 2), (1, 0, 1, 0), (None, 1), (0.5, 2.0),
    (math.nan, 1), (10**400, 1), ((),), ((1, 2),), ((1,), (1, 2, 3)), ((0, 1), (1, 0)), (1, (1, 1)),
]  # fmt: skip


@pytest.mark.parametrize("op", MOVES)
def test_any_attribute_is_refused_or_gives_a_formula_that_evaluates(op):
    definition, rng = getattr(ops, op), random.Random(op)
    for seed in range(3):
        case = single(op, seed)
        for parameter in definition.parameters[1:]:
            for junk in rng.sample(JUNK, len(JUNK) if seed == 0 else 8):
                sketch, _ = case.sketch()
                arguments = {**sketch.operators[-2].arguments, parameter.name: junk}
                try:
                    result = definition(**arguments)
                except dfx.Error:
                    continue
                result = result[0] if op == "split" else result
                # Along another axis, a gather's indices may be out of range.
                if op != "gather" and all(map(is_quick, sketch.operators[-1].steps)):
                    values = sketch.reference(case.inputs, also=[result])[result.name]
                    assert (values.shape, values.dtype) == (result.shape, result.dtype)


def is_quick(tensor):
    return (tensor.formula.flops + 10) * tensor.size < 1e7
