"""Writing reviewed repairs into a frame: all of them exactly, or none."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import polars as pl

from polars_outliers._frames import (
    Columns,
    Frame,
    FrameT,
    column,
    require_columns,
    schema_of,
    selected_names,
    series_of,
    unused_name,
    with_series,
)
from polars_outliers._keys import find_rows, label
from polars_outliers._types import FLOAT_DIGITS, FLOAT_INTEGERS, from_texts, to_floats, unit_of

_AS_TEXT = "give it as text, as `pl.read_csv(..., infer_schema=False)` does"
_LAST_BITS = 2.0**-51  # by which Polars may miss the float that is nearest to a Decimal


def apply_repairs(frame: FrameT, repairs: Frame, *, index: Columns | None = None) -> FrameT:
    """Write the `suggested` value of each row of `repairs` into its cell.

    A LazyFrame is not read until the result is collected. Its keys and repaired columns are then
    held in memory and verified first, and the rest streams.

    Parameters
    ----------
    frame
        The data that was checked. With `index`, its rows may be in any order.
    repairs
        A result's `outliers`, filtered or edited, perhaps read back from CSV. It needs `col`,
        `observed`, `suggested`, and the keys or `row`. A null in `suggested` writes null.
    index
        The key columns that tell the rows apart. Without them, rows are found by `row`.

    Raises
    ------
    ValueError
        If keys are not unique, a cell is absent, repaired twice or no longer holds `observed`, or
        a value would have to be rounded.

    Examples
    --------
    >>> import polars_outliers as po
    >>> frame = pl.DataFrame({"id": ["a", "b"], "kg": [4.49, 51.0]})
    >>> repairs = pl.DataFrame({"id": "a", "col": "kg", "observed": 4.49, "suggested": 44.9})
    >>> po.apply_repairs(frame, repairs, index="id").rows()
    [('a', 44.9), ('b', 51.0)]
    """
    schema = schema_of(frame)
    keys: list[str] = [] if index is None else selected_names("index", index, schema)
    needed = [*(keys or ["row"]), "col", "observed", "suggested"]
    require_columns(schema_of(repairs, "repairs"), needed, "`repairs`")
    table = repairs.collect() if isinstance(repairs, pl.LazyFrame) else repairs
    table = with_series(table, {"col": series_of(table, "col").cast(pl.String)})
    names = table.get_column("col").unique(maintain_order=True).to_list()
    require_columns(schema, names, "a repair")
    for name in names:
        if name in keys:
            raise ValueError(f"{name!r} is in `index`, so it cannot be repaired")
        if not schema[name].is_numeric():
            raise TypeError(f"only numbers can be repaired, but {name!r} is {schema[name]}")
    if not names:
        return frame.clone()
    if isinstance(frame, pl.DataFrame):
        return _apply(frame, table, keys)[0]
    return _apply_lazily(frame, table, keys, names)


def _apply(
    frame: pl.DataFrame, repairs: pl.DataFrame, keys: list[str]
) -> tuple[pl.DataFrame, pl.Series]:
    """Return the repaired frame, and the row of each repair."""
    wanted = {key: series_of(repairs, key) for key in keys or ["row"]}
    own = {key: series_of(frame, key) for key in keys}
    rows = find_rows(own or {"row": pl.Series(np.arange(frame.height))}, wanted)
    cells = pl.DataFrame(
        [rows.alias("row"), *map(repairs.get_column, ("col", "observed", "suggested"))]
    )
    changed = {}
    for (name,), part in cells.with_row_index().partition_by("col", as_dict=True).items():
        series = series_of(frame, name)
        held = series.gather(part["row"])
        observed, suggested = map(_texts, part["observed", "suggested"])
        values = from_texts(suggested, held.dtype)
        for is_faulty, problem in _faults(held, part, values):
            for at in is_faulty.arg_true():
                now = "null" if held[at] is None else held[at]
                problem = problem.format(now=now, old=observed[at] or "null", new=suggested[at])
                place = label(wanted, part[at, "index"])
                raise ValueError(f"cannot repair {name!r} at {place}: {problem}")
        changed[name] = series.scatter(part["row"], values)
    return with_series(frame, changed), rows


def _apply_lazily(
    frame: pl.LazyFrame, repairs: pl.DataFrame, keys: list[str], names: list[str]
) -> pl.LazyFrame:
    """Join the repaired rows on. A join takes in all of them before it lets any row through."""
    schema = frame.collect_schema()
    row = unused_name("row", schema)
    numbered, on = (frame, keys) if keys else (frame.with_row_index(row), [row])
    # The join's columns go by number, so that no name of the user's can clash.
    numbers = {name: str(i) for i, name in enumerate(numbered.collect_schema())}
    part = numbered.select(column(name) for name in [*on, *names])

    def repaired_rows(whole: pl.DataFrame) -> pl.DataFrame:
        repaired, rows = _apply(whole, repairs, keys)
        return repaired[rows.unique()]

    edits = part.map_batches(
        repaired_rows, predicate_pushdown=False, projection_pushdown=False, slice_pushdown=False
    )
    joined = numbered.rename(numbers).join(
        edits.rename(numbers, strict=False).with_columns(edited=True),
        [numbers[name] for name in on],
        "left",
        suffix=" new",
        nulls_equal=True,
        maintain_order="left",
    )
    new = {n: pl.when("edited").then(f"{numbers[n]} new").otherwise(numbers[n]) for n in names}
    return joined.select(new.get(name, pl.col(numbers[name])).alias(name) for name in schema)


def _texts(given: pl.Series) -> pl.Series:
    """Return numbers as text, as a reader leaves a column if any cell is, or all are empty."""
    return given.cast(pl.String).str.strip_chars().replace("", None)


def _faults(
    held: pl.Series, repairs: pl.DataFrame, values: pl.Series
) -> Iterator[tuple[pl.Series, str]]:
    """Yield what may be wrong with one column's repairs: with which of them, and a message."""
    dtype, observed, suggested = held.dtype, *map(_texts, repairs["observed", "suggested"])
    yield repairs["row"].is_duplicated(), "`repairs` has it more than once"
    for texts, field in ((observed, "{old!r}"), (suggested, "{new!r}")):
        is_unread = texts.is_not_null() & texts.cast(float, strict=False).is_null()
        yield is_unread, f"{field} is not a number"
    is_same = from_texts(observed, dtype).eq_missing(held) & (observed.is_null() == held.is_null())
    as_float = _texts(held).cast(float)
    is_near = as_float.is_close(observed.cast(float), rel_tol=_LAST_BITS).fill_null(False)
    yield ~is_same & ~is_near, "it has changed, and holds {now} where {old} was observed"
    yield values.is_null() & suggested.is_not_null(), f"{dtype} cannot hold {{new}}"
    if dtype.is_float():
        return
    is_rounded = ~is_same & from_texts(_texts(as_float), dtype).ne_missing(held)
    yield is_rounded, f"it holds {{now}}, which a Float64 cannot; in `observed`, {_AS_TEXT}"
    if repairs["suggested"].dtype.is_float():
        size = np.abs(to_floats(repairs["suggested"]))
        digits = suggested.str.replace_all(r"e.*|\D", "").str.strip_chars("0").str.len_chars()
        is_long = (digits > FLOAT_DIGITS) | pl.Series(size >= FLOAT_INTEGERS)
        is_coarse = pl.Series(np.spacing(size) > float(unit_of(dtype)))
        yield is_long & is_coarse, f"as a Float64, {{new}} may have been rounded; {_AS_TEXT}"
