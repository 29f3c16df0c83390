"""What a complete period looks like: its times, how many rows it has, and of which series."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from polars_outliers._arrays import Floats, quantiles
from polars_outliers._forest.check.limits import STANDARD_ERRORS, STRAYS, Measurement, worst_series
from polars_outliers._forest.check.measures import TAIL
from polars_outliers._forest.check.panel import Panel
from polars_outliers._forest.check.tally import Tally
from polars_outliers._frames import series_of
from polars_outliers._storage.records import record
from polars_outliers._types import DATES, to_floats

_DAY, _WEEK, _YEAR = 86_400e9 * np.array([1, 7, 371])  # the year is in whole weeks
_PAST_STEPS = 52  # the past that counts is a year, or this many steps if that is longer
_FINE_SLOTS, _COARSE_SLOTS = 8_192, 371  # of that past: for all rows, and for each series
_FAR = 10 * _YEAR  # from the reference data; no late load is, but a misread epoch
_MIN_WINDOWS, _MAX_WINDOWS = 4, 1_000  # of the reference data, to compare a period with
_ROWS_MARGIN = 0.15  # of the rows that even a thin period has
_ODD_GAPS = 0.02  # of its time, for which a series may be away and still be expected


@record("schedule", "layout step earliest times totals series gaps absences filled")
@dataclass(frozen=True)
class Schedule:
    """The recent past of the reference data, whose times are a `step` or more apart.

    `totals` counts the rows up to each of `times`. `series` names those that lasted. Each was away
    for more than `gaps` of the table's rows for the share `absences` of its life, and had `filled`
    rows a step.
    """

    panel: Panel
    step: float
    earliest: float
    times: Floats
    totals: Floats
    series: list[str]
    gaps: Floats
    absences: Floats
    filled: Floats

    @classmethod
    def of(cls, whole: pl.LazyFrame, panel: Panel, times: Floats) -> Self:
        """Count all rows. The `times` of a sample only say how finely."""
        step, c = float(np.nan_to_num(quantiles(np.diff(np.unique(times)), TAIL), nan=_DAY)), pl.col
        earliest, end = float(quantiles(times, STRAYS)), quantiles(times, 1 - STRAYS) + step
        past = max(_YEAR, _PAST_STEPS * step) if panel.kind in DATES else np.inf
        span = min(past, end - earliest)
        rows = whole.select(panel.points(whole.collect_schema()))
        rows = rows.filter(c("time").is_between(end - (1 + TAIL) * span, end + TAIL * span))

        def census(n_slots: int, *by: str) -> pl.DataFrame:
            slots = rows.group_by(*by, slot=c("time") // (span / n_slots))
            counts = slots.agg(first=pl.min("time"), last=pl.max("time"), n=pl.len().cast(float))
            return counts.sort(*by, "slot").collect(engine="streaming")

        first, last, n = census(_FINE_SLOTS).drop("slot").to_numpy().T
        ends = np.minimum(last + step, np.append(first[1:], np.inf))
        curve = np.ravel([first, ends], "F"), np.ravel([n.cumsum() - n, n.cumsum()], "F")
        total, following = n.sum(), c("first").shift(-1).over("series").fill_null(ends[-1])
        within = (c("last") - c("first")) / (c("n") - 1).clip(1)
        slots = census(_COARSE_SLOTS, "series")
        marks = slots.select("first", c("last") + step, back=following.clip(c("last") + within))
        # The table's rows are the clock, so that no series is away on a day when all are closed.
        came, went, back = np.interp(marks.to_numpy().T, *curve)
        slots = slots.with_columns(gap=(back - went).clip(0), life=total - came, away=total - went)
        life, away, odd = pl.max("life"), pl.min("away"), c("gap").cum_sum() / pl.max("life")
        usual_gap = c("gap").filter(odd > _ODD_GAPS).max().fill_null(0)
        by_series = slots.sort("gap", descending=True).group_by("series")
        series = by_series.agg(
            usual_gap,
            absence=odd.filter(odd <= _ODD_GAPS).max().fill_null(0),
            filled=pl.sum("n") * step / (pl.lit(ends[-1]) - pl.min("first")),
            n=pl.sum("n"),
            is_old=2 * life > total,
            has_left=(away > _ODD_GAPS * life) & (away >= usual_gap),
        )
        # Where series come and go, as the numbers of flights do, none is sure to stay.
        most_stay = c("n").filter("has_left").sum() <= TAIL * c("n").sum()
        names, *arrays = series.filter(most_stay, "is_old", ~c("has_left")).sort("series")[:, :4]
        return cls(panel, step, earliest, *curve, names.to_list(), *map(np.array, arrays))

    def _usual_rows(self, start: float, end: float) -> tuple[float, float]:
        """Return the rows that such a period usually has, and the share that it may lack, or NaN.

        It is laid over the reference data week by week, so that a Sunday meets Sundays.
        """
        earliest, latest = self.times[0], self.times[-1] - (end - start)
        if not 0 < latest - earliest < np.inf:
            return np.nan, np.nan
        finest = max(self.step, (latest - earliest) / _MAX_WINDOWS)
        for cycle in [_WEEK, _DAY] * (self.panel.kind in DATES) + [finest]:
            starts = np.arange(earliest + (start - earliest) % cycle, latest + cycle / 2, cycle)
            before, after = np.interp([starts, starts + end - start], self.times, self.totals)
            if len(counts := (after - before)[after - before >= 1 / 2]) >= _MIN_WINDOWS:
                usual, low = float(quantiles(counts, 1 / 2)), float(quantiles(counts, TAIL))
                return usual, 1 - (1 - _ROWS_MARGIN) * (low / usual) ** 2
        return np.nan, np.nan

    def measure(self, tally: Tally, period: list[float] | None) -> Iterator[Measurement]:
        """Judge the times of a batch, and its rows: those of a period, or else of its own span."""
        times = to_floats(series_of(tally.sample, self.panel.time))
        far = max(_FAR, self.times[-1] - self.earliest) if self.panel.kind in DATES else np.inf
        start, end = period or (self.earliest - far, self.times[-1] + far)
        outside = ((times < start) | (times >= end)).mean()
        where = "outside the period" if period else "many years from the reference data"
        yield Measurement("time_range", self.panel.time, 0, outside, STRAYS, where)
        n = np.array([tally.n_by_series[name] for name in self.series])
        if not period:
            if self.series and not n.any():  # another population, of which nothing is due
                return
            start, end = float(quantiles(times, STRAYS)), quantiles(times, 1 - STRAYS) + self.step
        (usual, limit), n_rows = self._usual_rows(start, end), tally.n_by_series.total()
        words = "{:,} rows, where {:,.0f} would be usual".format
        short = np.maximum(1 - n_rows / usual, 0)
        yield Measurement("row_count", None, 0, short, limit, words(n_rows, usual))
        if not (self.panel.series and (is_due := 2 * self.gaps < n_rows).any()):
            return
        chance, is_missing = self.absences[is_due].sum(), is_due & (n == 0)
        missing = is_missing * is_missing.sum() / is_due.sum()
        noise = (chance + STANDARD_ERRORS * np.sqrt(chance)) / is_due.sum()
        for at in worst_series(missing, noise):
            yield Measurement("missing_series", None, 0, missing[at], noise, "", self.series[at])
        steps = np.floor((end - start) / self.step)
        is_regular = is_due & (n > 0) & (abs(self.filled - 1) < _ROWS_MARGIN / 2)
        short = np.where(is_regular, (1 - n / steps).clip(0), np.nan)
        limit = np.maximum(limit, 1 / steps) + _ROWS_MARGIN
        for at in worst_series(short, limit):
            rows = words(n[at], steps)
            yield Measurement("row_count", None, 0, short[at], limit, rows, self.series[at])
