"""Resize. The common image cases are `ops.resize`; the rest gather weighted taps, axis by axis."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Literal

import numpy as np

from dfexplore import dtypes, ops
from dfexplore.importers.builder import Builder
from dfexplore.importers.converters.reductions import reduced
from dfexplore.importers.converters.registry import converts, numbers
from dfexplore.importers.converters.views import gathered
from dfexplore.importers.value import Value, channels_last
from dfexplore.ops.checks import checked_axes, require

Transform = Literal[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
]
_ROUNDINGS = {
    "round_prefer_floor": "half_down",
    "round_prefer_ceil": "half_up",
    "floor": "floor",
    "ceil": "ceil",
}


@dataclass(frozen=True)
class _Axis:
    """How one axis is resampled."""

    extent: int
    size: int
    scale: float
    transform: str

    @property
    def sampling(self) -> str | None:
        """The mapping in `ops.resize`'s terms, if it has it."""
        if self.transform == "pytorch_half_pixel" and self.size == 1 < self.extent:
            return None
        if self.transform in ("half_pixel", "pytorch_half_pixel"):
            return "center"
        return "top_left" if self.transform in ("asymmetric", "align_corners") else None

    def coordinates(self) -> np.ndarray:
        """Where each output pixel samples the source."""
        pixels = np.arange(self.size)
        match self.transform:
            case "asymmetric":
                return pixels / self.scale
            case "align_corners":
                return pixels * (self.extent - 1) / max(self.size - 1, 1)
            case "tf_half_pixel_for_nn":
                return (pixels + 0.5) / self.scale
            case "pytorch_half_pixel" if self.size == 1:
                return np.zeros(1)
            case "half_pixel_symmetric":
                return (pixels + 0.5 - self.size / 2) / self.scale + self.extent / 2 - 0.5
        return (pixels + 0.5) / self.scale - 0.5


@converts("Resize")
def resize(
    g: Builder,
    x: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
    /,
    *,
    antialias: int = 0,
    axes: Sequence[int] | None = None,
    coordinate_transformation_mode: Transform = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch",
    mode: Literal["nearest", "linear", "cubic"] = "nearest",
    nearest_mode: Literal[
        "round_prefer_floor", "round_prefer_ceil", "floor", "ceil"
    ] = "round_prefer_floor",
) -> Value:
    # `roi` and `extrapolation_value` only concern tf_crop_and_resize, which is refused.
    if g.opset < 11:
        require(mode != "cubic", "cubic interpolation needs opset 11")
        return upsample(g, x, roi, mode=mode)  # type: ignore[arg-type]
    chosen = checked_axes(None if axes is None else tuple(axes), x.ndim)
    extents, targets = [x.shape[axis] for axis in chosen], numbers(sizes, "sizes")
    if targets:
        factors = [size / extent for size, extent in zip(targets, extents, strict=True)]
        if keep_aspect_ratio_policy != "stretch":
            factor = (min if keep_aspect_ratio_policy == "not_larger" else max)(factors)
            factors, targets = [factor] * len(chosen), [int(factor * n + 0.5) for n in extents]
    else:
        factors, targets = _scaled(extents, numbers(scales, "scales"))
    steps = zip(chosen, extents, targets, factors, strict=True)
    plan = {a: _Axis(n, size, scale, coordinate_transformation_mode) for a, n, size, scale in steps}
    if mode == "nearest":
        return _nearest(g, x, plan, _ROUNDINGS[nearest_mode])
    sharpness = cubic_coeff_a if mode == "cubic" else None
    return _interpolated(g, x, plan, sharpness, bool(antialias), bool(exclude_outside))


@converts("Upsample")
def upsample(
    g: Builder,
    x: Value,
    /,
    scales: Value | Sequence[float] | None = None,
    *,
    mode: Literal["nearest", "linear"] = "nearest",
) -> Value:
    factors, sizes = _scaled(x.shape, numbers(scales, "scales"))
    plan = {a: _Axis(n, sizes[a], factors[a], "asymmetric") for a, n in enumerate(x.shape)}
    if mode != "nearest":
        return _interpolated(g, x, plan, None, False, False)
    # The old opsets leave the rounding open; this is ONNX Runtime's.
    growing = _nearest(g, x, {a: axis for a, axis in plan.items() if axis.scale >= 1}, "floor")
    return _nearest(g, growing, {a: axis for a, axis in plan.items() if axis.scale < 1}, "ceil")


