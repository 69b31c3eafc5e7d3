"""The manual's examples run, and its links lead somewhere."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = {page.name: page for page in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))}


def examples(page):
    """A page's ```python blocks as one script, each statement on the line that it has there."""
    text, script = page.read_text("utf-8"), ""
    for block in re.finditer(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        script += "\n" * (text.count("\n", 0, block.start(1)) - script.count("\n")) + block[1]
    return script


@pytest.mark.parametrize("name", [name for name, page in PAGES.items() if examples(page)])
def test_a_pages_examples_run_without_a_warning(name, tmp_path):
    script = tmp_path / f"{name}.py"
    script.write_text(examples(PAGES[name]), "utf-8")
    command = [sys.executable, "-X", "utf8", script]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, encoding="utf-8", timeout=600)
    assert done.returncode == 0, done.stderr
    assert "warning" not in done.stderr.lower()


@pytest.mark.parametrize("name", PAGES)
def test_a_pages_links_lead_to_files(name):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", PAGES[name].read_text("utf-8"), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!\w+:)([^)#\s]+)", prose)
    assert [target for target in targets if not (PAGES[name].parent / target).exists()] == []
