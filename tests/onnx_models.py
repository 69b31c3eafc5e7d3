"""Small ONNX models from text, and their results by ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime

import dfexplore as dfx
from dfexplore.runtime import seeded_inputs


def model(graph, opset=17, functions="", **weights):
    """A model from ONNX's text format. A weight given as a shape gets seeded values."""
    header = f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]>'
    parsed = onnx.parser.parse_model(f"{header} model {graph} {functions}")
    draw = np.random.default_rng(1)
    for name, value in weights.items():
        array = draw.standard_normal(value, "float32") if isinstance(value, tuple) else value
        parsed.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), name))
    return parsed


def ints(*values):
    return np.array(values, "int64")


def operator_types(sketch):
    return [operator.type for operator in sketch.operators if operator.type != "output"]


def imported(proto, on_device=False, **options):
    """The model's sketch, once its results have matched ONNX Runtime's."""
    sketch = dfx.from_onnx(proto, **options)
    inputs = seeded_inputs(sketch)
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = 1, 4
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(proto.SerializeToString(), settings)
    results = sketch.fuse().compile().run(inputs) if on_device else sketch.reference(inputs)
    assert list(results) == [info.name for info in proto.graph.output]
    for result, truth in zip(results.values(), session.run(None, inputs), strict=True):
        assert (result.shape, result.dtype) == (truth.shape, truth.dtype)
        scale = np.abs(truth[np.isfinite(truth)].astype(float)).max(initial=0)
        np.testing.assert_allclose(result, truth, rtol=0, atol=1e-4 * scale)
    return sketch
