"""A digest of what a frame computes, the same for twins with other names or weights."""

from __future__ import annotations

import hashlib
import re

from dfexplore.formula.expr import Call, Const, Convert, Expr, Guard, IndexValue, Read, Reduce
from dfexplore.formula.index import flatten
from dfexplore.fusion.frame import Frame


def fingerprint(frame: Frame) -> str:
    numbers = {node: number for number, node in enumerate(frame.nodes)}
    inputs = {tensor: number for number, tensor in enumerate(frame.inputs)}

    def details(node: Expr) -> object:
        match node:
            case Read(tensor=tensor):
                return inputs[tensor], tensor.shape, tensor.dtype, tensor.data is None, node.offset
            case Call():
                return node.primitive.opencl
            case Const():
                return node.value
            case Convert():
                return node.to, node.saturate
            case IndexValue():
                return node.index
            case Guard():
                return node.bounds
            case Reduce():
                return node.combine.name, node.variables
        return None

    nodes = [(n.dtype, [numbers[c] for c in n.children], details(n)) for n in frame.nodes]
    stores = [
        (t.shape, t.dtype, flatten(position, t.shape), numbers[value])
        for t, position, value, _ in frame.stores
    ]
    text = re.sub(r"@\d+", "", repr((frame.axes, nodes, stores)))
    return hashlib.sha256(text.encode()).hexdigest()[:12]
