"""Dates as days since 1970, and the slips that move them by whole days."""

import numpy as np
import polars as pl

from polars_outliers._arrays import Floats, Mask
from polars_outliers._forest.learners.slips import DAY_AND_MONTH, YEAR
from polars_outliers._types import to_floats

YEAR_DAYS = 365.25
_YEARS = np.array([1, -1, 10, -10, 100, -100, 2000])  # what is added to undo a wrong year
CAUSES = np.array([DAY_AND_MONTH, *[YEAR] * len(_YEARS)])
# The last days of 32-bit seconds, of SQL Server's short type and of 64-bit nanoseconds.
_LAST_DAYS = np.array(["2038-01-19", "2079-06-06", "2262-04-11"], "M8[D]").astype(float)
_FUTURE, _NEVER = np.array(["2040", "2900"], "M8[D]").astype(float)


def exact_days(series: pl.Series) -> Floats:
    """Return days since 1970, with NaN for null."""
    return to_floats(series) / 864e11


def days_of(series: pl.Series) -> Floats:
    """Return NaN for null, and for a far date that means "open-ended"."""
    days = exact_days(series).round(10)  # so that equal steps are equal floats
    late = np.flatnonzero(days > _LAST_DAYS[0] - 1)
    is_open = (days[late] > _NEVER) | (np.abs(days[late, None] - _LAST_DAYS) < 1).any(axis=1)
    days[late[is_open | ((days[late] > _FUTURE) & turns_year(days[late]))]] = np.nan
    return days


def turns_year(days: Floats) -> Mask:
    """Mark the dates about New Year, in any time zone."""
    before, after = ((days + step).astype("M8[D]").astype("M8[Y]") for step in (-1, 2))
    return before != after  # type: ignore[no-any-return]


def shifts_of(series: pl.Series) -> Floats:
    """Return the days to add to undo each of `CAUSES`, or NaN where that gives no other date."""
    dates = series.dt.date().to_physical().fill_null(0).to_numpy().astype("M8[D]")
    months = dates.astype("M8[M]")
    month, day = months.astype(np.intp) % 12, (dates - months).astype(np.intp)
    moves = np.vstack([day - month, np.outer(12 * _YEARS, np.ones_like(day))])
    others = months + moves.astype("m8[M]")
    undone = others.astype("M8[D]") + np.vstack([month, *[day] * len(_YEARS)]).astype("m8[D]")
    is_valid = (undone.astype("M8[M]") == others) & (undone != dates)
    is_valid[0] &= day < 12
    return np.where(is_valid, (undone - dates).astype(float), np.nan)


def moved(series: pl.Series, days: Floats) -> pl.Series:
    """Add days on the local clock. NaN gives null."""
    steps = pl.Series(days).cast(pl.Int64, strict=False).cast(pl.String) + "d"
    if not (zone := getattr(series.dtype, "time_zone", None)):
        return series.dt.offset_by(steps)
    local = series.dt.replace_time_zone(None).dt.offset_by(steps)
    return local.dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null")
