"""One JupyterLab, one browser and one kernel for all browser tests."""

from pathlib import Path

import pytest
from browser.lab import jupyter_lab

TIDY = """
from dfexplore import storage
from dfexplore.widgets import explorer as _module
for _explorer in list(_module._open):
    _explorer.close()
    _explorer.recovery.discard()
for _copy in storage.recoverable():
    storage.Recovery(_copy.path.stem).discard()
"""


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.parent == Path(__file__).parent:
            item.add_marker(pytest.mark.xdist_group("browser"))


@pytest.fixture(scope="session")
def shared_lab(tmp_path_factory):
    with jupyter_lab(tmp_path_factory.mktemp("lab")) as lab:
        yield lab


@pytest.fixture
def lab(shared_lab):
    """The notebook. A test fails if our scripts threw, or if the page asked for the network."""
    shared_lab.script_errors.clear()
    yield shared_lab
    shared_lab.python(TIDY)
    assert [error for error in shared_lab.script_errors if "blob:" in error] == []
    assert shared_lab.outside_requests == []


@pytest.fixture
def block(lab):
    """An Explorer `e` on a small conv2d → add → clamp, whose sketch is `sketch`."""
    return lab.show("sketch = gallery.conv_add_clamp(12, 8)\ne = dfx.Explorer(sketch); e")
