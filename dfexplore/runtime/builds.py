"""Builds each distinct kernel once, and keeps it in memory and on disk."""

from __future__ import annotations

import io
import re
import threading
import zipfile
from collections import OrderedDict, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from dfexplore import pocl
from dfexplore.runtime import bundle, cache, progress
from dfexplore.runtime.findings import Fault, KernelError, Resources
from dfexplore.runtime.manifest import Launch
from dfexplore.runtime.session import Region, Session, cl

REMEMBERED = 512
"""Kernels that stay built in a process after their programs are gone."""
_SMALL_GRID = 65535
"""PoCL compiles a kernel once for launches narrower than this, and once for the others."""

_built: OrderedDict[tuple[int, str], Any] = OrderedDict()
_building = threading.Lock()


def build(session: Session, launches: Sequence[Launch]) -> list[Any]:
    """A `pyopencl.Kernel` of its own for each launch, with no arguments set."""
    entries = [_entry(session, launch) for launch in launches]
    with _building:
        programs = {e: _built.get((session.device.int_ptr, e)) for e in entries}
        missing = {
            e: launch for e, launch in zip(entries, launches, strict=True) if not programs[e]
        }
        programs |= _obtain(session, missing)
        for entry, program in programs.items():
            _built[session.device.int_ptr, entry] = program
            _built.move_to_end((session.device.int_ptr, entry))
        while len(_built) > REMEMBERED:
            _built.popitem(last=False)
    return [_kernel(programs[e], e, launch) for e, launch in zip(entries, launches, strict=True)]


def build_alone(session: Session, launch: Launch) -> Any:
    """A program of this kernel's text as it stands, so that errors have its line numbers."""
    try:
        return _compiled(session, launch.source, launch.options)
    except _Refused as refusal:
        raise KernelError(_compiler_faults(launch.index, str(refusal))) from None


def kernel_alone(session: Session, launch: Launch) -> Any:
    return _kernel(build_alone(session, launch), "", launch)


def resources_of(session: Session, launch: Launch) -> Resources:
    program = build_alone(session, launch)
    kernel, about = _kernel(program, "", launch), cl.kernel_work_group_info
    questions = about.LOCAL_MEM_SIZE, about.PRIVATE_MEM_SIZE, about.WORK_GROUP_SIZE
    local, private, items = (kernel.get_work_group_info(q, session.device) for q in questions)
    binary = b"" if session.is_pocl_cpu else program.get_info(cl.program_info.BINARIES)[0]
    is_ptx = re.search(rb"^\.target sm_", binary[:4096], re.MULTILINE)
    ptx = bytes(binary).rstrip(b"\0").decode(errors="replace") if is_ptx else None
    return Resources(launch.index, local, private, items, ptx)


def _entry(session: Session, launch: Launch) -> str:
    device = session.label, session.device.version, session.device.platform.version
    edited = launch.time_limit is not None
    return "k" + cache.digest(device, launch.source, launch.options, launch.window[1], edited)


def _kernel(program: Any, entry: str, launch: Launch) -> Any:
    names = program.get_info(cl.program_info.KERNEL_NAMES).split(";")
    if entry not in names and (len(names) > 1 or not names[0]):
        problem = "the text must hold exactly one __kernel function."
    else:
        kernel = cl.Kernel(program, entry if entry in names else names[0])
        if kernel.num_args == len(launch.arguments):
            return kernel
        problem = f"it must keep its {len(launch.arguments)} arguments, but has {kernel.num_args}."
    raise KernelError([Fault("build", launch.index, problem)])


def _obtain(session: Session, launches: Mapping[str, Launch]) -> dict[str, Any]:
    programs: dict[str, Any] = {}
    loaded: dict[bytes, Any] = {}
    bundles: dict[tuple[str, ...], dict[str, Launch]] = defaultdict(dict)
    for entry, launch in launches.items():
        if launch.time_limit is not None:
            programs[entry] = build_alone(session, launch)
            continue
        key = cache.fetch("kernels", entry)
        if key and key not in loaded:
            loaded[key] = _load(session, key.decode(), launch)
        if key and loaded[key]:
            programs[entry] = loaded[key]
        else:
            bundles[bundle.shared_options(launch.source, launch.options)][entry] = launch
    for members in bundles.values():
        programs |= dict.fromkeys(members, _build_together(session, members))
    return programs


