"""Small workloads that between them take every path of the GPU's schedules, with NumPy's answers.

Run as a script, it checks them with NVIDIA's instructions emulated; Oclgrind goes in front.
"""

import sys
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import ptx_in_opencl
from numpy.lib.stride_tricks import sliding_window_view

import dfexplore as dfx
from dfexplore import Schedule, ops


class Case(NamedTuple):
    """`build` takes tensors and `expect` arrays. A shape in a list stands for a constant."""

    build: Callable
    expect: Callable
    shapes: tuple
    schedule: Schedule = Schedule()
    dtype: str = "float32"
    words: str = ""
    """What the kernel's text must contain, to show that the path is taken."""

    def arrays(self):
        rng = np.random.default_rng(0)
        return [rng.standard_normal(shape).astype(self.dtype) for shape in self.shapes]

    def sketch(self, arrays):
        sketch = dfx.Sketch()
        tensors = [
            sketch.constant(f"x{n}", array)
            if isinstance(shape, list)
            else sketch.input(f"x{n}", shape, self.dtype)
            for n, (shape, array) in enumerate(zip(self.shapes, arrays, strict=True))
        ]
        sketch.output("y", self.build(*tensors))
        return sketch

    def check(self, target, arrays=None):
        arrays = arrays or self.arrays()
        sketch = self.sketch(arrays)
        program = sketch.fuse(target=target).compile(target=target, schedules={0: self.schedule})
        (kernel,) = program.code.kernels
        assert self.words in kernel.source
        result = program.run({name: arrays[int(name[1:])] for name in sketch.inputs})["y"]
        with np.errstate(invalid="ignore"):
            expected = self.expect(*(array.astype(float) for array in arrays))
        tolerance = 4e-3 if self.dtype == "float16" else 1e-5
        scale = np.abs(expected[np.isfinite(expected)]).max()
        np.testing.assert_allclose(result, expected, rtol=0, atol=tolerance * scale)


def softmax(x, axis=-1):
    terms = np.exp(x - x.max(axis, keepdims=True))
    return terms / terms.sum(axis, keepdims=True)


def convolve(x, w):
    windows = sliding_window_view(np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)]), (3, 3), (1, 2))
    return np.einsum("nhwcij,oijc->nhwo", windows, w)


def matmul(*shapes, **options):
    return Case(ops.matmul, np.matmul, shapes, **options)


def conv(*shapes, **options):
    return Case(lambda x, w: ops.conv2d(x, w, pad=1), convolve, shapes, **options)


def nchw_conv(*shapes, **options):
    return Case(
        lambda x, w: ops.transpose(
            ops.conv2d(ops.transpose(x, (0, 2, 3, 1)), w, pad=1), (0, 3, 1, 2)
        ),
        lambda x, w: convolve(x.transpose(0, 2, 3, 1), w).transpose(0, 3, 1, 2),
        shapes,
        **options,
    )


def attention(queries, keys, depth, channels, **options):
    root = depth**0.5
    return Case(
        lambda q, k, v, mask: ops.softmax(ops.matmul(q, k, transpose_b=True) / root + mask) @ v,
        lambda q, k, v, mask: softmax(q @ k.T / root + mask) @ v,
        ((queries, depth), (keys, depth), (keys, channels), (keys,)),
        **options,
    )


def transposed(*shapes, **options):
    return Case(
        lambda a, b: ops.matmul(a, b, True, True), lambda a, b: a.T @ b.T, shapes, **options
    )


def rows(shape, axis=-1, **options):
    return Case(lambda x: ops.softmax(x, axis), lambda x: softmax(x, axis), (shape,), **options)


PORTABLE = {
    "flat map": Case(ops.add, np.add, ((5, 7), (7,)), words="fill no vector"),
    "folded map": Case(ops.exp, np.exp, ((44,),), Schedule(m0=4)),
    "transpose": Case(lambda x: ops.transpose(x, (1, 0)), np.transpose, ((24, 19),), words="patch"),
    "rows with a tail": rows((7, 148), schedule=Schedule(k0=3)),
    "rows of half pairs": rows((3, 62), dtype="float16", words="float2"),
    "rows side by side": rows((2, 37, 24), 1, schedule=Schedule(n0=4), words="across rows"),
    "a long row": rows((1, 9001), schedule=Schedule(work_group=4), words="earlier_blocks"),
    "overlapping tiles": matmul((2, 72, 40), [40, 68], schedule=Schedule(8, 8, 16, 64)),
    "odd sizes": matmul((13, 7), (7, 5), schedule=Schedule(3, 2)),
    "one row": matmul((1, 300), [300, 9], words="slice"),
    "transposed halves": transposed((24, 16), (20, 24), dtype="float16"),
    "two products": Case(
        lambda x, a, b: ops.tanh(ops.relu(x) @ a) * (ops.relu(x) @ b),
        lambda x, a, b: np.tanh(np.maximum(x, 0) @ a) * (np.maximum(x, 0) @ b),
        ((10, 12), [12, 20], [12, 20]),
    ),
    "odd channels": nchw_conv((2, 13, 4, 6), [6, 3, 3, 13]),
    "winograd 2": nchw_conv(
        (2, 6, 5, 6), [9, 3, 3, 6], schedule=Schedule(winograd=2), words="16 small"
    ),
    "winograd 4": conv((1, 9, 7, 5), [4, 3, 3, 5], schedule=Schedule(winograd=4), words="36 small"),
    "attention": attention(19, 41, 12, 10, schedule=Schedule(2, 4, 16, 32)),
    "one query": attention(1, 20, 8, 6),
    "deep queries": attention(16, 33, 160, 4, schedule=Schedule(2, 1, 64, 32), words="chunk"),
}

HALVES = {"dtype": "float16"}
NVIDIA = {
    "shuffles": rows((2, 520), schedule=Schedule(k0=2), words="inline_exchange", **HALVES),
    "quotient": Case(
        ops.sigmoid, lambda x: 1 / (1 + np.exp(-x)), ((40,),), words="quotient", **HALVES
    ),
    "copies": conv(
        (1, 4, 5, 8), [8, 3, 3, 8], schedule=Schedule(2, 4, 16, 32), words="inline_copy"
    ),
    "winograd": conv(
        (1, 4, 4, 8), [4, 3, 3, 8], schedule=Schedule(4, 4, 4, 16, 2), words="16 small"
    ),
    "mma": matmul(
        (20, 72), [72, 16], schedule=Schedule(2, 4, 16, 32), words="inline_mma", **HALVES
    ),
    "mma, transposed": transposed((24, 16), (16, 24), schedule=Schedule(2, 4, 16, 32), **HALVES),
    "mma, odd": matmul((5, 19), (19, 7), schedule=Schedule(2, 4, 16, 64), words="slice", **HALVES),
    "wgmma": matmul((72, 64), [64, 16], schedule=Schedule(2, 4, 64, 128), words="wgmma", **HALVES),
    "wgmma, transposed": transposed(
        (32, 64), (32, 32), schedule=Schedule(2, 8, 32, 128), words="wgmma32_10", **HALVES
    ),
    "mma attention": attention(
        17, 24, 12, 8, schedule=Schedule(2, 4, 16, 32), words="inline_mma", **HALVES
    ),
    "wgmma attention": attention(
        64, 24, 16, 16, schedule=Schedule(2, 4, 16, 128), words="wgmma", **HALVES
    ),
}


if __name__ == "__main__":
    ptx_in_opencl.install()
    for name in sys.argv[1:]:
        target, case = ("h100", NVIDIA[name]) if name in NVIDIA else ("gpu", PORTABLE[name])
        case.check(target)
        print(name)
