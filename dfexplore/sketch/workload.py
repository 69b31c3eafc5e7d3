"""A sketch at one moment: the immutable value that later stages hold on to."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from dfexplore.errors import Error, unknown
from dfexplore.formula.evaluate import evaluate
from dfexplore.formula.tensor import Tensor
from dfexplore.sketch.arrays import checked_inputs
from dfexplore.sketch.operator import Operator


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

    @cached_property
    def tensors(self) -> dict[str, Tensor]:
        """Every tensor by name. An output's name also stands for its tensor."""
        computed = {step.name: step for operator in self.operators for step in operator.steps}
        return {**self.outputs, **computed, **self.inputs, **self.constants}

    def tensor(self, key: Tensor | str) -> Tensor:
        """The tensor with this name, or with this tensor's name."""
        name = key.name if isinstance(key, Tensor) else key
        if not isinstance(name, str) or name not in self.tensors:
            raise unknown("tensor", name, self.tensors)
        return self.tensors[name]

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
