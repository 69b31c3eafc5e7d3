"""Writes the tables of docs/operators.md from the registry: `python tests/operator_table.py`."""

import inspect
from pathlib import Path

from dfexplore import ops

PAGE = Path(__file__).parents[1] / "docs" / "operators.md"
MARK = "<!-- The rest is written by tests/operator_table.py. -->\n"
HEADINGS = {
    "arithmetic": "Arithmetic",
    "function": "Functions",
    "activation": "Activations",
    "logic": "Comparisons and logic",
    "matrix": "Matrix product",
    "convolution": "Convolutions",
    "image": "Pooling and resizing",
    "reduction": "Reductions",
    "normalization": "Normalization",
    "view": "Views",
}


def row(definition):
    parameters = (
        p.name if p.required else f"{p.name}={p.default!r}" for p in definition.parameters
    )
    meaning = " ".join(inspect.getdoc(definition.build).split()).replace("*", r"\*")
    for parameter in definition.parameters:
        if parameter.choices and parameter.name != "dtype":
            meaning += f" `{parameter.name}`: {', '.join(parameter.choices)}."
    return f"| `{definition.name}({', '.join(parameters)})` | {definition.kind.value} | {meaning} |"


def page():
    """The page as it should be."""
    lines = [PAGE.read_text().partition(MARK)[0] + MARK]
    for category, heading in HEADINGS.items():
        lines += [f"## {heading}", "", "| Operator | Kind | Meaning |", "|---|---|---|"]
        lines += [row(d) for d in ops.REGISTRY.values() if d.category == category] + [""]
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page())
