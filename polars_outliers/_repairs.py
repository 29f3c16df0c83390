"""Writing reviewed repairs into a frame: all of them exactly, or none."""

from __future__ import annotations

import re
from collections import defaultdict

import numpy as np
import polars as pl
import polars.selectors as cs

from polars_outliers import _edits as edits
from polars_outliers._arrays import Floats, Indices
from polars_outliers._frames import (
    Columns,
    Frame,
    FrameT,
    column,
    numbered,
    require_columns,
    schema_of,
    selected_names,
    series_of,
    unused_name,
    with_series,
)
from polars_outliers._keys import find_rows, label
from polars_outliers._types import DATES, NUMBERS, TEXT, kind_of, to_floats, unit_of


def apply_repairs(frame: FrameT, repairs: Frame, *, index: Columns | None = None) -> FrameT:
    """Write the `suggested` value of each row of `repairs` into its cell.

    A LazyFrame is not read until the result is collected. Its keys and repaired columns are then
    held in memory and verified first, and the rest streams.

    Parameters
    ----------
    frame
        The data that was checked. With `index`, its rows may be in any order.
    repairs
        A result's `outliers` or `explain()`, filtered or edited, perhaps read back from CSV. It
        needs `col`, `observed`, `suggested`, and the keys or `row`. A null in `suggested` writes
        null. For text, Booleans and dates, `observed_text` and `suggested_text` are read instead.
    index
        The key columns that tell the rows apart. Without them, rows are found by `row`.

    Raises
    ------
    ValueError
        If keys are not unique, a cell is absent, repaired twice or no longer holds `observed`, a
        value would have to be rounded, a swap is half there, or `replacement` or `repaired` was
        edited.

    Examples
    --------
    >>> import polars_outliers as po
    >>> frame = pl.DataFrame({"id": ["a", "b"], "kg": [4.49, 51.0]})
    >>> repairs = pl.DataFrame({"id": "a", "col": "kg", "observed": 4.49, "suggested": 44.9})
    >>> po.apply_repairs(frame, repairs, index="id").rows()
    [('a', 44.9), ('b', 51.0)]
    """
    schema, columns = schema_of(frame), schema_of(repairs, "repairs")
    keys: list[str] = [] if index is None else selected_names("index", index, schema)
    wanted: list[str] = keys or ["row"]
    if re.search("\r" if len(columns) > 1 else "[\r;\t|]", "".join(columns)):
        raise ValueError("`repairs` was not split; read it with its own `separator` and `eol_char`")
    require_columns(columns, [*wanted, "col"], "`repairs`")
    table: pl.DataFrame = repairs.collect() if isinstance(repairs, pl.LazyFrame) else repairs
    table = with_series(table, {"col": series_of(table, "col").cast(pl.String)})
    if table["col"].has_nulls():  # a spreadsheet keeps a cleared line
        table = table.filter(pl.any_horizontal(cs.by_name(*wanted, "col").is_not_null()))
        for at in table["col"].is_null().arg_true():
            place = label({name: series_of(table, name) for name in wanted}, at)
            raise ValueError(f"the repair at {place} has no `col`; delete the whole line")
    has_decisions = "decision" in columns and "decision" not in keys
    if has_decisions and "keep" in edits.as_texts(table["decision"]).str.to_lowercase():
        raise ValueError("`repairs` has a `decision`, which only `apply_review` would follow")
    names: list[str] = table["col"].unique(maintain_order=True).to_list()
    require_columns(schema, names, "a repair")
    for name in names:
        if name in keys:
            raise ValueError(f"{name!r} is in `index`, so it cannot be repaired")
        if kind_of(schema[name]) not in (NUMBERS, TEXT, *DATES):
            raise TypeError(f"{name!r} is {schema[name]}, which cannot be repaired")
        require_columns(columns, edits.sides(schema[name]), "`repairs`")
    if not names:
        return frame.clone()
    if isinstance(frame, pl.DataFrame):
        return _apply(frame, table, keys)[0]
    partners = {*_partners(table)} - {*names, *keys}
    return _apply_lazily(frame, table, keys, names + [n for n in schema if n in partners])


def _partners(repairs: pl.DataFrame) -> pl.Series:
    """Name the other column of each swap."""
    slips = repairs.get_column("slip", default=pl.Series([None] * repairs.height))
    return slips.cast(pl.String).str.extract("(?s)^swapped with (.*)")


