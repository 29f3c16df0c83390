"""`lof1d` on frames, expressions and Series."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args, overload

import polars as pl

from polars_outliers._arguments import check_choice, check_integer, refusal
from polars_outliers._arrays import Array
from polars_outliers._frames import Columns, Frame, expressions, schema_of
from polars_outliers._lof.groups import lof_scores
from polars_outliers._lof.keys import group_numbers
from polars_outliers._lof.values import check_type, place, score_present
from polars_outliers._storage.records import record

Duplicates = Literal["widen", "exact"]
SUFFIX = "_lof"


@record("lof_options", "k duplicates")
@dataclass(frozen=True)
class LofOptions:
    """The checked arguments that define a score."""

    k: int | None
    duplicates: Duplicates

    def __post_init__(self) -> None:
        if self.k is not None:
            object.__setattr__(self, "k", check_integer("k", self.k, 1))
        check_choice("duplicates", self.duplicates, get_args(Duplicates))

    @property
    def widen(self) -> bool:
        return self.duplicates == "widen"


def score_series(series: pl.Series, groups: Array | None, options: LofOptions) -> pl.Series:
    """Return the scores of one column, under its name."""
    check_type(series.name, series.dtype)
    widen, n_threads = options.widen, pl.thread_pool_size()

    def score(values: pl.Series, groups: Array | None) -> Array:
        return lof_scores(place(values)[0], groups, options.k, widen=widen, n_threads=n_threads)

    return score_present(series.alias(""), groups, score).alias(series.name)


def score_expression(values: pl.Expr, keys: Sequence[pl.Expr], options: LofOptions) -> pl.Expr:
    """Return an expression with the scores of each column that `values` yields."""
    if not keys:
        return values.map_batches(lambda series: score_series(series, None, options), pl.Float64)

    def score(inputs: Sequence[pl.Series]) -> pl.Series:
        series, key = inputs
        groups = group_numbers(key.struct.unnest().get_columns()) if len(key) > 1 else None
        return score_series(series, groups, options)

    # A struct keeps a selector of several keys from expanding into several calls.
    named = (key.name.prefix(f"{index} ") for index, key in enumerate(keys))
    return pl.map_batches([values, pl.struct(named)], score, pl.Float64)


def score_names(names: Sequence[str], schema: pl.Schema) -> list[str]:
    """Return the names of the score columns, unless one would overwrite a column."""
    for name in names:
        if name + SUFFIX in schema:
            raise ValueError(
                f"the frame already has a column {name + SUFFIX!r}; rename or drop it first"
            )
    return [name + SUFFIX for name in names]


@overload
def lof1d(
    frame: pl.DataFrame,
    col: Columns,
    k: int | None = None,
    *,
    by: Columns | None = None,
    duplicates: Duplicates = "widen",
) -> pl.DataFrame: ...
@overload
def lof1d(
    frame: pl.LazyFrame,
    col: Columns,
    k: int | None = None,
    *,
    by: Columns | None = None,
    duplicates: Duplicates = "widen",
) -> pl.LazyFrame: ...
def lof1d(
    frame: Frame,
    col: Columns,
    k: int | None = None,
    *,
    by: Columns | None = None,
    duplicates: Duplicates = "widen",
) -> Frame:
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
        The number of neighbours. By default 20, or half the usable values if that is less. A
        column or group with `k` usable values or fewer also uses half.
    by
        Keys whose groups are scored apart, as with `over` but in one pass.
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
    values = expressions("col", col, schema)
    keys = [] if by is None else expressions("by", by, schema)
    if isinstance(frame, pl.DataFrame):
        picked = [frame.get_column(col)] if isinstance(col, str) else _evaluate(frame, values)
        names = _check_targets({series.name: series.dtype for series in picked}, schema, col)
        groups = group_numbers(_evaluate(frame, keys))
        scores = (score_series(series, groups, options) for series in picked)
        return frame.hstack([each.alias(name) for each, name in zip(scores, names, strict=True)])
    _check_targets(frame.select(values).collect_schema(), schema, col)
    return frame.with_columns(
        score_expression(v, keys, options).name.suffix(SUFFIX) for v in values
    )


def _evaluate(frame: pl.DataFrame, wanted: Sequence[pl.Expr]) -> list[pl.Series]:
    """Return the columns that the expressions yield, each as long as the frame."""
    columns = [series for expression in wanted for series in frame.select(expression)]
    return [s.new_from_index(0, frame.height) if len(s) == 1 else s for s in columns]


def _check_targets(targets: dict[str, pl.DataType], schema: pl.Schema, col: Columns) -> list[str]:
    if not targets:
        raise ValueError(refusal("col", "at least one column of the frame", col))
    for name, dtype in targets.items():
        check_type(name, dtype)
    return score_names(list(targets), schema)
