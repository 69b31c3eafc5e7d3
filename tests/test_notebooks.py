"""Each lesson runs as shipped, and each exercise's solution passes that exercise's check."""

import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from dfexplore import course

FOLDER = Path(__file__).parents[1] / "notebooks"
LESSONS = sorted(FOLDER.glob("*.ipynb"))
# What each lesson's prose counts on finding in its outputs, on any machine.
FACTS = {
    "01": ["The outcome is 7.", "as none|within noise", "Explorer"],
    "02": ["The outcome is 11.", "The outcome is 5.5."],
    "03": ["is Complex", "is a branch", "covers", "is Unfusable"],
    "04": ["The outcome is 13.", "address mode: overlap", "The outcome is False."],
    "05": ["and writes 1.", "and writes 32.", "__local", "barrier"],
    "06": ["The outcome is 1.", "The outcome is 2.", r"\(attention\)", "not worth it"],
    "07": ["'siblings'", "'view'", "'illegal'"],
    "08": ["`shifted` .* 744 of 768", "past the end", "tahn", "Invalid read", "`filter`"],
    "09": ["Right: ", "cannot branch", "`wrap_1` .* wrong", "three_at_most"],
}


def tagged(notebook, tag):
    return [cell for cell in notebook.cells if tag in cell.metadata.get("tags", [])]


def printed(cell):
    return "".join(o.get("text") or o.get("data", {}).get("text/plain", "") for o in cell.outputs)


def pictures(cell):
    """The types of a cell's outputs that hold a drawing."""
    bundles = (output.get("data", {}) for output in cell.outputs)
    return [kind for data in bundles for kind in data if "image/" in kind or "<svg" in data[kind]]


def solved(notebook):
    """Cells that give each solution and then check it."""
    for solution, check in zip(
        tagged(notebook, "solution"), tagged(notebook, "check"), strict=True
    ):
        code = re.search(r"```python\n(.*?)```", solution.source, re.DOTALL)[1]
        yield nbformat.v4.new_code_cell(f"{code}\n{check.source}")


@pytest.mark.parametrize("path", LESSONS, ids=lambda path: path.stem)
def test_a_lesson_runs_and_its_solutions_are_right(path, tmp_path):
    notebook = nbformat.read(path, 4)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert not any(cell.outputs or cell.execution_count for cell in code), "clear the outputs"
    solutions = list(solved(notebook))
    notebook.cells += solutions
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()

    assert pictures(code[0]), "a lesson leads with a picture"
    assert [o.text for cell in code for o in cell.outputs if o.get("name") == "stderr"] == []
    text = "\n".join(map(printed, code))
    assert [fact for fact in FACTS[path.name[:2]] if not re.search(fact, text)] == []
    assert len(solutions) >= 2
    for unsolved, solution in zip(tagged(notebook, "check"), solutions, strict=True):
        assert printed(unsolved).startswith((course.OPEN, course.WRONG)), unsolved.source
        assert course.RIGHT in printed(solution), f"{solution.source}\n{printed(solution)}"
    for cell in code:
        if re.search(r"^runtime\.compare\(.*\)\Z", cell.source, re.MULTILINE):
            assert pictures(cell), "a comparison draws a timing plot"
    assert not list(tmp_path.iterdir()), "a lesson leaves no files behind"


def test_the_tour_links_to_every_lesson_and_no_link_is_broken():
    links = {
        path.name: set(re.findall(r"\]\((\S+?\.ipynb)\)", path.read_text("utf-8")))
        for path in LESSONS
    }
    assert len(links) == 9
    assert links["01-tour.ipynb"] == set().union(*links.values()) == set(links) - {"01-tour.ipynb"}


def test_predictions_and_checks_answer_the_reader(capsys):
    for guess in (..., 2.5, 9, "two"):
        course.predict(guess, 2.0, within=0.3)
    course.check(...)(pytest.fail)
    course.check(1)(lambda: None)
    course.check(1)(lambda: 1 / 0)
    marks = [line.split()[0] for line in capsys.readouterr().out.splitlines()]
    open_, right, wrong = course.OPEN, course.RIGHT, course.WRONG
    assert marks == [open_, right, wrong, wrong, open_, right, wrong]
