"""A process of its own for kernels, so that a crash or an endless loop costs only a message."""

from __future__ import annotations

import contextlib
import itertools
import math
import os
import pickle
import queue
import signal
import subprocess
import sys
import tempfile
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial
from typing import IO, Any

from dfexplore import devices, pocl
from dfexplore.errors import Error
from dfexplore.runtime import progress
from dfexplore.runtime.findings import Fault, KernelError

_START = (
    "import sys; sys.path[:] = sys.argv[2:]; from dfexplore.runtime.serve import serve; serve()"
)
_POLL_SECONDS = 0.02
_OUTPUT_BYTES = 2_000_000


class Worker:
    """Pass one as `worker=`, and no kernel is built or run in this process.

    It starts on first use, and again after a crash, a timeout or a cancelled job. Calls from
    several threads take turns. `launcher` is a command to start Python under, and
    `environment` adds to this process's variables.
    """

    def __init__(self, launcher: Sequence[str] = (), environment: Mapping[str, str] = {}) -> None:
        self._start = partial(_Process, tuple(launcher), dict(environment))
        self._lock = threading.Lock()
        self._process: _Process | None = None
        self._tokens = itertools.count()
        self._released: queue.SimpleQueue[int] = queue.SimpleQueue()
        self.output = ""
        """What kernels and the driver printed during the last call."""

    def call(self, function: Callable[..., Any], device: Any, *arguments: Any) -> Any:
        """`function(session, *arguments)`, in the worker. The function must be a module's."""
        with self._turn() as process:
            return self._ask(process, "call", function, _name(device), arguments)

    def hold(self, make: Callable[..., Any], device: Any, arguments: Callable[[], Any]) -> Remote:
        """Keeps `make(session, *arguments())` in the worker, and makes it again after a restart."""
        remote = Remote(self, next(self._tokens), lambda: (make, _name(device), arguments()))
        weakref.finalize(remote, self._released.put, remote.token)
        with self._turn() as process:
            self._restore(process, remote)
        return remote

    def invoke(self, remote: Remote, method: str, *arguments: Any) -> Any:
        with self._turn() as process:
            self._restore(process, remote)
            return self._ask(process, "invoke", remote.token, method, arguments)

    def close(self) -> None:
        """Ends the process. A later call starts another."""
        process, self._process = self._process, None
        if process is not None:
            process.end()

    def __enter__(self) -> Worker:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @contextlib.contextmanager
    def _turn(self) -> Iterator[_Process]:
        while not self._lock.acquire(timeout=_POLL_SECONDS):
            progress.checkpoint()
        try:
            progress.checkpoint()
            if self._process is None or self._process.popen.poll() is not None:
                self.close()
                self._process = self._start()
            yield self._process
        finally:
            self._lock.release()

    def _restore(self, process: _Process, remote: Remote) -> None:
        if remote.token not in process.held:
            self._ask(process, "hold", remote.token, *remote.recipe())
            process.held.add(remote.token)

    def _ask(self, process: _Process, *request: Any) -> Any:
        released = [self._released.get() for _ in range(self._released.qsize())]
        process.held.difference_update(released)
        try:
            kind, value = process.exchange((released, *request))
        except BaseException:
            self.output = process.printed()
            self.close()
            raise
        self.output = process.printed()
        # After a stray write, nothing in the process can be trusted.
        if any(fault.kind == "stray write" for fault in getattr(value, "faults", ())):
            self.close()
        if kind == "raise":
            raise value
        return value


class Remote:
    """An object that lives in a worker. Its methods are called as if it were here."""

    def __init__(self, worker: Worker, token: int, recipe: Callable[[], tuple[Any, ...]]) -> None:
        self.worker, self.token, self.recipe = worker, token, recipe

    def __getattr__(self, method: str) -> Callable[..., Any]:
        if method.startswith("_"):
            raise AttributeError(method)
        return lambda *arguments: self.worker.invoke(self, method, *arguments)


