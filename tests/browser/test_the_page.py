"""Themes, the keyboard, several Explorers on a page, and hostile names."""

import re

import pytest
from playwright.sync_api import expect

TABS = ("Build", "Why", "Code", "Diff", "Memory", "Run", "Debug")
# Whatever sticks out of the frame, or out of a bar, sideways.
OVERFLOWING = """(root) => [...root.querySelectorAll(
    ".dfxe-frame, .dfxe-toolbar, .dfxe-bar, .dfxe-row, .dfxe-scroll, [role=tablist]"
)].filter((box) => box.scrollWidth > box.clientWidth + 1).map((box) => box.className)"""
COLOURS = """(frame) => {
    const { color, backgroundColor } = getComputedStyle(frame);
    return [color, backgroundColor].map((text) => Number(text.match(/\\d+/)[0]));
}"""


@pytest.mark.parametrize("theme", ["Dark", "Light"])
def test_every_tab_fits_and_follows_the_theme(lab, block, theme):
    lab.theme(theme)
    ink, paper = block.find(".dfxe-frame").evaluate(COLOURS)
    assert (ink - paper if theme == "Dark" else paper - ink) > 150
    for name, role in [
        *((tab, "tab") for tab in TABS),
        ("Open", "button"),
        ("Save & share", "button"),
    ]:
        block.click(name, role)
        expect(block.root.get_by_role("alert")).to_have_count(0)
        assert block.root.evaluate(OVERFLOWING) == [], name


def test_by_keyboard_alone(lab):
    screen = lab.show("e = dfx.Explorer(); e")

    def press(*keys):
        for key in keys:
            (lab.page.keyboard.press if key[0].isupper() else lab.page.keyboard.type)(key)
            screen.settle()

    screen.root.get_by_role("tab", name="Build").focus()
    press("Tab", "Enter", "4x8", "Enter")
    press("tanh", "Enter", "Enter", "softmax", "Enter", "Escape", "relu", "Enter", "Enter")
    assert lab.value("[str(op) for op in e.sketch.operators]") == [
        "tanh_1 = tanh(x)",
        "relu_1 = relu(tanh_1)",
    ]
    press("Control+z")
    expect(screen.node("relu_1")).to_have_count(0)
    press("Control+Shift+z")

    screen.diagram.locator("svg").focus()
    press("ArrowDown", "ArrowDown", "Enter")
    assert lab.value("e.selection") == lab.page.evaluate("document.activeElement.dataset.link")
    expect(screen.inspector).to_be_visible()
    press("Escape")
    expect(screen.inspector).to_have_count(0)

    screen.root.get_by_role("tab", name="Build").focus()
    press("ArrowRight", "ArrowRight", "a", "d", "d")  # JupyterLab would add and delete cells
    assert lab.value("e.tab") == "code"
    expect(lab.page.locator(".jp-Cell")).to_have_count(1)


def test_two_explorers_share_a_page(lab):
    first, second = lab.show(
        "a, b = (dfx.Explorer(gallery.conv_add_clamp(12, 8), height=420) for _ in 'ab')\n"
        "display(a, b)",
        count=2,
    )
    first.choose("Policy", "none")
    second.select("add_1")
    second.tab("Why")
    expect(first.clusters).to_have_count(3)
    expect(second.clusters).to_have_count(1)
    expect(first.find(".dfx-selected")).to_have_count(0)
    assert lab.value("[(x.policy, x.tab, x.selection) for x in (a, b)]") == [
        ["none", "code", None],
        ["auto", "why", "component:add_1"],
    ]


def test_panes_work_alone_and_stay_linked(lab):
    graph, code = lab.show(
        "e = dfx.Explorer(gallery.conv_add_clamp(12, 8), policy='none')\n"
        "display(e.pane('graph', 380), e.pane('code', 300))",
        count=2,
    )
    graph.select("clamp_1")
    expect(code.field("Kernel")).to_have_value("2")
    expect(code.find(".dfx-line.dfx-selected").first).to_be_attached()


def test_hostile_names_stay_text(lab):
    names = ['<img src=x onerror="window.hacked=1">', "a\"b'\n*/</textarea><script>", "{{ 7*7 }}"]
    screen = lab.show(
        f"names = {names!r}\n"
        "sketch = dfx.Sketch()\n"
        "y = ops.tanh(sketch.input(names[0], (4, 4)), name=names[1])\n"
        "sketch.output(names[2], ops.relu(y))\n"
        "e = dfx.Explorer(sketch); e.cut(y); e.selection = names[1]; e"
    )
    for name, role in [*((tab, "tab") for tab in TABS), ("Save & share", "button")]:
        screen.click(name, role)
        expect(screen.find("img, script")).to_have_count(0)
    screen.click("Edit", within=screen.inspector)
    expect(screen.field("x")).to_contain_text(names[0])
    screen.click("Apply")
    expect(screen.pane).to_contain_text(names[2])
    expect(screen.diagram).to_contain_text(re.compile("hacked"))
    assert lab.value("[*sketch.tensors][:2]") == names[:2]
    assert lab.page.evaluate("window.hacked") is None


def test_the_explorer_comes_back_after_the_page_is_reloaded(lab, block):
    block.choose("Policy", "none")
    lab.saved_bytes()
    lab.reload()
    expect(block.clusters).to_have_count(3)
    lab.python("e.policy = 'auto'")
    expect(block.clusters).to_have_count(1)
