"""Naming rows by their keys, and finding them by keys that may have been through a CSV file."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import polars as pl

from polars_outliers._frames import listed, numbered
from polars_outliers._types import DATES, TEXT, from_texts, kind_of, nanoseconds

Keys = Mapping[str, pl.Series]

_DAYS = ("%Y-%m-%d", "%d-%m-%Y", "%m-%d-%Y", "%d-%m-%y", "%m-%d-%y", "%d-%b-%Y", "%d-%b-%y")
_ADVICE = (
    "if a reader changed them, read the keys as text, with `infer_schema=False`; if a spreadsheet "
    "did, use `write_review`"
)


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
    ours, theirs = zip(*(_comparable(name, own[name], wanted[name]) for name in own), strict=True)
    rows, asked = _readable(ours, own, "row"), _readable(theirs, wanted, "asked")
    found = asked.join(rows, [str(i) for i in range(len(own))], nulls_equal=True).sort("asked")
    retyped = [
        f"{n!r} is {wanted[n].dtype} here, {s.dtype} there"
        for n, s in own.items()
        if s.dtype != wanted[n].dtype
    ]
    hint = f" ({'; '.join(retyped)}: {_ADVICE})" if retyped else ""
    if (ambiguous := found["asked"].is_duplicated()).any():
        place = label(wanted, found["asked"].filter(ambiguous)[0])
        raise ValueError(f"a repair's {place} fits several rows of the frame{hint}")
    if found.height < len(theirs[0]):
        absent = min({*range(len(theirs[0]))}.difference(found["asked"]))
        raise ValueError(f"a repair's {label(wanted, absent)} is not in the frame{hint}")
    return found["row"]


def _readable(converted: Sequence[pl.Series], given: Keys, counter: str) -> pl.DataFrame:
    """Count the rows, and drop those whose key became null by being converted."""
    kept = (a.is_null() == b.is_null() for a, b in zip(converted, given.values(), strict=True))
    return numbered(converted).with_row_index(counter).filter(*kept)


def _comparable(name: str, own: pl.Series, wanted: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Bring both to one type. Where a reader has lost something, as of "007", both lose it."""
    kinds = kind_of(own.dtype), kind_of(wanted.dtype)
    if own.dtype == wanted.dtype or wanted.null_count() == len(wanted):
        return own, wanted.cast(own.dtype)
    if own.dtype == pl.Binary and kinds[1] == TEXT:
        return own.bin.encode("hex"), wanted.cast(pl.String)
    if kinds[0] is None or (kinds[0] != kinds[1] and TEXT not in kinds):
        raise TypeError(
            f"the key {name!r} is {own.dtype} in the frame, but {wanted.dtype} in `repairs`; "
            + _ADVICE
        )
    if kinds == (TEXT, TEXT):
        return own.cast(pl.String), wanted.cast(pl.String)
    if own.dtype.is_temporal() and wanted.dtype.is_temporal():
        return nanoseconds(own), nanoseconds(wanted)
    if kinds[0] in DATES:
        return own, _dates(name, own, wanted.cast(pl.String))
    if kinds[0] == TEXT or (wanted.dtype.is_float() and not own.dtype.is_float()):
        return from_texts(own.cast(pl.String), wanted.dtype), wanted
    return own, from_texts(wanted.cast(pl.String), own.dtype)


def _dates(name: str, own: pl.Series, texts: pl.Series) -> pl.Series:
    """Read dates in the one spelling, of those that spreadsheets use, that finds most keys."""
    readings = [from_texts(texts, own.dtype, day) for day in _DAYS]
    counts = [reading.is_in(own.implode()).sum() for reading in readings]
    best, *rivals = (r for r, count in zip(readings, counts, strict=True) if count == max(counts))
    for rival in rivals if max(counts) else ():
        for at in (rival != best).arg_true():
            raise ValueError(
                f"the date {texts[at]!r} in {name!r} may be {best[at]} or {rival[at]}; have the "
                "spreadsheet write dates as 2024-12-31, or parse them with `str.to_date`"
            )
    return best
