"""The bounds that judge random graphs: wide enough for rounding, too narrow for faults."""

import numpy as np
import onnxruntime
import pytest
from onnx import parser
from oracle.bounds import apply, exactly
from oracle.operators import conv2d
from random_graphs.case import sample
from random_graphs.draw import draw


def test_nearly_every_element_of_a_random_graph_is_pinned_down():
    balls = [ball for seed in range(200) for ball in draw(seed).expected.values()]
    shares = [np.mean(b.radius <= 1e-3 + 1e-2 * (b.size - b.slack)) for b in balls if b.value.size]
    assert np.mean(shares) > 0.93


def test_a_step_is_unknown_only_where_rounding_could_cross_it():
    x = apply("floor", apply("div", exactly([6, 7], "float32"), 3))
    assert x.radius.tolist() == [1, 0]


def test_cancellation_widens_the_bound():
    total = apply("sum", exactly([1e8, 1, -1e8], "float32"))
    assert not total.misses(np.float32(0)) and not total.misses(np.float32(1))


def test_a_fused_multiply_add_is_allowed():
    a = exactly(1 + 2**-12, "float32")
    result = apply("sub", apply("mul", a, a), 1 + 2**-11)
    assert not result.misses(np.float32(0)) and not result.misses(np.float32(2**-24))


def test_a_skipped_rounding_to_float16_is_caught():
    x = exactly(sample((100,), "float16", 0))
    result = apply("sub", apply("add", x, 100), 100)
    assert result.misses(x.value).mean() > 0.9


def test_one_dropped_term_of_a_long_product_is_caught():
    a, b = sample((8, 500), "float32", 0), sample((500, 8), "float32", 1)
    result = apply("matmul", exactly(a), exactly(b))
    assert not result.misses(a @ b).any()
    assert result.misses(a[:, 1:] @ b[1:]).mean() > 0.9


def test_a_wrong_border_is_caught_where_winograd_is_allowed():
    x, w = sample((9, 9, 32), "float32", 0), sample((4, 3, 3, 32), "float32", 1)
    result = apply("conv2d", exactly(x), exactly(w), pad=1)
    leaky = conv2d(np.pad(x, [(1, 1), (1, 1), (0, 0)], constant_values=0.05), w)
    assert result.misses(leaky)[0].mean() > 0.9


def test_a_lost_nan_is_caught():
    result = apply("relu", exactly([np.nan, -1], "float32"))
    assert result.misses(np.float32([0, 0])).tolist() == [True, False]


WEIGHTS = sample((4, 3, 2, 3), "float32", 1)
POOL = {"size": 3, "stride": 2, "pad": 1, "ceil_mode": True}
ONNX_POOL = "kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1], ceil_mode=1"
SIZES = "(x, , , sizes)"


@pytest.mark.parametrize(
    ("op", "attributes", "node"),
    [
        ("conv2d", {"pad": (1, 0, 2, 3), "stride": 2, "dilation": (1, 2), "groups": 2},
         "Conv<pads=[1,2,0,3], strides=[2,2], dilations=[1,2], group=2>(x, w)"),
        ("pool2d", POOL, f"MaxPool<{ONNX_POOL}>(x)"),
        ("pool2d", {**POOL, "mode": "average"}, f"AveragePool<{ONNX_POOL}>(x)"),
        ("pool2d", {**POOL, "mode": "average", "count_padding": True},
         f"AveragePool<{ONNX_POOL}, count_include_pad=1>(x)"),
        ("resize", {"size": (16, 5)}, f'Resize<mode="linear">{SIZES}'),
        ("resize", {"size": (16, 5), "mode": "nearest", "rounding": "half_down"}, f"Resize{SIZES}"),
        ("local_response_norm", {"alpha": 0.5}, "LRN<size=5, alpha=0.5>(x)"),
        ("softmax", {"axis": 1}, "Softmax<axis=2>(x)"),
        ("log_softmax", {}, "LogSoftmax<axis=1>(x)"),
        ("gelu", {"approximate": "tanh"}, 'Gelu<approximate="tanh">(x)'),
        ("gelu", {}, "Gelu(x)"),
        ("hardswish", {}, "HardSwish(x)"),
        ("softplus", {}, "Softplus(x)"),
    ],
)  # fmt: skip
def test_onnx_runtime_in_float32_falls_within_the_bounds(op, attributes, node):
    model = parser.parse_model(f"""<ir_version: 9, opset_import: ["": 20]>
        peer (float[2,6,8,10] x, float[4,3,3,2] w, int64[4] sizes) => (float[] y)
        {{ y = {node} }}""")
    x, to_nchw = sample((2, 8, 10, 6), "float32", 0), (0, 3, 1, 2)
    feed = {"x": x.transpose(to_nchw), "w": WEIGHTS.transpose(to_nchw), "sizes": [2, 6, 16, 5]}
    (y,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)
    result = apply(op, exactly(x), *[exactly(WEIGHTS)] * (op == "conv2d"), **attributes)
    assert not result.misses(y.transpose(0, 2, 3, 1)).any()
    assert result.radius.max() < 1e-4
