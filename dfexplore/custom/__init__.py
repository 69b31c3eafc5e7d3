"""Pointwise operators of the user's own: `@dfx.pointwise` and `@dfx.template`."""

from dfexplore.custom.operators import Custom, Spec, defined, from_text, pointwise, template

__all__ = ["Custom", "Spec", "defined", "from_text", "pointwise", "template"]
