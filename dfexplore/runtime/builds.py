"""Builds each distinct kernel once, and keeps it in memory and on disk."""

from __future__ import annotations

import contextlib
import io
import os
import threading
import zipfile
from collections import OrderedDict, defaultdict
from collections.abc import Generator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

from dfexplore import pocl
from dfexplore.codegen.kernel import Window
from dfexplore.runtime import bundle, cache, progress
from dfexplore.runtime.compiler import Refused, compiled, compiled_alone, kernel_of
from dfexplore.runtime.manifest import Launch
from dfexplore.runtime.session import Region, Session, cl
from dfexplore.runtime.worker import Worker

REMEMBERED = 512
"""Kernels that stay built in a process after their programs are gone."""
SHARE = 20_000
"""Characters of source, about a second of PoCL's time, that make a process worth starting."""
_MOST_PROCESSES = 8
_TOKEN_WORK = 10**7
_SMALL_GRID = 65535
"""PoCL compiles a kernel once for launches narrower than this, and once for the others."""

Members = Mapping[str, Launch]
"""Launches by the names that their functions get, which are digests of all that a build uses."""

_built: OrderedDict[tuple[Session, str], Any] = OrderedDict()
_building = threading.Lock()


def build(session: Session, launches: Sequence[Launch]) -> list[Any]:
    """A `pyopencl.Kernel` of its own for each launch, with no arguments set."""
    named = [(_entry(session, launch), launch) for launch in launches]
    with _building:
        programs = {entry: _built.get((session, entry)) for entry, _ in named}
        programs |= _obtain(session, {e: launch for e, launch in named if programs[e] is None})
        for entry, program in programs.items():
            _built[session, entry] = program
            _built.move_to_end((session, entry))
        while len(_built) > REMEMBERED:
            _built.popitem(last=False)
    return [kernel_of(programs[entry], launch, entry) for entry, launch in named]


def _entry(session: Session, launch: Launch) -> str:
    device = session.label, session.device.version, session.device.platform.version
    shape = _token_window(launch.window), launch.time_limit is None
    return "k" + cache.digest(device, launch.source, launch.options, shape)


def _obtain(session: Session, launches: Members) -> dict[str, Any]:
    programs: dict[str, Any] = {}
    loaded: dict[bytes, Any] = {}
    bundles: dict[tuple[str, ...], dict[str, Launch]] = defaultdict(dict)
    for entry, launch in launches.items():
        if launch.time_limit is not None:
            programs[entry] = compiled_alone(session, launch)
            continue
        key = cache.fetch("kernels", entry)
        if key and key not in loaded:
            loaded[key] = _load(session, key.decode(), launch)
        if key and loaded[key] is not None:
            programs[entry] = loaded[key]
        else:
            bundles[bundle.shared_options(launch.source, launch.options)][entry] = launch
    for members in bundles.values():
        with contextlib.closing(_shares(session, members)) as shares:
            for share in shares:
                programs |= _build_together(session, share)
    return programs


