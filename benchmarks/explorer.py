"""Times the Explorer from click to repaint, in a real JupyterLab in headless Chromium.

    python benchmarks/explorer.py path/to/minilm.onnx

It needs Playwright and `chromium` on PATH.
"""

from __future__ import annotations

import argparse
import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from browser.lab import Lab, jupyter_lab

THIRTY_OPERATORS = """
sketch = dfx.Sketch()
y = sketch.input("x", (1, 28, 28, 32))
for n in range(6):
    conv = ops.conv2d(y, sketch.random_constant(f"w{n}", (32, 3, 3, 32), scale=0.06), pad=1)
    y = ops.clamp(conv + y, 0, 6)
    y = y * ops.sigmoid(y)
sketch.output("y", y)
e = dfx.Explorer(sketch); e
"""
MINILM_SHAPES = "input_ids=1,128; attention_mask=1,128; token_type_ids=1,128"

# Milliseconds from a click to the first frame after it, and to the frame after Python's answer.
CLICK = """async (element) => {
    const root = element.closest(".dfxe");
    const painted = async () => {
        await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
        return performance.now() - start;
    };
    const answered = new Promise((done) => {
        const watcher = new MutationObserver(() => {
            if (root.getAttribute("aria-busy") === "false") done(watcher.disconnect());
        });
        watcher.observe(root, { attributeFilter: ["aria-busy"] });
    });
    const start = performance.now();
    element.dispatchEvent(new MouseEvent("click", { bubbles: true, cancelable: true }));
    return Promise.all([painted(), answered.then(painted)]);
}"""


def click(element: Any) -> list[float]:
    element.page.wait_for_timeout(100)  # lets the last step's messages drain
    return element.evaluate(CLICK)


def edits_and_selections(lab: Lab, repeats: int) -> dict[str, list[float]]:
    screen = lab.show(THIRTY_OPERATORS)
    assert lab.value("len(sketch.operators) - len(sketch.outputs)") == 30
    changed, deleted, marked, described = [], [], [], []
    screen.tab("Build")
    for repeat in range(repeats):
        screen.click(f"Edit clamp_{repeat % 6 + 1}")
        screen.fill("max", str(7 + repeat))
        changed.append(click(screen.root.get_by_role("button", name="Apply"))[1])
    assert f"max={6 + repeats}" in lab.value("repr(sketch)")
    screen.tab("Code")
    for repeat in range(repeats):
        first, last = click(screen.node(f"sigmoid_{repeat % 6 + 1}"))
        marked.append(first)
        described.append(last)
        deleted.append(click(screen.inspector.get_by_role("button", name="Delete"))[1])
        screen.click(f"Undo delete sigmoid_{repeat % 6 + 1}")
    return {
        "edit an attribute, 30 operators (100 ms)": changed,
        "delete an operator, with Code open (100 ms)": deleted,
        "selection highlighted (50 ms)": marked,
        "selection's card and another kernel's code": described,
    }


def openings(lab: Lab, model: Path, repeats: int) -> dict[str, list[float]]:
    screen = lab.show("e = dfx.Explorer(); e")
    times = []
    for _ in range(repeats + 1):
        screen.click("Open")
        screen.fill("Path", str(model.resolve()))
        screen.fill("Input shapes", MINILM_SHAPES)
        times.append(click(screen.root.get_by_role("button", name="Open file"))[1])
        assert screen.clusters.count() == lab.value("len(e.plan.groups)") > 1
    return {
        "open MiniLM, first time, onnx not yet imported (2,000 ms)": times[:1],
        "open MiniLM again (2,000 ms)": times[1:],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="all-MiniLM-L6-v2 as an ONNX file")
    parser.add_argument("--repeats", type=int, default=18)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as home, jupyter_lab(home) as lab:
        lab.save_widget_state()
        empty = lab.saved_bytes()
        opened = openings(lab, arguments.model, max(1, arguments.repeats // 4))
        added = lab.saved_bytes() - empty
        lab.restart()
        rows = edits_and_selections(lab, arguments.repeats) | opened
    print(f"{'Click to repaint (target)':<60}{'median':>10}{'worst':>10}")
    for name, times in rows.items():
        print(f"{name:<60}{statistics.median(times):>7.0f} ms{max(times):>7.0f} ms")
    print(f"{'added to a notebook with its state, MiniLM open (500 kB)':<60}{added / 1e3:>7.0f} kB")


if __name__ == "__main__":
    main()
