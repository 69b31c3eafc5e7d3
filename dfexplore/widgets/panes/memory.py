"""Buffer lifetimes and reuse, and what each kernel moves."""

from dfexplore.widgets.panes.pane import Pane


class Memory(Pane):
    """It has no controls; its template shows two views of the plan."""
