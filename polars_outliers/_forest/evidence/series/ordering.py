"""The series of a frame: which rows follow each other, and how far apart in time."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from polars_outliers import _frames
from polars_outliers._arguments import refusal
from polars_outliers._arrays import Floats, Indices, thinned
from polars_outliers._forest.columns.roles import Request
from polars_outliers._frames import Columns, Frame, key_names, selected_names, series_of
from polars_outliers._storage.records import record
from polars_outliers._types import kind_of, nanoseconds, require_kinds

_BLOCK = 1024  # points


@record("ordering", "order_by kind by")
@dataclass(frozen=True)
class Ordering:
    """The time column, the kind of value that it holds, and the keys of a series."""

    order_by: str
    kind: str
    by: list[str]

    @classmethod
    def of(
        cls, schema: pl.Schema, order_by: str | pl.Expr | None, by: Columns | None
    ) -> Ordering | None:
        """Check `order_by` and `by` against the schema."""
        if order_by is None:
            if by is not None:
                raise ValueError("`by` needs `order_by`, the column that orders each series")
            return None
        names = selected_names("order_by", order_by, schema)
        if len(names) != 1:
            raise ValueError(refusal("order_by", "one column", names))
        name, dtype = names[0], schema[names[0]]
        if not (dtype.is_numeric() or dtype.is_temporal()):
            hint = "; parse it with `str.to_date` or `str.to_datetime`" * (dtype == pl.String)
            raise TypeError(f"`order_by` must hold times or numbers, but {name!r} is {dtype}{hint}")
        if name in (keys := key_names("by", by, schema)):
            raise ValueError(f"{name!r} cannot be both `order_by` and one of `by`")
        return cls(name, str(kind_of(dtype)), keys)

    @property
    def reasons(self) -> dict[str, str]:
        """Why each of these columns is not checked."""
        return {self.order_by: "in `order_by`"} | dict.fromkeys(self.by, "in `by`")

    def spared_from(self, request: Request) -> Request:
        """Leave the time and the keys unchecked, unless `columns` names them."""
        named = request.candidates if request.named else ()
        spared = {name: why for name, why in self.reasons.items() if name not in named}
        candidates = [name for name in request.candidates if name not in spared]
        keys = *request.keys, self.order_by
        return replace(request, candidates=candidates, skip=request.skip | spared, keys=keys)

    def require_columns(self, new: Frame) -> None:
        """Raise unless new data has the time column and the keys."""
        require_kinds(new, {self.order_by: self.kind})
        _frames.require_columns(new.collect_schema(), self.by, "the model")

    def timeline(self, frame: pl.DataFrame) -> Timeline:
        """Put the rows in order. A null key is a key like any other; a null time has no place."""
        time = series_of(frame, self.order_by)
        if time.null_count() == len(time):
            time = pl.Series(dtype=pl.Float64).extend_constant(None, len(time))
        # Whole numbers stay exact until each series' start is taken off.
        elif time.dtype.is_temporal():
            time = nanoseconds(time)
        elif not time.dtype.is_integer():
            time = time.cast(pl.Float64) / 2  # no difference of halves can overflow
        elif time.dtype.is_signed_integer():
            time = time.cast(pl.Int128)
        keys = {f"key {i}": series_of(frame, name) for i, name in enumerate(self.by)}
        timed = pl.DataFrame({**keys, "time": time}).with_row_index("row")
        ordered = timed.filter(time.cast(pl.Float64).is_finite()).sort(*keys, "time")
        of_keys = pl.struct(*keys).rle_id() if keys else pl.lit(0)
        rows, series = ordered.select("row", of_keys).to_numpy(order="fortran").T.astype(np.intp)
        is_first = np.diff(series, prepend=-1) != 0
        times = ordered["time"] - ordered["time"].filter(is_first).gather(series)
        is_new = is_first | (np.diff(elapsed := times.cast(pl.Float64).to_numpy(), prepend=0) != 0)
        return Timeline(rows, np.cumsum(is_new) - 1, series[is_new], elapsed[is_new])


@dataclass(frozen=True)
class Timeline:
    """The order of a table's rows. The rows of one series that share a time are one point.

    `rows` lists the rows that have a time, by series and then by time, and `points` has the point
    of each. `series`, counted from 0, and `times` are of shape (n_points,).
    """

    rows: Indices
    points: Indices
    series: Indices
    times: Floats

    @cached_property
    def step(self) -> float:
        """The median time from one point of a series to the next."""
        steps = np.diff(self.times)[np.diff(self.series) == 0]
        return float(np.median(steps)) if len(steps) else 1.0

    def thinned(self, most: int) -> Timeline:
        """Keep about `most` points, in blocks that are spread over all series."""
        blocks = np.arange(len(self.times)) // _BLOCK
        chosen = thinned(np.arange(blocks.max(initial=0) + 1), most // _BLOCK)
        kept = np.isin(blocks, chosen)
        # A series is cut in two where points were left out.
        series = np.cumsum(np.diff((self.series + np.cumsum(~kept))[kept], prepend=0) > 0)
        rows = kept[self.points]
        points = (np.cumsum(kept) - 1)[self.points[rows]]
        return Timeline(self.rows[rows], points, series, self.times[kept])

    def at_points(self, values: Floats) -> Floats:
        """Return the median of each point's rows, given a value or NaN for each of `rows`."""
        if len(values) == len(self.times):
            return values
        rows = pl.DataFrame({"point": self.points, "value": values}, nan_to_null=True)
        medians = rows.set_sorted("point").group_by("point", maintain_order=True).median()
        return medians["value"].to_numpy(writable=True)
