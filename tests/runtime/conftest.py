import os
import subprocess
import sys

import pytest

from dfexplore import devices
from dfexplore.runtime.session import session_of


@pytest.fixture
def python(tmp_path):
    """Runs a script, with no __main__ guard, in a process with a home of its own."""

    def start(script, launcher=(), **variables):
        path = tmp_path / f"script_{abs(hash(script))}.py"
        path.write_text(script)
        unset = ("XDG_CACHE_HOME", "DFEXPLORE_CACHE", "POCL_CACHE_DIR")
        environment = {name: value for name, value in os.environ.items() if name not in unset}
        environment |= {"HOME": str(tmp_path / "home"), **variables}
        command = [*launcher, sys.executable, "-W", "error", str(path)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(command, env=environment, cwd=tmp_path, text=True, **pipes)

    def run(script, **variables):
        return finish(start(script, **variables))

    def finish(process):
        out, err = process.communicate(timeout=300)
        assert (process.returncode, err) == (0, "")
        return out

    run.start, run.finish = start, finish
    return run


@pytest.fixture(params=["host memory", "device memory"])
def either_memory(request, monkeypatch):
    """The second makes a CPU take a GPU's path, with buffers of its own and copies."""
    if request.param == "device memory":
        monkeypatch.setattr(session_of(devices.pick()), "shares_memory", False)
