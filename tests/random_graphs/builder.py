"""A graph under construction, with the random choices that moves and motifs share."""

import math
import random
from typing import NamedTuple

import numpy as np
from oracle import bounds

from dfexplore import dtypes
from random_graphs.case import Source, Step

SMALL = (1, 1, 2, 2, 3, 3, 4, 5, 6, 7)
AROUND_VECTORS = (3, 4, 5, 7, 8, 9, 12, 13, 15, 16, 17, 24, 31, 32, 33)
SEVERAL_TILES = (47, 48, 63, 64, 65, 67, 96, 127, 128, 129, 131, 192, 255, 256, 257, 300)
MAX_ELEMENTS = 150_000


class Value(NamedTuple):
    name: str
    shape: tuple
    dtype: str

    @property
    def ndim(self):
        return len(self.shape)

    @property
    def size(self):
        return math.prod(self.shape)


class Builder(random.Random):
    def __init__(self, seed):
        super().__init__(seed)
        self.nodes, self.values, self.balls = [], [], {}
        self.special = self.chance(0.25)
        self.large = self.chance(0.25)
        self.empty = self.chance(0.04)
        self.float = "float16" if self.chance(0.2) else "float32"

    def chance(self, probability):
        return self.random() < probability

    def one_of(self, *options):
        return self.choice(options)

    def some(self, **attributes):
        """About half of the attributes, so that defaults are tested too."""
        return {name: value for name, value in attributes.items() if self.chance(0.5)}

    def small(self):
        return 0 if self.empty and self.chance(0.2) else self.choice(SMALL)

    def extent(self):
        if self.large and self.chance(0.7):
            return self.choice(SEVERAL_TILES)
        return self.choice(AROUND_VECTORS) if self.chance(0.8) else self.small()

    def shape(self, rank=None):
        rank = self.one_of(0, 1, 1, 2, 2, 2, 2, 3, 3, 3, 4, 4, 4, 5, 6) if rank is None else rank
        while True:
            wide = [axis == rank - 1 or self.chance(0.3) for axis in range(rank)]
            shape = tuple(self.extent() if is_wide else self.small() for is_wide in wide)
            if math.prod(shape) <= (40_000 if self.large else 3_000):
                return shape

    def dtype(self):
        return self.float if self.chance(0.7) else self.choice(dtypes.ALL)

    def axis(self, x):
        return -1 if self.chance(0.4) else self.randrange(-x.ndim, x.ndim)

    def source(self, shape, dtype=None, values=None, scale=1.0, constant=None):
        if values is None:
            usual = self.one_of("normal", "normal", "normal", "normal", "whole", "positive")
            unusual = self.one_of("special", "special", "special", "wide")
            values = unusual if self.special and self.chance(0.6) else usual
        constant = self.chance(0.25) if constant is None else constant
        name, seed = f"x{len(self.nodes)}", self.randrange(1000)
        node = Source(name, tuple(shape), dtype or self.float, seed, values, scale, constant)
        return self._add(node, bounds.exactly(node.array()))

    def weights(self, shape, dtype, terms=1):
        scale = round(max(terms, 1) ** -0.5, 3)
        values = "special" if self.special and self.chance(0.1) else "normal"
        return self.source(shape, dtype, values, scale, constant=self.chance(0.75))

    def partner(self, x, dtype=None):
        """A tensor that broadcasts with x: often an earlier one, which makes a diamond."""
        dtype = dtype or x.dtype
        earlier = [v for v in self.values if v.dtype == dtype and _broadcasts(v, x)]
        if earlier and self.chance(0.45):
            return self.choice(earlier)
        shape = x.shape
        if self.chance(0.5):
            shape = [1 if self.chance(0.35) else n for n in shape[self.randint(0, x.ndim) :]]
        elif self.chance(0.2) and x.size < 2000:
            shape = [self.small() if n == 1 else n for n in (1,) * (x.ndim < 4) + shape]
        return self.source(shape, dtype)

    def op(self, op, *operands, part=0, **attributes):
        names = tuple(x.name if isinstance(x, Value) else x for x in operands)
        step = Step(f"t{len(self.nodes)}", op, names, attributes, part)
        return self._add(step, step.expect(self.balls))

    def _add(self, node, ball):
        self.nodes.append(node)
        self.balls[node.name] = ball
        self.values.append(Value(node.name, ball.value.shape, ball.value.dtype.name))
        return self.values[-1]


def _broadcasts(a, b):
    try:
        return math.prod(np.broadcast_shapes(a.shape, b.shape)) <= 4 * max(b.size, 100)
    except ValueError:
        return False
