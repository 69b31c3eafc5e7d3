"""Edited kernel text, matched line by line to the text that it came from."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from dfexplore.codegen.kernel import Kernel, Line, Window
from dfexplore.errors import Error
from dfexplore.runtime.findings import Fault

_LOOP = r"\b(for|while|do|goto)\b"


def edited(
    kernel: Kernel, source: str | Kernel, window: Sequence[Sequence[int] | None] | None
) -> Kernel:
    """The kernel with other text. Lines keep their owners and probes where they can be matched."""
    if isinstance(source, Kernel):
        own, given = kernel.group, source.group
        if set(given.outputs) != set(own.outputs) or not set(given.inputs) <= set(own.inputs):
            raise Error(f"`{source.name}` was written for other tensors than kernel {own.index}'s.")
        kernel, source = replace(source, group=own), source.source
    if not isinstance(source, str):
        raise Error(f"A kernel's source is text, not {type(source).__name__}.")
    texts = re.split(r"\r\n|\r|\n", source)
    texts = texts if texts[-1] else texts[:-1]
    lines = tuple(_matched(kernel.lines, texts))
    launched = kernel.window if window is None else _checked_window(window)
    return replace(kernel, lines=lines, window=launched, expansions=(), alternatives=())


def _checked_window(window: Sequence[Sequence[int] | None]) -> Window:
    try:
        whole, local = (sizes and tuple(map(int, sizes)) for sizes in window)
        pairs = list(zip(whole or (), local or whole or (), strict=True))
        if 1 <= len(pairs) <= 3 and all(0 < part <= n and n % part == 0 for n, part in pairs):
            return Window(tuple(n for n, _ in pairs), tuple(local) if local else None)
    except (TypeError, ValueError):
        pass
    raise Error(
        f"window must be (global_size, local_size), as in ((256, 4), (64, 1)), with each global "
        f"size a multiple of its local size, not {window!r}."
    )


def _changes(old: Sequence[str], new: Sequence[str]) -> Sequence[tuple[str, int, int, int, int]]:
    before, after = ([text.strip() for text in texts] for texts in (old, new))
    return difflib.SequenceMatcher(None, before, after, autojunk=False).get_opcodes()


def _matched(old: Sequence[Line], texts: Sequence[str]) -> Iterator[Line]:
    for tag, start, stop, first, last in _changes([line.text for line in old], texts):
        for step, text in enumerate(texts[first:last]):
            if tag == "equal":
                yield old[start + step]._replace(text=text)
                continue
            rivals = old[start:stop] or [old[max(start - 1, 0)]]
            # A line that still assigns the same variable can be probed as before.
            twin = next((line for line in rivals if _assigns(line.text) == _assigns(text)), None)
            if twin is not None and _assigns(text):
                yield twin._replace(text=text)
            else:
                likeness = [
                    difflib.SequenceMatcher(None, r.text, text).quick_ratio() for r in rivals
                ]
                yield Line(text, rivals[likeness.index(max(likeness))].component)


def _assigns(text: str) -> str:
    target, equals, _ = text.partition("=")
    return target.strip() if equals and text.partition("//")[0].rstrip().endswith(";") else ""


def _changed_lines(kernel: Kernel, original: Kernel) -> list[int]:
    """The numbers of the lines whose code is new, or that follow deleted code."""
    old, new = ([line.text.partition("//")[0] for line in k.lines] for k in (original, kernel))
    changed = []
    for tag, start, stop, first, last in _changes(old, new):
        written = [at + 1 for at in range(first, last) if new[at].strip()]
        if tag != "equal" and (written or "".join(old[start:stop]).strip()):
            changed += written or [min(first + 1, len(new))]
    return changed


def located(fault: Fault, kernel: Kernel, original: Kernel) -> Fault:
    """The fault with its line's text and operator. One with no line is put down to the edit."""
    number, message = fault.line, fault.message
    if number is None and kernel is not original and fault.kind != "build":
        changed = _changed_lines(kernel, original)
        written = "|".join(a.name for a in kernel.arguments if a.access == "write")
        telltale = _LOOP if fault.kind == "timeout" else rf"\b({written})\b.*;"
        suspects = [n for n in changed if re.search(telltale, kernel.lines[n - 1].text)]
        if changed:
            number, others = (suspects or changed)[0], len(changed) - 1
            message += " The edit changed this line" + (f" and {others} more:" if others else ":")
    if number is None or not 1 <= number <= len(kernel.lines):
        return fault
    line = kernel.lines[number - 1]
    owners = {component.name: component.operator.name for component in kernel.group.components}
    operator = owners.get(line.component, line.component)
    return replace(fault, message=message, line=number, text=line.text, operator=operator)
