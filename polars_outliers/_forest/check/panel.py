"""Which columns of a table are its time, its series and its key."""

from dataclasses import dataclass
from datetime import date, datetime
from typing import Self, TypeAlias
from zoneinfo import ZoneInfo

import polars as pl

from polars_outliers._arguments import refusal
from polars_outliers._forest.detector import Detector
from polars_outliers._frames import column, numbered, series_of
from polars_outliers._storage.records import record
from polars_outliers._types import DATES, ZONED_DATES, kind_of, to_floats, unit_of

Period: TypeAlias = tuple[date, date] | tuple[float, float]


@record("layout", "time kind series key")
@dataclass(frozen=True)
class Panel:
    """The column of `time` and its `kind`, the columns that name a series, and a row's key."""

    time: str
    kind: str | None
    series: list[str]
    key: list[str]

    @classmethod
    def of(cls, sample: pl.DataFrame, detector: Detector) -> Self | None:
        """Take them from `order_by` and `by`, or else from the index, if it has one date."""
        index, ordering = detector.index, detector.ordering
        dates = [name for name in index if kind_of(sample.schema[name]) in DATES]
        if not ordering and len(dates) != 1:
            return None
        time, series = (ordering.order_by, ordering.by) if ordering else (dates[0], [])
        if not series and (rest := [name for name in index if name != time]):
            points = numbered(series_of(sample, name) for name in [time, *rest]).unique()
            series = rest if 2 * points.drop("0").is_duplicated().sum() > points.height else []
        return cls(time, kind_of(sample.schema[time]), series, index or [*series, time])

    def points(self, schema: pl.Schema) -> tuple[pl.Expr, pl.Expr]:
        """Select the name of each row's `series`, and its `time`: in nanoseconds, or a number."""
        texts = []
        for name in self.series:
            key, dtype = column(name), schema[name]
            text = key.bin.encode("hex") if dtype == pl.Binary else key.to_physical()
            text = (key if kind_of(dtype) and not dtype.is_temporal() else text).cast(pl.String)
            texts.append(text.str.replace(r"\.0+$", "") if dtype.is_numeric() else text)
        label = pl.concat_str([t.fill_null("null") for t in texts] or [pl.lit("")], separator=", ")
        time, dtype = column(self.time), schema[self.time]
        time = time.to_physical() * float(unit_of(dtype)) if dtype.is_temporal() else time
        time = time.cast(pl.Float64)
        return label.alias("series"), pl.when(time.is_finite()).then(time).alias("time")

    def parse(self, period: Period, schema: pl.Schema) -> list[float]:
        """Return the ends of a period as times. Those without a zone take that of the batch."""
        zone = getattr(schema.get(self.time), "time_zone", None) or "UTC"
        ends = []
        for end in period if isinstance(period, tuple | list) else ():
            if self.kind == ZONED_DATES and isinstance(end, date):
                end = end if isinstance(end, datetime) else datetime(end.year, end.month, end.day)
                end = end.replace(tzinfo=end.tzinfo or ZoneInfo(zone))
            ends.append(pl.Series([end]))
        if [kind_of(end.dtype) for end in ends] != [self.kind] * 2:
            wanted = f"a start and an end like {self.time!r}, which holds {self.kind}"
            raise TypeError(refusal("period", wanted, period))
        start, stop = (float(to_floats(end)[0]) for end in ends)
        if not start < stop:
            raise ValueError(refusal("period", "a start before its end", period))
        return [start, stop]
