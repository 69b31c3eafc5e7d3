"""Whatever is wrong with a model or a call, the answer is a `dfx.Error` that names the cause."""

import gzip
import io
import pickle
import random
import tracemalloc

import numpy as np
import onnx
import pytest
from onnx_models import ints, model

import dfexplore as dfx
from dfexplore import limits

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 90387606\n"
TOKENS = "(int64[batch,length] ids, int64[batch,length] mask) => (y) { y = Mul(ids, mask) }"


def small():
    graph = """(float[1,3,6,6] x) => (y) {
        c = Conv<pads=[1,1,1,1]>(x, w) p = MaxPool<kernel_shape=[2,2]>(c) r = Reshape(p, s)
        t = Transpose<perm=[1,0]>(r) y = Softmax<axis=0>(t) }"""
    return model(graph, w=(2, 3, 3, 3), s=ints(2, -1))


def refusal(*arguments, **options):
    with pytest.raises(dfx.Error) as caught:
        dfx.from_onnx(*arguments, **options)
    return str(caught.value)


def test_every_kind_of_source_gives_the_same_sketch(tmp_path):
    path, data = tmp_path / "модель 1.ONNX", small().SerializeToString()
    path.write_bytes(data)
    sources = [path, str(path), data, bytearray(data), io.BytesIO(data), small()]
    assert len({repr(dfx.from_onnx(source)) for source in sources}) == 1


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "is empty"),
        (small().SerializeToString()[:200], "truncated"),
        (LFS_POINTER, "git lfs pull"),
        (b"\xef\xbb\xbf" + LFS_POINTER.replace(b"\n", b"\r\n"), "git lfs pull"),
        (b"\n<!DOCTYPE html>", "web page"),
        (b"PK\x03\x04....", "zip archive"),
        (pickle.dumps({"weight": 1}), "pickle"),
        (gzip.compress(small().SerializeToString(), mtime=0), "gzip"),
        (b"just some text", "not an ONNX model"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, data, cause):
    (path := tmp_path / "model.onnx").write_bytes(data)
    assert cause in refusal(path) and str(path) in refusal(path)
    assert cause in refusal(data)


def test_things_that_are_no_model(tmp_path):
    assert "No such file" in refusal(tmp_path / "absent.onnx")
    assert "is a folder" in refusal(tmp_path)
    assert "not GraphProto" in refusal(small().graph)


def test_no_truncation_is_taken_for_a_model():
    proto = small()
    del proto.opset_import[1:]
    data = proto.SerializeToString()
    for length in range(len(data)):
        refusal(data[:length])


def test_damaged_bytes_give_a_sketch_or_an_error():
    draw, refused = random.Random(0), 0
    for _ in range(1500):
        data = bytearray(small().SerializeToString())
        for _ in range(draw.randint(1, 3)):
            data[draw.randrange(len(data))] = draw.choice([0, 1, 7, 127, 255, draw.randrange(256)])
        try:
            dfx.from_onnx(data)
        except dfx.Error:
            refused += 1
    assert 0 < refused < 1500


def test_newer_and_older_versions():
    assert "opset 999" in refusal(model(TOKENS, 999))
    assert "version_converter" in refusal(model(TOKENS, 6), {"ids": (1, 2)})


class TestExternalData:
    @pytest.fixture
    def path(self, tmp_path):
        (tmp_path / "model").mkdir()
        path = tmp_path / "model" / "m.onnx"
        onnx.save(small(), path, save_as_external_data=True, location="m.data", size_threshold=99)
        return path

    def test_is_read_from_beside_the_model(self, path):
        stored, inline = (dfx.from_onnx(source).constants["w"].data for source in (path, small()))
        np.testing.assert_array_equal(stored, inline)

    def test_is_read_through_the_links_of_a_hub_cache(self, path, tmp_path):
        (snapshot := tmp_path / "snapshot").mkdir()
        for name in ("m.onnx", "m.data"):
            (snapshot / name).symlink_to((path.parent / name).rename(path.parent / f"blob-{name}"))
        assert "w" in dfx.from_onnx(snapshot / "m.onnx").constants

    def test_missing_truncated_or_a_pointer(self, path):
        data = path.with_suffix(".data")
        data.write_bytes(b"1234")
        assert "truncated" in refusal(path)
        data.write_bytes(LFS_POINTER)
        assert "git lfs pull" in refusal(path)
        data.unlink()
        assert "'m.data', which is missing" in refusal(path)

    def test_needs_the_path(self, path):
        assert "pass the model's path" in refusal(path.read_bytes())

    @pytest.mark.parametrize("way", ["relative", "absolute", "link"])
    def test_outside_the_folder_is_not_read(self, path, tmp_path, way):
        outside = path.with_suffix(".data").rename(tmp_path / "outside.data")
        path.with_suffix(".data").symlink_to(outside)
        proto = onnx.load(path, load_external_data=False)
        location = {"relative": "../outside.data", "absolute": str(outside), "link": "m.data"}[way]
        proto.graph.initializer[0].external_data[0].value = location
        path.write_bytes(proto.SerializeToString())
        assert "outside the model's folder" in refusal(path)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("a = Add(x, b) b = Relu(a) y = Neg(b)", "cycle: 'a' → 'b' → 'a'"),
        ("y = Add(x, y)", "cycle"),
        ("y = Add(x, ghost)", "'ghost', which nothing provides"),
        ("y = Relu(x) y = Neg(x)", "computed twice"),
        ("y = Relu(x, x)", "at most 1 inputs"),
        ("y = Add(x)", "malformed"),
        ("y = Cast<to=11>(x)", "float64"),
        ("s = Cast<to=7>(x) y = Reshape(x, s)", "constants={name: array}"),
    ],
)
def test_a_broken_graph(body, cause):
    assert cause in refusal(model(f"(float[2] x) => (y) {{ {body} }}"))


