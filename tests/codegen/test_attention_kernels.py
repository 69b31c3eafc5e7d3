"""The online softmax of every attention schedule, on rows that are masked or spoiled."""

import numpy as np
import pytest
from setups import sketch_of, under_every_writer

from dfexplore import ops


@under_every_writer
@pytest.mark.parametrize("zeroes_nan", [False, True])
def test_masked_and_spoiled_rows(way, zeroes_nan):
    def build(q, k, v, mask):
        weights = ops.softmax(ops.matmul(q, k, transpose_b=True) + mask)
        return (ops.where(ops.isnan(weights), 0, weights) if zeroes_nan else weights) @ v

    random = np.random.default_rng(1)
    q, k, v = (random.standard_normal((2, n, 12)).astype("float32") for n in (19, 150, 150))
    mask = np.zeros((19, 150), "float32")
    mask[0], mask[1, :140], mask[2, 3], mask[3, 7] = -np.inf, -np.inf, np.nan, np.inf
    v[1, 145, 5] = np.nan
    with np.errstate(invalid="ignore"):
        scores = q.astype("float64") @ k.transpose(0, 2, 1) + mask
        terms = np.exp(scores - scores.max(-1, keepdims=True))
        weights = terms / terms.sum(-1, keepdims=True)
        expected = (np.nan_to_num(weights) if zeroes_nan else weights) @ v
    assert [g.skeleton for g in sketch_of(build, q, k, v, mask).fuse().groups] == ["attention"]
    np.testing.assert_allclose(way.run(build, q, k, v, mask), expected, atol=1e-5)
