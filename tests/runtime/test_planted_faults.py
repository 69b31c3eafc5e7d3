"""Faults are planted in generated kernels; each must be caught and placed."""

import re

import numpy as np
import pytest

import dfexplore as dfx
from dfexplore import gallery, ops
from dfexplore.runtime import KernelError, compare, seeded_inputs

ROWS, COLUMNS = 9, 37


def scaled_rows(dtype="float32", writer="template"):
    sketch = dfx.Sketch()
    x, bias = sketch.input("x", (ROWS, COLUMNS), dtype), sketch.input("bias", (COLUMNS,), dtype)
    first = ops.tanh(x, name="first")
    shifted = ops.add(ops.mul(first, 1.7, name="scaled"), bias, name="shifted")
    sketch.output("y", ops.sigmoid(shifted, name="squashed"))
    return sketch.fuse(cut=[first]).compile(writer)


def planted(program, pattern, replacement, kernel=-1, **options):
    source, count = re.subn(pattern, replacement, program.code.kernels[kernel].source, count=1)
    assert count, program.code.kernels[kernel].source
    return program.edit(kernel, source, **options)


STORE = r"y_ptr\[(.*)\] = (\w+);"


@pytest.fixture(scope="module")
def program():
    return scaled_rows()


@pytest.mark.parametrize("writer", ["template", "tile"])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_untouched_kernels_raise_no_alarm(dtype, writer):
    program = scaled_rows(dtype, writer)
    report = program.check(virtual=True)
    assert report.ok and "Right" in repr(report) and program.sanitize().ok
    seen = [(check.kernel, check.tensor, check.virtual) for check in report.tensors]
    assert seen == [
        (0, "first", False),
        (1, "scaled", True),
        (1, "shifted", True),
        (1, "squashed", False),
    ]


def test_a_tail_off_by_one():
    sketch = dfx.Sketch()
    sketch.output("y", ops.neg(sketch.input("x", (ROWS, COLUMNS)), name="negated"))
    program = sketch.fuse().compile("template")
    size = ROWS * COLUMNS
    faulty = program.edit(0, program.code.kernels[0].source, window=((size + 1,), None))
    (fault,) = faulty.check().faults
    assert fault.kind == "stray write"
    assert f"1 element past the end of `y` (9, 37), from offset {size}" in fault.message
    (write,) = (fault for fault in faulty.sanitize().faults if fault.kind == "stray write")
    assert "y_ptr[" in write.text and write.operator == "y"
    with pytest.raises(KernelError, match="past the end"):
        faulty.run(seeded_inputs(sketch))


def test_a_row_that_stops_one_short():
    sketch = dfx.Sketch()
    total = ops.sum(sketch.input("x", (ROWS, 3001)), axis=1, name="total")
    sketch.output("y", ops.neg(total))
    first = planted(sketch.fuse().compile("template"), "< 3001", "< 3000").check().first
    assert (first.operator, first.virtual) == ("total", True) and first.wrong >= ROWS - 1


def test_a_wrong_broadcast_index(program):
    faulty = planted(program, r"bias_ptr\[\w+\]", f"bias_ptr[get_global_id(0) / {COLUMNS}]")
    inputs = seeded_inputs(program.code.plan.workload)
    first = faulty.check(inputs).first
    assert (first.kernel, first.tensor, first.virtual) == (1, "shifted", True)
    assert np.array_equal(first.error <= 1, np.eye(ROWS, COLUMNS, dtype=bool))
    row, column = first.index
    scaled = 1.7 * np.tanh(inputs["x"][row, column])
    assert first.expected == pytest.approx(scaled + inputs["bias"][column], abs=1e-5)
    assert first.actual == pytest.approx(scaled + inputs["bias"][row], abs=1e-5)
    assert f"{ROWS * COLUMNS - ROWS} of {ROWS * COLUMNS} elements wrong" in str(first)


def test_a_missing_barrier():
    sketch = dfx.Sketch()
    sketch.output("y", ops.sum(sketch.input("x", (2, 4096)), axis=1, name="total"))
    program = sketch.fuse(target="gpu").compile(target="gpu")
    assert program.sanitize().ok
    races = planted(program, r"barrier\(\w+\);", "").sanitize().faults
    assert races and all(f.kind == "race" and f.operator == "total" and f.line for f in races)


@pytest.mark.parametrize("writer", ["template", "tile"])
def test_a_dropped_float16_rounding(writer):
    faulty = planted(scaled_rows("float16", writer), r"( scaled = )\w*round\w*\(", r"\1(")
    first = faulty.check().first
    assert (first.kernel, first.operator, first.virtual) == (1, "scaled", True)


def test_an_unwritten_output(program):
    report = planted(program, STORE, rf"if ((\1) % {COLUMNS} != 36) y_ptr[\1] = \2;").check()
    first = report.first
    assert (first.tensor, first.wrong, first.unwritten, first.index) == ("squashed", 9, 9, (0, 36))
    assert np.isnan(first.error[:, 36]).all() and "unwritten" in repr(report)