def _apply(
    frame: pl.DataFrame, repairs: pl.DataFrame, keys: list[str]
) -> tuple[pl.DataFrame, pl.Series]:
    """Return the repaired frame, and the row of each repair."""
    wanted = {key: series_of(repairs, key) for key in keys or ["row"]}
    if keys:
        rows = find_rows({key: series_of(frame, key) for key in keys}, wanted)
    elif not _are_positions(rows := wanted["row"], frame.height):
        rows = find_rows({"row": pl.Series(np.arange(frame.height))}, wanted)
    names, partners, schema = repairs["col"], _partners(repairs), frame.schema
    lines = repairs[[name for name in repairs.columns if name not in keys]]

    def refuse(faults: edits.Faults, places: Indices) -> None:
        for is_faulty, problem in faults:
            for at in places[is_faulty].tolist():
                held = series_of(frame, names[at])
                cells = held[rows[at]], *(lines[at, side] for side in edits.sides(held.dtype))
                now, old, new = (_shown(cell, held.dtype) for cell in cells)
                problem = problem.format(now=now, old=old, new=new, partner=partners[at])
                raise ValueError(f"cannot repair {names[at]!r} at {label(wanted, at)}: {problem}")

    every, is_twice = np.arange(len(rows)), numbered([names, rows]).is_duplicated().to_numpy()
    refuse([(is_twice, "it is listed more than once")], every)
    by_name, changed, is_number = _places(names), {}, np.zeros(len(rows), bool)
    for dtype in dict.fromkeys(schema[name] for name in by_name):
        alike = {name: rows[at] for name, at in by_name.items() if schema[name] == dtype}
        places, start = np.concatenate([by_name[name] for name in alike]), 0
        held = pl.concat(series_of(frame, name)[at] for name, at in alike.items())
        observed, suggested = (lines[side][places] for side in edits.sides(dtype))
        values, is_number[places] = edits.as_type(suggested, dtype), dtype.is_numeric()
        refuse(edits.faults(held, observed, suggested, values), places)
        for name, at in alike.items():
            changed[name] = series_of(frame, name).scatter(at, values.slice(start, len(at)))
            start += len(at)
    repaired, others = with_series(frame, changed), _cells(frame, partners, rows)
    refuse(edits.ignored_edits(lines, is_number, others), every)
    if len(halves := np.flatnonzero(_cells(repaired, partners, rows) == others)):
        # The other cell's value may have been rounded to this one's type.
        steps = [0 if schema[n].is_float() else float(unit_of(schema[n])) for n in names[halves]]
        new = _cells(repaired, names[halves], rows[halves])
        is_lost = np.isclose(new, others[halves], edits.FLOAT32_DIGITS, np.divide(steps, 2))
        problem = "half a swap with {partner!r} would lose a value; accept both cells or neither"
        refuse([(is_lost, problem)], halves)
    return repaired, rows


def _are_positions(rows: pl.Series, height: int) -> bool:
    return rows.dtype == pl.Int64 and rows.is_between(0, height - 1).sum() == len(rows)


def _places(names: pl.Series) -> dict[str, Indices]:
    """Return where each name occurs."""
    places = defaultdict(list)
    for at, name in enumerate(names.to_list()):
        places[name].append(at)
    return {name: np.array(at) for name, at in places.items() if name is not None}


def _shown(cell: object, dtype: pl.DataType) -> object:
    return "null" if cell is None else repr(cell) if kind_of(dtype) == TEXT else cell


def _cells(frame: pl.DataFrame, names: pl.Series, rows: pl.Series) -> Floats:
    """Return some cells as floats, with NaN where they are not in a column of numbers or times."""
    values, schema = np.full(len(names), np.nan), frame.schema
    for name, which in _places(names).items():
        if name in schema and kind_of(schema[name]) in (NUMBERS, *DATES):
            values[which] = to_floats(series_of(frame, name)[rows[which]])
    return values


def _apply_lazily(
    frame: pl.LazyFrame, repairs: pl.DataFrame, keys: list[str], names: list[str]
) -> pl.LazyFrame:
    """Join the repaired rows on. A join takes in all of them before it lets any row through."""
    schema = frame.collect_schema()
    row = unused_name("row", schema)
    counted, on = (frame, keys) if keys else (frame.with_row_index(row), [row])
    # The join's columns go by number, so that no name of the user's can clash.
    numbers = {name: str(i) for i, name in enumerate(counted.collect_schema())}
    part = counted.select(column(name) for name in [*on, *names])

    def repaired_rows(whole: pl.DataFrame) -> pl.DataFrame:
        repaired, rows = _apply(whole, repairs, keys)
        return repaired[rows.unique()]

    mended = part.map_batches(
        repaired_rows, predicate_pushdown=False, projection_pushdown=False, slice_pushdown=False
    )
    joined = counted.rename(numbers).join(
        mended.rename(numbers, strict=False).with_columns(edited=True),
        [numbers[name] for name in on],
        "left",
        suffix=" new",
        nulls_equal=True,
        maintain_order="left",
    )
    new = {n: pl.when("edited").then(f"{numbers[n]} new").otherwise(numbers[n]) for n in names}
    return joined.select(new.get(name, pl.col(numbers[name])).alias(name) for name in schema)
