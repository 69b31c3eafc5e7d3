"""Operators and model features against ONNX Runtime, and a sample of ONNX's own node tests."""

import random
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx_models import imported, ints, model, operator_types

import dfexplore as dfx
from benchmarks import check_models, node_tests
from dfexplore.importers.folding import FOLDED_ONLY
from dfexplore.importers.onnx_model import SUPPORTED


@pytest.fixture(scope="module")
def onnx_tests():
    return node_tests.in_scope()


def test_all_node_tests_by_the_numpy_reference(onnx_tests):
    outcomes = {test.name: node_tests.outcome(test, on_device=False) for test in onnx_tests}
    assert {name: why for name, (verdict, why) in outcomes.items() if verdict == "wrong"} == {}
    assert len(outcomes) > 800
    assert sum(verdict == "passed" for verdict, _ in outcomes.values()) > 0.95 * len(outcomes)


@pytest.mark.parametrize("index", range(40))
def test_a_seeded_sample_of_node_tests_on_the_device(onnx_tests, index):
    test = random.Random(0).sample(onnx_tests, 40)[index]
    verdict, why = node_tests.outcome(test)
    assert verdict == node_tests.outcome(test, on_device=False)[0] != "wrong", (test.name, why)


def test_a_light_network_with_seeded_weights_on_the_device():
    network = check_models.with_seeded_weights(onnx.load(check_models.LIGHT["light_squeezenet"]))
    _, _, error = check_models.compare(network.SerializeToString(), None, None)
    assert error < 1e-4


@pytest.mark.parametrize("name", ["light_resnet50", "light_shufflenet", "light_inception_v2"])
def test_light_networks_import_without_batch_norms(name):
    proto = onnx.load(check_models.LIGHT[name])
    types = operator_types(dfx.from_onnx(proto))
    in_model = [node.op_type for node in proto.graph.node]
    assert types.count("conv2d") + types.count("depthwise_conv2d") == in_model.count("Conv")
    assert types.count("mul") == in_model.count("Mul")
    assert types.count("transpose") == 1 + in_model.count("Transpose")


@pytest.mark.parametrize(
    ("opset", "body", "weights"),
    [
        (9, "y = Softmax(x)", {}),
        (9, "y = LogSoftmax<axis=2>(x)", {}),
        (9, "y = Clip<min=-0.5>(x)", {}),
        (9, "y = Slice<starts=[1,-3], ends=[100,-1], axes=[1,3]>(x)", {}),
        (9, "y = Pad<pads=[0,0,1,0,0,0,0,2], value=1.5>(x)", {}),
        (9, "a, y = Split<axis=3, split=[1,4]>(x)", {}),
        (9, "u = Unsqueeze<axes=[0,5]>(x) y = Squeeze<axes=[5]>(u)", {}),
        (9, "y = ReduceSum<axes=[-1,1], keepdims=0>(x)", {}),
        (9, "y = Upsample(x, s)", {"s": np.float32([1, 1, 2, 3])}),
        (9, 'y = Upsample<mode="linear">(x, s)', {"s": np.float32([1, 1, 2, 1.5])}),
        (10, "y = Resize(x, s)", {"s": np.float32([1, 1, 0.6, 1.7])}),
        (13, "y = Slice(x, s, e, k, k)", {"s": ints(-9), "e": ints(-99), "k": ints(-1)}),
        (13, "y = Slice(x, s, e, k, k)", {"s": ints(3), "e": ints(-(2**63)), "k": ints(-2)}),
        (13, "y = Gather<axis=3>(x, i)", {"i": ints(4, 2, 0)}),
        (13, "y = Clip(x, low, high)", {"low": np.float32(1), "high": np.float32(0)}),
        (13, "m = Mul(x, k) i = Cast<to=6>(m) y = Cast<to=3>(i)", {"k": np.float32(300)}),
        (13, "c = Greater(x, z) y = Where(c, a, b)", {"z": (), "a": np.int64(2**40), "b": ints(3)}),
        (14, "y = CumSum<exclusive=1, reverse=1>(x, k)", {"k": np.int64(1)}),
        (14, "c = Cast<to=7>(x) y = CumSum(c, k)", {"k": np.int64(-1)}),
        (13, "i = ArgMax<axis=2>(x) y = GatherElements<axis=2>(x, i)", {}),
        (13, "y = GatherND(x, i)", {"i": ints(1, -1, 0, 0).reshape(2, 1, 2)}),
        (13, 'y = DepthToSpace<blocksize=2, mode="CRD">(x)', {}),
        (21, "y = GroupNormalization<num_groups=2>(x, s, b)", {"s": (4,), "b": (4,)}),
        (
            17,
            "y = AveragePool<kernel_shape=[3,2], strides=[2,2], "
            "ceil_mode=1, count_include_pad=1>(x)",
            {},
        ),
    ],
)
def test_forms_that_the_node_tests_lack(opset, body, weights):
    imported(model(f"(float[2,4,6,5] x) => (y) {{ {body} }}", opset, **weights))


