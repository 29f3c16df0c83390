"""Why a line of reviewed repairs cannot be applied exactly as its author meant."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial

import numpy as np
import polars as pl

from polars_outliers._arrays import Floats, Mask
from polars_outliers._types import FLOAT_DIGITS, FLOAT_INTEGERS, TEXT, from_texts, kind_of, unit_of

# Which lines are at fault, and a message in which `now`, `old` and `new` stand for their values.
Faults = Iterable[tuple[pl.Series | Mask, str]]

_LAST_BITS = 2.0**-51  # by which Polars may miss the float that is nearest to a Decimal
_LAST_DIGIT = 10.0 ** (1 - FLOAT_DIGITS)  # which a spreadsheet rounds, or cuts off
_SHOWN_DIGITS = 0.01  # a spreadsheet saves what it shows, which may be two decimals
FLOAT32_DIGITS = float(np.finfo(np.float32).eps)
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


def as_floats(given: pl.Series) -> Floats:
    """Return numbers or their text as floats, with NaN for all else."""
    is_exact = given.dtype.is_float() or given.dtype.is_integer() or given.dtype == pl.Null
    return (given if is_exact else as_texts(given)).cast(float, strict=False).to_numpy()


def as_type(given: pl.Series, dtype: pl.DataType) -> pl.Series:
    """Return values in a column's type, with null for those that it cannot hold."""
    return given if given.dtype == dtype else from_texts(as_texts(given, dtype), dtype)


def are_near(one: Floats, other: Floats, tolerance: float = _LAST_DIGIT) -> Mask:
    """Tell where numbers are equal but for a spreadsheet's rounding, or both are missing."""
    return np.isclose(one, other, rtol=tolerance, atol=0, equal_nan=True)


def _is_set(given: pl.Series, dtype: pl.DataType | None = None) -> Mask:
    return (as_texts(given, dtype) if given.dtype == pl.String else given).is_not_null().to_numpy()


def may_be_rounded(floats: pl.Series, dtype: pl.DataType) -> pl.Series:
    """Mark the floats that may have lost digits which a column of this type would hold."""
    size = np.abs(as_floats(floats))
    digits = as_texts(floats).str.replace_all(r"e.*|\D", "").str.strip_chars("0").str.len_chars()
    is_long = (digits > FLOAT_DIGITS) | pl.Series(size >= FLOAT_INTEGERS)
    return is_long & pl.Series(np.spacing(size) > float(unit_of(dtype))) & (not dtype.is_float())


def faults(held: pl.Series, lines: pl.DataFrame, values: pl.Series) -> Faults:
    """Verify the lines of one type, given what their cells hold and their new `values`."""
    dtype = held.dtype
    observed, suggested = map(lines.get_column, sides(dtype))
    before = as_type(observed, dtype)
    for given, typed, field in ((observed, before, "{old!r}"), (suggested, values, "{new!r}")):
        is_set = _is_set(given, dtype)
        if dtype.is_numeric() and not given.dtype.is_numeric():
            is_unread = as_texts(given).cast(float, strict=False).is_null().to_numpy()
            yield is_set & is_unread, f"{field} is not a number in plain form, such as -1234.5"
        elif dtype.is_temporal():
            form = "2024-12-31" + " 23:59:00" * (dtype != pl.Date)
            form += "+01:00" * bool(getattr(dtype, "time_zone", None))
            yield is_set & typed.is_null().to_numpy(), f"{field} is not a date in the form {form}"
        elif kind_of(dtype) == TEXT != kind_of(given.dtype):  # "007" may have become 7
            yield is_set, f"`{given.name}` is {given.dtype}; {_AS_TEXT}"
    is_near = is_same = before.eq_missing(held).to_numpy()
    changed = "it has changed, and holds {now} where {old} was observed"
    if dtype.is_numeric():
        now, old = as_floats(held), as_floats(observed)
        is_near = is_same | are_near(now, old, _LAST_DIGIT if dtype.is_float() else _LAST_BITS)
        advice = "if a spreadsheet rounded that, have it show all digits before it saves"
        yield ~is_near & are_near(now, old, _SHOWN_DIGITS), f"{changed}; {advice}"
    is_changed = ~is_near | (_is_set(observed, dtype) == held.is_null().to_numpy())
    if kind_of(dtype) == TEXT:  # a spreadsheet may save "" and " " as blanks
        is_changed &= (as_texts(observed).is_not_null() | as_texts(held).is_not_null()).to_numpy()
    yield is_changed, changed
    if dtype.is_integer() or dtype.is_decimal():
        is_long = as_type(pl.Series(now), dtype).ne_missing(held).to_numpy()
        problem = f"it holds {{now}}, which a Float64 cannot; in `observed`, {_AS_TEXT}"
        yield ~is_same & is_long, problem
        if suggested.dtype.is_float():
            problem = f"as a Float64, {{new}} may have been rounded; {_AS_TEXT}"
            yield may_be_rounded(suggested, dtype), problem
    is_unfit = _is_set(suggested, dtype) & values.is_null().to_numpy()
    if dtype.is_float() and not suggested.dtype.is_float():  # a whole number is meant exactly
        asked, given = (s.cast(pl.Int128, strict=False) for s in (as_texts(suggested), values))
        is_unfit |= (asked != given).fill_null(False).to_numpy()
    yield is_unfit, f"{dtype.base_type() if kind_of(dtype) == TEXT else dtype} cannot hold {{new}}"


def ignored_edits(lines: pl.DataFrame, is_number: Mask, partners: Floats) -> Faults:
    """Find edits by the columns that disagree. `partners` has the other cell of each swap."""
    blank = pl.Series().extend_constant(None, lines.height)
    optional = partial(lines.get_column, default=blank)
    for name, is_read in (("suggested", is_number), ("suggested_text", ~is_number)):
        yield _is_set(optional(name)) & ~is_read, f"`{name}` is not read for this column's type"
    observed, suggested, replacement = (
        as_floats(optional(name)) for name in ("observed", "suggested", "replacement")
    )
    is_made = are_near(replacement, suggested) & is_number & ("replacement" in lines)
    is_kept = are_near(replacement, observed) | ("replacement" not in lines)
    says_made = as_type(optional("repaired"), pl.Boolean())
    was_made = says_made.fill_null(False).to_numpy() | ~is_kept
    if "kept_because" in lines:
        was_made = ~_is_set(lines["kept_because"])
    is_flipped = (says_made != pl.Series(was_made)) & ~(says_made & pl.Series(is_made))
    yield is_flipped, f"`repaired` or `replacement` was edited, {_ONLY_SUGGESTED}"
    if "replacement" in lines:
        # Where `replacement` is still the slip undone, the edit was to `suggested`.
        slip = optional("slip").cast(pl.String)
        factor = as_floats(slip.replace("sign", "x-1").str.extract(r"^x(.+)"))
        undone = np.where(np.isnan(factor), partners, observed / factor)
        is_known = ~np.isnan(undone) | slip.eq_missing("placeholder").to_numpy()
        is_made |= is_known & are_near(replacement, undone, FLOAT32_DIGITS)
        is_edited = np.where(
            is_number, ~is_made & (was_made | ~is_kept), _is_set(lines["replacement"])
        )
        yield is_edited, f"`replacement` and `suggested` disagree, {_ONLY_SUGGESTED}"
