"""Kernels as highlighted text, with each line tied to its component."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from itertools import zip_longest
from textwrap import dedent

from dfexplore.codegen.kernel import Code, Kernel
from dfexplore.display import plural
from dfexplore.views.linking import link
from dfexplore.views.markup import (
    facts,
    folded,
    linked,
    name_code,
    note,
    roving,
    shape_text,
    shortened,
    table,
    text,
)
from dfexplore.views.scene import operator_types
from dfexplore.views.syntax import comment_states, hanging, highlighted
from dfexplore.views.view import View

HUES = 5
"""How many colours code.css has, beside grey, for telling components apart."""
OPEN_KERNELS = 3
"""A listing of more kernels than this starts with only the first one open."""

UNFOLDED_HELPERS = 8


def source(
    opencl: str, owners: Sequence[str] | None = None, marks: Mapping[int, str] | None = None
) -> View:
    """Highlights OpenCL text.

    `owners` names each line's component. `marks` holds messages by line number, from 1.
    """
    lines, marks = opencl.removesuffix("\n").split("\n"), marks or {}
    owners = list(owners or ())[: len(lines)]
    ties = {
        name: (f" dfx-hue{number and (number - 1) % HUES + 1}", linked(link("component", name)))
        for number, name in enumerate(_by_prominence(owners))
    }
    parts, previous, start = [], None, _kernel_start(lines)
    rows = zip_longest(lines, owners, comment_states(lines))
    for number, (line, owner, in_comment) in enumerate(rows, 1):
        hue, key = ties.get(owner, ("", ""))
        named = f' data-owner="{text(shortened(owner, 16))}"' if key and owner != previous else ""
        style = f"dfx-line{hue}{' dfx-faulty' * (number in marks)}"
        style += " dfx-parameter" * ("*restrict " in line)
        message = (
            f'<span class="dfx-message">{text(marks[number])}\n</span>' if number in marks else ""
        )
        parts.append(
            f'<span class="{style}" data-line="{number}"{key}>'
            f"<span{hanging(line)}{named}>{highlighted(line, in_comment)}\n</span></span>{message}"
        )
        previous = owner if number != start else None
    helpers, body = (
        f'<pre class="dfx-code">{"".join(p)}</pre>' for p in (parts[:start], parts[start:])
    )
    if start:
        is_open = any(number <= start for number in marks)
        body = folded(f"{start} lines of macros and helper functions", helpers, is_open) + body
    return View(f'<div class="dfx-listing"{roving("OpenCL source")}>{body}</div>', opencl)


def kernel(chosen: Kernel, marks: Mapping[int, str] | None = None) -> View:
    """A kernel's launch facts and its source."""
    listing = source(chosen.source, line_owners(chosen), marks)
    known = {**launch(chosen), "config id": chosen.config_id}.items()
    return View(facts(pair for pair in known if pair[1]) + listing.html, chosen.source)


def code(generated: Code, max_lines: float = math.inf) -> View:
    """Every kernel, each under a heading that folds. Those past `max_lines` are only named."""
    kernels = generated.kernels
    parts = [facts([*options(generated).items(), ("kernels", len(kernels))])]
    for number, each in enumerate(kernels):
        is_open = number == 0 or len(kernels) <= OPEN_KERNELS
        key = link("kernel", each.group.index)
        elsewhere = f"<code>views.kernel(code.kernels[{number}])</code> shows it."
        body = kernel(each).html if max_lines > 0 else note(f"Left out for its size; {elsewhere}")
        parts.append(folded(_kernel_title(each), body, is_open, key))
        max_lines -= len(each.lines)
    return View("".join(parts), repr(generated))


def expansions(chosen: Kernel) -> View:
    """For a kernel of the template writer: each component's template, tags and result."""
    if not chosen.expansions:
        words = 'This kernel has no templates. `plan.generate(writer="template")` makes them.'
        return View(note(text(words.replace("`", ""))), words)
    parts, lines = [], []
    for step in chosen.expansions:
        tags = [
            (None, (f"<code><mark>{text(tag)}</mark></code>", snippet(value)))
            for tag, value in step.tags.items()
        ]
        panes = (
            ("template", snippet(step.template)),
            ("tags", table(("tag", "value"), tags)),
            ("result", snippet(step.result)),
        )
        body = "".join(f"<div><small>{name}</small>{pane}</div>" for name, pane in panes)
        parts.append(
            f'<section class="dfx-expansion"{linked(link("component", step.component))}>'
            f"<p><b>{name_code(step.component)}</b></p><div>{body}</div></section>"
        )
        pairs = (f"  {{{{{tag}}}}} = {value}" for tag, value in step.tags.items())
        lines += [f"{step.component}:", step.template, *pairs, step.result, ""]
    return View(f"<div{roving('Templates')}>{''.join(parts)}</div>", "\n".join(lines))


def line_owners(chosen: Kernel) -> list[str]:
    """The component of each line of the kernel's source."""
    return [line.component for line in chosen.lines for _ in line.text.split("\n")]


def options(generated: Code) -> dict[str, str]:
    """The choices that made this code."""
    policy, target = generated.plan.policy.name, generated.target.name
    return {"policy": policy, "writer": generated.writer, "target": target}


def launch(chosen: Kernel) -> dict[str, str]:
    """How a kernel is built and launched. What is left to the driver is empty."""
    window = chosen.window
    return {
        "work-items": shape_text(window.global_size),
        "in groups of": shape_text(window.local_size) if window.local_size else "",
        "schedule": str(chosen.schedule).removesuffix("default"),
        "build options": " ".join(chosen.build_options),
    }


def _kernel_title(chosen: Kernel) -> str:
    group = chosen.group
    details = f"{group.skeleton} · {plural(len(chosen.lines), 'line')}"
    return f"<b>kernel {group.index}</b> {text(operator_types(group))} <small>{details}</small>"


def _by_prominence(owners: Sequence[str]) -> list[str]:
    """The owner of the scaffolding, which closes the kernel, then the others as they come."""
    return list(dict.fromkeys(filter(None, [*owners[-1:], *owners])))


def _kernel_start(lines: Sequence[str]) -> int:
    """How many lines come before the kernel and its comment; 0 if too few to fold away."""
    start = next((n for n, line in enumerate(lines) if line.startswith("__kernel")), 0)
    while start and lines[start - 1].strip():
        start -= 1
    return start if start > UNFOLDED_HELPERS else 0


def snippet(opencl: str) -> str:
    """A few lines, highlighted, with no numbers."""
    lines = dedent(opencl).strip("\n").split("\n")
    body = "".join(
        f"<span{hanging(line)}>{highlighted(line, in_comment)}\n</span>"
        for line, in_comment in zip(lines, comment_states(lines), strict=True)
    )
    return f'<pre class="dfx-code dfx-snippet">{body}</pre>'
