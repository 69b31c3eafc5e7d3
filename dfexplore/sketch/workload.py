"""A sketch at one moment: the immutable value that later stages hold on to."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from dfexplore import limits
from dfexplore.errors import Error, unknown
from dfexplore.formula.evaluate import evaluate
from dfexplore.formula.tensor import Tensor, define
from dfexplore.sketch.arrays import Recipe, checked_inputs
from dfexplore.sketch.operator import Definition, Kind, Operator


def output(x: Tensor) -> Tensor:
    """Hands a tensor to the caller."""
    return define(x.shape, x.dtype, x.at)


OUTPUT = Definition(output, Kind.OUTPUT, "output")


@dataclass(frozen=True, eq=False, repr=False)
class Workload:
    """Inputs, constants, operators and outputs, in the order in which they were added."""

    inputs: Mapping[str, Tensor]
    constants: Mapping[str, Tensor]
    operators: tuple[Operator, ...]
    """Outputs are among them, with kind Output."""
    outputs: Mapping[str, Tensor]
    """The tensor that each output's buffer holds; no two outputs share one."""
    strict: bool = False
    recipes: Mapping[str, Recipe] = field(default_factory=dict)
    """How the random constants were drawn, by name."""
    aliases: Mapping[str, Tensor] = field(default_factory=dict)
    """Further names of tensors, such as those of an ONNX model's edges."""

    @cached_property
    def tensors(self) -> dict[str, Tensor]:
        """Every tensor by name. An output's name also stands for its tensor."""
        computed = {step.name: step for operator in self.operators for step in operator.steps}
        return {**self.outputs, **computed, **self.inputs, **self.constants}

    def tensor(self, key: Tensor | str) -> Tensor:
        """The tensor with this name, or with this tensor's name."""
        name = key.name if isinstance(key, Tensor) else key
        found = isinstance(name, str) and (self.tensors.get(name) or self.aliases.get(name))
        if not found:
            raise unknown("tensor", name, self.tensors)
        return found

    @cached_property
    def definitions(self) -> tuple[Definition, ...]:
        """The operator definitions that it uses."""
        return tuple(dict.fromkeys(operator.definition for operator in self.operators))

    @property
    def untrusted(self) -> tuple[Definition, ...]:
        """The operators whose OpenCL came from a file and has not been allowed to run."""
        return tuple(definition for definition in self.definitions if not definition.trusted)

    def require_trust(self) -> None:
        """Raises if running the workload would run code from a file without the user's leave."""
        if self.untrusted:
            names = ", ".join(f"`{definition.name}`" for definition in self.untrusted)
            raise Error(
                f"The OpenCL of {names} came from a file, and would run as native code with your "
                "rights. Read it in plan.generate(); to allow it, call sketch.trust() or "
                "dfx.load(path, trust=True)."
            )

    def with_loose_ends(self) -> Workload:
        """The workload with each result that nothing reads as an output, under its own name."""
        read = {tensor for operator in self.operators for tensor in operator.inputs}
        outputs, added = dict(self.outputs), []
        for operator in self.operators:
            for result in operator.results:
                if operator.kind is not Kind.OUTPUT and result not in read:
                    name = result.name
                    while name in outputs:
                        name += "_"
                    outputs[name] = result
                    added.append(Operator(name, OUTPUT, {"x": result}, (), ()))
        if not added:
            return self
        return replace(self, operators=(*self.operators, *added), outputs=outputs)

    def reference(
        self, inputs: Mapping[str, Any], also: Iterable[Tensor | str] = ()
    ) -> dict[str, np.ndarray]:
        """The outputs, and the tensors in `also`, computed operator by operator with NumPy."""
        wanted = {**{tensor.name: tensor for tensor in map(self.tensor, also)}, **self.outputs}
        arrays = {self.inputs[n]: a for n, a in checked_inputs(self.inputs, inputs).items()}
        steps = [step for operator in self.operators for step in operator.steps]
        readers = Counter(wanted.values())
        for step in reversed(steps):
            if readers[step]:
                readers.update(_sources(step))
        for step in [step for step in steps if readers[step]]:
            # The evaluator works in float64, and then rounds.
            limits.require_memory(step.size * 8 + step.nbytes, f"The reference of `{step.name}`")
            try:
                arrays[step] = evaluate(step, arrays)
            except Error as error:
                raise Error(f"`{step.name}`: {error}.") from None
            for source in _sources(step):
                readers[source] -= 1
                if not readers[source]:
                    arrays.pop(source, None)
        return {name: np.asarray(arrays.get(t, t.data)) for name, t in wanted.items()}


def _sources(step: Tensor) -> list[Tensor]:
    assert step.formula is not None
    return [read.tensor for read in step.formula.reads]
