import gc
import os
import signal
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

import dfexplore as dfx
from dfexplore import ops

ROWS, COLUMNS = 7, 20
X = np.arange(ROWS * COLUMNS, dtype=np.float32).reshape(ROWS, COLUMNS)
BIAS = np.arange(COLUMNS, dtype=np.float32)


def expected(x):
    return (np.asarray(x, np.float32) * 2 + BIAS).T


def compiled(shape=X.shape, **options):
    sketch = dfx.Sketch()
    bias = sketch.constant("bias", np.resize(BIAS, shape[1]))
    sketch.output("y", ops.transpose(sketch.input("x", shape) * 2 + bias))
    return sketch.fuse("none").compile(**options)


@pytest.fixture
def program(either_memory):
    return compiled()


def shifted(array, offset):
    """A copy that starts this many bytes after a multiple of 64."""
    raw = np.zeros(array.nbytes + 128, np.uint8)
    start = -raw.ctypes.data % 64 + offset
    copy = raw[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


AS_PEOPLE_HAVE_THEM = [
    X,
    np.asfortranarray(X),
    np.repeat(X, 2, axis=1)[:, ::2],
    X[::-1],
    np.broadcast_to(BIAS, X.shape),
    np.frombuffer(X.tobytes(), np.float32).reshape(X.shape),
    shifted(X, 1),
    shifted(X, 4),
    X.astype(">f4"),
    X.astype(np.float64),
    X.astype(np.int32),
    X.tolist(),
]


@pytest.mark.parametrize("target", [None, "gpu"])
def test_arrays_go_in_as_people_have_them(either_memory, target):
    program = compiled(target=target)
    for x in AS_PEOPLE_HAVE_THEM:
        y = program.run({"x": x})["y"]
        np.testing.assert_array_equal(y, expected(x), strict=True)
        assert y.flags.writeable and y.flags.c_contiguous and y.ctypes.data % 64 == 0


@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        ({"x": X.T}, r"'x' must have shape \(7, 20\)"),
        ({}, "Missing input: 'x'"),
        ({"x": X, "z": X}, "no input 'z'"),
        ({"xx": X}, "no input 'xx'"),
        ({"x": X.astype(complex)}, "real numbers"),
        ({"x": None}, "'x'"),
        (X, "dict by name"),
    ],
)
def test_a_mistake_in_the_inputs_is_named(inputs, words):
    with pytest.raises(dfx.Error, match=words):
        compiled().run(inputs)


def test_a_result_is_never_overwritten(program):
    whole = [program.run({"x": X + n})["y"] for n in range(6)]
    corners = [program.run({"x": X + n})["y"][3:].T[1:] for n in range(6)]
    buffers = [memoryview(program.run({"x": X + n})["y"]) for n in range(6)]
    for _ in range(6):
        program.run({"x": -X})
    del program
    gc.collect()
    for n in range(6):
        np.testing.assert_array_equal(whole[n], expected(X + n))
        np.testing.assert_array_equal(corners[n], expected(X + n)[3:].T[1:])
        np.testing.assert_array_equal(buffers[n], expected(X + n))


def test_a_dropped_result_gives_its_memory_to_the_next(program):
    y = program.run({"x": X})["y"]
    address, y.flags.writeable = y.ctypes.data, False
    del y
    y = program.run({"x": X})["y"]
    assert y.ctypes.data == address and y.flags.writeable


def test_a_result_can_be_the_next_input():
    sketch = dfx.Sketch()
    sketch.output("y", sketch.input("x", (1000,))[::-1] + 1)
    program, x = sketch.fuse().compile(), np.arange(1000.0)
    for _ in range(6):
        x = program.run({"x": x})["y"]
    np.testing.assert_array_equal(x, np.arange(1000) + 6)


def test_device_arrays_give_device_arrays(program):
    from pyopencl.array import Array, to_device

    x = to_device(program.queue, X)
    kept = [program.run({"x": to_device(program.queue, X + n)})["y"][2:] for n in range(5)]
    y = program.run({"x": x})["y"]
    assert isinstance(y, Array) and y.queue == program.queue
    np.testing.assert_array_equal(y.get(), expected(X))
    for n, part in enumerate(kept):
        np.testing.assert_array_equal(part.get(), expected(X + n)[2:])
    with pytest.raises(dfx.Error, match="must have shape"):
        program.run({"x": y})


