"""The decimal grid that numbers were written down on."""

from __future__ import annotations

import math

import numpy as np

from polars_outliers._arrays import Floats, Mask

_MAX_DECIMALS = 9
_MIN_SHARE = 0.85  # on the grid; wrong cells may have any number of decimals


def has_decimals(values: Floats, decimals: Floats | int) -> Mask:
    """Mark the values that these many decimals write exactly, as Float64 or as Float32."""
    rounded = np.rint(values * 10.0**decimals) / 10.0**decimals
    errors = np.fmin(np.abs(rounded - values), np.abs(rounded.astype(np.float32) - values))
    return errors <= 4e-15 * np.abs(values)


def grid_steps(values: Floats) -> Floats:
    """Return the power of ten, 1 at most, that each feature is rounded to, or else 0.

    `values` is of shape (n_features, n_rows).
    """
    steps, pending = np.zeros(len(values)), np.arange(len(values))
    values = np.where(values == 0, np.nan, values)  # zero is on every grid
    counts = np.count_nonzero(np.isfinite(values), axis=1)
    for decimals in range(_MAX_DECIMALS + 1):
        fits = has_decimals(values[pending], decimals).sum(axis=1) >= _MIN_SHARE * counts[pending]
        steps[pending[fits]] = 10.0**-decimals
        if not len(pending := pending[~fits]):
            break
    return steps


def to_grid(values: Floats, step: float, tolerance: Floats | float) -> Floats:
    """Round to a feature's grid, or as little more finely as stays within the tolerance."""
    rounded, is_pending = values.copy(), np.isfinite(values) & (tolerance > 0)
    for decimals in range(round(-math.log10(step or 1)), 23):
        short = np.round(values, decimals) + 0.0
        fits = is_pending & (np.abs(short - values) <= tolerance)
        rounded[fits] = short[fits]
        if not (is_pending := is_pending & ~fits).any():
            break
    return rounded
