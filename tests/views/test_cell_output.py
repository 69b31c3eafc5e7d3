"""Cell output survives without styles and scripts, and users' names stay text everywhere."""

import re
from urllib.parse import unquote
from xml.etree import ElementTree

import numpy as np
import pygraphviz
import pytest
from markup_reader import having, keys, parse, words

import dfexplore as dfx
from dfexplore import gallery, ops, views
from dfexplore.runtime.timings import Ceilings, Comparison, Sweep
from dfexplore.views.assets import palette

NAMES = [
    "<script>alert(1)</script>", '" onload="x', "a\nb\r", "\\N\\", "&amp;", "$x^$", "_温度",
    "x data-a=", "x data-link=", "var(--dfx-no)", "</svg>]]>", "\x01\x85\u202e", "*/ {{dst}}",
]  # fmt: skip


def stripped(value):
    """The words and the pictures that GitHub would show."""
    bundle = value._repr_mimebundle_()
    assert bundle["text/plain"] == repr(value)
    tree = parse(re.sub("<style>.*?</style>", "", bundle["text/html"], count=1))
    assert not [e.tag for e in tree.iter() if e.tag in ("script", "style", "svg")]
    for hidden in tree.iterfind(".//*[@hidden]"):
        hidden.clear()
    sources = (image.get("src").removeprefix("data:image/svg+xml,") for image in tree.iter("img"))
    return words(tree), " ".join(words(ElementTree.fromstring(unquote(s))) for s in sources)


def test_each_value_survives_on_github(profile_of, report_of):
    sketch = gallery.conv_add_clamp()
    plan = sketch.fuse(cut=["add_1"])
    code = plan.generate("template")
    assert "conv2d_1" in stripped(sketch)[1]
    said, drawn = stripped(plan)
    assert "kernel boundary" in said and "kernel 1" in drawn
    assert code.kernels[1].source in stripped(code)[0]
    diff = dfx.diff(code, sketch.fuse().generate("template"))
    assert repr(diff) in stripped(diff)[0]
    assert "3 ms · 75%" in stripped(profile_of(1e-3, 3e-3))[1]
    assert "unwritten" in stripped(report_of([0, np.nan]))[1]
    assert "image/svg+xml" in plan._repr_mimebundle_()


def test_a_model_keeps_its_cell_small_and_its_weights_out():
    sketch = dfx.Sketch()
    y = sketch.input("x", (64, 64))
    for n in range(70):
        y = ops.tanh(y @ sketch.constant(f"w{n}", np.full((64, 64), 0.4375)))
    sketch.output("y", y)
    plan = sketch.fuse(target="cpu")
    for value in (sketch, plan, plan.generate()):
        html = views.mime_bundle(value)["text/html"]
        assert len(html) < 500_000 and "4375" not in html


def test_charts_can_tell_the_themes_colours_apart():
    assert len({light for light, _ in palette().values()}) == len(palette())
    used = set(re.findall(r"var\(--dfx-([a-z-]+)", views.stylesheet()))
    assert used - set(palette()) == {"font", "mono"}


@pytest.mark.parametrize("name", NAMES, ids=ascii)
def test_names_stay_text(name, profile_of, report_of):
    sketch = dfx.Sketch()
    x = sketch.input(f"{name}0", (4, 4))
    sketch.output(name, ops.softmax(ops.tanh(x, name=name), name=f"{name}{'2' * 40}{name}"))
    plan = sketch.fuse("none", target="cpu")
    code, profile = plan.generate("template"), profile_of(1e-3, names=[name])
    compared = Comparison({name: profile}, {})
    diagram = views.diagram(plan)
    drawn = [
        diagram,
        views.show(plan),
        views.graph_diff(plan, sketch.fuse()),
        views.kernel_table(plan),
        views.memory(plan),
        views.code(code),
        views.expansions(code.kernels[0]),
        views.footprint(code.kernels[0]),
        dfx.diff(code, sketch.fuse(), labels=(name, name)),
        views.comparison(compared),
        views.roofline(compared, Ceilings(name, 1e9, 1e10)),
        views.sweep(Sweep(name, {name: compared})),
        views.check(report_of([5.0], name)),
    ]
    for view in drawn:
        for element in [*parse(view.html).iter(), *parse(view.bundle()["text/html"]).iter()]:
            assert element.tag != "script" and "onload" not in element.attrib
        stripped(view)
        if view.picture is not None:
            assert ElementTree.fromstring(view.picture.svg).get("width")
    assert f"component:{name}" in keys(having(diagram, "dfx-node"))
    assert views.parse_link(views.link("edge", name, name)) == ("edge", (name, name))
    assert len(list(parse(views.report(code, title=name).html).iter("script"))) == 1
    by_graphviz = pygraphviz.AGraph(string=diagram.graphviz.source).draw(format="svg", prog="dot")
    shown = name if name.isprintable() else ascii(name)[1:-1]
    assert shown in ElementTree.fromstring(by_graphviz).itertext()
    assert shown in ElementTree.fromstring(diagram.svg).itertext()
