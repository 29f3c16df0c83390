"""Scores of Series and expressions, with as few calls of the kernel as can be."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal, cast, get_args

import numpy as np
import polars as pl

from polars_outliers._arguments import check_choice, check_integer
from polars_outliers._arrays import Array, edges_of, slices
from polars_outliers._lof.groups import lof_scores
from polars_outliers._lof.keys import group_numbers
from polars_outliers._lof.values import check_type, place, score_present

Duplicates = Literal["widen", "exact"]

_MAX_LISTED_VALUES = 1 << 20
_MAX_STACKED_VALUES = 1 << 17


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
    check_type(name := series.name, series.dtype)
    widen, n_threads = options.widen, pl.thread_pool_size()

    def score(values: pl.Series, groups: Array | None) -> Array:
        return lof_scores(place(values)[0], groups, options.k, widen=widen, n_threads=n_threads)

    return score_present(series.alias(""), groups, score).alias(name)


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
    cuts = edges_of(sizes).searchsorted(np.arange(0, sizes.sum(), _MAX_LISTED_VALUES))
    scores = pl.Series(dtype=pl.List(pl.Float64))
    for start, stop in pairwise(sorted({0, *cuts.tolist(), len(sizes)})):
        values, *keys = (
            lists[start:stop].explode(empty_as_null=False, keep_nulls=False) for lists in inputs
        )
        owners = np.arange(stop - start, dtype=np.uint32).repeat(sizes[start:stop])
        groups = group_numbers([pl.Series(owners), *fields_of(keys)]) if keys else owners
        scores.append(_as_lists(score_series(values, groups, options), owners, sizes[start:stop]))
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
    alike, scores = defaultdict(list), {}
    for series in named:
        alike[series.dtype].append(series)
    for same_type in alike.values():
        for part in slices(len(same_type), per_call):
            stack = same_type[part]
            firsts = np.arange(len(stack), dtype=np.uint32) * (within.max(initial=0) + 1)
            stacked = score_series(pl.concat(stack), (firsts[:, None] + within).ravel(), options)
            for index, name in enumerate(series.name for series in stack):
                scores[name] = stacked.slice(index * height, height).alias(name)
    return [scores[name] for name in names]
