"""The ways to compile one sketch, for tests that must hold under all of them."""

from typing import NamedTuple

import pytest

import dfexplore as dfx


class Setup(NamedTuple):
    policy: str
    writer: str
    target: str | None
    """None is the device's own schedules."""

    def compile(self, sketch):
        plan = sketch.fuse(self.policy, target=self.target)
        return plan.compile(self.writer, target=self.target)

    def run(self, build, *arrays):
        """The results of `build(*tensors)`, given one array for each tensor."""
        sketch = sketch_of(build, *arrays)
        results = self.compile(sketch).run(dict(zip(sketch.inputs, arrays, strict=True)))
        ordered = [results[name] for name in sketch.outputs]
        return ordered[0] if len(ordered) == 1 else ordered

    def __str__(self):
        return f"{self.policy}-{self.writer}-{self.target or 'device'}"


def sketch_of(build, *arrays):
    sketch = dfx.Sketch()
    results = build(*(sketch.input(f"x{n}", a.shape, a.dtype) for n, a in enumerate(arrays)))
    for n, result in enumerate([results] if isinstance(results, dfx.Tensor) else results):
        sketch.output(f"y{n}", result)
    return sketch


SETUPS = [
    Setup(policy, writer, target)
    for policy in ("auto", "acl", "none")
    for writer in ("tile", "template")
    for target in (None, "gpu")
]
WRITERS = [
    Setup("auto", "tile", None),
    Setup("auto", "tile", "gpu"),
    Setup("auto", "template", None),
]

under_every_setup = pytest.mark.parametrize("way", SETUPS, ids=str)
under_every_writer = pytest.mark.parametrize("way", WRITERS, ids=str)
