"""The Explorer: a notebook widget over the engine and its views."""

from dfexplore.widgets.explorer import Explorer

__all__ = ["Explorer"]
