"""New values scored against reference data."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, overload

import numpy as np
import polars as pl

from polars_outliers._arguments import refusal
from polars_outliers._arrays import Array
from polars_outliers._frames import (
    Columns,
    Frame,
    column,
    listed,
    map_frame,
    schema_of,
    selected_names,
    series_of,
)
from polars_outliers._lof.columns import Duplicates, LofOptions
from polars_outliers._lof.frame import score_names
from polars_outliers._lof.groups import Points, Reference, effective_k, group_sizes, lof_scores
from polars_outliers._lof.keys import GroupIndex, Key, group_numbers
from polars_outliers._lof.profile import panels
from polars_outliers._lof.values import Axis, check_type, place, score_present
from polars_outliers._storage.container import PathLike, write
from polars_outliers._storage.records import record
from polars_outliers._types import NUMBERS, kind_of, require_kinds

if TYPE_CHECKING:
    import altair as alt


@record("lof1d_model", "col kind ks widen axis points groups index")
@dataclass(frozen=True, eq=False, repr=False)
class Lof1dModel:
    """The reference values of one column, from `fit_lof1d`. It holds all of them."""

    col: str
    _kind: str
    _ks: Array  # of shape (n_groups,)
    _widen: bool
    _axis: Axis
    _points: Points
    _groups: Array | None
    _index: GroupIndex

    @property
    def by(self) -> list[str]:
        """The names of the group keys."""
        return [key.name for key in self._index.keys]

    @cached_property
    def _reference(self) -> Reference:
        n_threads = pl.thread_pool_size()
        return Reference(
            self._points, self._groups, self._ks, widen=self._widen, n_threads=n_threads
        )

    @overload
    def predict(self, new: pl.DataFrame) -> pl.DataFrame: ...
    @overload
    def predict(self, new: pl.LazyFrame) -> pl.LazyFrame: ...
    def predict(self, new: Frame) -> Frame:
        """Add `<col>_lof`: each value's score against the reference data alone.

        A group that the reference data lacks, or has one value for, scores null. Row order is
        kept, and a LazyFrame streams.
        """
        kinds = {self.col: self._kind, **{key.name: key.kind for key in self._index.keys}}
        require_kinds(new, kinds)
        schema = new.collect_schema()
        (name,) = score_names([self.col], schema)
        reference = self._reference
        # Polars already runs the batches of a LazyFrame side by side.
        n_threads = pl.thread_pool_size() if isinstance(new, pl.DataFrame) else 1

        def add_scores(batch: pl.DataFrame) -> pl.DataFrame:
            if batch is not new:
                require_kinds(batch, kinds)
            scores = score_present(
                series_of(batch, self.col),
                self._index.find(batch),
                lambda values, groups: reference.scores(
                    self._axis.locate(values), groups, n_threads
                ),
            )
            return batch.hstack([scores.alias(name)])

        if isinstance(new, pl.DataFrame):
            return add_scores(new)
        return map_frame(new, add_scores, {**schema, name: pl.Float64()}, rows_are_independent=True)

    def plot(self) -> alt.TopLevelMixin:
        """Chart the reference data's histogram, with the score along the value axis.

        With `by`, there is a panel for each of the largest groups. Needs the `plot` extra.
        """
        from polars_outliers._lof.chart import lof_chart

        points, groups, k = self._points, self._groups, self._ks
        scores = lof_scores(points, groups, k, widen=self._widen, n_threads=pl.thread_pool_size())
        drawn = panels(points, groups, scores, self._reference, self._axis, self._index)
        return lof_chart(drawn, self.col, self._kind)

    def save(self, path: PathLike) -> None:
        """Write the model to one file, which `polars_outliers.load` reads."""
        write(self, path)

    def __repr__(self) -> str:
        groups = f", by {listed(self.by)}" if self.by else ""
        return f"<Lof1dModel of {self.col!r}: {len(self._points.positions):,} values{groups}>"


def fit_lof1d(
    frame: Frame,
    col: str | pl.Expr,
    k: int | None = None,
    *,
    by: Columns | None = None,
    duplicates: Duplicates = "widen",
) -> Lof1dModel:
    """Keep a column as the reference against which new values are scored.

    The arguments are those of `lof1d`, except that `col` and `by` must pick existing columns, and
    `col` only one. A LazyFrame is collected, for these columns alone.

    Examples
    --------
    >>> import polars_outliers as po
    >>> model = po.fit_lof1d(pl.DataFrame({"x": [1, 2, 3, 4, 5]}), "x", k=1)
    >>> model.predict(pl.DataFrame({"x": [2.5, 15.0]}))["x_lof"].to_list()
    [1.0, 10.0]
    """
    options, schema = LofOptions(k, duplicates), schema_of(frame)
    if len(names := selected_names("col", col, schema)) != 1:
        raise ValueError(refusal("col", "exactly one column", names))
    name, key_names = names[0], [] if by is None else selected_names("by", by, schema)
    check_type(name, schema[name])
    data = frame.lazy().select(map(column, dict.fromkeys([name, *key_names]))).collect()
    values = series_of(data, name)
    usable = values.is_finite() if values.dtype.is_float() else values.is_not_null()
    if (count := usable.sum()) < 2:
        raise ValueError(f"a reference needs at least 2 finite values, but {name!r} has {count}")
    data = data.filter(usable)
    keys = [series_of(data, key) for key in key_names]
    groups, index = group_numbers(keys), GroupIndex([])
    if groups is not None:
        _, leaders, groups = np.unique(groups, return_index=True, return_inverse=True)
        groups = groups.astype(np.uint32)
        index = GroupIndex(
            [Key.of(n, key[leaders]) for n, key in zip(key_names, keys, strict=True)]
        )
    points, axis = place(series_of(data, name))
    points = Points(points.positions.copy(), points.float_bits)
    kind, ks = kind_of(schema[name]) or NUMBERS, effective_k(group_sizes(points, groups), options.k)
    return Lof1dModel(name, kind, ks, options.widen, axis, points, groups, index)
