"""Keeps the tests away from the user's caches and data, and makes property tests repeatable."""

import os
import tempfile

from hypothesis import settings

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
