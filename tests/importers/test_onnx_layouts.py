"""Images stay NHWC inside the graph, and the sketch holds nothing that it does not need."""

import itertools
import random

import numpy as np
import onnx
import pytest
from onnx_models import imported, ints, model, operator_types

import dfexplore as dfx


def between_convolutions(body, channels=4, opset=18, **weights):
    """`body` turns `a`, of shape (2, 4, 6, 5), into `b`."""
    graph = f"(float[2,3,6,5] x) => (y) {{ a = Conv(x, w1) {body} y = Conv(b, w2) }}"
    return model(graph, opset, w1=(4, 3, 1, 1), w2=(2, channels, 1, 1), **weights)


@pytest.mark.parametrize(
    ("body", "channels", "weights"),
    [
        ("b = Mul(a, c)", 4, {"c": (4, 1, 1)}),
        ("b = Add(c, a)", 4, {"c": (6, 5)}),
        ("b = PRelu(a, c)", 4, {"c": (1, 4, 1, 1)}),
        ("b = Concat<axis=1>(a, c, a)", 11, {"c": (2, 3, 6, 5)}),
        ('b = Pad<mode="reflect">(a, p)', 4, {"p": ints(0, 0, 1, 2, 0, 0, 3, -1)}),
        ("l, r = Split<axis=1, num_outputs=2>(a) b = Mul(l, r)", 2, {}),
        ("b = Slice(a, s, e, k)", 3, {"s": ints(1, 0), "e": ints(9, -1), "k": ints(1, 3)}),
        ("b = Gather<axis=1>(a, i)", 3, {"i": ints(3, 0, 1)}),
        ("b = Softmax<axis=1>(a)", 4, {}),
        ("b = Tile(a, r)", 8, {"r": ints(1, 2, 1, 3)}),
        ("m = ReduceMean(a, k) b = Sub(a, m)", 4, {"k": ints(1)}),
        ("m = GlobalAveragePool(a) s = Sigmoid(m) b = Mul(s, a)", 4, {}),
        ("m = ReduceMax<keepdims=0>(a, k) u = Unsqueeze(m, k) b = Add(a, u)", 4, {"k": ints(2, 3)}),
        ("b = InstanceNormalization(a, s, t)", 4, {"s": (4,), "t": (4,)}),
        ("b = LRN<size=3>(a)", 4, {}),
        ("b = MaxPool<kernel_shape=[2,3], pads=[1,0,0,2]>(a)", 4, {}),
        ("b = Resize(a, , , s)", 4, {"s": ints(2, 4, 9, 7)}),
        (
            "t = Transpose<perm=[0,2,3,1]>(a) n = LayerNormalization(t, s) m = MatMul(n, w) "
            "u = Transpose<perm=[0,3,1,2]>(m) b = Add(u, a)",
            4,
            {"s": (4,), "w": (4, 4)},
        ),
    ],
)
def test_only_the_boundary_is_transposed(body, channels, weights):
    sketch = imported(between_convolutions(body, channels, **weights))
    types = operator_types(sketch)
    assert types.count("transpose") == 2
    assert types[0] == types[-1] == "transpose"


def test_a_channel_shuffle_is_one_transpose_of_the_channels():
    body = "g = Reshape(a, five) t = Transpose<perm=[0,2,1,3,4]>(g) b = Reshape(t, four)"
    sketch = imported(between_convolutions(body, five=ints(2, 2, 2, 6, 5), four=ints(2, 4, 6, 5)))
    inner = [operator for operator in sketch.operators if operator.type == "transpose"][1:-1]
    assert [operator.arguments["axes"] for operator in inner] == [(0, 1, 2, 4, 3)]


def test_patches_become_tokens_without_a_transpose():
    graph = """(float[1,3,8,8] x) => (y) {
        a = Conv<strides=[4,4]>(x, w) r = Reshape(a, s) y = Transpose<perm=[0,2,1]>(r) }"""
    sketch = imported(model(graph, w=(5, 3, 4, 4), s=ints(1, 5, -1)))
    assert operator_types(sketch) == ["transpose", "conv2d", "reshape"]


