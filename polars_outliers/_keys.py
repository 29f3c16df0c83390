"""Naming rows by their keys, and finding them by keys that may have been through a CSV file."""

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


def find_rows(held: Keys, wanted: Keys) -> pl.Series:
    """Return the one row of `held` that has the keys of each row of `wanted`, or raise."""
    if (repeated := numbered(held.values()).is_duplicated()).any():
        place = label(held, repeated.arg_true()[0])
        raise ValueError(f"the keys {listed(held)} are not unique: several rows have {place}")
    ours, theirs = zip(*(_comparable(name, held[name], wanted[name]) for name in held), strict=True)
    rows, asked = _readable(ours, held, "row"), _readable(theirs, wanted, "asked")
    found = asked.join(rows, [str(i) for i in range(len(held))], nulls_equal=True).sort("asked")
    types = ((name, wanted[name].dtype, held[name].dtype) for name in held)
    retyped = [f"{name!r} is {a} here, {b} there" for name, a, b in types if a != b]
    hint = f" ({'; '.join(retyped)}: {_ADVICE})" if retyped else ""
    if (ambiguous := found[["asked"]].is_duplicated()).any():
        place = label(wanted, found["asked"].filter(ambiguous)[0])
        raise ValueError(f"a repair's {place} fits several rows of the frame{hint}")
    if found.height < len(theirs[0]):
        absent = min({*range(len(theirs[0]))}.difference(found["asked"]))
        raise ValueError(f"a repair's {label(wanted, absent)} is not in the frame{hint}")
    return found["row"]


def _readable(converted: Sequence[pl.Series], given: Keys, counter: str) -> pl.DataFrame:
    """Count the rows, and drop those whose key became null by being converted."""
    pairs = zip(converted, given.values(), strict=True)
    kept = [a.is_null() == b.is_null() for a, b in pairs if a.null_count() > b.null_count()]
    rows = numbered(converted).with_row_index(counter)
    return rows.filter(*kept) if kept else rows


def _comparable(name: str, held: pl.Series, wanted: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Bring both to one type. Where a reader has lost something, as of "007", both lose it."""
    kinds = kind_of(held.dtype), kind_of(wanted.dtype)
    if held.dtype == wanted.dtype or wanted.null_count() == len(wanted):
        return held, wanted.cast(held.dtype)
    if held.dtype == pl.Binary and kinds[1] == TEXT:
        return held.bin.encode("hex"), wanted.cast(pl.String)
    if kinds[0] is None or (kinds[0] != kinds[1] and TEXT not in kinds):
        problem = f"the key {name!r} is {held.dtype} in the frame, but {wanted.dtype} in `repairs`"
        raise TypeError(f"{problem}; {_ADVICE}")
    if kinds == (TEXT, TEXT):
        return held.cast(pl.String), wanted.cast(pl.String)
    if held.dtype.is_temporal() and wanted.dtype.is_temporal():
        return nanoseconds(held), nanoseconds(wanted)
    if kinds[0] in DATES:
        return held, _dates(name, held, wanted.cast(pl.String))
    if kinds[0] == TEXT or (wanted.dtype.is_float() and not held.dtype.is_float()):
        return from_texts(held.cast(pl.String), wanted.dtype), wanted
    return held, from_texts(wanted.cast(pl.String), held.dtype)


def _dates(name: str, held: pl.Series, texts: pl.Series) -> pl.Series:
    """Read dates in the one spelling, of those that spreadsheets use, that finds most keys."""
    readings = [from_texts(texts, held.dtype, day) for day in _DAYS]
    counts = [reading.is_in(held.implode()).sum() for reading in readings]
    best, *rivals = (r for r, count in zip(readings, counts, strict=True) if count == max(counts))
    for rival in rivals if max(counts) else ():
        for at in (rival != best).arg_true():
            raise ValueError(
                f"the date {texts[at]!r} in {name!r} may be {best[at]} or {rival[at]}; have the "
                "spreadsheet write dates as 2024-12-31, or parse them with `str.to_date`"
            )
    return best
