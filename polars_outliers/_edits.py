"""Why a line of reviewed repairs cannot be applied exactly as its author meant."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import polars as pl

from polars_outliers._types import (
    FLOAT_DIGITS,
    FLOAT_INTEGERS,
    TEXT,
    from_texts,
    kind_of,
    to_floats,
    unit_of,
)

# Which lines are at fault, and a message in which `now`, `old` and `new` stand for their values.
Faults = Iterator[tuple[pl.Series, str]]

_LAST_BITS = 2.0**-51  # by which Polars may miss the float that is nearest to a Decimal
_LAST_DIGIT = 10.0 ** (1 - FLOAT_DIGITS)  # which a spreadsheet rounds, or cuts off
_AS_TEXT = "give it as text, as `pl.read_csv(..., infer_schema=False)` does"
_ONLY_SUGGESTED = (
    "but only `suggested` is written. Delete a line to keep its cell; to write another value, "
    "edit `suggested`, and drop the columns `replacement` and `repaired`"
)


def sides(dtype: pl.DataType) -> list[str]:
    """Name the columns that hold the old and the new value of a cell of this type."""
    return [side + "_text" * (not dtype.is_numeric()) for side in ("observed", "suggested")]


def as_texts(given: pl.Series, dtype: pl.DataType | None = None) -> pl.Series:
    """Return values as text, whatever a reader made of them. Only text may be blank or padded."""
    texts = given.cast(pl.String)
    return texts if dtype and kind_of(dtype) == TEXT else texts.str.strip_chars().replace("", None)


def are_near(one: pl.Series, other: pl.Series, tolerance: float = _LAST_DIGIT) -> pl.Series:
    """Tell where two columns are equal, nulls too, but for a spreadsheet's rounding."""
    one, other = as_texts(one), as_texts(other)
    is_close = one.cast(float, strict=False).is_close(
        other.cast(float, strict=False), rel_tol=tolerance
    )
    return one.eq_missing(other) | is_close.fill_null(False)


def may_be_rounded(floats: pl.Series, dtype: pl.DataType) -> pl.Series:
    """Mark the floats that may have lost digits which a column of this type would hold."""
    size = np.abs(to_floats(floats))
    digits = as_texts(floats).str.replace_all(r"e.*|\D", "").str.strip_chars("0").str.len_chars()
    is_long = (digits > FLOAT_DIGITS) | pl.Series(size >= FLOAT_INTEGERS)
    return is_long & pl.Series(np.spacing(size) > float(unit_of(dtype))) & (not dtype.is_float())


def faults(held: pl.Series, lines: pl.DataFrame, partners: pl.Series) -> Faults:
    """Verify one column's lines, given what their cells hold, and the other cells of swaps."""
    dtype, given = held.dtype, lines[sides(held.dtype)]
    observed, suggested = (as_texts(side, dtype) for side in given)
    yield lines["row"].is_duplicated(), "it is listed more than once"
    for side, texts, field in zip(given, (observed, suggested), ("old", "new"), strict=True):
        if dtype.is_numeric():
            is_unread = texts.is_not_null() & texts.cast(float, strict=False).is_null()
            yield is_unread, f"{{{field}!r}} is not a number in plain form, such as -1234.5"
        elif dtype.is_temporal():
            is_unread = texts.is_not_null() & from_texts(texts, dtype).is_null()
            form = "2024-12-31" + " 23:59:00" * (dtype != pl.Date)
            form += "+01:00" * bool(getattr(dtype, "time_zone", None))
            yield is_unread, f"{{{field}!r}} is not a date in the form {form}"
        elif kind_of(dtype) == TEXT != kind_of(side.dtype):  # "007" may have become 7
            yield texts.is_not_null(), f"`{side.name}` is {side.dtype}; {_AS_TEXT}"
    yield from _ignored_edits(lines, dtype, partners)
    is_same = from_texts(observed, dtype).eq_missing(held) & (observed.is_null() == held.is_null())
    is_near = is_same
    if dtype.is_numeric():
        is_near |= are_near(held, observed, _LAST_DIGIT if dtype.is_float() else _LAST_BITS)
        advice = "if a spreadsheet rounded that, have it show all digits before it saves"
        is_rounded = ~is_near & are_near(held, observed, 0.01)
        yield is_rounded, f"it has changed, and holds {{now}} where {{old}} was observed; {advice}"
    yield ~is_near, "it has changed, and holds {now} where {old} was observed"
    is_unfit = from_texts(suggested, dtype).is_null() & suggested.is_not_null()
    yield is_unfit, f"{dtype.base_type() if kind_of(dtype) == TEXT else dtype} cannot hold {{new}}"
    if dtype.is_integer() or dtype.is_decimal():
        is_long = from_texts(as_texts(as_texts(held).cast(float)), dtype).ne_missing(held)
        problem = f"it holds {{now}}, which a Float64 cannot; in `observed`, {_AS_TEXT}"
        yield ~is_same & is_long, problem
        if given.dtypes[1].is_float():
            problem = f"as a Float64, {{new}} may have been rounded; {_AS_TEXT}"
            yield may_be_rounded(lines["suggested"], dtype), problem


def _ignored_edits(lines: pl.DataFrame, dtype: pl.DataType, partners: pl.Series) -> Faults:
    """Find edits by the columns that disagree. As written, `replacement` follows `repaired`."""

    def optional(name: str) -> pl.Series:
        return as_texts(lines.get_column(name, default=pl.Series([None] * lines.height)))

    observed, replacement, slip = map(optional, ("observed", "replacement", "slip"))
    unused = ["suggested_text"] if dtype.is_numeric() else ["suggested", "replacement"]
    for name in unused:
        yield optional(name).is_not_null(), f"`{name}` is set, but only `{sides(dtype)[1]}` is read"
    is_kept = are_near(replacement, observed)
    is_made = are_near(replacement, optional("suggested")) & dtype.is_numeric()
    says_made = from_texts(optional("repaired"), pl.Boolean())
    was_made = optional("kept_because").is_null() if "kept_because" in lines else says_made
    if "kept_because" not in lines and "replacement" in lines and dtype.is_numeric():
        was_made = says_made.fill_null(False) | ~is_kept
    is_flipped = (says_made != was_made) & ~(says_made & is_made)
    yield is_flipped, f"`repaired` or `replacement` was edited, {_ONLY_SUGGESTED}"
    if "replacement" in lines and dtype.is_numeric():
        # Where `replacement` is still the slip undone, the edit was to `suggested`.
        factor = slip.replace("sign", "x-1").str.extract(r"^x(.+)").cast(float, strict=False)
        undone = (observed.cast(float) / factor).fill_null(partners)
        is_made |= are_near(replacement, undone) & (
            undone.is_not_null() | (slip == "placeholder")
        ).fill_null(False)
        problem = f"`replacement` and `suggested` disagree, {_ONLY_SUGGESTED}"
        yield ~is_made & (was_made | ~is_kept), problem
