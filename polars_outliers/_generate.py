"""Planted outliers, for trying a detector on one's own data."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TypeVar

import numpy as np
import polars as pl

from polars_outliers._arguments import check_integer, check_positive, check_share, refusal, warn
from polars_outliers._arrays import Floats, deviation
from polars_outliers._forest.columns.roles import measurements
from polars_outliers._forest.parameters import MIN_ROWS
from polars_outliers._frames import map_frame, require_columns, series_of, with_series
from polars_outliers._types import float_limits, from_floats, to_floats

Data = TypeVar("Data", pl.DataFrame, pl.LazyFrame, pl.Series)
Shares = float | Mapping[str, float]


def generate_outliers(
    data: Data, p: Shares = 0.05, sd_factor: float = 5.0, seed: int | None = None
) -> Data:
    """Shift a random share of the values of each numeric column that `outforest` would check.

    Types and row order are kept, and each chosen cell really changes. Nulls, NaNs and infinite
    values are neither counted nor chosen. A LazyFrame is read whole when it is collected.

    Parameters
    ----------
    data
        A DataFrame, LazyFrame or Series.
    p
        The share of values to shift, or a share for each of some column names. Any numeric column
        can be named, and a Series is shifted whatever it holds.
    sd_factor
        Shifts are normal, with this many times the column's standard deviation.
    seed
        Makes the result repeatable.

    Examples
    --------
    >>> import polars_outliers as po
    >>> clean = pl.Series("x", range(100))
    >>> (po.generate_outliers(clean, p=0.03, seed=1) != clean).sum()
    3
    """
    if not isinstance(data, pl.DataFrame | pl.LazyFrame | pl.Series):
        raise TypeError(refusal("data", "a Polars DataFrame, LazyFrame or Series", data))
    if isinstance(data, pl.Series):
        shares = p if isinstance(p, Mapping) else {data.name: p}
        return generate_outliers(data.to_frame(), shares, sd_factor, seed).to_series()
    p = _checked(p, data.collect_schema())
    sd_factor = check_positive("sd_factor", sd_factor)
    # Drawn now, so that a LazyFrame gives the same result each time it is collected.
    seeds = np.random.SeedSequence(None if seed is None else check_integer("seed", seed, 0))

    def plant(frame: pl.DataFrame) -> pl.DataFrame:
        rng = np.random.default_rng(seeds)
        shares = p if isinstance(p, Mapping) else dict.fromkeys(measurements(frame), p)
        if not (shares or isinstance(p, Mapping)) and frame.height >= MIN_ROWS:
            warn("nothing was shifted: no column is a numeric measurement; name columns in `p`")
        shifted = {n: _shift(series_of(frame, n), s, sd_factor, rng) for n, s in shares.items()}
        return with_series(frame, shifted)

    if isinstance(data, pl.DataFrame):
        return plant(data)
    return map_frame(data, plant, data.collect_schema(), rows_are_independent=False)


def _checked(p: Shares, schema: pl.Schema) -> Shares:
    if not isinstance(p, Mapping):
        return check_share("p", p)
    require_columns(schema, p, "`p`")
    for name in p:
        if not schema[name].is_numeric():
            raise TypeError(f"only numbers can be shifted, but {name!r} is {schema[name]}")
    return {name: check_share("p", p[name]) for name in schema if name in p}


@np.errstate(over="ignore")
def _shift(
    series: pl.Series, share: float, sd_factor: float, rng: np.random.Generator
) -> pl.Series:
    values = to_floats(series)
    finite = np.flatnonzero(np.isfinite(values))
    rows = np.sort(rng.choice(finite, round(share * len(finite)), replace=False))
    if not len(rows):
        return series
    old = values[rows]
    # A constant column has no spread, so its size stands in.
    spread = deviation(values[finite]) or abs(float(old[0])) or 1.0
    shifts = rng.normal(size=len(rows)) * sd_factor * spread
    shifts = np.copysign(np.maximum(np.abs(shifts), _min_step(old, series.dtype)), shifts)
    low, high = float_limits(series.dtype)
    leaves_type = (old + shifts < low) | (old + shifts > high)
    is_near_that_end = (shifts > 0) == (old > low / 2 + high / 2)
    shifts[leaves_type & is_near_that_end] *= -1
    return series.clone().scatter(rows, from_floats(old + shifts, series.dtype))


def _min_step(values: Floats, dtype: pl.DataType) -> Floats:
    """Return a shift that survives rounding to the type."""
    if dtype.is_float():
        limits = np.finfo(str(dtype).lower())
        return np.maximum(np.abs(values) * float(limits.eps), float(limits.smallest_subnormal))
    unit = 10.0**-dtype.scale if isinstance(dtype, pl.Decimal) else 1.0
    return np.maximum(np.abs(values) * 2.0**-50, unit)
