"""Plots and tables are held against the numbers that they were given."""

import re

import matplotlib
import numpy as np
import pytest
from markup_reader import bounds, having, keys, parse, words

import dfexplore as dfx
from dfexplore import gallery, views
from dfexplore.fusion.memory import assign_buffers
from dfexplore.runtime.findings import CheckReport, Fault, SanitizeReport
from dfexplore.runtime.timings import Ceilings, Comparison, Sweep, Timing, Trial, Tuning


def filled(view, colour):
    """The bounds of the shapes that a chart fills with one of the theme's colours."""
    paths = parse(view.html).iter("path")
    return [bounds(p) for p in paths if p.get("style", "").startswith(f"fill: var(--dfx-{colour})")]


def test_the_headline_compares_with_unfused():
    # Seven kernels read 12 and write 7 whole tensors, but for one row; one kernel moves three.
    line = repr(views.headline(gallery.chain(1000, 1000).fuse()))
    assert line.startswith("kernels 1 (7 unfused), bytes moved 12.0 MB (68.0 MB unfused)")


def test_decisions_can_be_filtered_and_shown_in_full():
    plan = gallery.conv_add_clamp().fuse(cut=["add_1"])
    (row,) = parse(views.decisions(plan, "refused").html).iterfind(".//tbody/tr")
    assert views.parse_link(row.get("data-link")) == ("edge", ("add_1", "clamp_1"))
    weighed = next(decision for decision in plan.decisions if decision.together)
    card = words(parse(views.decision(plan, weighed).html))
    assert weighed.reason.replace("`", "") in card and "together" in card


def test_memory_blocks_span_their_lifetimes_and_never_overlap():
    plan = gallery.chain(64, 64).fuse("none")
    blocks = {
        b.get("data-link"): bounds(b.find("rect")) for b in having(views.memory(plan), "dfx-block")
    }
    columns = [bounds(band) for band in having(views.memory(plan), "dfx-band")]
    for life in assign_buffers(plan).lifetimes:
        left, top, right, bottom = blocks.pop(f"tensor:{life.tensor.name}")
        assert (left, right) == pytest.approx(
            (columns[life.first][0], columns[life.last][2]), abs=2
        )
        assert all(r < left or right < x or b < top or bottom < y for x, y, r, b in blocks.values())
    assert "No Auxiliary memory" in views.memory(gallery.chain().fuse()).html


def test_bars_are_as_long_as_the_times_and_linked(profile_of):
    view = views.timings(profile_of(1e-3, 4e-3, 2e-3), width=480)
    lengths = np.array([right - left for left, _, right, _ in filled(view, "accent")])
    assert lengths / lengths[0] == pytest.approx([1, 4, 2], rel=0.01)
    assert keys(having(view, "dfx-row")) == ["kernel:0", "kernel:1", "kernel:2"]
    assert "build, once 250 ms" in words(parse(view.html))
    assert view.size[0] == 480


@pytest.mark.parametrize(
    ("fused", "said"), [(1e-3, "2.00× as fast"), (2e-3, "within noise"), (4e-3, "Fusion lost")]
)
def test_a_comparison_says_how_it_went(profile_of, fused, said):
    compared = Comparison({"auto": profile_of(fused), "none": profile_of(1e-3, 1e-3)}, {})
    assert said in words(having(views.comparison(compared), "dfx-verdict")[0])


def test_a_wrong_variant_gets_no_praise(profile_of, report_of):
    compared = Comparison({"a": profile_of(1e-3), "b": profile_of(9e-3)}, {"a": report_of([5.0])})
    view = views.comparison(compared)
    assert "as fast" not in words(parse(view.html)) and filled(view, "bad")


def test_a_kernel_at_the_ceiling_lies_on_the_roof(profile_of):
    view = views.roofline(profile_of(1e-6), Ceilings("a device", 1e9, 64e9))
    point = having(view, "dfx-mark")[0].find(".//use")
    roof = next(p for p in parse(view.html).iter("path") if "dfx-ink" in p.get("style", ""))
    x0, y0, x1, y1, *_ = map(float, re.findall(r"[\d.]+", roof.get("d")))
    on_roof = y0 + (float(point.get("x")) - x0) * (y1 - y0) / (x1 - x0)
    assert float(point.get("y")) == pytest.approx(on_roof, abs=0.5)


