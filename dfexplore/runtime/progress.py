"""Progress and cancelling, for long calls that a widget runs beside the notebook."""

from __future__ import annotations

import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar

from dfexplore.errors import Error

T = TypeVar("T")


class Cancelled(Error):
    """The job was cancelled."""


class Progress(NamedTuple):
    stage: str
    done: float
    total: float


class Job:
    """Calls `work()` in a thread. `on_progress` hears of its steps, from that thread.

    >>> job = Job(program.check, print)
    >>> job.future.result().ok
    True
    """

    def __init__(
        self, work: Callable[[], Any], on_progress: Callable[[Progress], Any] = lambda _: None
    ) -> None:
        self.future: Future[Any] = Future()
        self.on_progress = on_progress
        self.cancelled = False
        self.future.set_running_or_notify_cancel()
        threading.Thread(target=self._run, args=(work,), daemon=True).start()

    def cancel(self) -> None:
        """Ends the work with `Cancelled`. A kernel that runs in a worker is stopped at once."""
        self.cancelled = True

    def _run(self, work: Callable[[], Any]) -> None:
        _job.set(self)
        try:
            result = work()
            checkpoint()
        except BaseException as error:
            self.future.set_exception(error)
        else:
            self.future.set_result(result)


_job: ContextVar[Job | None] = ContextVar("job", default=None)
tell_parent: Callable[[str, Any], None] | None = None
"""Set in a worker process."""


def in_job() -> bool:
    return _job.get() is not None


def checkpoint() -> None:
    """Raises if this thread's job was cancelled."""
    job = _job.get()
    if job is not None and job.cancelled:
        raise Cancelled("Cancelled.")


def report(stage: str, done: float, total: float) -> None:
    """Tells this thread's job, if there is one, how far the work is."""
    checkpoint()
    if (job := _job.get()) is not None:
        job.on_progress(Progress(stage, done, total))
    elif tell_parent is not None:
        tell_parent("progress", (stage, done, total))


@contextmanager
def watched(kernel: int, time_limit: float | None) -> Iterator[None]:
    """In a worker, tells the parent which kernel to blame for a crash, and when to stop it."""
    if tell_parent is not None:
        tell_parent("watch", (kernel, time_limit))
    try:
        yield
    except Exception as error:
        # A GPU reports a kernel's crash to whoever waits, and is then lost to this process.
        waited = getattr(error, "routine", "") in ("clFinish", "clWaitForEvents")
        if tell_parent is not None and waited:
            signal.signal(signal.SIGSEGV, signal.SIG_DFL)
            signal.raise_signal(signal.SIGSEGV)
        raise
    if tell_parent is not None:
        tell_parent("watch", (None, None))


def steps(stage: str, items: Sequence[T]) -> Iterator[T]:
    """The items, with a report before each."""
    for done, item in enumerate(items):
        report(stage, done, len(items))
        yield item