def test_a_model_that_is_nhwc_outside_needs_no_transpose():
    graph = """(float[2,6,5,3] x) => (y) {
        t = Transpose<perm=[0,3,1,2]>(x) c = Sub(t, mean) a = Conv(c, w) r = Relu(a)
        y = Transpose<perm=[0,2,3,1]>(r) }"""
    sketch = imported(model(graph, mean=(3, 1, 1), w=(4, 3, 3, 3)))
    assert operator_types(sketch) == ["sub", "conv2d", "relu"]


def test_an_input_is_transposed_once_for_all_its_readers():
    graph = """(float[1,3,6,5] x) => (y) {
        a = Conv(x, w) p = MaxPool<kernel_shape=[1,1]>(x) y = Sum(a, p, x) }"""
    sketch = imported(model(graph, w=(3, 3, 1, 1)), on_device=True)
    assert operator_types(sketch).count("transpose") == 2


@pytest.mark.parametrize(
    ("shape", "weights", "attributes", "expected"),
    [
        ("2,4,7,6", (8, 1, 3, 2), "group=4, pads=[1,0,2,1], strides=[2,1]", "depthwise_conv2d"),
        ("2,4,7,6", (6, 2, 3, 3), 'group=2, auto_pad="SAME_LOWER", strides=[2,2]', "conv2d"),
        ("3,4,9", (5, 4, 3), "dilations=[2], pads=[2,1]", "conv2d"),
        ("3,4,9", (4, 1, 4), 'group=4, auto_pad="SAME_UPPER"', "depthwise_conv2d"),
    ],
)
def test_batch_norm_folds_into_each_kind_of_convolution(shape, weights, attributes, expected):
    graph = f"""(float[{shape}] x) => (y) {{
        c = Conv<{attributes}>(x, w, b) v = Abs(signed)
        y = BatchNormalization<epsilon=0.01>(c, s, t, m, v) }}"""
    vectors = dict.fromkeys(["b", "s", "t", "m", "signed"], weights[:1])
    sketch = imported(model(graph, w=weights, **vectors), on_device=True)
    assert operator_types(sketch) == ["transpose", expected, "transpose"]
    assert len(sketch.constants) == 2


def test_batch_norm_stays_when_the_convolution_has_another_reader():
    graph = """(float[1,3,5,5] x) => (y, c) {
        c = Conv(x, w) v = Abs(s) y = BatchNormalization(c, s, s, s, v) }"""
    assert "mul" in operator_types(imported(model(graph, w=(4, 3, 3, 3), s=(4,))))


def test_transposed_operands_are_flags_of_matmul():
    graph = """(float[5,3] x) => (y) {
        g = Gemm<transA=1, transB=1>(x, w, b) t = Transpose(g) y = MatMul(g, t) }"""
    sketch = imported(model(graph, w=(4, 5), b=(4,)))
    assert operator_types(sketch) == ["matmul", "add", "matmul"]
    assert sketch.constants["w"].shape == (4, 5)


def test_scalars_become_numbers_and_idle_nodes_vanish():
    graph = """(float[2,3] x) => (y) {
        dead = Exp(x) s = Shape(dead) a = Reshape(x, s) b = Expand(a, s) c = Cast<to=1>(b)
        d = Dropout(c) e = Identity(d) u = Unsqueeze(e, zero) f = Squeeze(u, zero)
        g = Mul(f, eighth) h = Pow(g, two) y = Clip(h, , eighth) unread = Add(y, unused) }"""
    weights = {"eighth": np.float32(0.125), "two": np.int64(2), "zero": ints(0), "unused": (2, 3)}
    sketch = imported(model(graph, **weights))
    assert [(op.type, op.attributes) for op in sketch.operators[:-1]] == [
        ("mul", {"b": 0.125}),
        ("pow", {"b": 2}),
        ("clamp", {"max": 0.125}),
    ]
    assert not sketch.constants


def test_a_scalar_of_higher_rank_still_broadcasts():
    imported(model("(float[3] x) => (y) { y = Add(x, c) }", c=(1, 1, 1)))


def test_a_constant_that_many_read_is_stored_once():
    graph = "(float[1,3,4,4] x) => (y) { a = Conv(x, w) v = Identity(w) y = Conv(a, v) }"
    assert len(imported(model(graph, w=(3, 3, 1, 1))).constants) == 1


