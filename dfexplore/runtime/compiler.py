"""Hands text to the driver's compiler, quietly, and reads what it says."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Sequence
from typing import Any

from dfexplore import pocl
from dfexplore.errors import Error
from dfexplore.runtime.findings import Fault, KernelError, Resources
from dfexplore.runtime.manifest import Launch
from dfexplore.runtime.session import Session, cl

_MOST_FAULTS = 20


class Refused(Error):
    """The compiler refused a text. The message is its log."""


def compiled(session: Session, text: str | bytes, options: Sequence[str]) -> Any:
    """The program built from source text, or from a binary."""
    if pocl.scratch is not None:  # the user may have emptied the cache meanwhile
        with contextlib.suppress(OSError):
            pocl.scratch.mkdir(0o700, parents=True, exist_ok=True)
    # pyopencl's own Program would add a second cache, and print the compiler's remarks.
    if isinstance(text, bytes):
        program = cl._Program(session.context, [session.device], [text])
    else:
        program = cl._Program(session.context, text.encode(errors="replace").decode() or " ")
    try:
        program._build(" ".join([*options, "-w"]).encode(), [session.device])
    except cl.Error as error:
        log = program.get_build_info(session.device, cl.program_build_info.LOG)
        raise Refused(str(log).strip() or str(error)) from None
    return program


def compiled_alone(session: Session, launch: Launch) -> Any:
    """A program of this kernel's text as it stands, so that errors have its line numbers."""
    try:
        return compiled(session, launch.source, launch.options)
    except Refused as refusal:
        raise KernelError(faults_in(str(refusal), launch.index)) from None


def kernel_of(program: Any, launch: Launch, entry: str = "") -> Any:
    """The program's function with this name, or else its only one."""
    # NVIDIA's driver crashes when asked for the names of no kernels.
    has_any = program.get_info(cl.program_info.NUM_KERNELS)
    names = program.get_info(cl.program_info.KERNEL_NAMES).split(";") if has_any else [""]
    if (not entry or entry not in names) and (len(names) > 1 or not names[0]):
        problem = "the text must hold exactly one __kernel function."
    else:
        kernel = cl.Kernel(program, entry if entry in names else names[0])
        if kernel.num_args == len(launch.arguments):
            return kernel
        problem = f"it must keep its {len(launch.arguments)} arguments, but has {kernel.num_args}."
    raise KernelError([Fault("build", launch.index, problem)])


def resources_of(session: Session, launch: Launch) -> Resources:
    program = compiled_alone(session, launch)
    kernel, about = kernel_of(program, launch), cl.kernel_work_group_info
    questions = about.LOCAL_MEM_SIZE, about.PRIVATE_MEM_SIZE, about.WORK_GROUP_SIZE
    local, private, items = (kernel.get_work_group_info(q, session.device) for q in questions)
    binary = b"" if session.is_pocl_cpu else program.get_info(cl.program_info.BINARIES)[0]
    return Resources(launch.index, local, private, items, ptx_in(bytes(binary)))


def ptx_in(binary: bytes) -> str | None:
    """NVIDIA's program binaries are PTX text."""
    is_ptx = re.search(rb"^\.target sm_", binary[:4096], re.MULTILINE)
    return binary.rstrip(b"\0").decode(errors="replace") if is_ptx else None


def faults_in(log: str, kernel: int) -> list[Fault]:
    """The errors of a build log. PoCL puts "error:" before the place, and clang after it."""
    faults = []
    for line in log.splitlines():
        place = re.search(r":(\d+):\d+(?: <[^>]*>)?: (?:(?:fatal )?error: )?(.*)", line)
        if place and "error:" in line:
            faults.append(Fault("build", kernel, place[2], int(place[1])))
    unplaced = Fault("build", kernel, f"it does not build: {log}")
    return list(dict.fromkeys(faults))[:_MOST_FAULTS] or [unplaced]
