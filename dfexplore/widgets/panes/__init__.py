"""The parts of the screen. Each has a class here and a template of the same name."""

from dfexplore.widgets.panes.build import Build
from dfexplore.widgets.panes.code import Code
from dfexplore.widgets.panes.debug import Debug
from dfexplore.widgets.panes.diff import Diff
from dfexplore.widgets.panes.frame import Frame
from dfexplore.widgets.panes.graph import Graph
from dfexplore.widgets.panes.inspector import Inspector
from dfexplore.widgets.panes.memory import Memory
from dfexplore.widgets.panes.opening import Open
from dfexplore.widgets.panes.pane import Pane
from dfexplore.widgets.panes.run import Run
from dfexplore.widgets.panes.share import Share
from dfexplore.widgets.panes.why import Why

PANES: dict[str, type[Pane]] = {
    pane.__name__.lower(): pane
    for pane in (Frame, Graph, Inspector, Build, Why, Code, Diff, Memory, Run, Debug, Open, Share)
}
