"""Covers the marked cells of a grid with few rectangles, to keep pictures of tensors small."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise

import numpy as np


def rectangles(marked: np.ndarray) -> Iterator[tuple[int, int, int, int]]:
    """Each as (top, bottom, left, right), with the ends excluded. Equal rows share theirs."""
    changes = np.flatnonzero((marked[1:] != marked[:-1]).any(axis=1)) + 1
    for top, bottom in pairwise([0, *changes, len(marked)]):
        edges = np.flatnonzero(np.diff(marked[top], prepend=False, append=False))
        yield from ((top, bottom, left, right) for left, right in edges.reshape(-1, 2))
