"""Diagrams show the plan that they are given, at every level, and export it."""

import io
import subprocess
import sys
from itertools import combinations
from xml.etree import ElementTree

import numpy as np
import pygraphviz
import pytest
from markup_reader import bounds, having, keys, parse, words
from PIL import Image

import dfexplore as dfx
from dfexplore import gallery, ops, views
from dfexplore.views import layout, scene


def members(diagram):
    """Each cluster's nodes, by where they are drawn."""
    found = []
    for cluster in having(diagram, "dfx-cluster"):
        left, top, right, bottom = bounds(cluster.find("rect"))
        places = {n.get("data-link"): [] for n in having(diagram, "dfx-node")}
        for node in having(diagram, "dfx-node"):
            places[node.get("data-link")].append([float(node.find("text").get(a)) for a in "xy"])
        inside = (
            k for k, at in places.items() for x, y in at if left < x < right and top < y < bottom
        )
        found.append({key.partition(":")[2] for key in inside})
    return found


def layers(count):
    sketch = dfx.Sketch()
    y, mask = sketch.input("x", (8, 8)), sketch.input("mask", (8,))
    for n in range(count):
        y = ops.tanh(ops.relu(y @ sketch.constant(f"w{n}", np.eye(8)) + mask))
    sketch.output("y", y)
    return sketch


@pytest.mark.parametrize("policy", ["auto", "acl", "none"])
@pytest.mark.parametrize("name", ["conv_add_clamp", "chain", "masked_softmax", "transformer_block"])
def test_clusters_are_the_groups_and_edges_the_decisions(name, policy):
    plan = gallery.EXAMPLES[name].build().fuse(policy, target="cpu")
    diagram = views.diagram(plan, "components")
    assert members(diagram) == [{c.name for c in group.components} for group in plan.groups]
    edges = {views.parse_link(edge.get("data-link")) for edge in having(diagram, "dfx-edge")}
    decided = {(d.producer, d.consumer) for d in plan.decisions if not d.siblings}
    assert {ends for kind, ends in edges if kind == "edge"} == decided
    for a, b in combinations(layout.arrange(diagram.scene).nodes, 2):
        apart = a.x + a.width <= b.x or b.x + b.width <= a.x
        assert apart or a.y + a.height <= b.y or b.y + b.height <= a.y


def test_an_edge_tells_its_tensor_its_memory_and_why_it_was_refused():
    diagram = views.diagram(gallery.conv_add_clamp(8, 16).fuse(cut=["add_1"]))
    (stored,), (virtual,) = having(diagram, "dfx-auxiliary"), having(diagram, "dfx-virtual")
    assert stored.get("data-link") == views.link("edge", "add_1", "clamp_1")
    assert [words(t) for t in stored.iter("text")] == ["1×8×8×16", "f32 · 4.1 kB", "× cut"]
    assert virtual.get("data-link") == views.link("edge", "conv2d_1", "add_1")


def test_an_operator_of_two_components_is_one_node_or_two():
    plan = gallery.masked_softmax().fuse()
    assert len(having(views.diagram(plan, "operators"), "dfx-unfusable")) == 1
    assert len(having(views.diagram(plan, "components"), "dfx-unfusable")) == 2


def test_a_repeated_view_is_drawn_in_each_of_its_kernels():
    sketch = dfx.Sketch()
    flipped = ops.transpose(sketch.input("x", (64, 32)), name="flipped")
    sketch.output("a", ops.softmax(flipped))
    sketch.output("b", flipped @ sketch.input("w", (64, 48)))
    plan = sketch.fuse(target="cpu")
    assert sum("flipped" in group.operators for group in plan.groups) == 2
    assert all("flipped" in names for names in members(views.diagram(plan)))


def test_a_large_model_is_collapsed_but_for_the_chosen_kernels():
    plan = layers(32).fuse(target="cpu")
    diagram = views.diagram(plan, expand=[2])
    assert diagram.level == "kernels"
    assert members(diagram) == [{c.name for c in plan.groups[2].components}]
    shut = [f"kernel:{group.index}" for group in plan.groups if group.index != 2]
    assert keys(having(diagram, "dfx-kernel")) == shut
    assert plan.groups[5].operators[-1] in having(diagram, "dfx-kernel")[4].get("data-search")
    assert "from mask" in words(having(diagram, "dfx-reference")[0])


