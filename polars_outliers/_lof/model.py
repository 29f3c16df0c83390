"""New values scored against reference data."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import polars as pl

from polars_outliers._arguments import PathLike, refusal
from polars_outliers._arrays import Array
from polars_outliers._frames import (
    Columns,
    Frame,
    FrameT,
    column,
    listed,
    map_frame,
    schema_of,
    selected_names,
    series_of,
)
from polars_outliers._lof.columns import Duplicates, LofOptions
from polars_outliers._lof.frame import score_name
from polars_outliers._lof.groups import NoveltyLayout, Points, effective_k, group_sizes
from polars_outliers._lof.keys import GroupIndex, Key, distinct
from polars_outliers._lof.values import Axis, check_type, place, score_finite
from polars_outliers._storage.container import write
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
    def _layout(self) -> NoveltyLayout:
        return NoveltyLayout(self._points, self._groups, self._ks, widen=self._widen)

    def predict(self, new: FrameT) -> FrameT:
        """Add `<col>_lof`: each value's score against the reference data alone.

        A group that the reference data lacks, or has one value for, scores null. Row order is
        kept, and a LazyFrame streams.
        """
        kinds = {self.col: self._kind, **{key.name: key.kind for key in self._index.keys}}
        require_kinds(new, kinds)
        schema, layout = new.collect_schema(), self._layout
        name = score_name(self.col, schema)
        # Polars already runs the batches of a LazyFrame side by side.
        n_threads = 1 if (is_lazy := isinstance(new, pl.LazyFrame)) else pl.thread_pool_size()

        def score(values: pl.Series, groups: Array | None) -> Array:
            return layout.new_scores(self._axis.locate(values), groups, n_threads)

        def add_scores(batch: pl.DataFrame) -> pl.DataFrame:
            if is_lazy:
                require_kinds(batch, kinds)
            values, groups = series_of(batch, self.col), self._index.find(batch)
            if groups is not None and (unseen := groups < 0).any():
                values = values.zip_with(pl.Series(~unseen), values.clear(1))
            return batch.hstack([score_finite(values, groups, score).alias(name)])

        if isinstance(new, pl.DataFrame):
            return add_scores(new)
        return map_frame(new, add_scores, {**schema, name: pl.Float64()}, rows_are_independent=True)

    def plot(self) -> alt.TopLevelMixin:
        """Chart the reference data's histogram, with the score along the value axis.

        With `by`, there is a panel for each of the largest groups. Needs the `plot` extra.
        """
        from polars_outliers._lof.chart import lof_chart

        return lof_chart(self.col, self._kind, self._axis, self._index, self._points, self._layout)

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
    groups, index = None, GroupIndex([])
    if key_names:
        firsts, groups = distinct([series_of(data, key) for key in key_names])
        index = GroupIndex([Key.of(key, series_of(data, key)[firsts]) for key in key_names])
    points, axis = place(series_of(data, name))
    points = Points(points.positions.copy(), points.float_bits)
    kind, ks = kind_of(schema[name]) or NUMBERS, effective_k(group_sizes(points, groups), options.k)
    return Lof1dModel(name, kind, ks, options.widen, axis, points, groups, index)