def _scaled(extents: Sequence[int], scales: Sequence[float]) -> tuple[list[float], list[int]]:
    """The scales as the fractions that their float32 values stand for, and the new sizes."""
    fits = len(scales) == len(extents) and all(0 < scale < math.inf for scale in scales)
    require(fits, f"it needs sizes, or a positive scale for each of {len(extents)} axes")
    sizes = [int(np.float32(s) * np.float32(n)) for s, n in zip(scales, extents, strict=True)]
    return [float(Fraction(scale).limit_denominator(100_000)) for scale in scales], sizes


def _changed(plan: dict[int, _Axis]) -> dict[int, _Axis]:
    return {a: axis for a, axis in plan.items() if axis.scale != 1 or axis.size != axis.extent}


def _as_image(g: Builder, x: Value, plan: dict[int, _Axis], **options: Any) -> Value | None:
    """The result of `ops.resize`, if that can do it."""
    if x.ndim != 4 or not plan or not all(axis.sampling and axis.size for axis in plan.values()):
        return None
    for order in (channels_last(4), (0, 1, 2, 3)):
        if set(plan) <= set(order[1:3]):
            first = next(iter(plan.values()))
            pair = [plan.get(a, _Axis(x.shape[a], x.shape[a], 1, "")) for a in order[1:3]]
            options["align_corners"] = first.transform == "align_corners"
            if not options["align_corners"] and any(a.scale != a.size / a.extent for a in pair):
                options["scale"] = tuple(axis.scale for axis in pair)
            size = tuple(axis.size for axis in pair)
            y = g.apply(ops.resize, x.transposed(order), size, sampling=first.sampling, **options)
            return y.from_layout(order)
    return None


def _nearest(g: Builder, x: Value, plan: dict[int, _Axis], rounding: str) -> Value:
    plan = _changed(plan)
    if image := _as_image(g, x, plan, mode="nearest", rounding=rounding):
        return image
    for a, axis in plan.items():
        g.folder.reserve((axis.size,), "int32", scratch=32 * axis.size)
        nudge = {"half_up": 0.5, "half_down": -0.5}.get(rounding, 0)
        nudged = (axis.coordinates() + nudge).round(9)  # so that ties are exact
        whole = np.ceil(nudged) if rounding in ("ceil", "half_down") else np.floor(nudged)
        cells = g.constant(whole.clip(0, axis.extent - 1), "int32")
        x = gathered(g, x, cells, a, "" if a == list(plan)[-1] else "gather")
    return x


def _interpolated(
    g: Builder,
    x: Value,
    plan: dict[int, _Axis],
    sharpness: float | None,
    antialias: bool,
    exclude_outside: bool,
) -> Value:
    """Linear interpolation, or cubic with the coefficient `sharpness`."""
    require(x.dtype in dtypes.FLOATS, f"interpolating {x.dtype} is not supported")
    plan = _changed(plan)
    blurs = antialias and any(axis.scale < 1 for axis in plan.values())
    if sharpness is None and not blurs and (image := _as_image(g, x, plan, mode="bilinear")):
        return image
    for a, axis in plan.items():
        stretch = min(axis.scale, 1) if antialias else 1
        reach = math.ceil((1 if sharpness is None else 2) / stretch)
        g.folder.reserve((axis.size, 2 * reach), "int64", scratch=128 * axis.size * reach)
        centers = axis.coordinates()[:, None]
        cells = np.floor(centers) + np.arange(1 - reach, reach + 1)
        weights = _kernel(np.abs(cells - centers) * stretch, sharpness)
        if exclude_outside:
            weights *= (cells >= 0) & (cells < axis.extent)
        weights /= weights.sum(axis=1, keepdims=True)
        taps = gathered(g, x, g.constant(cells.clip(0, axis.extent - 1), "int32"), a, "taps")
        factors = g.constant(weights.reshape(weights.shape + (1,) * (x.ndim - a - 1)), x.dtype)
        terms = g.pointwise(ops.mul, taps, factors, part="weighted")
        x = reduced(g, ops.sum, terms, [a + 1], 0, part="" if a == list(plan)[-1] else "sum")
    return x


def _kernel(distance: np.ndarray, sharpness: float | None) -> np.ndarray:
    """The triangle, or Keys' cubic."""
    if sharpness is None:
        return np.maximum(1 - distance, 0)
    near = ((sharpness + 2) * distance - (sharpness + 3)) * distance**2 + 1
    far = sharpness * (((distance - 5) * distance + 8) * distance - 4)
    return np.select([distance <= 1, distance < 2], [near, far])