def test_a_huge_sketch_says_how_much_is_left_out(monkeypatch):
    monkeypatch.setattr(scene, "MAX_NODES", 30)
    (more,) = having(views.diagram(layers(20)), "dfx-more")
    assert "51 more" in words(more)


def test_a_replay_shows_each_step():
    plan = gallery.chain().fuse(target="cpu")
    for step in range(len(plan.decisions)):
        diagram = views.diagram(plan, step=step)
        assert members(diagram) == [set(group) for group in plan.replay(step) if len(group) > 1]
        later = sum(not decision.siblings for decision in plan.decisions[step:])
        assert len(having(diagram, "dfx-undecided")) == later
        assert bool(having(diagram, "dfx-current")) == (step > 0)


def test_an_unfinished_sketch_draws():
    sketch = dfx.Sketch()
    assert "empty" in views.diagram(sketch).html
    x = sketch.input("x", (3, 0))
    sketch.constant("spare", 1.0)
    y, _ = ops.tanh(x), ops.relu(x)
    expected = {"tensor:x", "tensor:spare", "operator:tanh_1", "operator:relu_1"}
    assert set(keys(having(views.diagram(sketch, "kernels"), "dfx-node"))) == expected
    sketch.output("y", y)
    assert keys(having(views.diagram(sketch.fuse()), "dfx-unused")) == ["component:relu_1"]


def test_the_graph_diff_marks_what_happened():
    before = gallery.chain(8, 8)
    after = before.copy()
    after.delete("sigmoid_1")
    after.edit("clamp_1", max=2.0)
    after.output("z", ops.exp(after.tensor("tanh_1")))
    diagram = views.graph_diff(before.fuse(), after.fuse())
    marks = ("added", "removed", "changed", "regrouped")
    nodes = having(diagram, "dfx-node")
    found = [[n.get("data-link") for n in nodes if mark in n.get("class")] for mark in marks]
    assert found == [["operator:exp_1"], ["operator:sigmoid_1"], ["operator:clamp_1"], []]
    assert repr(views.graph_diff(before.fuse("none"), before.fuse())).startswith(
        "7 operators regrouped"
    )


def test_exports(tmp_path):
    diagram = views.diagram(gallery.conv_add_clamp().fuse("none"))
    svg = diagram.save(tmp_path / "a.svg").read_text("utf-8")
    assert {"conv2d_1", "kernel 2", "Virtual: in registers"} <= set(
        ElementTree.fromstring(svg).itertext()
    )
    assert "var(" not in svg
    image = Image.open(io.BytesIO(diagram.save(tmp_path / "a.PNG").read_bytes())).convert("RGB")
    assert image.width == 2 * int(ElementTree.fromstring(svg).get("width"))
    assert (0xD2, 0x62, 0x1A) in {colour for _, colour in image.getcolors(1 << 20)}
    graph = pygraphviz.AGraph(str(diagram.save(tmp_path / "a.dot")))
    assert (len(graph.subgraphs()), len(graph.nodes()), len(graph.edges())) == (3, 6, 6)
    assert having(parse(diagram.save(tmp_path / "a.html").read_text("utf-8")), "dfx-node")


def test_drawing_needs_no_dot_and_no_jupyter_and_prints_nothing(tmp_path):
    program = (
        "import sys; from dfexplore import gallery, views\n"
        "views.diagram(gallery.mlp(8, 8).fuse(target='cpu')).save('a.png')\n"
        "assert not {'IPython', 'ipywidgets', 'matplotlib', 'pyopencl'} & set(sys.modules)"
    )
    done = subprocess.run(
        [sys.executable, "-c", program], cwd=tmp_path, env={"PATH": ""}, capture_output=True
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")


def test_mistakes_are_named(tmp_path):
    plan = gallery.chain().fuse()
    for call, message in [
        (lambda: views.diagram(plan, "ops"), "no level 'ops'"),
        (lambda: views.diagram(plan, step=99), "step must be"),
        (lambda: views.diagram(plan, "kernels", expand=["add_1"]), "kernel numbers"),
        (lambda: views.diagram("plan"), "Expected a plan"),
        (lambda: views.diagram(plan).save(tmp_path / "a.bmp"), "use .svg, .png"),
        (lambda: views.diagram(plan).save(tmp_path / "no" / "a.svg"), "Cannot write"),
        (lambda: views.parse_link("kernel:x"), "no selection key"),
        (lambda: views.show(3), "no view"),
    ]:
        with pytest.raises(dfx.Error, match=message):
            call()
