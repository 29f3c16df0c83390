"""Why a line of reviewed repairs cannot be applied exactly as its author meant.

Masks are NumPy's, since a call of Polars takes longer than the work on a few lines does.
"""

from collections.abc import Iterable
from functools import partial

import numpy as np
import polars as pl

from polars_outliers._arrays import Floats, Mask
from polars_outliers._types import FLOAT_DIGITS, FLOAT_INTEGERS, TEXT, from_texts, kind_of, unit_of

# Which lines are at fault, and a message in which `now`, `old` and `new` stand for their values.
Faults = Iterable[tuple[Mask, str]]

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
    if dtype.is_integer() and given.dtype == pl.Float64:
        fractions = np.flatnonzero(np.modf(as_floats(given))[0])
        return given.cast(dtype, strict=False).scatter(fractions, None)
    return given if given.dtype == dtype else from_texts(as_texts(given, dtype), dtype)


def are_near(one: Floats, other: Floats, tolerance: float = _LAST_DIGIT) -> Mask:
    """Tell where numbers are equal but for a spreadsheet's rounding, or both are missing."""
    return np.isclose(one, other, rtol=tolerance, atol=0, equal_nan=True)


def is_null(values: pl.Series) -> Mask:
    """Mark the nulls. Mostly all are, or none."""
    is_mixed = 0 < (n_nulls := values.null_count()) < len(values)
    return values.is_null().to_numpy() if is_mixed else np.full(len(values), n_nulls > 0)


def _is_set(given: pl.Series, dtype: pl.DataType | None = None) -> Mask:
    has_text = given.dtype == pl.String and given.null_count() < len(given)
    return ~is_null(as_texts(given, dtype) if has_text else given)


def may_be_rounded(floats: pl.Series, dtype: pl.DataType) -> Mask:
    """Mark the floats that may have lost digits which a column of this type would hold."""
    sizes = np.abs(as_floats(floats if floats.dtype == pl.Float64 else as_texts(floats)))
    marked: Mask = (np.spacing(sizes) > float(unit_of(dtype))) & (not dtype.is_float())
    is_long = [float(f"{size:.{FLOAT_DIGITS}g}") != size for size in sizes[marked]]
    marked[marked] = (sizes[marked] >= FLOAT_INTEGERS) | np.array(is_long, bool)
    return marked


def faults(held: pl.Series, observed: pl.Series, suggested: pl.Series, values: pl.Series) -> Faults:
    """Verify the lines of one type, given what their cells hold and their new `values`."""
    dtype, before = held.dtype, as_type(observed, held.dtype)
    for given, typed, field in ((observed, before, "{old!r}"), (suggested, values, "{new!r}")):
        is_set = _is_set(given, dtype)
        if dtype.is_numeric() and not given.dtype.is_numeric():
            is_unread = is_null(as_texts(given).cast(float, strict=False))
            yield is_set & is_unread, f"{field} is not a number in plain form, such as -1234.5"
        elif dtype.is_temporal():
            form = "2024-12-31" + " 23:59:00" * (dtype != pl.Date)
            form += "+01:00" * bool(getattr(dtype, "time_zone", None))
            yield is_set & is_null(typed), f"{field} is not a date in the form {form}"
        elif kind_of(dtype) == TEXT != kind_of(given.dtype):  # "007" may have become 7
            yield is_set, f"`{given.name}` is {given.dtype}; {_AS_TEXT}"
    is_near = is_same = before.eq_missing(held).to_numpy()
    changed = "it has changed, and holds {now} where {old} was observed"
    if dtype.is_numeric():
        now, old = as_floats(held), as_floats(observed)
        is_near = is_same | are_near(now, old, _LAST_DIGIT if dtype.is_float() else _LAST_BITS)
        advice = "if a spreadsheet rounded that, have it show all digits before it saves"
        yield ~is_near & are_near(now, old, _SHOWN_DIGITS), f"{changed}; {advice}"
    is_changed = ~is_near | (_is_set(observed, dtype) == is_null(held))
    if kind_of(dtype) == TEXT:  # a spreadsheet may save "" and " " as blanks
        is_changed &= ~(is_null(as_texts(observed)) & is_null(as_texts(held)))
    yield is_changed, changed
    if dtype.is_integer() or dtype.is_decimal():
        is_long = as_type(pl.Series(now), dtype).ne_missing(held).to_numpy()
        problem = f"it holds {{now}}, which a Float64 cannot; in `observed`, {_AS_TEXT}"
        yield ~is_same & is_long, problem
        if suggested.dtype.is_float():
            problem = f"as a Float64, {{new}} may have been rounded; {_AS_TEXT}"
            yield may_be_rounded(suggested, dtype), problem
    is_unfit = _is_set(suggested, dtype) & is_null(values)
    if dtype.is_float() and not suggested.dtype.is_float():  # a whole number is meant exactly
        asked, given = (s.cast(pl.Int128, strict=False) for s in (as_texts(suggested), values))
        is_unfit |= (asked != given).fill_null(False).to_numpy()
    yield is_unfit, f"{dtype.base_type() if kind_of(dtype) == TEXT else dtype} cannot hold {{new}}"


def ignored_edits(lines: pl.DataFrame, is_number: Mask, partners: Floats) -> Faults:
    """Find edits by the columns that disagree. `partners` has the other cell of each swap."""
    optional = partial(lines.get_column, default=pl.Series([None] * lines.height))
    for name, is_read in (("suggested", is_number), ("suggested_text", ~is_number)):
        yield _is_set(optional(name)) & ~is_read, f"`{name}` is not read for this column's type"
    numbers = ("observed", "suggested", "replacement")
    observed, suggested, replacement = map(as_floats, map(optional, numbers))
    is_made = are_near(replacement, suggested) & is_number & ("replacement" in lines)
    is_kept = are_near(replacement, observed) | ("replacement" not in lines)
    repaired = as_type(optional("repaired"), pl.Boolean()).cast(float).to_numpy()
    was_made = (repaired == 1) | ~is_kept
    if "kept_because" in lines:
        was_made = ~_is_set(lines["kept_because"])
    is_flipped = np.where(was_made, repaired == 0, (repaired == 1) & ~is_made)
    yield is_flipped, f"`repaired` or `replacement` was edited, {_ONLY_SUGGESTED}"
    is_edited = ~is_made & (was_made | ~is_kept) & ("replacement" in lines)
    if (is_edited := np.where(is_number, is_edited, _is_set(optional("replacement")))).any():
        # Where `replacement` is still the slip undone, the edit was to `suggested`.
        slip = optional("slip").cast(pl.String)
        factor = as_floats(slip.replace("sign", "x-1").str.extract(r"^x(.+)"))
        undone = np.where(np.isnan(factor), partners, observed / factor)
        is_known = ~np.isnan(undone) | slip.eq_missing("placeholder").to_numpy()
        is_undone = is_number & is_known & are_near(replacement, undone, FLOAT32_DIGITS)
        yield is_edited & ~is_undone, f"`replacement` and `suggested` disagree, {_ONLY_SUGGESTED}"