def test_device_arrays_may_be_views_or_from_another_context(program):
    from pyopencl import CommandQueue, Context
    from pyopencl.array import to_device

    foreign = to_device(CommandQueue(Context([program.device])), X)
    later_rows = to_device(program.queue, np.vstack([-X, X]))[ROWS:]
    transposed = to_device(program.queue, X.T.copy()).T
    for x in (foreign, later_rows, transposed, to_device(program.queue, X.astype(np.float64))):
        np.testing.assert_array_equal(program.run({"x": x})["y"].get(), expected(X))


def test_scalars_empty_tensors_and_unused_inputs(either_memory):
    sketch = dfx.Sketch()
    scalar, empty = sketch.input("scalar", ()), sketch.input("empty", (0, 3))
    sketch.input("unused", (2,), "bool")
    sketch.output("twice", scalar * 2)
    sketch.output("nothing", empty + scalar)
    sketch.output("zeros", ops.sum(empty * 2, axis=0))
    program = sketch.fuse("none").compile()
    results = program.run({"scalar": 1.5, "empty": np.empty((0, 3)), "unused": [True, False]})
    assert results["twice"].shape == () and results["twice"] == 3
    assert results["nothing"].shape == (0, 3) and results["zeros"].tolist() == [0, 0, 0]
    assert program.check().ok and len(program.profile(seconds=0).kernels) == len(
        program.code.kernels
    )


def test_a_bad_gather_index_is_an_error_and_the_program_goes_on(either_memory):
    sketch = dfx.Sketch()
    ids = sketch.input("ids", (3,), "int64")
    sketch.output("y", ops.gather(sketch.constant("table", X), ids, name="embed"))
    program = sketch.fuse().compile()
    for call in (program.run, program.check):
        with pytest.raises(dfx.Error, match="`embed`: gather index 7 is out of range for size 7"):
            call({"ids": [0, 7, 1]})
        np.testing.assert_array_equal(program.run({"ids": [6, -1, 0]})["y"], X[[6, -1, 0]])
    assert program.check().ok


def test_threads_share_a_program(program):
    def work(n):
        return all((program.run({"x": X + n})["y"] == expected(X + n)).all() for _ in range(100))

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(work, range(4)))


def test_an_interrupt_leaves_the_program_usable(either_memory):
    x = np.resize(X, (4000, COLUMNS))
    program = compiled(x.shape)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        for delay in np.linspace(0.001, 0.01, 25):
            with pytest.raises(KeyboardInterrupt):
                threading.Timer(delay, os.kill, (os.getpid(), signal.SIGINT)).start()
                while True:
                    program.run({"x": x + 1})
            np.testing.assert_array_equal(program.run({"x": x})["y"], expected(x))
    finally:
        signal.signal(signal.SIGINT, previous)


def test_ten_thousand_runs_grow_nothing():
    program, process = compiled(), psutil.Process()

    def runs(count):
        for _ in range(count):
            program.run({"x": X.copy()})
        return tracemalloc.get_traced_memory()[0], process.memory_info().rss

    tracemalloc.start()
    try:
        before, after = runs(500), runs(10_000)
    finally:
        tracemalloc.stop()
    assert after[0] - before[0] < 20_000 and after[1] - before[1] < 1_000_000


def test_too_little_memory_is_refused_with_the_amount():
    sketch = dfx.Sketch()
    sketch.output("y", sketch.input("x", (500_000, 1)) * sketch.input("z", (500_000,)))
    with pytest.raises(dfx.Error, match=r"needs 1000\.0 GB of memory"):
        sketch.fuse().compile()


def test_a_memory_cap_is_respected(python):
    script = """
import resource, psutil, dfexplore as dfx
sketch = dfx.Sketch()
sketch.output("y", sketch.input("x", (250_000_000,)) + 1)
plan = sketch.fuse()
cap = psutil.Process().memory_info().vms + 10**9
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
try:
    plan.compile()
except dfx.Error as error:
    print(error)
"""
    assert "needs 2.0 GB of memory" in python(script)
