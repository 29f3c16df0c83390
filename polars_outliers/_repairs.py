"""Writing reviewed repairs into a frame: all of them exactly, or none."""

from __future__ import annotations

import numpy as np
import polars as pl
import polars.selectors as cs

from polars_outliers._arrays import Floats
from polars_outliers._edits import as_texts, faults, sides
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
from polars_outliers._types import (
    DATES,
    NUMBERS,
    TEXT,
    from_texts,
    kind_of,
    nullable,
    to_floats,
    unit_of,
)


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
    if any("\r" in name or (len(columns) == 1 and {*name} & {*";\t|"}) for name in columns):
        raise ValueError("`repairs` was not split; read it with its own `separator` and `eol_char`")
    require_columns(columns, [*wanted, "col"], "`repairs`")
    table: pl.DataFrame = repairs.lazy().collect()
    table = with_series(table, {"col": series_of(table, "col").cast(pl.String)})
    is_blank = (as_texts(series_of(table, name)).is_null() for name in [*wanted, "col"])
    table = table.filter(~pl.all_horizontal(is_blank))  # a spreadsheet keeps a cleared line
    if (
        "decision" in {*columns} - {*keys}
        and "keep" in as_texts(table["decision"]).str.to_lowercase()
    ):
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
    own = {key: series_of(frame, key) for key in keys}
    rows = find_rows(own or {"row": pl.Series(np.arange(frame.height))}, wanted)
    names, partners = repairs["col"], _partners(repairs)
    lines = repairs.drop(cs.by_name(keys)).with_columns(row=rows)
    other_cells, changed = _cells(frame, partners, rows), {}
    for name in names.unique(maintain_order=True):
        which, series = (names == name).arg_true(), series_of(frame, name)
        part, held = lines[which], series.gather(rows[which])
        observed, suggested = (as_texts(side, held.dtype) for side in part[sides(held.dtype)])
        for is_faulty, problem in faults(held, part, nullable(other_cells[which])):
            for at in is_faulty.arg_true():
                now, old = ("null" if side[at] is None else side[at] for side in (held, observed))
                if kind_of(held.dtype) == TEXT:
                    now, old = repr(now), repr(old)
                problem = problem.format(now=now, old=old, new=suggested[at])
                raise ValueError(f"cannot repair {name!r} at {label(wanted, which[at])}: {problem}")
        changed[name] = series.scatter(part["row"], from_texts(suggested, held.dtype))
    repaired = with_series(frame, changed)
    for at in np.flatnonzero(_cells(repaired, partners, rows) == other_cells).tolist():
        dtype, new = (
            frame.schema[names[at]],
            _cells(repaired, names[at : at + 1], rows[at : at + 1]),
        )
        # The value may have been rounded to this column's type.
        step = 0 if dtype.is_float() else float(unit_of(dtype))
        if np.isclose(new, other_cells[at], rtol=np.finfo(np.float32).eps, atol=step / 2):
            raise ValueError(
                f"cannot repair {names[at]!r} at {label(wanted, at)}: it is swapped with "
                f"{partners[at]!r}, and half a swap would lose a value; accept both or neither"
            )
    return repaired, rows


def _cells(frame: pl.DataFrame, names: pl.Series, rows: pl.Series) -> Floats:
    """Return some cells as floats, with NaN where they are not in a column of numbers or times."""
    values = np.full(len(names), np.nan)
    for name in names.unique():
        if name in frame.schema and kind_of(frame.schema[name]) in (NUMBERS, *DATES):
            which = (names == name).arg_true()
            values[which] = to_floats(series_of(frame, name).gather(rows[which]))
    return values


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