def test_one_error_lists_every_unsupported_operator_and_attribute():
    graph = """(float[1,2,4,4,4] x, double[2] wide) => (y, where) {
        [first] a = Hardmax(x) [second] b = Hardmax(a) [volume] c = Conv(b, w)
        [peaks] d, where = MaxPool<kernel_shape=[1,1,1]>(c) [own] e = local.Mystery(d)
        [crop] f = Resize<coordinate_transformation_mode="tf_crop_and_resize">(e)
        [odd] y = Relu<leak=1>(f) }"""
    lines = refusal(model(graph, w=(2, 2, 1, 1, 1))).splitlines()[1:-1]
    expected = [
        ("Input at 'wide'", "float64"),
        ("Hardmax at 'first', 'second'", "not supported"),
        ("Conv at 'volume'", "3-D"),
        ("MaxPool at 'peaks'", "output 2"),
        ("local.Mystery at 'own'", "not supported"),
        ("Resize at 'crop'", "tf_crop_and_resize"),
        ("Relu at 'odd'", "attribute leak"),
    ]
    for line, words in zip(lines, expected, strict=True):
        assert all(word in line for word in words)


@pytest.mark.parametrize(
    "body",
    [
        "y = ConstantOfShape(huge)",
        "c = ConstantOfShape(huge) y = Exp(c)",
        "c = ConstantOfShape(huge) y = Tanh(c)",
        "c = ConstantOfShape(huge) y = Concat<axis=0>(c, c)",
        "c = ConstantOfShape(huge) y = CumSum(c, zero)",
        "c = ConstantOfShape(huge) y = Trilu(c)",
        "c = Expand(pair, tall) y = Reshape(c, flat)",
        "y = Range(zero, trillion, one)",
        "y = Tile(pair, huge)",
        "y = Pad(pair, wide)",
        "y = Resize(pair, , , huge)",
        "t = Cast<to=7>(pair) c = Expand(t, tall) y = Gather(pair, c)",
    ],
)
def test_folding_past_the_limit_is_refused_before_allocating(body):
    weights = {
        "huge": ints(10**5, 10**5), "tall": ints(10**10, 2), "wide": ints(0, 0, 10**5, 10**5),
        "flat": ints(-1), "pair": np.float32([[0, -1]]),
        "zero": np.int64(0), "one": np.int64(1), "trillion": np.int64(10**12),
    }  # fmt: skip
    proto = model(f"() => (y) {{ {body} }}", **weights)
    tracemalloc.start()
    try:
        message, (_, peak) = refusal(proto), tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert "needs" in message and "GB" in message
    assert peak < 50e6


def test_a_model_larger_than_the_free_memory_says_what_it_needs(tmp_path, monkeypatch):
    onnx.save(
        model("() => (y) { y = Neg(w) }", w=np.zeros(5 * 10**6, "float32")),
        path := tmp_path / "m.onnx",
    )
    monkeypatch.setattr(limits, "free_memory", lambda: 10**7)
    assert "needs 40.0 MB" in refusal(path)


def test_functions_that_call_themselves_are_refused():
    functions = '<domain: "local", opset_import: ["": 17]> F (v) => (w) { w = local.F(v) }'
    assert "nested" in refusal(model("(float[2] x) => (y) { y = local.F(x) }", 17, functions))


class TestShapes:
    @pytest.mark.parametrize(
        "shapes",
        [{"ids": (2, 7)}, {"mask": [2, 7]}, {"batch": 2, "length": 7}, {"ids": np.array([2, 7])}],
    )
    def test_one_input_or_the_symbols_settle_all(self, shapes):
        assert {t.shape for t in dfx.from_onnx(model(TOKENS), shapes).inputs.values()} == {(2, 7)}

    def test_a_missing_size_is_named_with_a_call_that_works(self, tmp_path):
        onnx.save(model(TOKENS), path := tmp_path / "it's.onnx")
        message = refusal(path, {"batch": 3})
        assert "'ids' is (3, length)" in message
        sketch = eval(message[message.index("dfx.from_onnx") :].rstrip("."))
        assert sketch.inputs["mask"].shape == (3, 128)

    @pytest.mark.parametrize(
        ("shapes", "cause"),
        [
            ({"idz": (1, 2)}, "'ids'"),
            ({"ids": (1, 2, 3)}, "(batch, length)"),
            ({"ids": (1, -1)}, "whole numbers"),
            ({"ids": "1,128"}, "whole numbers"),
            ({"batch": (1, 2)}, "whole number"),
            ((1, 128), "takes a dict"),
            ({"ids": (10**9, 10**9)}, "elements"),
        ],
    )
    def test_mistakes(self, shapes, cause):
        assert cause in refusal(model(TOKENS), shapes)

    def test_a_fixed_size_cannot_be_changed(self):
        assert "export the model again" in refusal(small(), {"x": (2, 3, 6, 6)})

    def test_a_bound_input_becomes_a_constant_copy(self):
        mask = np.array([[1, 0]])
        sketch = dfx.from_onnx(model(TOKENS), constants={"mask": mask})
        mask[:] = 5
        assert sketch.reference({"ids": [[7, 8]]})["y"].tolist() == [[7, 0]]