@pytest.mark.parametrize("scales", [(2, 3), (0.7, 1.3), (0.15, 1)])
@pytest.mark.parametrize(
    "transform", ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
)
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_resize_by_scales(mode, transform, scales):
    attributes = f'mode="{mode}", coordinate_transformation_mode="{transform}"'
    graph = f"(float[1,2,10,7] x) => (y) {{ y = Resize<{attributes}>(x, , s) }}"
    imported(model(graph, 19, s=np.float32([1, 1, *scales])))


def test_shape_arithmetic_and_masks_fold_away():
    graph = """(float[batch,length,8] x) => (y) {
        s = Shape(x) n = Gather(s, one) d = Gather(s, two) wide = Cast<to=11>(d) root = Sqrt(wide)
        scale = Cast<to=1>(root) positions = Range(zero, n, one) sums = CumSum(positions, zero)
        odd = Mod(sums, two) column = Unsqueeze(odd, last) bias = Cast<to=1>(column)
        half = Div(d, two) halves = Unsqueeze(half, last) rest = Concat<axis=0>(last, halves)
        a = Div(x, scale) b = Add(a, bias) c = Reshape(b, rest) y = Trilu<upper=0>(c) }"""
    scalars = {"zero": np.int64(0), "one": np.int64(1), "two": np.int64(2), "last": ints(-1)}
    sketch = imported(model(graph, **scalars), shapes={"x": (2, 5, 8)})
    assert operator_types(sketch) == ["div", "add", "reshape", "where"]


@pytest.mark.parametrize(("batch", "expected"), [(1, "relu"), (3, "tanh")])
def test_a_branch_on_a_shape_is_taken_at_import(batch, expected):
    graph = """(float[n,4] x) => (y) {
        s = Shape<end=1>(x) single = Equal(s, one) a = Neg(x)
        y = If(single) <then_branch = t () => (r) { r = Relu(a) },
                        else_branch = e () => (r) { r = Tanh(a) }> }"""
    sketch = imported(model(graph, one=ints(1)), shapes={"n": batch})
    assert operator_types(sketch) == ["neg", expected]


def test_local_functions_are_inlined_with_their_attributes():
    functions = """<domain: "local", opset_import: ["": 17]>
        Leak <slope> (v) => (w) { n = Neg(v) w = LeakyRelu<alpha: float = @slope>(n) }"""
    graph = "(float[7] x) => (y) { a = local.Leak<slope=0.5>(x) y = local.Leak(a) }"
    sketch = imported(model(graph, functions=functions))
    assert operator_types(sketch) == ["neg", "leaky_relu"] * 2


def test_outputs_may_be_inputs_constants_and_repeats():
    graph = (
        "(float[3] x) => (a, b, c, s) { a = Identity(x) b = Relu(x) c = Identity(b) s = Shape(x) }"
    )
    imported(model(graph), on_device=True)


def test_float16_weights_stay_float16_when_a_norm_is_folded():
    graph = "(float16[1,2,3,3] x) => (y) { c = Conv(x, w) y = BatchNormalization(c, s, s, s, s) }"
    weights, norm = np.ones((2, 2, 1, 1), "float16"), np.float32([1, 4])
    sketch = dfx.from_onnx(model(graph, w=weights, s=norm))
    assert {tensor.dtype for tensor in sketch.constants.values()} == {"float16"}
    y = sketch.reference({"x": np.ones((1, 2, 3, 3))})["y"]
    np.testing.assert_allclose(y[0, :, 0, 0], (2 - norm) / np.sqrt(norm) * norm + norm, atol=2e-3)


def test_the_manual_lists_exactly_the_supported_operators():
    page = (Path(__file__).parents[2] / "docs" / "onnx.md").read_text("utf-8")
    table = page[page.index("| Arithmetic |") : page.index("These forms are refused")]
    listed = [name for row in table.strip().splitlines() for name in row.split("|")[2].split()]
    assert sorted(listed) == sorted(SUPPORTED | FOLDED_ONLY)
