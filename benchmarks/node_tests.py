"""Runs ONNX's own node tests on the device: all that use only the operators and dtypes in scope.

Inputs that decide shapes are bound as constants. A test passes, is refused with a `dfx.Error`,
or gives a wrong answer. A few miss their tolerance by rounding that is the test's own; they are
listed with the evidence, and do not count as passed.
The exit status is 1 for any wrong answer, or if under 90% pass.
"""

from __future__ import annotations

import sys
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator
from tqdm import tqdm

import dfexplore as dfx
from benchmarks import common
from benchmarks.models import shapes_of
from dfexplore import dtypes
from dfexplore.importers.onnx_inputs import declared
from dfexplore.importers.onnx_model import SUPPORTED

Arrays = Mapping[str, np.ndarray]

_SECOND_DECIDES = [
    "Expand",
    "GatherND",
    "Reshape",
    "Split",
    "Squeeze",
    "Tile",
    "Trilu",
    "Unsqueeze",
]
_SECOND_DECIDES += [
    "CumSum",
    "Upsample",
    *(name for name in SUPPORTED if name.startswith("Reduce")),
]
_DECIDING = dict.fromkeys(_SECOND_DECIDES, (1,)) | {
    "ConstantOfShape": (0,), "Dropout": (1, 2), "Pad": (1, 3), "Range": (0, 1, 2),
    "Resize": (1, 2, 3), "Slice": (1, 2, 3, 4),
}  # fmt: skip
"""By operator, the positions of the inputs that decide its result's shape or what it does."""


def in_scope() -> list[Any]:
    """The tests, as `onnx.backend.test` makes them."""
    from onnx.backend.test.case.node import collect_testcases

    def fits(graph: onnx.GraphProto) -> bool:
        boundary = map(declared, [*graph.input, *graph.output])
        typed = all(given.dtype in dtypes.ALL for given in boundary)
        return typed and all(node.op_type in SUPPORTED and not node.domain for node in graph.node)

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the tests' authors overflow on purpose
        tests = collect_testcases(None)  # type: ignore[arg-type]
    return sorted((test for test in tests if fits(test.model.graph)), key=lambda test: test.name)


def _deciding(graph: onnx.GraphProto) -> set[str]:
    """The tensors whose values decide a shape."""
    found: set[str] = set()
    for node in reversed(graph.node):
        found.update(n for i, n in enumerate(node.input) if i in _DECIDING.get(node.op_type, ()))
        if node.op_type not in ("Shape", "Size") and found.intersection(node.output):
            found.update(node.input[:1] if node.op_type == "CastLike" else node.input)
    return found


def _array(value: Any) -> np.ndarray:
    is_proto = isinstance(value, onnx.TensorProto)
    return onnx.numpy_helper.to_array(value) if is_proto else np.asarray(value)


def _mismatch(test: Any, results: Arrays, expected: Sequence[Any]) -> str:
    """How the results miss the expected values by the test's own tolerance, if they do."""
    for info, truth in zip(test.model.graph.output, map(_array, expected), strict=True):
        result = results[info.name]
        if (result.shape, result.dtype) != (truth.shape, truth.dtype):
            return f"{info.name} is {result.dtype} {result.shape}"
        if truth.dtype.kind == "f":
            right = np.isclose(result, truth, test.rtol, test.atol, equal_nan=True)
        else:
            right = result == truth
        if not right.all():
            return f"{info.name} has {result[~right][0]:.6g} for {truth[~right][0]:.6g}"
    return ""


def _excuse(test: Any, inputs: Arrays, results: Arrays, expected: Sequence[np.ndarray]) -> str:
    """Why a miss is the test's rounding and not our fault, by ONNX's own reference evaluator."""
    evaluator = ReferenceEvaluator(test.model)
    with np.errstate(all="ignore"):
        if "_expanded" in test.name and not _mismatch(test, results, evaluator.run(None, inputs)):
            return "ONNX's evaluator gets the same from this spelled-out graph"
        if all(array.dtype == "float16" for array in (*inputs.values(), *expected)):
            exact = evaluator.run(None, {name: x.astype("float64") for name, x in inputs.items()})
            ours, theirs = (common.relative_error(y, exact) for y in (results.values(), expected))
            if ours <= theirs:
                return (
                    f"from the float64 result we are {ours:.1e} off, and the test is {theirs:.1e}"
                )
    return ""


def outcome(test: Any, device: str | None = None, on_device: bool = True) -> tuple[str, str]:
    """One of "passed", "refused", "rounding" and "wrong", and why."""
    graph = test.model.graph
    for given, expected in test.data_sets:
        arrays = {info.name: _array(x) for info, x in zip(graph.input, given, strict=True)}
        constants = {name: arrays[name] for name in _deciding(graph) & arrays.keys()}
        inputs = {name: array for name, array in arrays.items() if name not in constants}
        try:
            sketch = dfx.from_onnx(test.model, shapes_of(inputs), constants=constants)
        except dfx.Error as error:
            return "refused", " ".join(str(error).splitlines()[1:-1] or [str(error)]).lstrip("- ")
        results = (sketch.fuse().compile(device=device).run if on_device else sketch.reference)(
            inputs
        )
        if problem := _mismatch(test, results, expected):
            excuse = _excuse(test, arrays, results, list(map(_array, expected)))
            return ("rounding", f"{problem}; {excuse}") if excuse else ("wrong", problem)
    return "passed", ""


def main() -> int:
    parser = common.parser(__doc__)
    parser.add_argument("--match", default="", help="only the tests with this in their name")
    parser.add_argument("--reference", action="store_true", help="use NumPy in place of the device")
    arguments = parser.parse_args()
    tests = [test for test in in_scope() if arguments.match in test.name]
    outcomes = {}
    for test in tqdm(tests, disable=None):
        try:
            outcomes[test.name] = outcome(test, arguments.device, not arguments.reference)
        except Exception as error:  # a crash in one test must not hide the others
            outcomes[test.name] = "wrong", " ".join(repr(error).split())[:200]
    rows = [(name, *result) for name, result in outcomes.items() if result[0] != "passed"]
    print(common.markdown(["Test", "Outcome", "Why"], sorted(rows, key=lambda row: row[1])))
    counts = Counter(verdict for verdict, _ in outcomes.values())
    share = counts["passed"] / max(len(tests), 1)
    print(
        f"\nonnx {onnx.__version__}: of {len(tests)} tests, {counts['passed']} pass ({share:.1%}), "
        f"{counts['refused']} are refused, {counts['rounding']} miss by the test's own rounding "
        f"and {counts['wrong']} give a wrong answer."
    )
    return int(counts["wrong"] > 0 or share < 0.9)


if __name__ == "__main__":
    sys.exit(main())
