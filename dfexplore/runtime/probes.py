"""Makes a kernel write out the Virtual tensors that it keeps in registers."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

from dfexplore import dtypes
from dfexplore.codegen.kernel import Kernel
from dfexplore.formula.tensor import Tensor
from dfexplore.runtime.manifest import Launch, Slot

_SIGNATURE = re.compile(r"\b(?:__)?kernel\b[^;{]*?\bvoid\b[^;{]*(?=\)\s*\{)")
_COMMENT = re.compile(r"//.*|/\*[\s\S]*?\*/")


def visible(kernel: Kernel) -> list[Tensor]:
    """The Virtual tensors that the kernel's lines can show."""
    tensors = dict.fromkeys(line.probe.tensor for line in kernel.lines if line.probe)
    return [tensor for tensor in tensors if tensor.size and tensor not in kernel.group.outputs]


def probed(kernel: Kernel, launch: Launch, tensors: Sequence[Tensor]) -> Launch:
    """The launch with one more written argument for each of the tensors."""
    floats = [tensor.dtype in dtypes.FLOATS for tensor in tensors]
    pointers = [f"__global {'float' if is_float else 'long'} *" for is_float in floats]
    texts = []
    for line in kernel.lines:
        texts.append(line.text)
        if line.probe and line.probe.tensor in tensors:
            n = tensors.index(line.probe.tensor)
            texts.append(f"{{ {pointers[n]}probe = dfx_probe_{n};\n{line.probe.statement()}\n}}")
    added = "".join(f", {pointer}dfx_probe_{n}" for n, pointer in enumerate(pointers))
    source = _SIGNATURE.sub(lambda found: found[0] + added, _COMMENT.sub("", "\n".join(texts)), 1)
    slots = [
        Slot(tensor.name, "auxiliary", tensor.shape, "float32" if is_float else "int64")
        for tensor, is_float in zip(tensors, floats, strict=True)
    ]
    count = len(launch.arguments)
    written = (*launch.written, *range(count, count + len(slots)))
    return replace(launch, source=source, arguments=(*launch.arguments, *slots), written=written)
