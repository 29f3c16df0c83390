"""Scores of Series and expressions, with as few calls of the kernel as can be."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, cast

import numpy as np
import polars as pl

from polars_outliers._arguments import check_choice, check_integer
from polars_outliers._arrays import Array, edges_of, group_slices, slices
from polars_outliers._lof.groups import Layout
from polars_outliers._lof.keys import group_numbers
from polars_outliers._lof.values import check_type, place, score_finite

Duplicates = Literal["widen", "exact"]

_MAX_LISTED_VALUES = 1 << 20
_MAX_STACKED_VALUES = 1 << 17


class LofOptions:
    """The checked arguments that define a score."""

    def __init__(self, k: int | None, duplicates: Duplicates) -> None:
        self.k = None if k is None else check_integer("k", k, 1)
        check_choice("duplicates", duplicates, ("widen", "exact"))
        self.widen = duplicates == "widen"


def score_series(series: pl.Series, groups: Array | None, options: LofOptions) -> pl.Series:
    """Return the scores of one column, under its name."""
    check_type(series.name, series.dtype)

    def score(values: pl.Series, groups: Array | None) -> Array:
        return Layout(place(values)[0], groups, options.k, widen=options.widen).scores()

    return score_finite(series, groups, score)


def score_expression(values: pl.Expr, keys: Sequence[pl.Expr], options: LofOptions) -> pl.Expr:
    """Return an expression with the scores of each column that `values` yields."""
    if keys and not all(each.meta.is_column_selection() for each in (values, *keys)):
        return score_expression(values, [], options).over(keys)
    # Polars calls any other function once per group. An elementwise one gets many groups at once,
    # as lists. Plain columns need no `over`: the kernel's own sort groups them at less cost.
    inputs = [values, as_struct(keys)] if keys else [values]
    lists = pl.map_batches(
        [each.implode() for each in inputs],
        lambda lists: _score_lists(lists, options),
        pl.List(pl.Float64),
        is_elementwise=True,
    )
    return lists.explode(empty_as_null=False, keep_nulls=False)


def as_struct(columns: Sequence[pl.Expr]) -> pl.Expr:
    """Return one struct, so that a selector of several columns does not make several calls."""
    return pl.struct(each.name.prefix(f"{index} ") for index, each in enumerate(columns))


def _score_lists(inputs: Sequence[pl.Series], options: LofOptions) -> pl.Series:
    """Return a list of scores for each list of values. A second input has lists of their keys."""
    check_type(inputs[0].name, cast(Any, inputs[0].dtype).inner)
    inputs = [lists.alias("") for lists in inputs]
    if len(inputs[0]) == 1 and not inputs[0].has_nulls():
        values, *keys = (lists[0] for lists in inputs)
        return pl.Series([score_series(values, group_numbers(fields_of(keys)), options)])
    sizes = inputs[0].list.len().fill_null(0).to_numpy()
    # Overlapping windows can hold far more values than the frame, so they are taken in batches.
    scores = pl.Series(dtype=pl.List(pl.Float64))
    for batch in group_slices(edges_of(sizes), _MAX_LISTED_VALUES):
        values, *keys = (s[batch].explode(empty_as_null=False, keep_nulls=False) for s in inputs)
        owners = np.arange(len(sizes[batch]), dtype=np.uint32).repeat(sizes[batch])
        groups = group_numbers([pl.Series(owners), *fields_of(keys)]) if keys else owners
        scores.append(_as_lists(score_series(values, groups, options), owners, sizes[batch]))
    return scores


def fields_of(structs: Sequence[pl.Series]) -> list[pl.Series]:
    """Undo `as_struct`."""
    return [field for struct in structs for field in struct.alias("").struct.unnest()]


def _as_lists(scores: pl.Series, owners: Array, sizes: Array) -> pl.Series:
    """Cut the scores into lists of these sizes. `owners` has the number of each score's list."""
    rows = pl.LazyFrame({"owner": pl.Series(owners).set_sorted(), "": scores})
    grouped = rows.group_by("owner", maintain_order=True).agg("").collect(engine="in-memory")
    if sizes.all():
        return grouped[""]
    with_empty = pl.Series([scores.clear()]).append(grouped[""])
    return with_empty.gather(np.where(sizes, np.cumsum(sizes > 0), 0))


def score_columns(
    columns: Sequence[pl.Series], keys: Sequence[pl.Series], names: list[str], options: LofOptions
) -> list[pl.Series]:
    """Return each column's scores. Short columns of one type go in one call, as further groups."""
    groups = group_numbers(keys)
    named = [series.alias(name) for name, series in zip(names, columns, strict=True)]
    per_call = _MAX_STACKED_VALUES // max(height := len(columns[0]), 1)
    if min(per_call, len(named)) < 2:
        return [score_series(series, groups, options) for series in named]
    within = np.zeros(height, np.uint32) if groups is None else groups
    scores: dict[str, pl.Series] = {}
    for dtype in {series.dtype for series in named}:
        alike = [series for series in named if series.dtype == dtype]
        for stack in (alike[part] for part in slices(len(alike), per_call)):
            firsts = np.arange(len(stack), dtype=np.uint32) * (within.max(initial=0) + 1)
            stacked = score_series(pl.concat(stack), (firsts[:, None] + within).ravel(), options)
            scores |= {s.name: stacked.slice(i * height, height) for i, s in enumerate(stack)}
    return [scores[name].alias(name) for name in names]
