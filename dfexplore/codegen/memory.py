"""A kernel's arguments, and its loads and stores: vectors wherever the lanes' offsets allow."""

from __future__ import annotations

from typing import NamedTuple, Protocol

import numpy as np

from dfexplore import dtypes
from dfexplore.codegen.footprint import Access
from dfexplore.codegen.indices import needs_long
from dfexplore.codegen.kernel import Argument, Packing
from dfexplore.codegen.names import identifier
from dfexplore.codegen.source import Source
from dfexplore.codegen.syntax import STORAGE, Binding, Value, register_type, suffix
from dfexplore.formula.index import ZERO, Index, Var, linear
from dfexplore.formula.tensor import Tensor
from dfexplore.fusion.placement import volume
from dfexplore.fusion.plan import Group
from dfexplore.sketch.operator import Kind
from dfexplore.targets import Target

MAX_PATTERN = 1 << 16
"""Points at which an irregular index is tried, to see whether its lanes stay close."""


class Tile(NamedTuple):
    """An array in private or local memory."""

    name: str
    shape: tuple[int, ...]
    lanes: int
    dtype: str
    space: str


class Resident(Protocol):
    """A tensor that the kernel keeps in a tile, in place of an argument."""

    def load(self, offset: Index) -> Value: ...
    def store(self, offset: Index, value: Value) -> None: ...


def stays_close(offset: Index, lane: Var) -> bool:
    """Whether the lanes' elements always lie within one vector from lane 0's, as in a resize."""
    moving = linear({atom: f for atom, f in offset.terms if lane in atom.free})
    variables = list(moving.free)
    if volume(variables) > MAX_PATTERN or needs_long(moving):
        return False
    values = dict(zip(variables, np.ix_(*(np.arange(v.extent) for v in variables)), strict=True))
    spread = moving.evaluate(values) - moving.evaluate(values | {lane: 0})
    return bool(spread.min() >= 0 and spread.max() < lane.extent)


