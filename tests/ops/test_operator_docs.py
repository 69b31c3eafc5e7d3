import operator_table

from dfexplore import ops


def test_the_page_is_current_and_lists_every_operator():
    text = operator_table.PAGE.read_text()
    assert text == operator_table.page(), "run `python tests/operator_table.py`"
    for name, definition in ops.REGISTRY.items():
        assert f"| `{name}(" in text or definition.category == "custom"
