"""A workload and its configuration as plain data, which can be run, judged and printed."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from oracle import bounds

import dfexplore as dfx
from dfexplore import ops
from dfexplore.codegen.kernel import Schedule
from dfexplore.targets import PROFILES

SPECIAL_FLOATS = [
    np.nan, np.inf, -np.inf, np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, -1.0, 0.5, 1e-6, -1e-20,
    1e-40, 88.0, -88.0, 100.0, -104.0, 255.5, 2049.0, 65504.0, -70000.0, 2.0**31, 1e14, -3e38,
]  # fmt: skip


def sample(shape, dtype, seed, values="normal", scale=1.0):
    """Seeded values: "normal", "positive", "whole", "wide", "special", "mask" or "index"."""
    rng, kind = np.random.default_rng(seed), np.dtype(dtype).kind
    if kind == "b":
        array = rng.random(shape) < 0.6
    elif values == "index":
        array = rng.integers(-scale if kind == "i" else 0, scale, shape)
    elif kind != "f":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        ends = (low, high) if values == "wide" else (max(low, -9), 9)
        array, specials = rng.integers(*ends, shape, endpoint=True), [low, high, 0, max(low, -1)]
    elif values == "mask":
        array = np.where(rng.random(shape) < 0.7, 0, scale)
    else:
        array, specials = rng.standard_normal(shape) * scale, SPECIAL_FLOATS
        if values == "positive":
            array = np.abs(array) + scale / 4
        elif values == "whole":
            array = np.round(array * 2)
        elif values == "wide":
            array = array * 10 ** rng.uniform(-4, 4, shape)
    array = np.array(array)
    if values == "special" and kind != "b" and array.size:
        # Mostly a few, so that sums over them leave something finite to check.
        count = rng.choice([1, 2, 3, array.size])
        array.flat[rng.integers(0, array.size, count)] = rng.choice(specials, count)
    with np.errstate(over="ignore"):
        return array.astype(dtype)


def variant(profile, **changes):
    """A profile with some of its figures changed; None for the device's own."""
    return profile and replace(PROFILES[profile], **changes)


class Source(NamedTuple):
    """An input or a constant."""

    name: str
    shape: tuple
    dtype: str
    seed: int
    values: str = "normal"
    scale: float = 1.0
    constant: bool = False

    def array(self):
        return sample(*self[1:-1])

    def __str__(self):
        values = f"sample({', '.join(map(repr, self[1:-1]))})"
        if self.constant:
            return f"{self.name} = sketch.constant({self.name!r}, {values})"
        added = f"{self.name} = sketch.input({self.name!r}, {self.shape}, {self.dtype!r})"
        return f"{added}; inputs[{self.name!r}] = {values}"


class Step(NamedTuple):
    """An operator. Its operands are names, numbers or None."""

    name: str
    op: str
    operands: tuple
    attributes: dict
    part: int = 0
    """Which result of a `split` the name stands for."""

    def arguments(self, known):
        return [known[x] if isinstance(x, str) else x for x in self.operands]

    def expect(self, balls):
        result = bounds.apply(self.op, *self.arguments(balls), **self.attributes)
        return result[self.part] if self.op == "split" else result

    def create(self, tensors):
        operands = self.arguments(tensors)
        operands = [operands] if self.op == "concat" else operands
        result = getattr(ops, self.op)(*operands, **self.attributes, name=self.name)
        return result[self.part] if self.op == "split" else result

    def __str__(self):
        operands = ", ".join(map(str, self.operands))
        arguments = [f"[{operands}]" if self.op == "concat" else operands]
        arguments += [f"{k}={v!r}" for k, v in {**self.attributes, "name": self.name}.items()]
        part = f"[{self.part}]" if self.op == "split" else ""
        return f"{self.name} = ops.{self.op}({', '.join(arguments)}){part}"


@dataclass(frozen=True)
class Case:
    nodes: tuple
    """Sources and steps, each after those it reads."""
    outputs: tuple
    policy: str = "auto"
    writer: str = "tile"
    target: str | None = None
    cut: tuple = ()
    hardware: dict = field(default_factory=dict)
    """Changes to the target, if that is a profile."""
    schedule: dict = field(default_factory=dict)
    """For every kernel."""

    @cached_property
    def balls(self):
        known = {}
        for node in self.nodes:
            is_step = isinstance(node, Step)
            known[node.name] = node.expect(known) if is_step else bounds.exactly(node.array())
        return known

    @property
    def expected(self):
        return {f"y{n}": self.balls[name] for n, name in enumerate(self.outputs)}

    @property
    def inputs(self):
        return {n.name: n.array() for n in self.nodes if isinstance(n, Source) and not n.constant}

    def sketch(self):
        """The sketch, and its tensors by the nodes' names."""
        sketch, tensors = dfx.Sketch(), {}
        for node in self.nodes:
            if isinstance(node, Step):
                tensors[node.name] = node.create(tensors)
            elif node.constant:
                tensors[node.name] = sketch.constant(node.name, node.array())
            else:
                tensors[node.name] = sketch.input(node.name, node.shape, node.dtype)
        for n, name in enumerate(self.outputs):
            sketch.output(f"y{n}", tensors[name])
        return sketch, tensors

    def plan(self):
        sketch, tensors = self.sketch()
        cut = [tensors[name] for name in self.cut]
        return sketch.fuse(self.policy, cut=cut, target=variant(self.target, **self.hardware))

    def compile(self, plan, device=None):
        schedules = dict.fromkeys(range(len(plan.groups)), Schedule(**self.schedule))
        target = variant(self.target, **self.hardware)
        return plan.compile(self.writer, device=device, target=target, schedules=schedules)

    def fault(self, results):
        """What is wrong with the results, or None."""
        for name, ball in self.expected.items():
            actual, value = results[name], ball.value
            if (actual.shape, actual.dtype) != (value.shape, value.dtype):
                return f"{name} is {actual.dtype} {actual.shape}, not {value.dtype} {value.shape}"
            wrong = np.argwhere(ball.misses(actual))
            if len(wrong):
                at = tuple(wrong[0].tolist())
                return (
                    f"{name} {value.shape} has {len(wrong)} wrong, first at {at}: "
                    f"{actual[at]!s}, not {value[at]!s} ± {ball.radius[at]:.2g}"
                )
        return None

    def __str__(self):
        lines = [
            "from numpy import inf, nan",
            "import dfexplore as dfx",
            "from dfexplore import ops",
            "from random_graphs.case import Schedule, sample, variant",
            "sketch, inputs = dfx.Sketch(), {}",
            *map(str, self.nodes),
            *(f"sketch.output('y{n}', {name})" for n, name in enumerate(self.outputs)),
            f"target = variant({self.target!r}, **{self.hardware})",
            f"plan = sketch.fuse({self.policy!r}, cut=[{', '.join(self.cut)}], target=target)",
            f"schedules = dict.fromkeys(range(len(plan.groups)), Schedule(**{self.schedule}))",
            f"program = plan.compile({self.writer!r}, target=target, schedules=schedules)",
            "results = program.run(inputs)",
        ]
        return "\n".join(lines)
