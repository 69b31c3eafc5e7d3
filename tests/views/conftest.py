"""Results with known numbers, so that what is drawn can be held against them."""

import numpy as np
import pytest

from dfexplore.runtime.findings import CheckReport, TensorCheck
from dfexplore.runtime.timings import KernelProfile, Profile, Timing


@pytest.fixture
def profile_of():
    def make(*seconds, names=("a", "b", "c")):
        def timing(median):
            return Timing((median * 0.99, median, median * 1.01))

        kernels = tuple(
            KernelProfile(n, f"k{n}", "map", (names[n % len(names)],), timing(s), 1000, 4000, s / 2)
            for n, s in enumerate(seconds)
        )
        total = timing(sum(seconds))
        return Profile("a device", "auto", "tile", kernels, total, total, 0.25, 0.125, 5e-5, 1000)

    return make


@pytest.fixture
def report_of():
    def make(error, name="y"):
        error = np.asarray(error, np.float32)
        unwritten = int(np.isnan(error).sum())
        worst = np.unravel_index(np.argmax(np.nan_to_num(error, nan=2)), error.shape)
        wrong = int((error > 1).sum()) + unwritten
        facts = (error.shape, wrong, unwritten, tuple(map(int, worst)), 1.0, 2.0, 1e-6, error)
        return CheckReport("a device", (TensorCheck(0, name, name, False, *facts),))

    return make
