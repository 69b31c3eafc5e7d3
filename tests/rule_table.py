"""Writes the tables of docs/fusion.md from the code: `python tests/rule_table.py`."""

import inspect
from pathlib import Path

from dfexplore.fusion.explain import WAYS
from dfexplore.fusion.policy import POLICIES
from dfexplore.fusion.refusal import LAWS

PAGE = Path(__file__).parents[1] / "docs" / "fusion.md"
MARK = "<!-- The rest is written by tests/rule_table.py. -->\n"


def page():
    """The page as it should be."""
    lines = [PAGE.read_text().partition(MARK)[0] + MARK, "## Rules that refuse", ""]
    lines += ["| Rule | Policy | It holds that |", "|---|---|---|"]
    lines += [f"| `{name}` | all | {meaning} |" for name, meaning in LAWS.items()]
    for policy in POLICIES.values():
        lines += [f"| `{r.__name__}` | {policy.name} | {inspect.getdoc(r)} |" for r in policy.rules]
    lines += ["", "## Ways to fuse", "", "| Rule | Reason |", "|---|---|"]
    words = {name: name for name in ("producer", "consumer", "tensor", "view")}
    lines += [f"| `{name}` | {text.format(**words)}. |" for name, text in WAYS.items()]
    return "\n".join([*lines, ""])


if __name__ == "__main__":
    PAGE.write_text(page())