def _shares(session: Session, members: Members) -> Generator[Members, None, None]:
    """The members in parts. While the first is built here, other processes build the rest.

    They leave their work in PoCL's folder, so that building those parts again takes no time.
    """
    size = sum(len(launch.source) for launch in members.values())
    cores = min(session.device.max_compute_units, os.cpu_count() or 1)
    count = min(size // SHARE, cores, len(members), _MOST_PROCESSES)
    if count < 2 or not session.is_pocl_cpu:
        yield members
        return
    entries = sorted(members, key=lambda entry: -len(members[entry].source))
    first, *rest = ({e: members[e] for e in entries[n::count]} for n in range(count))
    # Pinned, every process would compile on the first core.
    helpers = [Worker(environment={"POCL_AFFINITY": "0"}) for _ in rest]
    with ThreadPoolExecutor(len(rest)) as threads, contextlib.ExitStack() as stack:
        calls = [
            threads.submit(stack.enter_context(helper).call, _build_ahead, session.device, share)
            for helper, share in zip(helpers, rest, strict=True)
        ]
        yield first
        for call, share in zip(calls, rest, strict=True):
            wait([call])  # a failure there shows here, where it can be told apart
            yield share


def _build_ahead(session: Session, members: Members) -> None:
    _build_together(session, members)


def _flags(launch: Launch) -> list[str]:
    return [option for option in launch.options if not option.startswith("-D")]


def _build_together(session: Session, members: Members) -> dict[str, Any]:
    progress.report("Building kernels", 0, len(members))
    source = "".join(bundle.member(k.source, k.options, entry) for entry, k in members.items())
    try:
        program = compiled(session, source, _flags(next(iter(members.values()))))
    except Refused:  # one by one, an error has its kernel and its line
        return {entry: compiled_alone(session, launch) for entry, launch in members.items()}
    if session.is_pocl_cpu:
        _finish(session, program, members)
    _save(session, program, source, list(members))
    return dict.fromkeys(members, program)


def _finish(session: Session, program: Any, members: Members) -> None:
    """PoCL makes machine code at a kernel's first launch, so each gets a token one, on zeros."""
    size = max(slot.nbytes for launch in members.values() for slot in launch.arguments)
    scratch = Region(session, size).part(0, size)
    for entry in progress.steps("Building kernels", list(members)):
        launch, kernel = members[entry], cl.Kernel(program, entry)
        for at in range(kernel.num_args):
            kernel.set_arg(at, scratch)
        # Without a work-group size, only the whole launch gets the same code.
        if not launch.is_empty and (launch.window.local_size or launch.work < _TOKEN_WORK):
            session.launch(kernel, _token_window(launch.window))


def _token_window(window: Window) -> Window:
    """The fewest of these work-items for which PoCL makes the same machine code."""
    whole, local = window
    if local is None:
        return window
    pairs = zip(whole, local, strict=True)
    return Window(
        tuple(n if all_ < _SMALL_GRID else -(-_SMALL_GRID // n) * n for all_, n in pairs), local
    )


def _save(session: Session, program: Any, source: str, entries: list[str]) -> None:
    """Keeps the driver's binary; for PoCL its working files, as a binary costs a second build."""
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        if not session.is_pocl_cpu:
            archive.writestr("binary", program.get_info(cl.program_info.BINARIES)[0])
        elif files := _working_files(entries):
            archive.writestr("source", source)
            for name, path in files.items():
                archive.writestr(name, path.read_bytes())
        else:
            return  # PoCL works in a cache that the user chose, and finds the program there
    key = cache.digest(entries)
    cache.store("programs", key, data.getvalue())
    for entry in entries:
        cache.store("kernels", entry, key.encode())
    if key.startswith("0"):  # now and then
        cache.prune("programs")
        cache.prune("kernels")


def _working_files(entries: list[str]) -> dict[str, Path]:
    if (root := pocl.scratch) is None:
        return {}
    # A program's folder is named by PoCL's own digest, but holds one named after each kernel.
    newest_first = sorted(root.glob("??"), key=lambda prefix: -prefix.stat().st_mtime)
    for found in (found for prefix in newest_first for found in prefix.glob(f"*/{entries[0]}")):
        paths = [*found.parent.glob("program.bc"), *found.parent.glob("*/*/*.so")]
        return {path.relative_to(root).as_posix(): path for path in paths}
    return {}


def _load(session: Session, key: str, launch: Launch) -> Any:
    """The program that `_save` kept, or None."""
    if (data := cache.fetch("programs", key)) is None:
        return None
    archive = zipfile.ZipFile(io.BytesIO(data))
    try:
        if not session.is_pocl_cpu:
            return compiled(session, archive.read("binary"), _flags(launch))
        for name in archive.namelist():
            if pocl.scratch and name != "source" and not (pocl.scratch / name).exists():
                cache.write_whole(pocl.scratch / name, archive.read(name))
        return compiled(session, archive.read("source").decode(), _flags(launch))
    except (Refused, cl.Error):
        return None
