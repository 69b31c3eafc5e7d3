"""The diagram, linked selection, decisions and diffs in the browser."""

import re

from playwright.sync_api import expect

SELECTED = re.compile("dfx-selected")
DEEP = """
sketch = dfx.Sketch()
y = sketch.input("x", (8, 8))
for n in range(32):
    y = ops.tanh(ops.matmul(y, y, name=f"product{n}"), name=f"squash{n}")
e = dfx.Explorer(sketch, policy="acl"); e
"""


def test_levels_legend_headline_and_memory(lab):
    screen = lab.show("e = dfx.Explorer(gallery.masked_softmax(), policy='none')\ne")
    expect(screen.node("softmax_1.norm")).to_have_count(1)
    screen.choose("Level", "operators")
    expect(screen.node("softmax_1.norm")).to_have_count(0)
    expect(screen.node("softmax_1").first).to_be_attached()
    screen.choose("Level", "kernels")
    expect(screen.clusters).to_have_count(lab.value("len(e.plan.groups)"))
    for word in ("Complex", "Simple", "Unfusable", "User", "Auxiliary", "Virtual"):
        expect(screen.find(".dfxe-legend")).to_contain_text(word)
    screen.tab("Memory")
    expect(screen.pane.locator("svg [data-link^='tensor:']").first).to_be_visible()
    screen.choose("Policy", "auto")
    unfused = lab.value("len(e.state.unfused.groups)")
    expect(screen.find(".dfxe-summary")).to_contain_text(f"{unfused} unfused")


def test_a_large_model_opens_collapsed_and_can_be_searched_panned_and_expanded(lab):
    screen = lab.show(DEEP)
    expect(screen.clusters).to_have_count(32)
    expect(screen.node("squash30")).to_have_count(0)
    far = screen.diagram.locator(".dfx-node[data-link='kernel:30']")
    expect(far).not_to_be_in_viewport()
    screen.fill("Find in the diagram", "squash30")
    expect(far).to_be_in_viewport()
    far.click()
    expect(screen.node("squash30")).to_be_in_viewport()
    expect(screen.field("Kernel")).to_have_value("30")

    picture = screen.diagram.locator("svg")
    before = picture.bounding_box()
    screen.click("Zoom in")
    zoomed = picture.bounding_box()
    assert zoomed["height"] > before["height"] * 1.2
    frame = screen.diagram.bounding_box()
    lab.page.mouse.move(frame["x"] + 5, frame["y"] + 50)
    lab.page.mouse.down()
    lab.page.mouse.move(frame["x"] + 5, frame["y"] + 150, steps=3)
    lab.page.mouse.up()
    assert abs(picture.bounding_box()["y"] - zoomed["y"] - 100) < 2
    screen.click("Fit the diagram")
    assert picture.bounding_box()["height"] <= frame["height"] + 1


def test_the_selection_is_linked_and_is_a_trait(lab, block):
    block.select("clamp_1")
    line = block.pane.locator(".dfx-line[data-link='component:clamp_1']").first
    expect(line).to_have_class(SELECTED)
    expect(line).to_be_in_viewport()
    block.settle()
    assert lab.value("e.selected.name") == "clamp_1"

    block.pane.locator(".dfx-line[data-link='component:add_1']").first.click()
    expect(block.node("add_1")).to_have_class(SELECTED)
    expect(block.node("clamp_1")).not_to_have_class(SELECTED)

    block.tab("Why")
    block.pane.locator("tr", has_text="add_1 → clamp_1").click()
    expect(block.diagram.locator(".dfx-edge.dfx-selected")).to_have_count(1)

    lab.python("e.policy = 'none'; e.tab = 'code'; e.selection = 'clamp_1'")
    expect(block.node("clamp_1")).to_have_class(SELECTED)
    expect(block.field("Kernel")).to_have_value("2")


def test_ask_why_then_cut_and_force(lab, block):
    block.click_edge("conv2d_1", "add_1")
    expect(block.inspector).to_contain_text(lab.value("e.selected.rule"))
    predicted = lab.value("e.plan.cost.seconds")
    block.click("Cut here")
    expect(block.clusters).to_have_count(2)
    expect(block.status).to_contain_text("2 kernels (was 1)")
    expect(block.field("Kernel").locator("option")).to_have_count(2)
    assert lab.value("e.plan.cost.seconds") > predicted
    block.click("Leave it to the policy")
    expect(block.clusters).to_have_count(1)

    lab.python("e.load_example('fusion_loses')")
    loser = lab.value("next((d.producer, d.consumer) for d in e.plan.decisions if not d.fused)")
    expect(block.clusters).to_have_count(2)
    block.tab("Why", "refused")
    block.pane.locator("tr", has_text=" → ".join(loser)).click()
    block.click("Force fusion")
    assert lab.value("e.selected.fused")

    lab.python("e.load_example('acl_two_convolutions'); e.policy = 'acl'")
    expect(block.clusters).to_have_count(2)
    block.pane.locator("tbody tr").first.click()
    block.click("Force fusion")
    expect(block.status).to_contain_text("cannot be forced")
    assert lab.value("e.state.forces") == []


def test_step_through_the_decisions_and_put_policies_side_by_side(lab, block):
    block.tab("Why")
    block.fill("Decisions made so far", "0")
    expect(block.clusters.locator("visible=true")).not_to_have_count(1)
    for _ in range(2):
        block.click("Next decision")
    assert lab.value("e.selected is e.plan.decisions[1]")
    block.click("Show the finished plan")
    expect(block.clusters).to_have_count(1)

    block.click("none", within=block.pane)
    for name, kernels in (("Plan A", 3), ("Plan B", 1)):
        expect(block.field(name).locator(".dfx-cluster")).to_have_count(kernels)


def test_diffs_of_states_writers_targets_and_schedules(lab, block):
    block.choose("Writer", "template")
    lab.python("sketch.rewire('y', 'clamp_1', ops.tanh(sketch.tensor('clamp_1')))")
    block.tab("Diff", "Unified")
    added = block.pane.locator(".dfx-rows .dfx-new")
    expect(added.filter(has_text="tanh_1").first).to_be_visible()
    expect(added.filter(has_text="conv2d_1")).to_have_count(0)
    expect(block.pane.locator("summary", has_text="unchanged").first).to_be_visible()
    block.click("Graph changes", "radio")
    expect(block.pane.locator("[data-viewport]")).to_contain_text("added")

    block.click("Code", "radio")
    block.pick("A step", "now")
    expect(added).to_have_count(0)
    sides = block.pane.locator(".dfx-sides")
    block.pick("A writer", "tile")
    block.pick("B target", "gpu")
    expect(sides).to_contain_text(re.compile("tile.*template.*gpu", re.S))

    block.tab("Code", "Templates and tags")
    expect(block.pane).to_contain_text("{{dst}}")
    block.choose("Writer", "tile")
    before = block.pane.locator(".dfxe-scroll").inner_text()
    block.fill("m0", "0")
    block.click("Set")
    expect(block.field("m0")).to_have_attribute("aria-invalid", "true")
    block.fill("m0", "1")
    block.click("Set")
    assert block.pane.locator(".dfxe-scroll").inner_text() != before
    block.tab("Diff")
    block.click("Show the last change")
    expect(sides).to_contain_text("m0=1 ")
