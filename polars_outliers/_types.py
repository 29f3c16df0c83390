"""Which Polars types can stand in for each other, and moving values between them."""

import math
from collections.abc import Mapping
from fractions import Fraction

import numpy as np
import polars as pl

from polars_outliers._arrays import Floats
from polars_outliers._frames import Frame, column, require_columns, schema_of

NUMBERS, TEXT = "numbers", "text"
# `kind_of` gives a date one of these two kinds. Read as UTC, a local time would be hours off.
NAIVE_DATES, ZONED_DATES = "dates without a time zone", "dates with a time zone"
# What a model holds if it does not know which of the two it saw.
ANY_DATES = "dates"
DATES = (NAIVE_DATES, ZONED_DATES, ANY_DATES)

# A Float64 keeps any decimal of this many digits, and any integer of a size below this.
FLOAT_DIGITS, FLOAT_INTEGERS = 15, 2**53

_PEEKED_ROWS = 100
_NANOSECONDS = {"ns": 1, "us": 10**3, "ms": 10**6}
_TRUTHS = {"true": True, "false": False, "1": True, "0": False}
_CLOCKS = [" %H:%M:%S%.f", " %H:%M", " %I:%M:%S %p", " %I:%M %p", ""]
_NUMBER_END = r"(?:\.(\d*?)0*)?(?:[eE]([+-]?\d+))?$"  # the decimals that count, and the exponent
_KINDS = {
    pl.Boolean: NUMBERS,
    pl.String: TEXT,
    pl.Categorical: TEXT,
    pl.Enum: TEXT,
    pl.Date: NAIVE_DATES,
    pl.Datetime: NAIVE_DATES,
    pl.Duration: "durations",
    pl.Time: "times of day",
}


def kind_of(dtype: pl.DataType) -> str | None:
    """Name what a type holds. Types of one kind compare; nested and binary types have no kind."""
    if isinstance(dtype, pl.Datetime) and dtype.time_zone:
        return ZONED_DATES
    return NUMBERS if dtype.is_numeric() else _KINDS.get(dtype.base_type())


def is_of_kind(dtype: pl.DataType, kind: str) -> bool:
    """Tell whether a type can stand in for this kind. One with no kind goes by its own name."""
    return (kind_of(dtype) or str(dtype)) in (DATES if kind == ANY_DATES else (kind,))


def shows_values(frame: Frame, name: str) -> bool:
    """Tell whether a column is seen to hold anything but null.

    Readers have to guess the type of an empty column, so a wrong type alone proves nothing. Of a
    LazyFrame, only the first rows are read.
    """
    if isinstance(frame, pl.LazyFrame):
        frame = frame.select(column(name)).head(_PEEKED_ROWS).collect()
    return frame.get_column(name).null_count() < frame.height


def require_kinds(frame: Frame, kinds: Mapping[str, str]) -> None:
    """Raise unless new data has each column of the reference data, of the same kind or all null.

    Call it on a LazyFrame for an early error, and again on each batch.
    """
    schema = schema_of(frame, "new")
    require_columns(schema, kinds, "the model")
    for name, kind in kinds.items():
        dtype = schema[name]
        if not (is_of_kind(dtype, kind) or dtype == pl.Null) and shows_values(frame, name):
            message = f"the model needs {kind} in {name!r}, but that column is {dtype}"
            if kind in DATES and kind_of(dtype) in DATES:
                message += "; set or drop the zone with `.dt.replace_time_zone`"
            raise TypeError(message)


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


def to_floats(series: pl.Series) -> Floats:
    """Return a column of numbers or times as float64, with NaN for null."""
    if series.null_count() == len(series):
        return np.full(len(series), np.nan)
    if series.dtype.is_temporal():
        return to_floats(series.to_physical()) * float(unit_of(series.dtype))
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


def from_floats(values: Floats, dtype: pl.DataType) -> pl.Series:
    """Return the nearest values of a numeric type, with null for NaN."""
    values = np.clip(np.rint(values) if dtype.is_integer() else values, *float_limits(dtype))
    return pl.Series(values, nan_to_null=True).cast(dtype)


def from_texts(texts: pl.Series, dtype: pl.DataType, day: str = "%Y-%m-%d") -> pl.Series:
    """Read text as this type, with null where that fails or would round. Floats may round.

    `day` is the order of a date's parts. Slashes, points or spaces may stand for its hyphens.
    """
    if dtype == pl.Boolean:
        return texts.str.to_lowercase().replace_strict(_TRUTHS, default=None, return_dtype=dtype)
    if dtype == pl.Date:
        times = from_texts(texts, pl.Datetime("us"), day)
        return times.dt.date().scatter((times != times.dt.truncate("1d")).arg_true(), None)
    if isinstance(dtype, pl.Datetime):
        texts = texts.str.replace(r"^(\d+)[./ ](\w+)[./ ]", "$1-$2-").str.replace(r"(\d)T", "$1 ")
        if day.startswith("%Y"):  # which would take 05/01/24 for the year 5
            texts = texts.str.extract(r"^([+-]?\d{4}.*)")
        clocks = [f"{clock}%#z" for clock in _CLOCKS[:2]] if dtype.time_zone else _CLOCKS
        unit, zone = dtype.time_unit, dtype.time_zone
        readings = (
            texts.str.to_datetime(day + c, time_unit=unit, time_zone=zone, strict=False)
            for c in clocks
        )
        return pl.select(pl.coalesce(readings)).to_series()
    if dtype == pl.Time:
        return texts.str.to_time("%H:%M:%S%.f", strict=False)
    if not (dtype.is_integer() or dtype.is_decimal()):
        values = texts.cast(dtype, strict=False)
        if dtype.is_float():
            values.scatter((values.is_infinite() & texts.str.contains(r"\d")).arg_true(), None)
        return values
    scale = dtype.scale if isinstance(dtype, pl.Decimal) else 0
    decimals, exponent = texts.str.extract_groups(_NUMBER_END).struct.unnest()
    places = decimals.str.len_chars().fill_null(0) - exponent.cast(int, strict=False).fill_null(0)
    texts = texts.clone().scatter((places > scale).arg_true(), None)
    as_decimals = texts.cast(pl.Decimal(38, scale), strict=False).cast(dtype, strict=False)
    return texts.cast(dtype, strict=False).fill_null(as_decimals)


def to_texts(series: pl.Series) -> pl.Series:
    """Write text, Booleans or dates as `from_texts` reads them. Times are in ISO form."""
    if isinstance(series.dtype, pl.Datetime):
        return series.dt.to_string("%Y-%m-%dT%H:%M:%S%.f" + "%:z" * bool(series.dtype.time_zone))
    return series.cast(pl.String)


def nullable(values: Floats, name: str = "") -> pl.Series:
    """Return floats as a column, with null for NaN."""
    return pl.Series(name, values, nan_to_null=math.isnan(values.min(initial=0)))
