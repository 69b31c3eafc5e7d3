"""The worker's side: answers requests from standard input until it closes."""

from __future__ import annotations

import os
import queue
import sys
import threading
import traceback
from pathlib import Path
from typing import Any

from dfexplore import devices, pocl
from dfexplore.errors import Error
from dfexplore.runtime import progress
from dfexplore.runtime.worker import relay, send


def serve() -> None:
    pocl.scratch = Path(sys.argv[1]) if sys.argv[1] else None
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # a kernel's printf must not get among the replies
    progress.tell_parent = lambda *message: send(replies, message)
    requests: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def receive(request: Any) -> None:
        # Ending from this thread works even while a kernel loops for ever.
        os._exit(0) if request is None else requests.put(request)

    threading.Thread(target=relay, args=(sys.stdin.buffer, receive), daemon=True).start()
    held: dict[int, Any] = {}
    while True:
        try:
            send(replies, ("return", _answer(held, *requests.get())))
        except Error as error:
            send(replies, ("raise", error))
        except Exception:
            send(replies, ("raise", RuntimeError(f"In the worker:\n{traceback.format_exc()}")))


def _answer(held: dict[int, Any], released: list[int], kind: str, *request: Any) -> Any:
    for token in released:
        held.pop(token, None)
    if kind == "invoke":
        token, method, arguments = request
        return getattr(held[token], method)(*arguments)
    if kind == "hold":
        held[request[0]] = _call(*request[1:])
        return None
    return _call(*request)


def _call(function: Any, name: tuple[str, int] | None, arguments: Any) -> Any:
    from dfexplore.runtime.session import session_of

    found = [d for d in devices.available() if name is None or devices.label(d) == name[0]]
    place = name[1] if name else 0
    if place >= len(found):
        raise Error(f"The worker process cannot see {name[0] if name else 'any OpenCL device'}.")
    return function(session_of(found[place]), *arguments)
