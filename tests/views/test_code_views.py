"""Listings keep the text and its owners; diffs lose no line and pair the right kernels."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markup_reader import having, keys, parse, words

import dfexplore as dfx
from dfexplore import gallery, ops, views


def code_of(sketch, policy="auto", writer="tile", **options):
    return sketch.fuse(policy, target="cpu").generate(writer, **options)


@pytest.mark.parametrize("writer", ["tile", "template"])
def test_a_listing_is_the_source_with_each_line_tied_to_its_component(writer):
    (kernel,) = code_of(gallery.masked_softmax(), writer=writer).kernels
    lines = having(views.kernel(kernel), "dfx-line")
    assert "".join(map(words, lines)) == kernel.source
    assert keys(lines) == [f"component:{line.component}" for line in kernel.lines]
    assert [int(line.get("data-line")) for line in lines] == list(range(1, len(lines) + 1))


def test_highlighting_knows_opencl():
    listing = parse(
        views.source("__global float8 *p; /* if\nint */ p[0x1f] = exp(1e-3f); // a<b").html
    )
    assert [words(word) for word in listing.iter("b")] == ["__global", "float8"]
    assert [words(word) for word in listing.iter("i")] == ["/* if", "int */", "// a<b"]
    assert [words(word) for word in having(listing, "n")] == ["0x1f", "1e-3f"]


def test_a_message_stands_under_its_line_even_among_folded_helpers():
    (kernel,) = code_of(gallery.masked_softmax()).kernels
    assert parse(views.kernel(kernel).html).find(".//details").get("open") is None
    marked = parse(views.kernel(kernel, marks={2: "no <such> name"}).html)
    assert marked.find(".//details").get("open") is not None
    assert words(marked.find(".//pre")[2]) == "no <such> name\n"


def test_templates_tags_and_results_stand_together():
    (kernel,) = code_of(gallery.chain(), writer="template").kernels
    sections = having(views.expansions(kernel), "dfx-expansion")
    for section, step in zip(sections, kernel.expansions, strict=True):
        template, tags, result = section.find("div")
        filled = words(template.find("pre"))
        for tag, value in tags.iterfind(".//tbody/tr"):
            filled = filled.replace(f"{{{{{words(tag)}}}}}", words(value).strip())
        assert filled == words(result.find("pre"))
        assert filled.split() == step.result.split()
    assert "template" in views.expansions(code_of(gallery.chain()).kernels[0]).html


def sides(diff):
    """The two texts, read back from the side-by-side tables."""
    left, right = [], []
    for table in having(diff, "dfx-rows"):
        for row in table.iter("tr"):
            cells = list(row)
            if cells[0].get("colspan") is None:
                left.append(words(cells[1]))
            if cells[-1].get("colspan") is None:
                right.append(words(cells[-1]))
    return left, right


LINES = st.lists(
    st.sampled_from(["a = b;", "a = c;", "  a = b;", "}", "", "/* x", "y */", "f(<&)"])
)


@settings(max_examples=150)
@given(LINES, LINES, st.integers(0, 3))
def test_a_diff_of_any_texts_holds_both_whole(before, after, context):
    diff = dfx.diff(*("".join(f"{x}\n" for x in side) for side in (before, after)), context=context)
    assert diff.identical == (before == after)
    if before != after:
        assert sides(diff) == (before, after)
        assert len(before) - len(diff.removed) == len(after) - len(diff.added)


def test_one_fused_kernel_stands_against_those_it_replaces():
    sketch = gallery.res_block()
    unfused, fused = code_of(sketch, "none"), code_of(sketch)
    diff = dfx.diff(unfused, fused)
    assert list(map(repr, diff.pairs)) == ["kernels 0, 1 → kernel 0", "kernels 2, 3, 4 → kernel 1"]
    whole = ([line for k in code.kernels for line in k.source.splitlines()] for code in diff.sides)
    assert sides(diff) == tuple(whole)
    assert "policy none, writer tile, target cpu" in diff.labels[0]
    assert len(dfx.diff(unfused, fused, kernels=[1]).pairs) == 1


def test_repeated_views_do_not_chain_pairs_together():
    sketch = dfx.Sketch()
    flipped = ops.transpose(sketch.input("x", (64, 32)))
    sketch.output("a", ops.softmax(flipped))
    sketch.output("b", flipped @ sketch.input("w", (64, 48)))
    pairs = dfx.diff(code_of(sketch, "none"), code_of(sketch)).pairs
    assert [len(pair.after) for pair in pairs] == [1, 1]


@pytest.mark.parametrize("writer", ["tile", "template"])
def test_adding_an_operator_shows_only_its_lines(writer):
    sketch = gallery.res_block()
    before = code_of(sketch, writer=writer)
    result = sketch.outputs["y"]
    sketch.remove_output("y")
    sketch.output("y", ops.neg(result, name="flip"))
    diff = dfx.diff(before, code_of(sketch, writer=writer))
    assert diff.added
    assert all("flip" in line or "__kernel" in line for line in diff.added)
    assert "1 other kernel did not change" in repr(diff)
    assert "1 operator added" in diff.bundle()["text/html"]


@pytest.mark.parametrize("layout", ["split", "unified"])
def test_changes_are_marked_within_lines_and_the_rest_is_folded(layout):
    lines = [f"x{n} = y + {n};" for n in range(30)]
    before = "\n".join(lines)
    diff = dfx.diff(before, before.replace("x20 = y", "x20 = z"), layout, labels=("old", "new"))
    tree = parse(diff.html)
    assert [[words(e) for e in tree.iter(tag)] for tag in ("del", "ins")] == [["y"], ["z"]]
    assert [words(s) for s in tree.iter("summary")] == ["17 unchanged lines", "6 unchanged lines"]
    assert repr(diff).splitlines()[:2] == ["--- old", "+++ new"]
    assert re.findall(r"(?m)^[-+]x.*", repr(diff)) == ["-x20 = y + 20;", "+x20 = z + 20;"]


def test_labels_tell_schedules_and_workloads_apart():
    small = code_of(gallery.chain(64, 64), schedules={0: dfx.Schedule(n0=4)})
    first, second = dfx.diff(small, code_of(gallery.chain(64, 96))).labels
    assert "n0=4" in first and "64×64 f32" in first and "64×96 f32" in second


def test_sketches_plans_and_kernels_diff_too():
    sketch = gallery.chain(8, 8)
    assert dfx.diff(sketch, sketch.fuse()).identical
    (kernel,) = code_of(sketch).kernels
    assert dfx.diff(kernel, kernel.source + "// more\n").added == ["// more"]
    for arguments, message in [
        ((sketch, 3), "Cannot diff"),
        (("a", "b", "wide"), "no layout"),
        (("a", "b", "split", -1), "context"),
        (("a", "b", "split", 3, "ab"), "two names"),
    ]:
        with pytest.raises(dfx.Error, match=message):
            dfx.diff(*arguments)
