"""Naming rows by their keys, and finding them by keys that may have been through a CSV file."""

from __future__ import annotations

from collections.abc import Mapping

import polars as pl

from polars_outliers._frames import listed, numbered
from polars_outliers._types import NUMBERS, TEXT, kind_of, nanoseconds

Keys = Mapping[str, pl.Series]

_AS_TEXT = "read the keys as text, with `schema_overrides` or `infer_schema=False`"


def label(keys: Keys, row: int) -> str:
    """Write one row's keys for a message."""
    values = ((name, series[row]) for name, series in keys.items())
    return ", ".join(f"{n} = {v!r}" if isinstance(v, str) else f"{n} = {v}" for n, v in values)


def find_rows(own: Keys, wanted: Keys) -> pl.Series:
    """Return the one row of `own` that has the keys of each row of `wanted`, or raise."""
    if (repeated := numbered(own.values()).is_duplicated()).any():
        raise ValueError(
            f"the keys {listed(own)} are not unique: several rows have "
            f"{label(own, repeated.arg_true()[0])}"
        )
    pairs = {name: _comparable(name, own[name], wanted[name]) for name in own}
    rows = _readable({name: pair[0] for name, pair in pairs.items()}, own, "row")
    asked = _readable({name: pair[1] for name, pair in pairs.items()}, wanted, "asked")
    found = asked.join(rows, [str(i) for i in range(len(own))], nulls_equal=True).sort("asked")
    retyped = [
        f"{n!r} is {wanted[n].dtype} here, {s.dtype} there"
        for n, s in own.items()
        if s.dtype != wanted[n].dtype
    ]
    hint = f" ({'; '.join(retyped)}: if a reader changed them, {_AS_TEXT})" if retyped else ""
    if (ambiguous := found["asked"].is_duplicated()).any():
        place = label(wanted, found["asked"].filter(ambiguous)[0])
        raise ValueError(f"a repair's {place} fits several rows of the frame{hint}")
    if absent := set(range(numbered(wanted.values()).height)).difference(found["asked"]):
        raise ValueError(f"a repair's {label(wanted, min(absent))} is not in the frame{hint}")
    return found["row"]


def _readable(converted: Keys, given: Keys, counter: str) -> pl.DataFrame:
    """Count the rows, and drop those whose key became null by being converted."""
    kept = (converted[name].is_null() == series.is_null() for name, series in given.items())
    return numbered(converted.values()).with_row_index(counter).filter(*kept)


def _comparable(name: str, own: pl.Series, wanted: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Bring both to one type. Where a reader has lost something, as of "007", both lose it."""
    kinds = kind_of(own.dtype), kind_of(wanted.dtype)
    if own.dtype == wanted.dtype or wanted.null_count() == len(wanted):
        return own, wanted.cast(own.dtype)
    if kinds[1] == TEXT:
        text = wanted.cast(pl.String)
        return (own.cast(pl.String), text) if kinds[0] == TEXT else (own, _parse(text, own.dtype))
    if kinds[0] == TEXT:
        return _parse(own.cast(pl.String), wanted.dtype), wanted
    if kinds[0] != kinds[1] or kinds[0] is None:
        raise TypeError(
            f"the key {name!r} is {own.dtype} in the frame, but {wanted.dtype} in `repairs`"
        )
    if kinds[0] != NUMBERS:
        return nanoseconds(own), nanoseconds(wanted)
    if own.dtype.is_float():
        return own, wanted.cast(own.dtype)
    if wanted.dtype.is_float() or wanted.dtype.is_decimal():
        return _parse(own.cast(pl.String), wanted.dtype), wanted
    return own, wanted.cast(own.dtype, strict=False)


def _parse(text: pl.Series, dtype: pl.DataType) -> pl.Series:
    """Read text as a CSV reader would, with null where that fails."""
    if dtype == pl.Boolean:
        return text.str.to_lowercase().replace_strict({"true": True, "false": False}, default=None)
    if isinstance(dtype, pl.Datetime):
        pattern = "%Y-%m-%dT%H:%M:%S%.f" + "%#z" * bool(dtype.time_zone)
        return text.str.replace(" ", "T").str.to_datetime(
            pattern, time_unit=dtype.time_unit, time_zone=dtype.time_zone, strict=False
        )
    if dtype == pl.Date:
        return text.str.to_date("%Y-%m-%d", strict=False)
    if dtype == pl.Time:
        return text.str.to_time("%H:%M:%S%.f", strict=False)
    return text.cast(dtype, strict=False)
