"""The sketch: where a workload is built, one operator at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Integral
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np

from dfexplore import dtypes, limits
from dfexplore.display import Displayable, plural
from dfexplore.errors import Error, unknown
from dfexplore.formula.tensor import Shape, Tensor, define
from dfexplore.sketch import acl
from dfexplore.sketch.arrays import as_array, converted
from dfexplore.sketch.operator import Definition, Kind, Operator
from dfexplore.sketch.workload import Workload

if TYPE_CHECKING:
    from dfexplore.fusion.plan import Plan
    from dfexplore.fusion.policy import Policy


def output(x: Tensor) -> Tensor:
    """Hands a tensor to the caller."""
    return define(x.shape, x.dtype, x.at)


OUTPUT = Definition(output, Kind.OUTPUT, "output")


class Sketch(Displayable):
    """A workload under construction. With `strict=True` it refuses what ACL could not fuse.

    >>> sketch = dfx.Sketch()
    >>> x = sketch.input("x", (64, 64))
    >>> y = sketch.output("y", ops.tanh(x) * x)
    >>> len(sketch.fuse().groups)
    1
    """

    def __init__(self, strict: bool = False) -> None:
        self.strict = strict
        self.inputs: dict[str, Tensor] = {}
        self.constants: dict[str, Tensor] = {}
        self.operators: list[Operator] = []
        self.outputs: dict[str, Tensor] = {}
        self.observers: list[Callable[[], None]] = []
        """Each is called after every change."""
        self._tensors: dict[str, Tensor] = {}
        self._names: set[str] = set()
        self._counts: dict[str, int] = {}
        self._open_kernel: list[Operator] = []

    def input(self, name: str, shape: Sequence[int] | int, dtype: Any = "float32") -> Tensor:
        """Adds a tensor that the caller supplies on each run. Images are NHWC."""
        tensor = Tensor(self.checked_name(name), _checked_shape(name, shape), dtypes.parse(dtype))
        return self._add_source(self.inputs, tensor)

    def constant(self, name: str, values: Any, dtype: Any = None) -> Tensor:
        """Adds a copy of an array, such as weights. float64 values become float32."""
        label = f"Constant {self.checked_name(name)!r}"
        array = as_array(label, values)
        if dtype is None:
            dtype = "float32" if array.dtype.name == "float64" else array.dtype
        data = converted(label, array, dtypes.parse(dtype))
        if np.may_share_memory(data, array):
            data = data.copy()
        data.flags.writeable = False
        return self._add_source(self.constants, Tensor(name, data.shape, data.dtype.name, data))

    def output(self, name: str, tensor: Tensor | str) -> Tensor:
        """Makes a tensor a result of the workload, under `name`."""
        _check_text(name)
        if name in self.outputs:
            raise Error(f"There is already an output {name!r}; choose another name.")
        source = stored = self.tensor(tensor)
        # An output needs a buffer of its own, so inputs and repeated outputs are copied.
        if source.formula is None or source in self.outputs.values():
            stored = output(source)
            stored.name = self.free_name(f"{name}_copy")
        steps = () if stored is source else (stored,)
        self.add(Operator(name, OUTPUT, {"x": source}, steps, steps))
        return source

    def tensor(self, key: Tensor | str) -> Tensor:
        """The tensor with this name. A tensor from before an edit gives its successor."""
        if isinstance(key, Tensor):
            if key.sketch is not self:
                raise Error(f"`{key.name}` belongs to another sketch.")
            key = key.name
        if not isinstance(key, str):
            raise Error(f"Expected a tensor or its name, not {type(key).__name__}.")
        if key not in self._tensors and key not in self.outputs:
            raise unknown("tensor", key, self._tensors)
        return self._tensors.get(key) or self.outputs[key]

    @property
    def tensors(self) -> dict[str, Tensor]:
        """Inputs, constants and operators' results, by name."""
        return dict(self._tensors)

    def fuse(
        self,
        policy: str | Policy = "auto",
        *,
        cut: Iterable[Any] = (),
        force: Iterable[Any] = (),
        target: Any = None,
    ) -> Plan:
        """Decides which operators share a kernel.

        `policy` is "auto", "acl", "none" or a `dfx.Policy`. `cut` forces kernel boundaries
        and `force` overrides the cost model; each lists tensors, names, or
        `(producer, consumer)` pairs. `target` is the device or profile that costs are for.
        """
        from dfexplore.fusion.planner import make_plan

        return make_plan(self.snapshot(), policy, cut, force, target)

    def reference(
        self, inputs: Mapping[str, Any], also: Iterable[Tensor | str] = ()
    ) -> dict[str, np.ndarray]:
        """The outputs, and the tensors in `also`, computed operator by operator with NumPy."""
        return self.snapshot().reference(inputs, also)

    def save(self, path: str | PathLike[str]) -> None:
        """Writes the workload and its constants to a .dfx file, atomically."""
        from dfexplore.storage import save

        save(self, path)

    def snapshot(self) -> Workload:
        """The workload as it stands. Later changes to the sketch leave it as it is."""
        inputs, constants, outputs = dict(self.inputs), dict(self.constants), dict(self.outputs)
        return Workload(inputs, constants, tuple(self.operators), outputs, self.strict)

    def add(self, operator: Operator) -> None:
        """Adds an operator that `Definition.draft` made."""
        if len(self.operators) >= limits.MAX_OPERATORS:
            raise Error(f"A sketch holds at most {limits.MAX_OPERATORS:,} operators.")
        for step in operator.steps:
            self.checked_name(step.name)
        refusal = self.acl_refusal(operator)
        if refusal is not None and self.strict:
            raise Error(f"{refusal} Start a new sketch after an output, or drop strict=True.")
        if refusal is not None and operator.kind is not Kind.OUTPUT:
            self._open_kernel = []
        if refusal is None or not self._open_kernel:
            self._open_kernel.append(operator)
        self.operators.append(operator)
        for step in operator.steps:
            step.sketch = self
            self._names.add(step.name)
        if operator.kind is Kind.OUTPUT:
            self.outputs[operator.name] = (operator.results or operator.inputs)[0]
        else:
            self._names.add(operator.name)
            self._tensors.update({result.name: result for result in operator.results})
        self.changed()

    def acl_refusal(self, operator: Operator) -> str | None:
        """Why ACL would not let an operator join the open kernel, or None if it would."""
        reason = acl.refusal(self._open_kernel, operator)
        if reason is None:
            return None
        operands = ", ".join(f"{t.name}: {t.shape}" for t in operator.inputs)
        return f"{operator.type}({operands}) cannot fuse under ACL's rules: {reason}."

    def checked_name(self, name: str) -> str:
        """`name`, if no tensor or operator has it yet."""
        _check_text(name)
        if name in self._names:
            raise Error(f"The name {name!r} is taken in this sketch; choose another.")
        return name

    def free_name(self, stem: str) -> str:
        """The first of `stem_1`, `stem_2`, ... that is not taken."""
        count = self._counts.get(stem, 1)
        while f"{stem}_{count}" in self._names:
            count += 1
        self._counts[stem] = count
        return f"{stem}_{count}"

    def changed(self) -> None:
        """Tells the observers."""
        for observer in list(self.observers):
            observer()

    def _add_source(self, table: dict[str, Tensor], tensor: Tensor) -> Tensor:
        tensor.sketch = self
        table[tensor.name] = self._tensors[tensor.name] = tensor
        self._names.add(tensor.name)
        self.changed()
        return tensor

    def __repr__(self) -> str:
        computing = [operator for operator in self.operators if operator.kind is not Kind.OUTPUT]
        lines = [f"Sketch of {plural(len(computing), 'operator')}"]
        for word, table in (("input", self.inputs), ("constant", self.constants)):
            lines += [f"  {word} {t.name}: {t.dtype} {t.shape}" for t in table.values()]
        lines += [f"  {op}: {op.results[0].dtype} {op.results[0].shape}" for op in computing]
        lines += [f"  output {name} = {tensor.name}" for name, tensor in self.outputs.items()]
        return "\n".join(lines)


def _check_text(name: Any) -> None:
    if not isinstance(name, str) or not name:
        raise Error(f"A name must be a non-empty string, not {name!r}.")


def _checked_shape(name: str, shape: Any) -> Shape:
    extents = list(shape) if np.iterable(shape) and not isinstance(shape, str) else [shape]
    if not all(isinstance(n, Integral) and not isinstance(n, bool) and n >= 0 for n in extents):
        raise Error(f"The shape of {name!r} must be whole numbers from 0 up, not {shape!r}.")
    return tuple(map(int, extents))
