"""Runs whole models on the device, and compares them with ONNX Runtime to 1e-4.

The models are five trained ones of different families, and the nine "light" networks that come
with the onnx package. Those have one value for all weights, so they get seeded ones first.
"""

from __future__ import annotations

import math
import sys
from pathlib import Path

import numpy as np
import onnx

import dfexplore as dfx
from benchmarks import common
from benchmarks.models import MODELS, OTHER_MODELS, Inputs, shapes_of
from dfexplore import runtime

TRAINED = MODELS | OTHER_MODELS
LIGHT = {
    path.stem: path
    for path in sorted((Path(onnx.__file__).parent / "backend/test/data/light").glob("*.onnx"))
}


def with_seeded_weights(model: onnx.ModelProto) -> onnx.ModelProto:
    """Replaces a light network's fills. With those, all channels are alike and hide mistakes."""
    graph, draw = model.graph, np.random.default_rng(0)
    stored = {tensor.name: tensor for tensor in graph.initializer}
    for node in [node for node in graph.node if node.op_type == "ConstantOfShape"]:
        shape = onnx.numpy_helper.to_array(stored[node.input[0]]).tolist()
        values = draw.random(shape, "float32")
        fan_in = math.prod(shape[1:])
        # A vector may be a variance, so it stays positive.
        values = (values - 0.5) * (12 / fan_in) ** 0.5 if fan_in > 1 else values * 0.5 + 0.25
        graph.initializer.append(onnx.numpy_helper.from_array(values, node.output[0]))
        graph.node.remove(node)
    if graph.node[-1].op_type == "Softmax":  # which could saturate, so its input is compared too
        graph.output.append(onnx.ValueInfoProto(name=graph.node[-1].input[0]))
    model.ir_version = max(model.ir_version, 4)  # from which weights need not be inputs
    return model


def compare(
    model: Path | bytes, inputs: Inputs | None, device: str | None
) -> tuple[int, int, float]:
    """The operators, the kernels, and the error."""
    sketch = dfx.from_onnx(model, shapes_of(inputs or {}))
    inputs = inputs or runtime.seeded_inputs(sketch)
    plan = sketch.fuse()
    results = plan.compile(device=device).run(inputs)
    expected = common.onnxruntime_session(model).run(list(results), inputs)
    operators = len(sketch.operators) - len(sketch.outputs)
    return operators, len(plan.groups), common.relative_error(results.values(), expected)


def main() -> int:
    parser, known = common.parser(__doc__), [*TRAINED, *LIGHT]
    parser.add_argument(
        "--models",
        nargs="+",
        choices=known,
        default=known,
        metavar="NAME",
        help="among %(choices)s",
    )
    parser.add_argument(
        "--as-shipped", action="store_true", help="keep the light networks' weights"
    )
    arguments, rows, wrong = parser.parse_args(), [], False
    for name in arguments.models:
        if name in TRAINED:
            model, inputs = TRAINED[name].path(), TRAINED[name].inputs()
        elif arguments.as_shipped:
            model, inputs = LIGHT[name], None
        else:
            model, inputs = with_seeded_weights(onnx.load(LIGHT[name])).SerializeToString(), None
        operators, kernels, error = compare(model, inputs, arguments.device)
        right = error <= common.TOLERANCE["float32"]
        rows.append([name, operators, kernels, f"{error:.1e}", "yes" if right else "NO"])
        print(*rows[-1], file=sys.stderr, flush=True)
        wrong |= not right
    print(common.markdown(["Model", "Operators", "Kernels", "Error", "Matches"], rows))
    return int(wrong)


if __name__ == "__main__":
    sys.exit(main())
