"""Keeps the tests away from the user's caches and data, and makes property tests repeatable."""

import os
import tempfile

import pytest
from hypothesis import settings

from dfexplore.sketch.operator import REGISTRY

settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
settings.load_profile("repeatable")


def pytest_configure(config):
    # xdist's workers inherit the folder, so they share builds. Name one yourself to keep
    # the builds between runs.
    if "DFEXPLORE_TEST_HOME" not in os.environ:
        folder = tempfile.TemporaryDirectory(prefix="dfexplore-tests-", ignore_cleanup_errors=True)
        config.add_cleanup(folder.cleanup)
        os.environ["DFEXPLORE_TEST_HOME"] = folder.name
    for kind in ("cache", "config", "data", "state"):
        path = os.path.join(os.environ["DFEXPLORE_TEST_HOME"], kind)
        os.makedirs(path, exist_ok=True)
        os.environ[f"XDG_{kind.upper()}_HOME"] = path


@pytest.fixture(autouse=True)
def new_session():
    """Forgets the custom operators afterwards. Calling it does so at once, as a restart would."""
    before = dict(REGISTRY)

    def forget():
        REGISTRY.clear()
        REGISTRY.update(before)

    yield forget
    forget()
