"""`lof1d` on frames."""

from __future__ import annotations

import polars as pl
import polars.selectors as cs

from polars_outliers._arguments import refusal
from polars_outliers._frames import Columns, FrameT, expressions, listed, schema_of
from polars_outliers._lof.columns import Duplicates, LofOptions, as_struct, fields_of, score_columns
from polars_outliers._lof.values import check_type


def score_name(name: str, schema: pl.Schema) -> str:
    """Return the name of a column's scores, unless they would overwrite a column."""
    if (name := f"{name}_lof") in schema:
        raise ValueError(f"the frame already has a column {name!r}; rename or drop it first")
    return name


def lof1d(
    frame: FrameT,
    col: Columns,
    k: int | None = None,
    *,
    by: Columns | None = None,
    duplicates: Duplicates = "widen",
) -> FrameT:
    """Add the Local Outlier Factor of a column, as `<col>_lof`.

    A score near 1 is ordinary; above 2, the value lies where the data is much thinner than around
    its neighbours. Null and NaN score null, and an infinite value scores infinity. Row order is
    kept, and a LazyFrame is not read until it is collected.

    Parameters
    ----------
    frame
        A DataFrame or LazyFrame.
    col
        A name, several names, a selector or an expression, of numbers, dates or times.
    k
        The number of neighbours. By default about the square root of the number of usable values
        in the column or group: at least 20, but at most half of them. A column or group with `k`
        usable values or fewer also uses half.
    by
        Keys whose groups are scored apart, as with `over`.
    duplicates
        What to do with a value repeated more than `k` times. Under "exact" its neighbours score
        infinity, as the definition has it. "widen" keeps them finite.

    Examples
    --------
    >>> import polars_outliers as po
    >>> po.lof1d(pl.DataFrame({"x": [0, 1, 3, 7, 8, 20]}), "x", k=1).tail(3)
    shape: (3, 2)
    ┌─────┬───────┐
    │ x   ┆ x_lof │
    │ --- ┆ ---   │
    │ i64 ┆ f64   │
    ╞═════╪═══════╡
    │ 7   ┆ 1.0   │
    │ 8   ┆ 1.0   │
    │ 20  ┆ 12.0  │
    └─────┴───────┘
    """
    options, schema = LofOptions(k, duplicates), schema_of(frame)
    keys = [] if by is None else expressions("by", by, schema)
    if isinstance(frame, pl.DataFrame):
        columns = _evaluate(frame, "col", col, schema, keys)
        names = _check_targets([(series.name, series.dtype) for series in columns], schema, col)
        key_columns = [] if by is None else _evaluate(frame, "by", by, schema, [])
        return frame.hstack(score_columns(columns, key_columns, names, options))
    values = _within(expressions("col", col, schema), keys)
    targets = [item for each in values for item in frame.select(each).collect_schema().items()]
    names = _check_targets(targets, schema, col)

    def score(rows: pl.Series) -> pl.Series:
        fields = fields_of([rows])
        scores = score_columns(fields[: len(names)], fields[len(names) :], names, options)
        return pl.DataFrame(scores).to_struct()

    dtype = pl.Struct(dict.fromkeys(names, pl.Float64))
    outputs = as_struct(values + keys).map_batches(score, dtype)
    return frame.with_columns(outputs.alias(names[0])).unnest(cs.by_name(names[0]))


def _within(values: list[pl.Expr], keys: list[pl.Expr]) -> list[pl.Expr]:
    """Let an expression such as `diff` see one group at a time."""
    return [v.over(keys) if keys and not v.meta.is_column_selection() else v for v in values]


def _evaluate(
    frame: pl.DataFrame, parameter: str, given: Columns, schema: pl.Schema, keys: list[pl.Expr]
) -> list[pl.Series]:
    """Return the columns that an argument yields, each as long as the frame."""
    if isinstance(given, str) and given in schema:
        return [frame.get_column(given)]
    wanted = _within(expressions(parameter, given, schema), keys)
    columns = [series for expression in wanted for series in frame.select(expression)]
    return [s.new_from_index(0, frame.height) if len(s) == 1 else s for s in columns]


def _check_targets(
    targets: list[tuple[str, pl.DataType]], schema: pl.Schema, col: Columns
) -> list[str]:
    """Return the names of the score columns, if each target can have one."""
    if not targets:
        raise ValueError(refusal("col", "at least one column of the frame", col))
    for name, dtype in targets:
        check_type(name, dtype)
    if len(set(names := [name for name, _ in targets])) < len(names):
        repeated = [name for name in dict(targets) if names.count(name) > 1]
        raise ValueError(f"`col` yields {listed(repeated)} more than once; use `.alias`")
    return [score_name(name, schema) for name in names]
