"""The HTML report, opened from a file in Chromium with no network."""

from playwright.sync_api import expect
from separate_browser import in_browser

from dfexplore import gallery, ops, views

ODD = '</script>"é\n<b>'


def marked(page, within, state="selected"):
    script = "all => [...new Set(all.map(each => each.dataset.link))]"
    return page.locator(f"{within} .dfx-{state}").evaluate_all(script)


def linking(page):
    page.click(".dfx-canvas [data-link='component:add_1']")
    assert marked(page, "[data-pane=Code]") == ["component:add_1"]
    assert marked(page, "[data-pane=Timing]", "related") == ["kernel:1"]
    expect(page.locator(".dfx-line.dfx-selected", has_text="add_1 =").first).to_be_in_viewport()
    page.locator(".dfx-line[data-link='component:relu_2']").last.click()
    assert marked(page, ".dfx-canvas") == ["component:relu_2"]
    page.click("[data-level=operators]")
    assert marked(page, ".dfx-canvas") == ["operator:relu_2"]
    page.click("[data-tab=Timing]")
    page.locator(".dfx-row").first.click()
    assert marked(page, ".dfx-canvas") == ["kernel:0"]


def clicking_beside_an_edge(page):
    wire = page.locator(".dfx-canvas .dfx-auxiliary .dfx-wire").first.bounding_box()
    page.mouse.click(wire["x"] + wire["width"] / 2 - 5, wire["y"] + wire["height"] / 2)
    expect(page.locator("tr.dfx-selected")).to_contain_text("relu_1 → conv2")
    expect(page.locator("tr.dfx-selected")).to_be_in_viewport()


def moving(page):
    picture, frame = page.locator(".dfx-canvas svg"), page.locator(".dfx-canvas").bounding_box()
    start = picture.bounding_box()
    page.mouse.move(20, 600)
    page.mouse.down()
    page.mouse.move(70, 500, steps=3)
    page.mouse.up()
    dragged = picture.bounding_box()
    assert (round(dragged["x"] - start["x"]), round(dragged["y"] - start["y"])) == (50, -100)
    assert marked(page, ".dfx-canvas"), "a drag is no click on the background"
    page.get_by_label("Zoom in").click()
    assert picture.bounding_box()["width"] > 1.2 * start["width"]
    page.click("[data-fit]")
    assert picture.bounding_box()["height"] <= frame["height"] + 1
    page.get_by_label("Search").fill("</SCRIPT>")
    page.keyboard.press("Enter")
    assert marked(page, ".dfx-canvas", "match") == [f"operator:{ODD}"]
    assert marked(page, "[data-pane=Code]") == [f"component:{ODD}"]


def by_keyboard(page):
    page.locator(".dfx-canvas svg").focus()
    page.keyboard.press("Escape")
    assert marked(page, "body") == []
    for key in ("ArrowDown", "ArrowDown", "ArrowDown", "Enter"):
        page.keyboard.press(key)
    assert marked(page, ".dfx-canvas") == [page.evaluate("document.activeElement.dataset.link")]


def test_the_report_works_from_a_file(tmp_path, profile_of):
    sketch = gallery.res_block(size=8, channels=8)
    result = sketch.outputs["y"]
    sketch.remove_output("y")
    sketch.output("y", ops.tanh(result, name=ODD))
    code = sketch.fuse(target="cpu").generate("template")
    url = views.report(code, profile_of(1e-3, 2e-3)).save(tmp_path / "report.html").as_uri()
    requests, complaints = [], []

    def steps(page):
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", complaints.append)
        page.on("console", complaints.append)
        page.goto(url)
        for step in (linking, clicking_beside_an_edge, moving, by_keyboard):
            step(page)
        expect(page.locator("body")).to_have_css("background-color", "rgb(255, 255, 255)")
        page.emulate_media(color_scheme="dark")
        expect(page.locator("body")).to_have_css("background-color", "rgb(17, 17, 17)")

    in_browser(steps, offline=True)
    assert (requests, complaints) == ([url], [])