def _flags(launch: Launch) -> list[str]:
    return [option for option in launch.options if not option.startswith("-D")]


def _build_together(session: Session, members: Mapping[str, Launch]) -> Any:
    progress.report("Building kernels", 0, len(members))
    source = "".join(bundle.member(k.source, k.options, entry) for entry, k in members.items())
    try:
        program = _compiled(session, source, _flags(next(iter(members.values()))))
    except _Refused:
        for launch in members.values():
            build_alone(session, launch)
        raise
    if session.is_pocl_cpu:
        _finish(session, program, members)
    _save(session, program, source, list(members))
    return program


def _finish(session: Session, program: Any, members: Mapping[str, Launch]) -> None:
    """PoCL makes machine code at a kernel's first launch, so each gets a token one, on zeros."""
    size = max(slot.nbytes for launch in members.values() for slot in launch.arguments)
    scratch = Region(session, size).part(0, size)
    for entry in progress.steps("Building kernels", list(members)):
        launch, kernel = members[entry], cl.Kernel(program, entry)
        whole, local = launch.window
        if not launch.is_empty:
            for at in range(kernel.num_args):
                kernel.set_arg(at, scratch)
            token = tuple(map(_token_extent, whole, local)) if local else whole
            cl.enqueue_nd_range_kernel(session.queue, kernel, token, local).wait()


def _token_extent(whole: int, local: int) -> int:
    return local if whole < _SMALL_GRID else -(-_SMALL_GRID // local) * local


def _save(session: Session, program: Any, source: str, entries: list[str]) -> None:
    """Keeps the driver's binary; for PoCL its working files, as a binary costs a second build."""
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        if not session.is_pocl_cpu:
            archive.writestr("binary", program.get_info(cl.program_info.BINARIES)[0])
        else:
            archive.writestr("source", source)
            for path in _working_files(entries):
                archive.write(path, path.relative_to(pocl.scratch or ""))
    key = cache.digest(entries)
    cache.store("programs", key, data.getvalue())
    for entry in entries:
        cache.store("kernels", entry, key.encode())
    if key.startswith("0"):  # now and then
        cache.prune("programs")
        cache.prune("kernels")


def _working_files(entries: list[str]) -> list[Path]:
    folders = pocl.scratch.glob(f"*/*/{entries[0]}") if pocl.scratch else ()
    patterns = ("program.bc", "*/*/*.so")
    return [path for f in folders for pattern in patterns for path in f.parent.glob(pattern)]


def _load(session: Session, key: str, launch: Launch) -> Any:
    """The program that `_save` kept, or None."""
    if (data := cache.fetch("programs", key)) is None:
        return None
    archive = zipfile.ZipFile(io.BytesIO(data))
    try:
        if not session.is_pocl_cpu:
            return _compiled(session, archive.read("binary"), _flags(launch))
        for name in archive.namelist():
            if pocl.scratch and name != "source" and not (pocl.scratch / name).exists():
                cache.write_whole(pocl.scratch / name, archive.read(name))
        return _compiled(session, archive.read("source").decode(), _flags(launch))
    except (_Refused, cl.Error):
        return None


class _Refused(Exception):
    """The compiler refused a text. The message is its log."""


def _compiled(session: Session, text: str | bytes, options: Sequence[str]) -> Any:
    # pyopencl's own Program would add a second cache, and print the compiler's remarks.
    if isinstance(text, bytes):
        program = cl._Program(session.context, [session.device], [text])
    else:
        program = cl._Program(session.context, text.encode(errors="replace").decode())
    try:
        program._build(" ".join([*options, "-w"]).encode(), [session.device])
    except cl.Error as error:
        log = program.get_build_info(session.device, cl.program_build_info.LOG)
        raise _Refused(str(log).strip() or str(error)) from None
    return program


def _compiler_faults(kernel: int, log: str) -> list[Fault]:
    faults = []
    for line in log.splitlines():
        place = re.search(r":(\d+):\d+(?: <[^>]*>)?: (?:(?:fatal )?error: )?(.*)", line)
        if place and "error" in line:
            faults.append(Fault("build", kernel, place[2], int(place[1])))
    return list(dict.fromkeys(faults))[:20] or [Fault("build", kernel, f"it does not build: {log}")]
