import gc
import threading

import numpy as np
import psutil
import pytest

import dfexplore as dfx
from dfexplore import gallery
from dfexplore.runtime import Cancelled, Job, Worker, compare, compile_plan, seeded_inputs

SPIN = "while (*(volatile __global const float *)a_ptr < 100) {}\n}"


@pytest.fixture(scope="module")
def worker():
    with Worker() as worker:
        yield worker


@pytest.fixture
def program(worker):
    return compile_plan(gallery.chain(5, 7).fuse(), "template", worker=worker)


def test_a_worker_gives_the_same_values_even_after_it_was_killed(program, worker):
    inputs = seeded_inputs(program.code.plan.workload)
    here = program.code.plan.compile("template").run(inputs)["y"]
    np.testing.assert_array_equal(program.run(inputs)["y"], here)
    worker._process.popen.kill()
    worker._process.popen.wait()
    result = program.run(inputs)["y"]
    np.testing.assert_array_equal(result, here)
    assert result.flags.writeable


def test_a_job_reports_its_progress(worker):
    heard = []
    job = Job(lambda: compare(gallery.chain(5, 7), worker=worker, seconds=0), heard.append)
    assert all(job.future.result(120).checks.values())
    assert ("Checking kernels", 6, 7) in heard


def test_cancelling_stops_a_kernel_that_never_ends(program):
    source = program.code.kernels[0].source.rstrip().removesuffix("}") + SPIN
    endless, started = program.edit(0, source, time_limit=1000), threading.Event()
    job = Job(endless.check, lambda _: started.set())
    assert started.wait(60)
    threading.Timer(0.3, job.cancel).start()
    assert isinstance(job.future.exception(60), Cancelled)
    assert program.check().ok


def test_a_dropped_program_is_dropped_in_the_worker_too(program, worker):
    other = compile_plan(program.code.plan, "template", worker=worker)
    token = other.executor.token
    assert token in worker._process.held
    del other
    gc.collect()
    program.resources(0)
    assert token not in worker._process.held


def test_the_worker_ends_with_a_script_that_is_killed(python):
    script = f"""
import dfexplore as dfx
from dfexplore import gallery
program = gallery.chain(5, 7).fuse().compile("template")
source = program.code.kernels[0].source.rstrip().removesuffix("}}") + {SPIN!r}
edited = program.edit(0, source, time_limit=1000)
print("built", flush=True)
edited.check()
"""
    with python.start(script) as process:
        assert process.stdout.readline() == "built\n"
        (child,) = psutil.Process(process.pid).children()
        process.kill()
    _, alive = psutil.wait_procs([child], timeout=2)
    assert not alive or child.status() == psutil.STATUS_ZOMBIE


def test_opencl_from_a_file_runs_only_when_trusted(tmp_path):
    @dfx.template("{{x}} * 2.0f")
    def doubled_in_worker_test(x):
        return x * 2

    sketch = dfx.Sketch()
    sketch.output("y", doubled_in_worker_test(sketch.input("x", (9,))))
    sketch.save(tmp_path / "a.dfx")
    del dfx.sketch.operator.REGISTRY["doubled_in_worker_test"]
    try:
        with pytest.raises(dfx.Error, match="came from a file"):
            dfx.load(tmp_path / "a.dfx").fuse().compile()
        assert dfx.load(tmp_path / "a.dfx", trust=True).fuse().compile().check().ok
    finally:
        dfx.sketch.operator.REGISTRY.pop("doubled_in_worker_test", None)
