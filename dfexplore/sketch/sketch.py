"""The sketch: where a workload is built, one operator at a time."""

from __future__ import annotations

import copy
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from numbers import Integral, Real
from os import PathLike
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import numpy as np

from dfexplore import limits
from dfexplore.display import Displayable, plural
from dfexplore.errors import Error, unknown
from dfexplore.formula.tensor import Tensor
from dfexplore.sketch import acl, editing
from dfexplore.sketch.arrays import Recipe, constant_tensor, source_tensor
from dfexplore.sketch.operator import Kind, Operator
from dfexplore.sketch.workload import OUTPUT, Workload, output

if TYPE_CHECKING:
    from dfexplore.fusion.plan import Plan
    from dfexplore.fusion.policy import Policy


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
        self.observers: list[Callable[[], None]] = []
        """Each is called after every change."""
        self._transactions = 0
        self._renamed: WeakKeyDictionary[Tensor, str] = WeakKeyDictionary()
        self._clear()

    def _clear(self) -> None:
        self.inputs: dict[str, Tensor] = {}
        self.constants: dict[str, Tensor] = {}
        self.operators: list[Operator] = []
        self.outputs: dict[str, Tensor] = {}
        self.recipes: dict[str, Recipe] = {}
        self.aliases: dict[str, Tensor] = {}
        self._tensors: dict[str, Tensor] = {}
        self._names: set[str] = set()
        self._stored: dict[Tensor, Tensor] = {}  # each output's buffer, and what it is a copy of
        self._nodes = 0
        self._counts: dict[str, int] = {}
        self._open_kernel: list[Operator] = []

    def input(self, name: str, shape: Sequence[int] | int, dtype: Any = "float32") -> Tensor:
        """Adds a tensor that the caller supplies on each run. Images are NHWC."""
        return self.add_source(source_tensor(name, shape, dtype))

    def constant(self, name: str, values: Any, dtype: Any = None) -> Tensor:
        """Adds a copy of an array, such as weights. float64 values become float32."""
        return self.add_source(constant_tensor(self.checked_name(name), values, dtype))

    def random_constant(
        self,
        name: str,
        shape: Sequence[int] | int,
        dtype: Any = "float32",
        *,
        seed: int | None = None,
        scale: float = 1.0,
    ) -> Tensor:
        """Adds weights drawn from a normal distribution with deviation `scale`.

        The seed follows from the name unless it is given. Integers are drawn from 0 to 9.
        """
        tensor = source_tensor(self.checked_name(name), shape, dtype)
        seed = zlib.crc32(name.encode()) if seed is None else seed
        if not (isinstance(seed, Integral) and seed >= 0 and isinstance(scale, Real)):
            raise Error(f"{name!r} needs a whole seed from 0 up, and a number as its scale.")
        limits.require_memory(tensor.size * 4 + tensor.nbytes, f"Constant {name!r}")
        recipe = Recipe(int(seed), float(scale))
        tensor.data = recipe.values(tensor.shape, tensor.dtype)
        return self.add_source(tensor, recipe)

    def output(self, name: str, tensor: Tensor | str) -> Tensor:
        """Makes a tensor a result of the workload, under `name`."""
        _check_text(name)
        if name in self.outputs:
            raise Error(f"There is already an output {name!r}; choose another name.")
        source = stored = self.tensor(tensor)
        # An output needs a buffer of its own, so inputs and repeated outputs are copied.
        if source.formula is None or source in self._stored:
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
            if self._tensors.get(key.name) is key:
                return key
            for name in (self._renamed.get(key), self._stored.get(key, key).name):
                if name in self._tensors:
                    return self._tensors[name]
            raise Error(f"`{key.name}` is no longer in the sketch.")
        if not isinstance(key, str):
            raise Error(f"Expected a tensor or its name, not {type(key).__name__}.")
        if key in self._tensors:
            return self._tensors[key]
        if key in self.outputs:
            return self._stored[self.outputs[key]]
        if key in self.aliases:
            return self.aliases[key]
        raise unknown("tensor", key, self._tensors)

    def alias(self, name: str, tensor: Tensor | str) -> None:
        """Gives a tensor a further name to be found by. Real names come first."""
        _check_text(name)
        self.aliases[name] = self.tensor(tensor)

    def operator(self, key: Operator | Tensor | str) -> Operator:
        """The operator with this name or this result; an output, if no other has the name."""
        name = key.name if isinstance(key, Operator) else key
        found = [op for op in self.operators if op.name == name]
        if isinstance(key, Operator):
            found = [op for op in found if (op.kind is Kind.OUTPUT) == (key.kind is Kind.OUTPUT)]
        elif isinstance(key, Tensor) or (not found and key in self._tensors):
            tensor = self.tensor(key)
            found = [op for op in self.operators if tensor in op.results]
        if not found:
            raise unknown("operator", name, dict.fromkeys(op.name for op in self.operators))
        return min(found, key=lambda op: op.kind is Kind.OUTPUT)

    @property
    def tensors(self) -> dict[str, Tensor]:
        """Inputs, constants and operators' results, by name."""
        return dict(self._tensors)

    edit = editing.edit
    rewire = editing.rewire
    rename = editing.rename
    delete = editing.delete
    remove_output = editing.remove_output
    edit_input = editing.edit_input
    reshape_inputs = editing.reshape_inputs
    edit_constant = editing.edit_constant
    prune = editing.prune
    restore = editing.restore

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

    def to_python(self, constants_from: str = "workload.dfx") -> str:
        """A script that builds this sketch again.

        It reads constants that are neither small nor random from the file `constants_from`,
        which `sketch.save` writes.
        """
        from dfexplore.storage.script import to_python

        return to_python(self.snapshot(), constants_from)

    def trust(self) -> None:
        """Allows the OpenCL of template operators that came from a file to run."""
        for definition in self.snapshot().untrusted:
            definition.trusted = True
        self.changed()

    @classmethod
    def from_workload(cls, workload: Workload) -> Sketch:
        """A new sketch that holds a snapshot's workload."""
        sketch = cls()
        sketch.restore(workload)
        return sketch

    def copy(self) -> Sketch:
        """A sketch with the same workload, to change without changing this one."""
        return self.from_workload(self.snapshot())

    def __deepcopy__(self, memo: Any = None) -> Sketch:
        return self.copy()

    __copy__ = copy

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Makes the changes in a `with` block one change: all of them happen, or none."""
        before = {key: copy.copy(value) for key, value in vars(self).items() if key != "observers"}
        self._transactions += 1
        try:
            yield
        except BaseException:
            vars(self).update(before)
            raise
        self._transactions -= 1
        self.changed()

    def snapshot(self) -> Workload:
        """The workload as it stands. Later changes to the sketch leave it as it is."""
        return Workload(
            dict(self.inputs),
            dict(self.constants),
            tuple(self.operators),
            dict(self.outputs),
            self.strict,
            dict(self.recipes),
            dict(self.aliases),
        )

    def add(self, operator: Operator) -> None:
        """Adds an operator that `Definition.draft` made."""
        if len(self.operators) >= limits.MAX_OPERATORS:
            raise Error(f"A sketch holds at most {limits.MAX_OPERATORS:,} operators.")
        if len(self._names) + len(operator.steps) > limits.MAX_TENSORS:
            raise Error(f"A sketch holds at most {limits.MAX_TENSORS:,} tensors.")
        nodes = self._nodes + sum(len(t.formula.nodes) for t in operator.steps if t.formula)
        if nodes > limits.MAX_FORMULA_NODES:
            raise Error(f"A sketch's formulas hold at most {limits.MAX_FORMULA_NODES:,} nodes.")
        if operator.kind is not Kind.OUTPUT:
            self.checked_name(operator.name)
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
        self._nodes = nodes
        for step in operator.steps:
            step.sketch = self
            self._names.add(step.name)
        if operator.kind is Kind.OUTPUT:
            self.outputs[operator.name] = (operator.results or operator.inputs)[0]
            self._stored[self.outputs[operator.name]] = operator.inputs[0]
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
        for observer in [] if self._transactions else list(self.observers):
            observer()

    def add_source(self, tensor: Tensor, recipe: Recipe | None = None) -> Tensor:
        """Adds an input, or a constant whose array nobody else writes to."""
        self.checked_name(tensor.name)
        table = self.inputs if tensor.data is None else self.constants
        if tensor.data is not None:
            tensor.data.flags.writeable = False
        if recipe is not None:
            self.recipes[tensor.name] = recipe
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
    if name.encode(errors="replace").decode() != name:
        raise Error(f"The name {name!r} holds half a surrogate pair, which is not text.")
