"""Pictures of the engine's values. Each function returns a `View`, and none needs Jupyter.

A view draws itself as a cell's result, prints as text, and has `.html` and `.save(path)`.
"""

from dfexplore.views.assets import script, stylesheet
from dfexplore.views.bars import comparison, timings, trials
from dfexplore.views.buffers import memory
from dfexplore.views.cells import mime_bundle, show
from dfexplore.views.checks import check, faults, heat_map
from dfexplore.views.diagrams import LARGE, Diagram, diagram, graph_diff
from dfexplore.views.diff import Diff, diff
from dfexplore.views.drawing import legend
from dfexplore.views.footprints import footprint
from dfexplore.views.linking import link, links, parse_link
from dfexplore.views.listing import code, expansions, kernel, source
from dfexplore.views.page import report
from dfexplore.views.plots import predicted, roofline, sweep
from dfexplore.views.summary import decision, decisions, headline, kernel_table
from dfexplore.views.view import Picture, View

__all__ = [
    "LARGE", "Diagram", "Diff", "Picture", "View", "check", "code", "comparison", "decision",
    "decisions", "diagram", "diff", "expansions", "faults", "footprint", "graph_diff", "headline",
    "heat_map", "kernel", "kernel_table", "legend", "link", "links", "memory", "mime_bundle",
    "parse_link", "predicted", "report", "roofline", "script", "show", "source", "stylesheet",
    "sweep", "timings", "trials",
]  # fmt: skip