def test_predictions_sweeps_and_trials(profile_of):
    assert "2.00× its predicted" in views.predicted(profile_of(1e-3, 2e-3)).html
    for values in ([64, 8], [(1, 2), "large"]):
        times = zip(values, (1e-3, 9e-3), strict=True)
        points = {
            v: Comparison({"auto": profile_of(t), "none": profile_of(3e-3)}, {}) for v, t in times
        }
        said = words(having(views.sweep(Sweep("n", points)), "dfx-verdict")[0])
        assert f"faster at {values[0]}; slower at {values[1]}" in said
    tried = (
        Trial(0, dfx.Schedule(m0=1), Timing((2e-3,))),
        Trial(0, dfx.Schedule(m0=2), None, "wrong values"),
        Trial(0, dfx.Schedule(m0=4), Timing((1e-3,)), best=True),
    )
    drawn = words(parse(views.trials(Tuning("a device", tried, 1.0)).html))
    assert "failed: wrong values" in drawn and "1 ms · chosen" in drawn


def test_empty_results_draw(profile_of):
    for profile in (profile_of(), profile_of(0.0)):
        assert views.timings(profile).svg and views.predicted(profile).html
        assert views.roofline(profile, Ceilings("a device", 1e9, 1e10)).html
    assert "No schedule" in views.trials(Tuning("a device", (), 0.0)).html


def test_plots_neither_take_nor_change_the_users_settings(profile_of):
    plain = views.timings(profile_of(1e-3)).html
    with matplotlib.rc_context({"font.size": 30, "text.usetex": True, "savefig.bbox": "tight"}):
        assert views.timings(profile_of(1e-3)).html == plain
        assert matplotlib.rcParams["font.size"] == 30


def test_the_heat_map_shows_one_wrong_element_in_millions_and_an_unwritten_tail(report_of):
    error = np.zeros((4, 500, 1600))
    error[1, 0, 400], error[..., -3:] = 7, np.nan
    view = views.check(report_of(error))
    left, top, right, bottom = filled(view, "panel")[0]
    x, y, *_ = filled(view, "warn")[0]
    assert ((x - left) / (right - left), (y - top) / (bottom - top)) == pytest.approx(
        (0.25, 0.25), abs=0.012
    )
    assert filled(view, "complex")[0][1:] == (top, right, bottom)
    assert len(view.html) < 20_000
    assert filled(views.check(report_of(np.inf)), "bad")


def test_faults_show_their_line():
    fault = Fault("race", 2, "two work-items write", 7, "  tile[0] = 1;", "softmax_1")
    for report in (CheckReport("a device", (), (fault,)), SanitizeReport((2,), (fault,), "log")):
        (box,) = having(views.show(report), "dfx-verdict")
        assert box.get("data-link") == "operator:softmax_1" and "line 7" in words(box)
        assert words(box.find("pre")) == "tile[0] = 1;\n"


def test_a_footprint_shows_the_window_of_a_convolution():
    kernel = gallery.conv_add_clamp(8, 4).fuse().generate("template").kernels[0]
    view = views.footprint(kernel, (3 * 8 + 7) * 4 + 1)
    assert "reads x: 24 of 1×8×8×4, [0, 2:5, 6:8, 0:4], address mode: skip outside" in repr(view)
    panel = next(p for p in having(view, "dfx-read") if p.get("data-link") == "tensor:x")
    left, top, right, _ = bounds(having(panel, "dfx-face")[0])
    corners = re.findall(r"[\d.]+", having(panel, "dfx-touched")[0].get("d"))[:4]
    cells = (np.array(corners, float) - [left, top] * 2) * 8 / (right - left)
    assert cells == pytest.approx([6, 2, 8, 5], abs=0.05)


def test_real_results_draw():
    program = gallery.chain(16, 16).fuse().compile("template")
    assert keys(having(views.show(program.profile(seconds=0.01)), "dfx-row")) == ["kernel:0"]
    assert "✓" in program.check()._repr_mimebundle_()["text/html"]
