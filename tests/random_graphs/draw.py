"""Draws a whole case from a seed."""

from random_graphs.builder import Builder
from random_graphs.case import Case, Step
from random_graphs.motifs import MOTIFS
from random_graphs.moves import MOVES

TARGETS = (None, None, None, "cpu", "cpu-neon", "cpu-avx512", "gpu", "gpu", "gpu", "gpu")
TILE_SIZES = {
    "m0": (1, 2, 3, 4, 5, 6, 8, 16, 100),
    "n0": (1, 2, 3, 4, 8, 16, 24, 32, 64, 1000),
    "k0": (1, 2, 3, 4, 8, 16, 33, 256),
    "work_group": (1, 2, 7, 16, 32, 48, 64, 128, 256, 5000),
    "winograd": (1, 2, 4, 4),
}
HARDWARE = {
    "units": (1, 2, 7, 64, 132),
    "local_bytes": (16 << 10, 32 << 10),
    "max_work_group": (32, 64, 128),
}


def draw(seed, motif=None):
    """A random graph, with a random policy, writer, target, cuts and schedule."""
    g = Builder(seed)
    motif = motif or g.choices(list(MOTIFS), list(MOTIFS.values()))[0]
    last = motif(g)
    steps = [node for node in g.nodes if isinstance(node, Step)]
    read = {operand for step in steps for operand in step.operands}
    outputs = [s.name for s in steps if s.name not in read or g.chance(0.06)] or [last.name]
    if g.chance(0.03):  # an input, a constant or a repeat, each of which needs a copy
        outputs.append(g.choice(g.values).name)
    # Each kernel costs a build, so the policies that make many get the short graphs.
    policy = g.one_of("auto", "auto", "acl", "none") if len(steps) < 5 else "auto"

    def some_of(options):
        return g.some(**{name: g.choice(values) for name, values in options.items()})

    return Case(
        tuple(g.nodes),
        tuple(outputs),
        policy="acl" if g.chance(0.04) else policy,
        writer="template" if g.chance(0.2) else "tile",
        target=g.choice(TARGETS),
        cut=tuple(step.name for step in steps if g.chance(0.04)),
        hardware=some_of(HARDWARE) if g.chance(0.4) else {},
        schedule=some_of(TILE_SIZES) if g.chance(0.5) else {},
    )


def single(op, seed):
    """One operator on random operands, half of the time with special values."""
    g = Builder(f"{op} {seed}")
    g.special, g.empty, g.large = g.chance(0.5), g.chance(0.15), False
    while not MOVES[op].fits(x := g.source(g.shape(), g.dtype())):
        g.nodes.clear()
        g.values.clear()
    result = MOVES[op].apply(g, x)
    return Case(tuple(g.nodes), (result.name,))
