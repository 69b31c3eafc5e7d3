"""Explorers with no browser."""

import pytest

import dfexplore as dfx
from dfexplore import gallery


@pytest.fixture
def explore(tmp_path, monkeypatch):
    """Makes Explorers that work in a folder of their own, and closes them afterwards."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    monkeypatch.delenv("JPY_SESSION_NAME", raising=False)
    made = []

    def make(*arguments, **options):
        made.append(dfx.Explorer(*arguments, **options))
        return made[-1]

    yield make
    for explorer in made:
        explorer.recovery.flush()
        explorer.close()


@pytest.fixture
def explorer(explore):
    return explore(gallery.conv_add_clamp(12, 8))


@pytest.fixture
def act():
    """Sends a widget what a click would, and returns its answer."""

    def send(widget, action, /, **arguments):
        answers = []
        widget.send = lambda content, buffers=None: answers.append(content)
        widget._handle_custom_msg({"view": "test", "action": action, "args": arguments}, [])
        return next(answer for answer in answers if "html" in answer)

    return send
