import os

import numpy as np
import pytest

import dfexplore as dfx
from dfexplore import devices, ops
from dfexplore.runtime import builds, bundle, cache, compiler, seeded_inputs
from dfexplore.runtime.session import session_of

# With no `ld`, PoCL can make no machine code, so success shows that all came from the cache.
SCRIPT = """
import os, numpy as np, dfexplore as dfx
from dfexplore.runtime.session import session_of
sketch = dfx.Sketch()
sketch.output("y", sketch.input("x", (100,)) * 3 + 1)
plan = sketch.fuse("none")
session_of(dfx.devices.pick())
if os.environ.get("CACHED"):
    os.environ["PATH"] = ""
print(plan.compile().run({"x": np.arange(100)})["y"].sum())
"""
RIGHT = "14950.0\n"


@pytest.fixture
def compiles(monkeypatch, tmp_path):
    """The texts that reach the compiler, with an empty cache on disk."""
    texts = []

    def recorded(session, text, options):
        texts.append(text)
        return compiler.compiled(session, text, options)

    monkeypatch.setenv("DFEXPLORE_CACHE", str(tmp_path))
    monkeypatch.setattr(builds, "compiled", recorded)
    monkeypatch.setattr(builds, "_built", type(builds._built)())
    return texts


def layers(name="image"):
    sketch = dfx.Sketch()
    x = sketch.input(name, (3, 35))
    for _ in range(4):
        x = ops.sigmoid(ops.tanh(x))
    sketch.output("y", x)
    return sketch


def assert_right(program, sketch):
    inputs = seeded_inputs(sketch)
    np.testing.assert_allclose(program.run(inputs)["y"], sketch.reference(inputs)["y"], 1e-5)


def test_each_distinct_kernel_is_built_once_whatever_its_names(compiles):
    assert_right(layers().fuse("none").compile(), layers())
    assert_right(layers("other").fuse("none").compile(), layers("other"))
    assert [text.count("__kernel") for text in compiles] == [2]


def test_other_drivers_get_their_binaries_back(compiles, monkeypatch):
    monkeypatch.setattr(session_of(devices.pick()), "is_pocl_cpu", False)
    for _ in range(2):
        builds._built.clear()
        assert_right(layers().fuse("none").compile(), layers())
    assert [type(text) for text in compiles] == [str, bytes]


def test_a_large_build_is_shared_between_processes(compiles, monkeypatch):
    monkeypatch.setattr(builds, "SHARE", 100)
    assert_right(layers().fuse("none").compile(), layers())
    assert sum(text.count("__kernel") for text in compiles) == 2


def test_kernels_with_clashing_names_share_a_program():
    text = """
    #define SCALE(x) ((x) * FACTOR)
    typedef {0} number;
    __constant number table[2] = {{1, {1}}};
    number helper(number x) {{ return SCALE(x); }}  // kernel helper
    __attribute__((reqd_work_group_size(1, 1, 1)))
    __kernel void main_(__global float *out) {{ out[{1}] = helper(table[1]) / 4; }}
    """
    import pyopencl as cl

    session, out = session_of(devices.pick()), np.zeros(4, np.float32)
    members = [
        (text.format("int", 2), ["-DFACTOR=5"], "a"),
        (text.format("float", 3), ["-DFACTOR=7"], "b"),
    ]
    program = compiler.compiled(session, "".join(bundle.member(*m) for m in members), [])
    buffer = session.allocate(out.nbytes)
    for name in "ab":
        cl.Kernel(program, name)(session.queue, (1,), (1,), buffer)
    cl.enqueue_copy(session.queue, out, buffer)
    assert out[2:].tolist() == [2, 5.25]


def test_the_cache_survives_two_processes_and_damage(python, tmp_path):
    racing = [python.start(SCRIPT) for _ in range(2)]
    assert [python.finish(process) for process in racing] == [RIGHT, RIGHT]
    assert python(SCRIPT, CACHED="1") == RIGHT
    home = tmp_path / "home"
    assert not any((home / ".cache/dfexplore/scratch").iterdir())
    for damage in (lambda data: data[: len(data) // 2], lambda data: data[:40] + data[40:][::-1]):
        for path in (path for path in home.rglob("*") if path.is_file()):
            path.write_bytes(damage(path.read_bytes()))
        assert python(SCRIPT) == RIGHT
    assert python(SCRIPT, CACHED="1") == RIGHT


def test_a_kill_in_mid_write_leaves_the_old_entry(python, tmp_path, monkeypatch):
    monkeypatch.setenv("DFEXPLORE_CACHE", str(tmp_path))
    cache.store("things", "key", b"old")
    script = """
import resource, signal
from dfexplore.runtime import cache
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
cache.store("things", "key", bytes(5000))
"""
    killed = python.start(script, DFEXPLORE_CACHE=str(tmp_path))
    killed.communicate()
    assert killed.returncode < 0 and len(list((tmp_path / "things").iterdir())) == 2
    assert cache.fetch("things", "key") == b"old"


def test_the_entries_unused_for_longest_are_pruned(tmp_path, monkeypatch):
    monkeypatch.setenv("DFEXPLORE_CACHE", str(tmp_path))
    monkeypatch.setattr(cache, "MAX_BYTES", 25_000)
    for age, key in enumerate("abc"):
        cache.store("things", key, bytes(10_000))
        os.utime(tmp_path / "things" / key, (1000 - age, 1000 - age))
    cache.fetch("things", "c")
    cache.prune("things")
    assert sorted(path.name for path in (tmp_path / "things").iterdir()) == ["a", "c"]


def test_a_home_that_cannot_be_written_works(python, tmp_path):
    (tmp_path / "file").touch()  # no folder can be made in it, not even by root
    assert python(SCRIPT, HOME=str(tmp_path / "file")) == RIGHT


def test_the_cache_may_be_deleted_between_builds(python):
    again = SCRIPT.replace("* 3 + 1", "* -3 + 298")
    deleting = "import shutil\nshutil.rmtree(dfx.pocl.cache_folder())\n"
    assert python(SCRIPT + deleting + again) == RIGHT * 2


def test_a_missing_linker_is_an_error_with_the_way_out(python):
    doctor = "from dfexplore.runtime import doctor\nprint(doctor())\n"
    process = python.start(doctor + SCRIPT, PATH="")
    out, err = process.communicate()
    if process.returncode == 0:  # conda's PoCL finds a linker of its own
        assert out.endswith(RIGHT) and not devices.pick().driver_version.startswith("3.")
    else:
        assert process.returncode == 1 and "install binutils" in err.splitlines()[-1]
        assert "install binutils" in out and "No kernel can run yet" in out


@pytest.mark.parametrize(
    "log",
    [
        "error: /cache/tempfile_ab.cl:12:5: use of undeclared identifier 'q'",
        "error: /cache/a.cl:12:5 <Spelling=/pocl/renames.h:8:21>: use of undeclared identifier 'q'",
        "<kernel>:3:1: warning: unused\n<kernel>:12:5: error: use of undeclared identifier 'q'",
    ],
)
def test_each_compilers_log_gives_the_line(log):
    (fault,) = compiler.faults_in(log, 0)
    assert (fault.line, fault.message) == (12, "use of undeclared identifier 'q'")


def test_resources_are_reported():
    resources = layers().fuse().compile().resources(0)
    assert resources.max_work_group >= 1 and "local memory" in repr(resources)
    ptx = "//\n.version 8.0\n.target sm_90, texmode_independent\n"
    assert compiler.ptx_in(ptx.encode() + b"\0") == ptx and compiler.ptx_in(b"\x7fELF") is None
