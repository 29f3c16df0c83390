"""Which Polars types can stand in for each other, and moving values between them."""

from __future__ import annotations

import math
from collections.abc import Mapping
from fractions import Fraction

import numpy as np
import polars as pl

from polars_outliers._arrays import Array
from polars_outliers._frames import Frame, require_columns, schema_of

NUMBERS, TEXT, DATES = "numbers", "text", "dates"

_NANOSECONDS = {"ns": 1, "us": 10**3, "ms": 10**6}
_KINDS = {
    pl.Boolean: NUMBERS,
    pl.String: TEXT,
    pl.Categorical: TEXT,
    pl.Enum: TEXT,
    pl.Date: DATES,
    pl.Datetime: DATES,
    pl.Duration: "durations",
    pl.Time: "times of day",
}


def kind_of(dtype: pl.DataType) -> str | None:
    """Name what a type holds. Types of one kind compare; nested and binary types have no kind."""
    return NUMBERS if dtype.is_numeric() else _KINDS.get(dtype.base_type())


def require_kinds(frame: Frame, kinds: Mapping[str, str]) -> None:
    """Raise unless new data has each column of the reference data, holding the same kind."""
    schema = schema_of(frame, "new")
    require_columns(schema, kinds, "the model")
    for name, kind in kinds.items():
        if kind_of(schema[name]) == kind or schema[name] == pl.Null:
            continue
        # Readers have to guess the type of an empty column.
        if isinstance(frame, pl.DataFrame) and frame.get_column(name).null_count() == frame.height:
            continue
        raise TypeError(f"the model needs {kind} in {name!r}, but that column is {schema[name]}")


def unit_of(dtype: pl.DataType) -> Fraction:
    """Return what 1 means in the type's physical integers; for times, in nanoseconds."""
    if isinstance(dtype, pl.Datetime | pl.Duration):
        return Fraction(_NANOSECONDS[dtype.time_unit])
    if isinstance(dtype, pl.Decimal):
        return Fraction(1, 10**dtype.scale)
    return Fraction(86_400 * 10**9 if dtype == pl.Date else 1)


def nanoseconds(series: pl.Series) -> pl.Series:
    """Return a temporal column as Int128 nanoseconds, whatever its unit."""
    unit = pl.Series([int(unit_of(series.dtype))], dtype=pl.Int128)
    return series.to_physical().cast(pl.Int128) * unit


def to_floats(series: pl.Series) -> Array:
    """Return a column of numbers or times as float64, with NaN for null."""
    if series.null_count() == len(series):
        return np.full(len(series), np.nan)
    if series.dtype.is_temporal():
        series = nanoseconds(series)
    return series.cast(pl.Float64).to_numpy()


def float_limits(dtype: pl.DataType) -> tuple[float, float]:
    """Return the lowest and highest floats that a numeric type can hold."""
    if dtype.is_float():
        largest = float(np.finfo(str(dtype).lower()).max)
        return -largest, largest
    if isinstance(dtype, pl.Decimal):
        largest = (10 ** (dtype.precision or 38) - 1) / 10**dtype.scale
        largest = min(largest, 10.0 ** ((dtype.precision or 38) - dtype.scale) * (1 - 1e-15))
        return -largest, largest
    bits = int(str(dtype).partition("Int")[2]) - dtype.is_signed_integer()
    highest = float(np.floor(np.nextafter(2.0**bits, 0)))
    return (max(-(2.0**bits), -highest - 1) if dtype.is_signed_integer() else 0.0), highest


def from_floats(values: Array, dtype: pl.DataType) -> pl.Series:
    """Return the nearest values of a numeric type, with null for NaN."""
    values = np.clip(np.rint(values) if dtype.is_integer() else values, *float_limits(dtype))
    return pl.Series(values, nan_to_null=True).cast(dtype)


def nullable(values: Array, name: str = "") -> pl.Series:
    """Return floats as a column, with null for NaN."""
    return pl.Series(name, values, nan_to_null=math.isnan(values.min(initial=0)))
