"""Writing reviewed repairs into a frame: all of them exactly, or none."""

from __future__ import annotations

import re

import numpy as np
import polars as pl
import polars.selectors as cs

from polars_outliers._arrays import Floats, Indices
from polars_outliers._edits import (
    FLOAT32_DIGITS,
    Faults,
    as_texts,
    as_type,
    faults,
    ignored_edits,
    sides,
)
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
    schema = schema_of(frame)
    keys: list[str] = [] if index is None else selected_names("index", index, schema)
    wanted: list[str] = keys or ["row"]
    columns: pl.Schema = schema_of(repairs, "repairs")
    if re.search("\r" if len(columns) > 1 else "[\r;\t|]", "".join(columns)):
        raise ValueError("`repairs` was not split; read it with its own `separator` and `eol_char`")
    require_columns(columns, [*wanted, "col"], "`repairs`")
    table: pl.DataFrame = repairs.lazy().collect()
    table = with_series(table, {"col": series_of(table, "col").cast(pl.String)})
    if table["col"].has_nulls():  # a spreadsheet keeps a cleared line
        table = table.filter(pl.any_horizontal(cs.by_name(*wanted, "col").is_not_null()))
    has_decisions = "decision" in columns and "decision" not in keys
    if has_decisions and "keep" in as_texts(table["decision"]).str.to_lowercase():
        raise ValueError("`repairs` has a `decision`, which only `apply_review` would follow")
    names: list[str] = table["col"].unique(maintain_order=True).to_list()
    for at in table["col"].is_null().arg_true():
        place = label({name: series_of(table, name) for name in wanted}, at)
        raise ValueError(f"the repair at {place} has no `col`; delete the whole line")
    require_columns(schema, names, "a repair")
    for name in names:
        if name in keys:
            raise ValueError(f"{name!r} is in `index`, so it cannot be repaired")
        if kind_of(schema[name]) not in (NUMBERS, TEXT, *DATES):
            raise TypeError(f"{name!r} is {schema[name]}, which cannot be repaired")
        require_columns(columns, sides(schema[name]), "`repairs`")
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
    held_keys = {key: series_of(frame, key) for key in keys}
    rows = find_rows(held_keys or {"row": pl.Series(np.arange(frame.height))}, wanted)
    names, partners, schema = repairs["col"], _partners(repairs), frame.schema
    lines, places = repairs.drop(cs.by_name(keys)), _places(names)

    def refuse(found: Faults, which: Indices) -> None:
        for is_faulty, problem in found:
            for at in which[pl.Series(is_faulty).arg_true()].tolist():
                held = series_of(frame, names[at])
                cells = held[rows[at]], *(lines[at, side] for side in sides(held.dtype))
                now, old, new = (_shown(cell, held.dtype) for cell in cells)
                problem = problem.format(now=now, old=old, new=new, partner=partners[at])
                raise ValueError(f"cannot repair {names[at]!r} at {label(wanted, at)}: {problem}")

    everywhere, changed = np.arange(len(rows)), {}
    refuse([(numbered([names, rows]).is_duplicated(), "it is listed more than once")], everywhere)
    for dtype in dict.fromkeys(schema[name] for name in places):
        alike = {name: own for name, own in places.items() if schema[name] == dtype}
        which, start = np.concatenate(list(alike.values())), 0
        held = pl.concat(series_of(frame, name).gather(rows[own]) for name, own in alike.items())
        part = lines[sides(dtype)][which]
        values = as_type(part.to_series(1), dtype)
        refuse(faults(held, part, values), which)
        for name, own in alike.items():
            changed[name] = series_of(frame, name).scatter(rows[own], values.slice(start, len(own)))
            start += len(own)
    repaired, others = with_series(frame, changed), _cells(frame, partners, rows)
    is_number = names.is_in([name for name in places if schema[name].is_numeric()]).to_numpy()
    refuse(ignored_edits(lines, is_number, others), everywhere)
    if len(halves := np.flatnonzero(_cells(repaired, partners, rows) == others)):
        # The other cell's value may have been rounded to this one's type.
        steps = [0 if schema[n].is_float() else float(unit_of(schema[n])) for n in names[halves]]
        new = _cells(repaired, names[halves], rows[halves])
        is_lost = np.isclose(new, others[halves], FLOAT32_DIGITS, np.divide(steps, 2))
        problem = "half a swap with {partner!r} would lose a value; accept both cells or neither"
        refuse([(is_lost, problem)], halves)
    return repaired, rows


def _places(names: pl.Series) -> dict[str, Indices]:
    """Return where each name occurs."""
    groups = numbered([names]).with_row_index().drop_nulls().partition_by("0", as_dict=True)
    return {name: group["index"].to_numpy() for (name,), group in groups.items()}


def _shown(cell: object, dtype: pl.DataType) -> object:
    return "null" if cell is None else repr(cell) if kind_of(dtype) == TEXT else cell


def _cells(frame: pl.DataFrame, names: pl.Series, rows: pl.Series) -> Floats:
    """Return some cells as floats, with NaN where they are not in a column of numbers or times."""
    values = np.full(len(names), np.nan)
    for name, which in _places(names).items():
        if name in frame and kind_of((series := series_of(frame, name)).dtype) in (NUMBERS, *DATES):
            values[which] = to_floats(series.gather(rows[which]))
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

    edits = part.map_batches(
        repaired_rows, predicate_pushdown=False, projection_pushdown=False, slice_pushdown=False
    )
    joined = counted.rename(numbers).join(
        edits.rename(numbers, strict=False).with_columns(edited=True),
        [numbers[name] for name in on],
        "left",
        suffix=" new",
        nulls_equal=True,
        maintain_order="left",
    )
    new = {n: pl.when("edited").then(f"{numbers[n]} new").otherwise(numbers[n]) for n in names}
    return joined.select(new.get(name, pl.col(numbers[name])).alias(name) for name in schema)
