"""Whatever tensors are called, kernels build, names stay distinct and values are right."""

import re

import numpy as np
import pyopencl as cl
import pytest
from setups import under_every_writer

import dfexplore as dfx
from dfexplore import ops

HOSTILE = [
    '"', "a\nb", "a\rb", "a\\", "*/ #error", "// x", "??/", "<script>", "{{dst}}", "{0}",
    "%s", "\0", "x" * 5000,
    "温度", "湿度", "é", " ", "a b", "a.b", "a_b", "a-b", "A_B", "1", "1e5", "_",
    "kernel", "__kernel", "global", "local", "half", "float4", "int", "for", "main", "restrict",
    "image2d_t", "size_t", "true", "asm", "typeof", "NAN", "INFINITY", "M_PI", "FLT_MAX", "NULL",
    "CLK_LOCAL_MEM_FENCE", "cl_khr_fp64", "__LINE__", "linux", "exp", "max", "select", "barrier",
    "vload_half", "get_global_id", "convert_float", "as_int", "_cl_exp", "_v0", "_v1", "status",
]  # fmt: skip


def workload(names):
    """Every skeleton, with its tensors and outputs named from `names` while they last."""
    sketch, names = dfx.Sketch(), iter(names)

    def named(op, *operands, **attributes):
        return op(*operands, **attributes, name=next(names, None))

    x = sketch.input(next(names), (9, 9))
    w = sketch.constant(next(names), np.linspace(-1, 1, 81).reshape(9, 9))
    rows = sketch.input(next(names), (9,), "int32")
    output = next(names)
    y = named(ops.tanh, named(ops.matmul, named(ops.gather, x, rows), w))
    y = named(ops.matmul, named(ops.softmax, named(ops.matmul, y, x)), x)
    y = named(ops.cast, named(ops.layer_norm, y), "float16")
    y = named(ops.pool2d, named(ops.reshape, y, (9, 3, 3)), "average", 3, pad=1)
    for name in names:
        y = ops.maximum(y, -0.5, name=name)
    sketch.output(output, y)
    return sketch


def run(way, sketch):
    arrays = np.linspace(-2, 2, 81).reshape(9, 9), np.arange(9)[::-1]
    program = way.compile(sketch)
    (y,) = program.run(dict(zip(sketch.inputs, arrays, strict=True))).values()
    return program, y


def assert_names_change_nothing(way, names):
    _, expected = run(way, workload(f"name{n}" for n in range(len(names))))
    program, actual = run(way, workload(names))
    np.testing.assert_array_equal(actual, expected)
    # The runtime builds a nameless form, so only this shows that the text on display builds.
    for kernel in program.code.kernels:
        assert len(kernel.source.splitlines()) == len(kernel.lines)
        cl.Program(program.queue.context, kernel.source).build(list(kernel.build_options))


@under_every_writer
@pytest.mark.parametrize("start", range(0, len(HOSTILE), 16))
def test_hostile_names(way, start):
    assert_names_change_nothing(way, HOSTILE[start:] + HOSTILE[:start])


@under_every_writer
def test_names_that_the_writer_uses_itself(way):
    kernels = way.compile(workload(f"name{n}" for n in range(14))).code.kernels
    code = re.sub("//.*", "", "".join(kernel.source for kernel in kernels))
    words = sorted({word for word in re.findall(r"\b[A-Za-z_]\w*", code) if "name" not in word})
    for start in range(0, len(words), 14):
        assert_names_change_nothing(way, (words[start:] + words)[:14])
