"""Winograd's transforms for three taps, from interpolating at 0, some ±points and infinity."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.polynomial import polynomial

from dfexplore.codegen.syntax import literal, register_type

POINTS = {2: (1.0,), 4: (0.625, 1.5)}
"""By the outputs of a tile's side. ±5/8 and ±3/2 err about a quarter as much as ±1 and ±2."""


def _all_points(side: int) -> list[float]:
    return [0.0, *(sign * point for point in POINTS[side] for sign in (1, -1))]


def _without(side: int, point: float | None) -> np.ndarray:
    """The coefficients of the polynomial that is zero at every other point."""
    return polynomial.polyfromroots([other for other in _all_points(side) if other != point])


def weight_matrix(side: int) -> np.ndarray:
    rows = [p ** np.arange(3) / polynomial.polyval(p, _without(side, p)) for p in _all_points(side)]
    return np.array([*rows, [0, 0, 1]])


def _combination(factors: Sequence[float] | np.ndarray, names: Sequence[str]) -> str:
    text = ""
    for factor, name in sorted(zip(factors, names, strict=False), key=lambda term: term[0] != 1):
        term = name if abs(factor) == 1 else f"{literal(abs(factor))} * {name}"
        text += f" {'-' if factor < 0 else '+'} {term}" if factor else ""
    return text[3:] if text[1] == "+" else f"-{text[3:]}"


def _function(comment: str, name: str, lanes: int, count: int, body: list[str]) -> str:
    kind = register_type("float32", lanes)
    loads = ", ".join(f"x{n} = x[{n} * step]" for n in range(count))
    lines = [f"const {kind} {loads};", *(line.replace("$type", kind) for line in body)]
    head = [f"// {comment}", f"INLINE void {name}({kind} *x, int step)", "{"]
    return "\n".join([*head, *(f"    {line}" for line in lines), "}"])


def input_function(name: str, side: int, lanes: int) -> str:
    """OpenCL that turns `side + 2` pixels into a value at each point, in place."""
    names = [f"x{n}" for n in range(side + 2)]
    body = [f"x[0 * step] = {_combination(_without(side, 0.0), names)};"]
    for n, point in enumerate(POINTS[side]):
        factors = _without(side, point)
        even, odd = _combination(factors[::2], names[::2]), _combination(factors[1::2], names[1::2])
        body += [
            f"const $type even{n} = {even}, odd{n} = {odd};",
            f"x[{2 * n + 1} * step] = even{n} + odd{n};",
            f"x[{2 * n + 2} * step] = even{n} - odd{n};",
        ]
    body.append(f"x[{side + 1} * step] = {_combination(_without(side, None), names)};")
    return _function("From a line of pixels to Winograd's points.", name, lanes, side + 2, body)


def output_function(name: str, side: int, lanes: int) -> str:
    """OpenCL that turns the value at each point into `side` results, in place."""
    pairs = range(len(POINTS[side]))
    body = [
        f"const $type even{n} = x{2 * n + 1} + x{2 * n + 2}, odd{n} = x{2 * n + 1} - x{2 * n + 2};"
        for n in pairs
    ]
    for power in range(side):
        names = [f"{'odd' if power % 2 else 'even'}{n}" for n in pairs] + ["x0", f"x{side + 1}"]
        factors = [point**power for point in POINTS[side]] + [power == 0, power == side - 1]
        body.append(f"x[{power} * step] = {_combination(factors, names)};")
    return _function("From Winograd's points to a line of results.", name, lanes, side + 2, body)


def weight_table(name: str, side: int) -> str:
    """OpenCL for what each of three taps adds to each point."""
    rows = (", ".join(literal(factor).text for factor in row) for row in weight_matrix(side))
    return f"__constant float {name}[] = {{\n" + "".join(f"    {row},\n" for row in rows) + "};"


def weight_function(name: str, side: int, lanes: int) -> str:
    """OpenCL that turns three taps into a value at each point, in place."""
    names = ["x0", "x1", "x2"]
    body = [
        f"x[{n} * step] = {_combination(row, names)};" for n, row in enumerate(weight_matrix(side))
    ]
    return _function("From a line of taps to Winograd's points.", name, lanes, 3, body)
