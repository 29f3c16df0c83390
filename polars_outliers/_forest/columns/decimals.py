"""Numbers as the decimals that they were written as: their grid, and their exact digits."""

import math
from collections.abc import Collection
from decimal import Context, Decimal

import numpy as np
import polars as pl

from polars_outliers._arrays import Floats, Mask
from polars_outliers._types import FLOAT_DIGITS, FLOAT_INTEGERS, float_limits, from_floats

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


def to_grid(values: Floats, step: Floats | float, tolerance: Floats | float) -> Floats:
    """Round to a feature's grid, or as little more finely as stays within the tolerance."""
    rounded, is_pending = values.copy(), np.isfinite(values) & (tolerance > 0)
    fewest = np.rint(-np.log10(step + (step == 0)))
    for decimals in range(int(fewest.min()), 23):
        short = values.round(decimals) + 0.0
        fits = is_pending & (np.abs(short - values) <= tolerance) & (fewest <= decimals)
        rounded[fits] = short[fits]
        if not (is_pending := is_pending & ~fits).any():
            break
    return rounded


def as_decimals(series: pl.Series) -> list[Decimal]:
    """Return numbers, none of them null, as the shortest decimals that they stand for."""
    if series.dtype == pl.Float64:
        return [Decimal(f"{value:.{FLOAT_DIGITS}g}") for value in series]
    return [Decimal(text) for text in series.cast(pl.String)]


def are_too_long(numbers: Collection[float | Decimal | None], dtype: pl.DataType) -> Mask:
    """Mark the numbers that, in a column of this type, have digits that a Float64 may lose."""
    marked = np.zeros(len(numbers), bool)
    for place, number in enumerate(numbers if dtype.is_integer() or dtype.is_decimal() else ()):
        if number is None or not math.isfinite(number):
            continue
        if isinstance(dtype, pl.Decimal):
            digits = f"{Decimal(str(number)):.{dtype.scale}f}".replace(".", "").strip("-0")
            marked[place] = len(digits) > FLOAT_DIGITS
        else:
            marked[place] = not -FLOAT_INTEGERS < number < FLOAT_INTEGERS
    return marked


def as_typed(values: Floats, dtype: pl.DataType) -> pl.Series:
    """Return the nearest values of a numeric type, with null for NaN. A Decimal gains no digits."""
    if not isinstance(dtype, pl.Decimal):
        return from_floats(values, dtype)
    unit, context = Decimal(1).scaleb(-dtype.scale), Context(prec=80)
    clipped = values.clip(*float_limits(dtype)).tolist()
    decimals = (Decimal(f"{value:.{FLOAT_DIGITS}g}") for value in clipped)
    rounded = [None if d.is_nan() else d.quantize(unit, context=context) for d in decimals]
    return pl.Series(rounded, dtype=dtype)