class _Process:
    def __init__(self, launcher: Sequence[str], environment: Mapping[str, str]) -> None:
        self.held: set[int] = set()
        self._log = tempfile.TemporaryFile("a+b")  # noqa: SIM115 - `end` closes it
        self._replies: queue.SimpleQueue[Any] = queue.SimpleQueue()
        # A session of its own keeps Ctrl-C from it; it ends when its input closes.
        self.popen = subprocess.Popen(
            [*launcher, sys.executable, "-c", _START, str(pocl.scratch or ""), *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            start_new_session=True,
            # Each idle BLAS thread would spin for a tenth of a second at the start.
            env={**os.environ, "OPENBLAS_NUM_THREADS": "1", **environment},
        )
        self.end = weakref.finalize(self, _end, self.popen, self._log, os.getpid())
        relaying = self.popen.stdout, self._replies.put
        threading.Thread(target=relay, args=relaying, daemon=True).start()

    def exchange(self, request: Any) -> tuple[str, Any]:
        """Sends a request, and follows the worker until it answers."""
        assert self.popen.stdin is not None
        with contextlib.suppress(OSError):  # the end of its replies tells of a dead worker
            send(self.popen.stdin, request)
        kernel, limit, deadline = None, math.inf, math.inf
        while True:
            progress.checkpoint()
            try:
                reply = self._replies.get(timeout=_POLL_SECONDS)
            except queue.Empty:
                if kernel is not None and time.monotonic() > deadline:
                    text = (
                        f"it did not finish within {limit:g} s and was stopped. Look for an "
                        "endless loop, or raise time_limit."
                    )
                    raise KernelError([Fault("timeout", kernel, text)]) from None
                continue
            if reply is None:
                raise self._crash(kernel)
            kind, value = reply
            if kind == "progress":
                progress.report(*value)
            elif kind == "watch":
                kernel, limit = value[0], value[1] or math.inf
                deadline = time.monotonic() + limit
            else:
                return kind, value

    def printed(self) -> str:
        if self._log.closed:  # by another thread
            return ""
        self._log.seek(0)
        text = self._log.read(_OUTPUT_BYTES).decode(errors="replace")
        self._log.truncate(0)
        return text

    def _crash(self, kernel: int | None) -> Error:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.popen.wait(5)
        code = self.popen.returncode or 0
        cause = signal.strsignal(-code) if code < 0 else f"exit status {code}"
        said = "".join(f"\n{line}" for line in self.printed().splitlines()[-5:])
        if kernel is None:
            return Error(f"The worker process died ({cause}). The next call starts another.{said}")
        text = f"it crashed the worker process ({cause}). `sanitize` finds bad accesses.{said}"
        return KernelError([Fault("crash", kernel, text)])


@cache
def shared_worker() -> Worker:
    """The worker for edited kernels, where the caller names none."""
    return Worker()


def on_device(worker: Worker | None, function: Callable[..., Any], device: Any, *more: Any) -> Any:
    """`function(session, *more)`, in the worker if there is one, else here."""
    if worker is not None:
        return worker.call(function, device, *more)
    from dfexplore.runtime.session import session_of

    return function(session_of(device), *more)


def send(stream: IO[bytes], message: Any) -> None:
    pickle.dump(message, stream, protocol=5)
    stream.flush()


def relay(stream: IO[bytes], deliver: Callable[[Any], None]) -> None:
    """Delivers each message of a stream, and None at its end."""
    try:
        with stream, contextlib.suppress(EOFError, OSError, pickle.UnpicklingError):
            while True:
                deliver(pickle.load(stream))
    finally:
        deliver(None)


def _name(device: Any) -> tuple[str, int] | None:
    """A device's label, and its place among the devices with that label."""
    if device is None:
        return None
    twins = [
        other for other in devices.available() if devices.label(other) == devices.label(device)
    ]
    return devices.label(device), twins.index(device) if device in twins else 0


def _end(popen: subprocess.Popen[bytes], log: IO[bytes], parent: int) -> None:
    if os.getpid() == parent:
        popen.kill()
        popen.wait()
        log.close()
        with contextlib.suppress(OSError):
            assert popen.stdin is not None
            popen.stdin.close()
