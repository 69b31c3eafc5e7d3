"""Cuts one kernel out of a model, as a workload of its own."""

from __future__ import annotations

from dfexplore.formula.tensor import Tensor
from dfexplore.fusion.plan import Plan
from dfexplore.runtime.manifest import kernel_number
from dfexplore.sketch.operator import Kind, map_tensors
from dfexplore.sketch.sketch import Sketch


def extract(plan: Plan, kernel: int) -> Sketch:
    """A sketch of one kernel's operators, with their names and constants.

    What other kernels gave it becomes inputs, and what it stored becomes outputs. An operator
    of which the kernel holds only a part, such as half a softmax, is taken whole.
    """
    group = plan.groups[kernel_number(plan, kernel)]
    sketch, twins = Sketch(), dict[Tensor, Tensor]()
    held = {step for component in group.components for step in component.steps}
    operators = {component.operator for component in group.components}
    wanted = set(group.outputs)
    names = {tensor: name for name, tensor in plan.workload.outputs.items()}
    outputs = {}
    for operator in filter(operators.__contains__, plan.workload.operators):
        for tensor in operator.inputs:
            if tensor.data is not None and tensor not in twins:
                twins[tensor] = sketch.constant(tensor.name, tensor.data)
            elif tensor not in twins:
                twins[tensor] = sketch.input(tensor.name, tensor.shape, tensor.dtype)
        if operator.kind is Kind.OUTPUT:
            outputs[operator.name] = twins[operator.inputs[0]]
            continue
        arguments = {
            name: map_tensors(v, twins.__getitem__) for name, v in operator.arguments.items()
        }
        _, twin = operator.definition.draft(**arguments, name=operator.name)
        sketch.add(twin)
        twins |= zip(operator.results, twin.results, strict=True)
        is_cut_short = any(
            step in wanted and step not in operator.results for step in operator.steps
        )
        for result in operator.results:
            if result in wanted or (is_cut_short and result not in held):
                outputs[names.get(result, result.name)] = twins[result]
    for name, tensor in outputs.items():
        sketch.output(name, tensor)
    return sketch
