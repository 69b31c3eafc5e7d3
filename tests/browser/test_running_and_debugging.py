"""Runs, plots and the debugging tools in the browser, on a real device."""

import csv
import io
import re

from playwright.sync_api import expect

CHAIN = """
sketch = dfx.Sketch()
x = sketch.input("x", (64, 48))
sketch.output("y", ops.clamp(x * 3, 0, 6))
e = dfx.Explorer(sketch, writer="{writer}"); e
"""


def test_every_plot(lab):
    screen = lab.show(CHAIN.format(writer="tile"))
    plot = screen.pane.locator("svg.dfx-picture").first
    screen.click("Run")
    screen.finish()
    expect(screen.pane.locator(".dfx-verdict")).to_contain_text(re.compile("noise|as fast|lost"))
    expect(screen.pane).to_contain_text("build")
    rows = list(csv.DictReader(io.StringIO(screen.download("Download CSV").decode("utf-8-sig"))))
    assert [(row["variant"], row["right"]) for row in rows] == [("auto", "True"), ("none", "True")]

    screen.click("Kernels", "radio")
    plot.locator("[data-link='kernel:0']").first.click()
    expect(screen.clusters).to_have_class(re.compile("dfx-selected"))
    screen.click("Clear the selection")
    screen.click("Predicted", "radio")
    expect(plot).to_contain_text("predicted")
    screen.click("Roofline", "radio")
    expect(plot).to_contain_text("GB/s")

    screen.click("Sweep", "radio")
    screen.fill("Sizes", "16, 64")
    screen.click("Sweep")
    expect(plot).to_contain_text("x, axis 0")
    screen.click("Tuning", "radio")
    screen.fill("Seconds", "0.5")
    screen.click("Tune")
    expect(screen.pane).to_contain_text(re.compile(r"\d trials? in"))

    # Times belong to the plan that they were taken for.
    screen.click("Policies", "radio")
    screen.choose("Policy", "acl")
    expect(screen.pane).to_contain_text("Press Run")


def test_edit_a_kernel_and_find_its_faults(lab):
    screen = lab.show(CHAIN.format(writer="template"))
    screen.tab("Debug")
    editor = screen.field("Kernel source")
    source = editor.input_value()
    assert source == lab.value("e.code.kernels[0].source")

    def run(old, new):
        assert old in source
        screen.fill("Kernel source", source.replace(old, new))
        screen.click("Build and run")

    run("6.0f", "six")
    line = source[: source.index("6.0f")].count("\n") + 1
    expect(screen.pane).to_contain_text(f"line {line} (clamp_1)")
    expect(screen.find(".dfxe-gutter mark")).to_have_text(str(line))

    run("6.0f", "0.5f")
    expect(screen.pane).to_contain_text("edited gives wrong values")
    expect(screen.pane.locator(".dfx-new", has_text="0.5f").first).to_be_attached()
    screen.click("Check", "radio")
    screen.click("Check values")
    expect(screen.pane.locator(".dfx-verdict")).to_contain_text("clamp_1")
    expect(screen.pane.locator("svg.dfx-picture")).to_contain_text("worst")

    screen.click("Edit and run", "radio")
    screen.fill("Kernel source", source.replace("y_ptr[", "y_ptr[1 + "))
    screen.click("Sanitize", "radio")
    screen.click("Run under Oclgrind")
    expect(screen.pane).to_contain_text("stray write")

    screen.click("Footprint", "radio")
    screen.fill("Global id 0", "50")
    expect(screen.pane).to_contain_text("[1, 2]")
    screen.click("Driver", "radio")
    screen.click("Ask the driver")
    expect(screen.pane).to_contain_text("private memory")

    screen.click("Edit and run", "radio")
    screen.click("Revert")
    expect(editor).to_have_value(source)


def test_a_hang_can_be_cancelled_and_a_crash_costs_a_message(lab):
    screen = lab.show(CHAIN.format(writer="template"))
    screen.tab("Debug")
    source = screen.field("Kernel source").input_value()
    endless = source.replace(
        "{\n", "{\n    for (;;) ((volatile __global float *)y_ptr)[0] = 1;\n", 1
    )
    screen.fill("Kernel source", endless)
    screen.fill("Time limit in seconds", "3600")
    screen.click("Build and run")
    expect(screen.find("progress")).to_be_visible()
    screen.tab("Why")  # the widget and the notebook both still answer
    expect(screen.pane).to_contain_text("fused")
    assert lab.value("e.running is not None")
    screen.click("Cancel")
    expect(screen.status).to_contain_text("cancelled")

    screen.tab("Debug")
    expect(screen.field("Kernel source")).to_have_value(endless)
    crashing = source.replace("y_ptr[", "y_ptr[(1L << 44) + ")
    screen.fill("Kernel source", crashing)
    screen.click("Build and run")
    expect(screen.pane).to_contain_text("crashed the worker")
    expect(screen.field("Kernel source")).to_have_value(crashing)
    screen.click("Run")
    expect(screen.pane.locator("svg.dfx-picture")).to_be_visible()