def test_the_names_of_nodes_and_edges_find_their_tensors():
    graph = """(float[1,3,5,5] x) => (y) {
        ["/stem/Conv"] conv_out = Conv(x, w)
        ["/stem/Norm"] norm_out = BatchNormalization(conv_out, s, s, s, s)
        ["/act"] act_out = Relu(norm_out) ["/gate"] y = Tanh(act_out) }"""
    sketch = imported(model(graph, w=(4, 3, 3, 3), s=np.ones(4, "float32")))
    for name in ("conv_out", "/stem/Norm", "norm_out"):
        assert sketch.tensor(name).name == "/stem/Conv"
    plan = sketch.fuse(cut=["act_out"])
    assert not any({"/act", "/gate"} <= set(group.operators) for group in plan.groups)
    assert plan.why("act_out") == plan.why("/act")


def test_names_that_collide_stay_distinct():
    graph = "(float[2,4] x) => (y) { a = Softmax(x) b = Exp(a) c = Add(b, w) y = Neg(c) }"
    proto = model(graph, w=(4,))
    for node, name in zip(proto.graph.node, ["x", "x_1.exp", "w", "y"], strict=True):
        node.name = name
    assert len(operator_types(imported(proto, on_device=True))) == 4


def _random_step(draw, shape):
    """A node that reads `a`, of this shape, with the constant `k`."""
    axis, rank = draw.randrange(len(shape)), len(shape)
    cut = draw.randrange(rank + 1)
    order = draw.sample(range(rank), rank)
    merged = [*shape[:axis], -1, *shape[axis + 2 :]]
    steps = [
        (f"Transpose<perm={order}>(a)", ints()),
        ("Reshape(a, k)", ints(*merged)),
        ("Reshape(a, k)", ints(*(shape[i] for i in order))),
        ("Add(a, k)", tuple(draw.choice([1, n]) for n in shape[cut:])),
        (f"Concat<axis={axis}>(a, k)", tuple(shape)),
        (f"Softmax<axis={axis}>(a)", ints()),
        (f"Gather<axis={axis}>(a, k)", ints(-1, 0)),
        ("ReduceSum(a, k)", ints(axis)),
        ("MatMul(a, k)", (shape[-1], 3)),
    ]
    if rank < 5:
        halved = [*shape[:axis], 2 - shape[axis] % 2, -1, *shape[axis + 1 :]]
        steps += [("Reshape(a, k)", ints(*halved)), ("Unsqueeze(a, k)", ints(cut))] * 2
        steps += [(f"Gather<axis={axis}>(a, k)", ints(0, -1, 0, 0).reshape(2, 2))]
    if rank > 1:
        steps += [("ReduceSum<keepdims=0>(a, k)", ints(axis))]
        steps += [(f"Gather<axis={axis}>(a, k)", np.int64(-1))]
    if rank in (3, 4):
        steps += [("Conv(a, k)", (4, shape[1], *[1] * (rank - 2)))] * 4
    return draw.choice(steps)


@pytest.mark.parametrize("seed", range(60))
def test_random_mixtures_of_views_and_convolutions(seed):
    draw, lines, weights = random.Random(seed), [], {}
    first = shape = [draw.choice([1, 2, 3, 4, 6]) for _ in range(4)]
    for old, new in itertools.pairwise(range(9)):
        call, weights[f"k{new}"] = _random_step(draw, shape)
        lines.append(f"t{new} = " + call.replace("(a", f"(t{old}").replace(" k)", f" k{new})"))
        proto = model(f"(float{first} t0) => (t{new}) {{ {' '.join(lines)} }}", **weights)
        (result,) = onnx.shape_inference.infer_shapes(proto).graph.output
        shape = [dim.dim_value for dim in result.type.tensor_type.shape.dim]
    imported(proto)


def test_ten_thousand_nodes_need_no_recursion():
    body = " ".join(f"t{i + 1} = Neg(t{i})" for i in reversed(range(10_000)))
    sketch = dfx.from_onnx(model(f"(float[4] t0) => (t10000) {{ {body} }}"))
    assert len(operator_types(sketch)) == 10_000
