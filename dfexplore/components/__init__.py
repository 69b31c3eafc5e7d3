"""Components: what operators lower to, and what fusion puts into groups."""

from dfexplore.components.graph import Component, ComponentGraph

__all__ = ["Component", "ComponentGraph"]
