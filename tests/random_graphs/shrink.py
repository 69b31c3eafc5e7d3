"""Makes a failing case as small as it can be while it still fails."""

from dataclasses import replace

from random_graphs.case import Source, Step


def shrink(case, fails, attempts=80):
    """The smallest case found, by at most `attempts` calls of `fails(case)`."""
    tried = {str(case)}
    while True:
        for candidate in map(_pruned, _simpler(case)):
            if len(tried) > attempts:
                return case
            if str(candidate) not in tried and _is_valid(candidate):
                tried.add(str(candidate))
                if fails(candidate):
                    case = candidate
                    break
        else:
            return case


def _is_valid(case):
    try:
        case.sketch()[0].reference(case.inputs)
        return bool(case.expected)
    except Exception:  # dfexplore or NumPy, whichever objects first to the new shapes
        return False


def _pruned(case):
    needed = set(case.outputs)
    for node in reversed(case.nodes):
        if isinstance(node, Step) and node.name in needed:
            needed.update(node.operands)
    nodes = tuple(node for node in case.nodes if node.name in needed)
    steps = {node.name for node in nodes if isinstance(node, Step)}
    return replace(case, nodes=nodes, cut=tuple(name for name in case.cut if name in steps))


def _simpler(case):
    """Variants of the case, the boldest first."""

    def changed(*new):
        by_name = {node.name: node for node in new}
        return replace(case, nodes=tuple(by_name.get(node.name, node) for node in case.nodes))

    steps = [node for node in case.nodes if isinstance(node, Step)]
    sources = [node for node in case.nodes if isinstance(node, Source)]
    yield replace(case, cut=(), hardware={}, schedule={})
    for step in steps:
        yield replace(case, outputs=(step.name,))
    for name in case.outputs:
        yield replace(case, outputs=tuple(other for other in case.outputs if other != name))
    for step in reversed(steps[:-1]):
        value = case.balls[step.name].value
        yield changed(Source(step.name, value.shape, value.dtype.name, 0))
    for step in steps:
        operand = step.operands[0]
        if isinstance(operand, str) and step.name not in case.outputs:
            yield changed(*(_reading(other, step.name, operand) for other in steps))
    yield replace(case, cut=())
    yield replace(case, hardware={})
    for key in case.schedule:
        yield replace(case, schedule={k: v for k, v in case.schedule.items() if k != key})
    yield changed(*(s if s.values == "index" else s._replace(values="normal") for s in sources))
    for old in sorted({n for source in sources for n in source.shape if n > 1}, reverse=True):
        for new in (1, 2, old // 2):
            shapes = [tuple(new if n == old else n for n in s.shape) for s in sources]
            yield changed(*(s._replace(shape=n) for s, n in zip(sources, shapes, strict=True)))


def _reading(step, old, new):
    return step._replace(operands=tuple(new if x == old else x for x in step.operands))
