"""The template writer: the plainest correct kernel, stitched from text with `{{tag}}`s.

Each component's template is printed from its formula with tags where tensors go. Its tag
table then supplies the names, which ties the components together.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from dfexplore.codegen import online_softmax as online
from dfexplore.codegen.builder import KernelBuilder
from dfexplore.codegen.cpu.row import WholeRow
from dfexplore.codegen.kernel import Argument, Expansion, Kernel, Line, Packing, Probe
from dfexplore.codegen.nest import Nest, Uses
from dfexplore.codegen.row import write_passes
from dfexplore.codegen.syntax import Value
from dfexplore.errors import unknown
from dfexplore.formula.expr import Expr
from dfexplore.formula.tensor import Tensor
from dfexplore.fusion.attention import Attention
from dfexplore.fusion.plan import Group
from dfexplore.targets import Target

TAG = re.compile(r"\{\{(\w+)\}\}")

KERNEL = """\
// {{summary}}
__kernel void {{kernel_name}}(
{{arguments}}
{
{{components}}
}"""


def substitute(template: str, tags: Mapping[str, str]) -> str:
    """A template with each tag replaced. An unknown tag is an error; an unused entry is fine."""

    def lookup(match: re.Match[str]) -> str:
        if match[1] not in tags:
            raise unknown("tag", match[1], tags)
        return tags[match[1]]

    return TAG.sub(lookup, template)


class TemplateBuilder(KernelBuilder):
    """A builder that writes tags for tensors, and keeps each component's table of them."""

    def __init__(self, group: Group, target: Target) -> None:
        super().__init__(group, target, tuned=False)
        self.meanings: dict[str, tuple[Tensor, str]] = {}
        self.tables: dict[str, dict[str, str]] = {c.name: {} for c in group.components}
        self.templates: dict[str, list[str]] = {c.name: [] for c in group.components}

    def variable(self, tensor: Tensor) -> str:
        return self._tagged(super().variable(tensor), tensor, "")

    def pointer(self, tensor: Tensor, packing: Packing | None = None) -> str:
        return self._tagged(super().pointer(tensor, packing), tensor, "arg_")

    def named(self, value: Value, wish: str) -> Value:
        return value if TAG.fullmatch(value.text) else super().named(value, wish)

    def line(self, text: str, probe: Probe | None = None) -> None:
        template = TAG.sub(lambda match: f"{{{{{self._tag(match[1])}}}}}", text)
        super().line(substitute(template, self.tables[self.owner]), probe)
        indent = self.body[-1].text[: -len(self.body[-1].text.lstrip())]
        self.templates[self.owner].append(indent + template)

    def take_back_line(self) -> None:
        self.templates[self.body.pop().component].pop()

    def frame_lines(self, name: str, arguments: Sequence[Argument]) -> list[Line]:
        sections = {"{{arguments}}": self.parameter_lines(arguments), "{{components}}": self.body}
        tags = {"summary": self.summary, "kernel_name": name}
        lines = [
            line
            for text in KERNEL.splitlines()
            for line in (
                sections[text] if text in sections else [Line(substitute(text, tags), self.root)]
            )
        ]
        return [_with_plain_probe(line) for line in lines]

    def expansions(self) -> tuple[Expansion, ...]:
        joined = {name: "\n".join(lines) for name, lines in self.templates.items() if lines}
        return tuple(
            Expansion(name, text, self.tables[name], substitute(text, self.tables[name]))
            for name, text in joined.items()
        )

    def _tagged(self, name: str, tensor: Tensor, prefix: str) -> str:
        self.meanings[name] = (tensor, prefix)
        return f"{{{{{name}}}}}"

    def _tag(self, name: str) -> str:
        """The tag under which the current component knows an identifier."""
        table, (tensor, prefix) = self.tables[self.owner], self.meanings[name]
        if known := next((tag for tag, value in table.items() if value == name), None):
            return known
        component = next(c for c in self.group.components if c.name == self.owner)
        role = "dst" if tensor in component.results else "tmp"
        if tensor in component.inputs:
            role = f"src{component.inputs.index(tensor)}"
        if prefix and tensor in self.frame.stored:
            role = "dst"
        copies = sum(re.fullmatch(rf"{prefix}{role}(_\d+)?", tag) is not None for tag in table)
        tag = f"{prefix}{role}_{copies + 1}" if copies else prefix + role
        table[tag] = name
        return tag


def _with_plain_probe(line: Line) -> Line:
    if line.probe is None:
        return line
    tensor, statement = line.probe
    return line._replace(probe=Probe(tensor, lambda: TAG.sub(r"\1", statement())))


def write_template(group: Group, target: Target) -> Kernel:
    k, frame = TemplateBuilder(group, target), group.frame
    attention = frame.attention
    axes = [var for var in frame.axes if attention is None or var != attention.channel]
    k.summary = f"Each work-item computes one {'row' if frame.columns else 'element'}."
    if frame.stores:
        work_group = None if attention is None else 1
        coordinates = k.grid(work_group, **{var.name: var.extent for var in axes})
        with k.at(dict(zip(axes, coordinates, strict=True))):
            if attention is not None:
                _write_attention(k, attention)
            elif frame.skeleton == "row":
                write_passes(
                    k, WholeRow(k, Nest(frame.columns, Uses.of([], frame.stores)), None, 1)
                )
            else:
                k.store_results()
    return replace(k.finish(), expansions=k.expansions())


def _write_attention(k: KernelBuilder, attention: Attention) -> None:
    def owner(node: Expr) -> str:
        return next(k.owners[step] for r, step in k.frame.reductions.items() if r is node)

    channels = [attention.channel]
    k.section("Online softmax: the sums so far are rescaled whenever the peak score rises.")
    peak, total = k.name("peak"), k.name("total")
    k.line(f"float {peak} = -INFINITY, {total} = 0.0f;")
    sums = k.tile("sums", attention.channel.extent)
    with k.loops(channels) as channel:
        k.line(f"{k.cell(sums, *channel.values())} = 0.0f;")
    with k.loop("key", attention.key.extent) as key, k.at({attention.key: key}):
        score = k.named(k.value(attention.score), "score")
        with k.owned_by(owner(attention.total)):
            risen = k.named(Value(f"{score} > {peak} ? {score} : {peak}"), "risen")
            shift = online.shift_of(k, risen)
            fade = online.decayed(k, attention, Value(peak), shift, "fade")
            weight = online.decayed(k, attention, score, shift, "weight")
            k.line(f"{peak} = {risen};")
            k.line(f"{total} = {total} * {fade} + {weight};")
            fade = k.named(online.screened(attention, fade), "fade")
            weight = k.named(online.applied(k, attention, weight), "weight")
        with k.owned_by(owner(attention.result)), k.loops(channels) as channel, k.at(channel):
            cell = k.cell(sums, *channel.values())
            k.line(f"{cell} = {cell} * {fade} + {weight} * {k.value(attention.v).within()};")
    with k.owned_by(owner(attention.result)):
        scale = online.inverse(k, attention, Value(total))
        with k.loops(channels) as channel, k.at(channel):
            weighted = Value(f"{k.cell(sums, *channel.values())} * {scale}")
            k.pin(attention.result, k.named(weighted, "weighted"))
            k.store_results()
