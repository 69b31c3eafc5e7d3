"""The examples compute what their descriptions say."""

import math

import numpy as np
import pytest
from saved_work import inputs_for

from dfexplore import gallery


@pytest.mark.parametrize("example", gallery.EXAMPLES.values(), ids=lambda example: example.name)
def test_an_example_is_seeded_and_has_no_loose_end(example):
    sketch = example.build()
    workload = sketch.snapshot()
    assert workload.with_loose_ends() is workload
    assert sketch.recipes.keys() == sketch.constants.keys()
    assert len(sketch.fuse().groups) <= len(sketch.fuse("none").groups)
    assert example.title and len(example.description) < 90


def windows(x):
    padded = np.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))
    return np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2))


def conv3x3(x, t, name):
    return np.einsum("nhwcyx,oyxc->nhwo", windows(x), t[f"{name}_w"]) + t[f"{name}_b"]


def linear(x, t, name):
    weights = t[f"{name}_w"]
    return x @ (weights if weights.ndim == 2 else weights[:, 0, 0].T) + t[f"{name}_b"]


def norm(x, t, name):
    scaled = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
    return scaled * t[f"{name}_w"] + t[f"{name}_b"]


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def attend(q, k, v):
    return softmax(q @ k.mT / math.sqrt(q.shape[-1])) @ v


def mlp(x, t):
    up = linear(x, t, "up")
    return linear(up * (1 + np.vectorize(math.erf)(up / math.sqrt(2))) / 2, t, "down") + x


def chain(t):
    return (np.tanh(t["a"] * t["b"] + t["c"]) / (1 + np.exp(t["b"] - t["a"]))).clip(-0.5, 0.5)


def res_block(t):
    return (conv3x3(conv3x3(t["x"], t, "conv1").clip(0), t, "conv2") + t["x"]).clip(0)


def mobile_block(t):
    wide = windows(linear(t["x"], t, "expand").clip(0, 6))
    filtered = np.einsum("nhwcyx,yxc->nhwc", wide, t["depthwise_w"]) + t["depthwise_b"]
    return linear(filtered.clip(0, 6), t, "project") + t["x"]


def resize_gate(t):
    taps = [np.interp(np.arange(10) / 2 - 0.25, range(5), row) for row in np.eye(5)]
    return t["s"] / (1 + np.exp(-np.einsum("nhwc,hy,wx->nyxc", t["x"], taps, taps) - t["s"]))


def transformer_block(t):
    heads = (linear(t["x"], t, name).reshape(5, 2, 3).swapaxes(0, 1) for name in "qkv")
    mixed = attend(*heads).swapaxes(0, 1).reshape(5, 6)
    return norm(mlp(norm(linear(mixed, t, "out") + t["x"], t, "norm1"), t), t, "norm2")


IN_NUMPY = {
    ("chain", 3, 5): chain,
    ("masked_softmax", 2, 3, 5): lambda t: softmax(t["s"] / 8 + t["mask"]),
    ("add_norm", 3, 5): lambda t: norm(t["a"] + t["b"], t, "norm"),
    ("mlp", 3, 5): lambda t: mlp(t["x"], t),
    ("attention", 2, 3, 5, 7): lambda t: attend(**t),
    ("res_block", 2, 5, 3): res_block,
    ("mobile_block", 2, 5, 3): mobile_block,
    ("resize_gate", 2, 5, 3): resize_gate,
    ("transformer_block", 5, 2, 3): transformer_block,
}


@pytest.mark.parametrize("case", IN_NUMPY, ids=lambda case: case[0])
def test_an_example_matches_numpy(case):
    sketch = gallery.EXAMPLES[case[0]].build(*case[1:])
    inputs = inputs_for(sketch)
    expected = IN_NUMPY[case](inputs | {name: t.data for name, t in sketch.constants.items()})
    np.testing.assert_allclose(sketch.reference(inputs)["y"], expected, rtol=1e-4, atol=1e-5)