class Memory(Source):
    """A source that can reach tensors and tiles."""

    def __init__(self, group: Group, target: Target) -> None:
        frame = group.frame
        largest = max([tensor.size for tensor in (*frame.inputs, *frame.stored)])
        is_long = target.kind == "cpu" or max(largest, volume(frame.axes)) >= 2**30
        self.owners = {step: c.name for c in group.components for step in c.steps}
        anchors = list(frame.reductions.values())
        root = self.owners[anchors[0]] if anchors else group.components[0].name
        super().__init__(root, "long" if is_long else "int")
        self.group, self.frame, self.target = group, frame, target
        self.arguments: dict[tuple[Tensor | None, str], Argument] = {}
        self.argument_owners: dict[str, str] = {}
        self.user_names: set[str] = set()
        self.outputs = {
            (c.results or c.inputs)[0]: c for c in group.components if c.kind is Kind.OUTPUT
        }
        self.resident: dict[Tensor, Resident] = {}
        self.declarations: list[str] = []
        """Local memory, which OpenCL wants at the top of the kernel."""
        self._used: set[str] = set()

    def name(self, wish: str) -> str:
        name = super().name(wish)
        self._used.add(name)
        return name

    def outer_name(self, wish: str) -> str:
        """An identifier for the whole kernel, which no scope has used yet."""
        name, count = wish, 1
        while name in self._used:
            name = f"{wish}_{(count := count + 1)}"
        self._used.add(name)
        self.scopes[0].names.add(name)
        return name

    def variable(self, tensor: Tensor) -> str:
        """A new identifier for a tensor's value."""
        name = self.name(identifier(tensor.name))
        self.user_names.add(name)
        return name

    def pointer(self, tensor: Tensor, packing: Packing | None = None) -> str:
        """The argument that holds a tensor, or its packed form."""
        key = (tensor, packing.layout if packing else "")
        if key not in self.arguments:
            label = self.outputs[tensor].operator.name if tensor in self.outputs else tensor.name
            name = self.outer_name(
                f"{identifier(label).rstrip('_')}_{'packed' if packing else 'ptr'}"
            )
            is_written = tensor in self.frame.stored
            self.arguments[key] = Argument(name, "write" if is_written else "read", tensor, packing)
            self.argument_owners[name] = self.owner
            self.user_names.add(name)
        return self.arguments[key].name

    def status(self) -> str:
        """The argument that takes a gather's complaint."""
        self.arguments.setdefault((None, ""), Argument("status", "status", None))
        self.argument_owners.setdefault("status", self.owner)
        return "status"

    def tile(
        self, name: str, *shape: int, lanes: int = 1, dtype: str = "float32", local: bool = False
    ) -> Tile:
        """Declares an array of vectors: private, or shared by the work-group if `local`."""
        name = self.outer_name(name) if local else self.name(name)
        text = f"{register_type(dtype, lanes)} {name}{''.join(f'[{n}]' for n in shape)}"
        if local:
            self.declarations.append(f"__local {text} __attribute__((aligned(64)));")
        else:
            self.line(f"{text};")
        return Tile(name, shape, lanes, dtype, "__local " if local else "")

    def cell(self, tile: Tile, *position: Index) -> Value:
        """One vector of a tile, to read or to assign to."""
        subscripts = "".join(f"[{self.index(index)}]" for index in position)
        return Value(tile.name + subscripts, tile.dtype, tile.lanes)

    def note(self, tensor: Tensor, access: str, offset: Index) -> None:
        """Records an access for the footprint."""
        bounds = tuple(bound for scope in self.scopes for bound in scope.bounds)
        self.trace.accesses.append(Access(tensor, access, offset, bounds))

    def load(self, tensor: Tensor, offset: Index) -> Value:
        """The elements at a row-major offset: a vector, if the offset depends on the lane."""
        if tensor in self.resident:
            return self.resident[tensor].load(offset)
        self.note(tensor, "read", offset)
        return self.load_from(self.pointer(tensor), tensor.dtype, offset, tensor.size)

    def load_from(self, pointer: str, dtype: str, offset: Index, size: int = 0) -> Value:
        lane, kind = self.lane, dtypes.compute_type(dtype)
        if lane is None or lane not in offset.free:
            return _from_storage(pointer, self.index(offset).text, dtype)
        lanes, step, first = lane.extent, offset.stride(lane), offset.substitute({lane: ZERO})
        if step == 1:
            return self._load_vector(pointer, dtype, first, lanes)
        if step == 2 and dtype == "float32" and self.target.kind == "cpu":
            # The second vector starts one early, so that it ends on the last lane's element.
            low, high = (
                self._load_vector(pointer, dtype, first + n, lanes) for n in (0, lanes - 1)
            )
            return Value(f"(float{lanes})({low}.even, {high}.odd)", kind, lanes)
        if step is not None and dtype == "float32":
            return self.gather(self.address(pointer, first), step, lanes)
        can_pick = self.target.kind == "cpu" and kind == "float32" and lanes <= size < 2**31
        if can_pick and not needs_long(offset) and stays_close(offset, lane):
            start = self.let("near", first.clamp(high=size - lanes))
            near = self._load_vector(pointer, dtype, start, lanes)
            picks = self.index(offset - start)
            return Value(f"{self.use('inline_pick', lanes)}({near}, {picks})", kind, lanes)
        gathered = self.tile("gathered", lanes, dtype=kind)
        with self.each_lane() as each:
            self.set_lane(gathered, each, self.load_from(pointer, dtype, offset))
        return self.joined(gathered)

    def gather(self, address: str, step: int, lanes: int, space: str = "__global") -> Value:
        """A vector of floats that lie `step` apart."""
        macro = self.use("GATHER", lanes)
        if self.target.kind == "cpu":
            return Value(f"{self.use('STRIDED', lanes)}({space}, {address}, {step})", lanes=lanes)
        return Value(f"{macro}({address}, {step})", lanes=lanes)

    def store(self, tensor: Tensor, offset: Index, value: Value | str) -> None:
        """Writes elements at a row-major offset. Text must be as wide as the offset is."""
        if isinstance(value, str):
            is_wide = self.lane is not None and self.lane in offset.free
            lanes = self.lane.extent if self.lane is not None and is_wide else 1
            value = Value(value, dtypes.compute_type(tensor.dtype), lanes, Binding.CHOICE)
        if tensor in self.resident:
            self.resident[tensor].store(offset, value)
        else:
            self.note(tensor, "write", offset)
            self._store_to(self.pointer(tensor), tensor.dtype, offset, value)

    def _store_to(self, pointer: str, dtype: str, offset: Index, value: Value) -> None:
        lane, storage = self.lane, STORAGE[dtype]
        if lane is None or lane not in offset.free:
            if dtype == "float16":
                self.line(f"vstore_half({value}, {self.index(offset)}, {pointer});")
            else:
                self.line(f"{pointer}[{self.index(offset)}] = {value};")
            return
        lanes, step, first = lane.extent, offset.stride(lane), offset.substitute({lane: ZERO})
        value = value.widened(lanes)
        if step != 1:
            value = self.named(value, "scattered")
            if step is not None and dtype == "float32":
                address = self.address(pointer, first)
                self.line(f"{self.use('SCATTER', lanes)}({address}, {step}, {value});")
            else:
                with self.each_lane() as each:
                    self._store_to(pointer, dtype, offset, value.lane(each))
            return
        address, aligned = self.address(pointer, first), self._is_aligned(first, lanes, dtype)
        if dtype == "float16" and lanes >= 8 and not aligned:
            self.line(f"{self.use('inline_store_half', lanes)}({address}, {value});")
            return
        if dtype == "float16":
            self.line(f"vstore{'a' * aligned}_half{lanes}({value}, 0, {address});")
            return
        text = value.text
        if dtype != dtypes.compute_type(dtype) or dtype == "bool":
            text = f"convert_{storage}{lanes}({f'-{value.within()}' if dtype == 'bool' else text})"
        if aligned:
            self.line(f"*(__global {storage}{lanes} *)({address}) = {text};")
        elif dtype == "float32" and self.target.kind == "cpu":
            self.use("LOAD", lanes)
            self.line(f"STORE{lanes}({address}, {text});")
        else:
            self.line(f"vstore{lanes}({text}, 0, {address});")

    def address(self, pointer: str, offset: Index) -> str:
        if offset == ZERO:
            return pointer
        printed = self.index(offset)
        # Parentheses keep a pointer from passing outside its buffer on the way.
        return (
            f"{pointer} + {printed.within(Binding.PRODUCT if '-' in printed.text else Binding.SUM)}"
        )

    def named(self, value: Value, wish: str) -> Value:
        """The value in a variable, so that it can be used several times."""
        if value.text.isidentifier():
            return value
        name = self.name(wish)
        self.line(f"const {value.type} {name} = {value};")
        return Value(name, value.dtype, value.lanes)

    def set_lane(self, scalars: Tile, lane: str, value: Value) -> None:
        text = f"-{value.within()}" if value.dtype == "bool" else value.text
        self.line(f"{scalars.name}[{lane}] = {text};")

    def joined(self, scalars: Tile) -> Value:
        """A tile of scalars as one vector."""
        lanes = scalars.shape[0]
        if lanes == 2:  # PoCL 3.0's vload2 returns rubbish from private memory
            return self.vector_of([self.cell(scalars, ZERO + lane) for lane in range(lanes)])
        return Value(f"vload{lanes}(0, {scalars.name})", scalars.dtype, lanes)

    def vector_of(self, scalars: list[Value]) -> Value:
        """Scalars as one vector."""
        vector = scalars[0]._replace(lanes=len(scalars))
        text = f"({vector.type})({', '.join(scalar.text for scalar in scalars)})"
        return vector._replace(text=text) if vector.lanes > 1 else vector

    def _is_aligned(self, first: Index, lanes: int, dtype: str) -> bool:
        """A GPU's buffers start at a multiple of 16 bytes; a host array may start anywhere."""
        fits = lanes * dtypes.ITEM_BYTES[dtype] <= 16
        return self.target.kind == "gpu" and fits and first.alignment % lanes == 0

    def _load_vector(self, pointer: str, dtype: str, first: Index, lanes: int) -> Value:
        address, aligned = self.address(pointer, first), self._is_aligned(first, lanes, dtype)
        if dtype == "float16" and lanes >= 8 and not aligned:
            return Value(f"{self.use('inline_load_half', lanes)}({address})", "float32", lanes)
        if dtype == "float16":
            return Value(f"vload{'a' * aligned}_half{lanes}(0, {address})", "float32", lanes)
        if aligned:
            text = f"*(__global const {STORAGE[dtype]}{lanes} *)({address})"
        elif dtype == "float32" and self.target.kind == "cpu":
            text = f"{self.use('LOAD', lanes)}({address})"
        else:
            text = f"vload{lanes}(0, {address})"
        return _widened_storage(text, dtype, lanes)


def _from_storage(pointer: str, offset: str, dtype: str) -> Value:
    if dtype == "float16":
        return Value(f"vload_half({offset}, {pointer})")
    return _widened_storage(f"{pointer}[{offset}]", dtype, 1)


def _widened_storage(text: str, dtype: str, lanes: int) -> Value:
    kind = dtypes.compute_type(dtype)
    if kind != dtype or dtype == "bool":
        text = f"convert_int{suffix(lanes)}({text})" if lanes > 1 else f"(int){text}"
    if dtype == "bool":
        return Value(f"{text} != 0", kind, lanes, Binding.COMPARISON)
    return Value(text, kind, lanes)
