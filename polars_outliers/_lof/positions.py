"""Exact arithmetic on positions: values as points on a line.

Positions are floats where those hold every digit, else int64, else Python integers. Distances
between them are always floats.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from polars_outliers._arrays import Array

# Leaves room to add up 2**50 distances or their reciprocals.
_SAFE_EXPONENT = 900


def difference(upper: Array, lower: Array) -> Array:
    """Return `upper - lower` as floats, rounded once."""
    exact: Array = upper - lower
    if exact.dtype.kind == "f":
        return exact
    rounded = exact.astype(np.float64)
    if exact.dtype.kind == "i":
        wrapped = (upper < lower) != (exact < 0)
        if wrapped.any():
            rounded -= np.copysign(2.0**64, rounded) * wrapped
    return rounded


def midpoints(left: Array, right: Array, out: Array) -> None:
    """Write the midpoints to `out`: the nearest floats, or integers rounded down."""
    if left.dtype.kind == "f":
        np.add(left, right, out=out)
        out *= 0.5
    else:
        np.add(left & right, (left ^ right) >> 1, out=out)


def midpoint_error(left: Array, right: Array) -> Array:
    """Return twice the exact midpoints less twice the rounded ones."""
    error: Array
    if left.dtype.kind == "f":
        total = left + right  # what follows is Knuth's two-sum
        from_right = total - left
        error = (left - (total - from_right)) + (right - from_right)
    else:
        error = (left ^ right) & 1
    return error


def beyond_all(positions: Array) -> Any:
    """Return a position that no other exceeds."""
    return np.iinfo(np.int64).max if positions.dtype.kind == "i" else np.inf


def safe_shift(positions: Array) -> int | None:
    """Return a power of two that keeps sums and reciprocals in range, or None if none does."""
    lowest, tiny = positions.min(), 2.0**-_SAFE_EXPONENT
    largest = max(-lowest, positions.max())
    if largest < 2.0**_SAFE_EXPONENT and (
        lowest > tiny or not positions[(positions < tiny) & (positions > -tiny)].any()
    ):
        return 0
    high, low = np.frexp([largest, np.abs(positions[positions != 0]).min()])[1].tolist()
    return -(high + low) // 2 if high - low < 2 * _SAFE_EXPONENT else None


def shifted(positions: Array, shift: int | None) -> Array:
    """Apply `safe_shift`'s answer. Scores do not depend on scale."""
    if shift is None:
        # The division matters only on platforms whose long double is a plain double.
        return positions.astype(np.longdouble) / 2.0**64
    return np.ldexp(positions, shift) if shift else positions