def test_an_endless_loop(program):
    loop = "while (*(volatile __global const float *)bias_ptr < 100) {}"
    faulty = planted(program, r"(.* shifted = .*)", rf"\1\n{loop}", time_limit=1)
    (fault,) = faulty.check().faults
    assert (fault.kind, fault.kernel, fault.text, fault.operator) == ("timeout", 1, loop, "shifted")
    assert loop in faulty.edits[1]
    inputs = {"x": np.zeros((ROWS, COLUMNS)), "bias": np.zeros(COLUMNS)}
    with pytest.raises(KernelError, match="within 1 s"):
        faulty.run(inputs)
    assert (faulty.run(inputs | {"bias": np.full(COLUMNS, 200)})["y"] == 1).all()


def test_the_simulator_blames_only_an_edit_for_running_long(program):
    faulty = planted(program, STORE, r"y_ptr[\1] = \2;\nfor (volatile int i = 0; i < 1;) {}")
    (fault,) = faulty.sanitize(1, time_limit=0.5).faults
    assert fault.kind == "timeout" and "volatile" in fault.text
    report = gallery.mlp(32, 64).fuse().compile("template").sanitize(0, time_limit=0.01)
    assert report.ok and "only a part ran" in repr(report)


def test_one_element_that_is_slightly_wrong(program):
    first = planted(program, STORE, r"y_ptr[\1] = \2 * ((\1) == 100 ? 1.00002f : 1);").check().first
    assert (first.wrong, first.index) == (1, divmod(100, COLUMNS))


def test_only_the_kernel_at_fault_is_blamed(program):
    report = planted(program, r"tanh\(", "sin(", kernel=0).check()
    assert [check.tensor for check in report.tensors if not check.ok] == ["first"] and not report


def test_a_write_into_an_input(program):
    faulty = planted(program, STORE, r"y_ptr[\1] = \2; ((__global float *)bias_ptr)[0] = 0;")
    assert "wrote into `bias`" in faulty.check().faults[0].message


def test_a_crash(program):
    faulty = planted(program, STORE, r"y_ptr[(1L << 44) + \1] = \2;")
    (fault,) = faulty.check().faults
    assert fault.kind == "crash" and "1L << 44" in fault.text
    with pytest.raises(KernelError, match="crashed"):
        faulty.profile()
    assert program.edit(1, program.code.kernels[1].source).check().ok


def test_a_compiler_error_points_at_line_and_operator(program, capfd):
    with pytest.raises(KernelError, match="nonsense") as caught:
        planted(program, r"( shifted = )", r"\1nonsense * ")
    (fault,) = caught.value.faults
    assert fault.operator == "shifted" and " shifted = " in fault.text
    assert " shifted = " in program.code.kernels[1].lines[fault.line - 1].text
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("arguments", "options", "words"),
    [
        ((2, ""), {}, "no kernel 2"),
        ((0, None), {}, "is text"),
        ((0, ""), {}, "exactly one __kernel"),
        ((0, "__kernel void k(__global float *x) {}"), {}, "keep its 2 arguments"),
        ((0, ""), {"time_limit": 0}, "time_limit"),
        ((0, ""), {"window": ((10,), (3,))}, "window must be"),
    ],
)
def test_a_bad_edit_is_refused(program, arguments, options, words):
    with pytest.raises(dfx.Error, match=words):
        program.edit(*arguments, **options)


def test_a_harmless_edit_is_right_and_can_be_timed(program, capsys):
    inputs = seeded_inputs(program.code.plan.workload)
    edited = planted(program, STORE, r'y_ptr[\1] = \2; if ((\1) == 5) printf("five\\n");')
    edited = planted(edited, r"\n", "\r\n// a comment of the reader's\r\n", kernel=0)
    np.testing.assert_array_equal(edited.run(inputs)["y"], program.run(inputs)["y"])
    assert capsys.readouterr().out == "five\n"
    assert edited.original is program and sorted(edited.edits) == [0, 1] and not program.edits
    comparison = compare({"edited": edited, "original": program}, seconds=0)
    assert all(comparison.checks.values()) and comparison.profiles["edited"].total.median > 0


def test_a_kernel_from_the_builder_is_an_edit_too():
    sketch = dfx.Sketch()
    x = sketch.input("x", (50,))
    y = sketch.output("y", x * 2)
    plan = sketch.fuse()
    k = dfx.KernelBuilder(plan.groups[0])
    (i,) = k.grid(i=x.size)
    k.store(y, i, k.value(x.at(i) * 3))
    edited = plan.compile().edit(0, k.finish())
    assert (edited.run({"x": np.ones(50)})["y"] == 3).all() and edited.check().first.wrong == 50


def test_without_oclgrind_the_message_says_how_to_get_it(program, monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(dfx.Error, match="apt install oclgrind"):
        program.sanitize(0)
