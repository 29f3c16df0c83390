"""Checks of each series by itself: a reading that is frozen, or in another unit."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from polars_outliers._arrays import Floats, quantiles
from polars_outliers._forest.check import measures
from polars_outliers._forest.check.limits import Measurement, worst_series
from polars_outliers._forest.check.measures import MIN_VALUES, TAIL, Spread, magnitude, runs
from polars_outliers._forest.check.panel import Panel
from polars_outliers._forest.check.schedule import Schedule
from polars_outliers._forest.columns.encoding import Encoding
from polars_outliers._frames import Frame, column
from polars_outliers._storage.records import record

_SPAN = 96  # steps that the sample of a long reference keeps together; fewer if series are many
_SAMPLES = 5  # runs and levels need more rows than the other checks
_ODD_RUNS = 0.002  # of the readings; the reference data may have a frozen sensor of its own
_MIN_RUN, _RUN_SLACK = 5, 3  # equal readings that always pass; times the usual run that never do
_MIN_PEERS = 3  # series whose median one of them cannot move
_MIN_FACTOR = 1.5  # a series may leave its level by this much, however steady it was

Moving = Callable[[Floats], Floats]  # blanks the values at which a reading may rest


class Readings:
    """The median of each series at each time, in order. `values` is (n_numbers, n_rows)."""

    def __init__(self, frame: pl.DataFrame, values: Floats, panel: Panel) -> None:
        rows = frame.select(*panel.points(frame.schema), *pl.DataFrame(values.T, orient="row"))
        rows = rows.fill_nan(None).drop_nulls("time").group_by("series", "time").median()
        rows = rows.sort("series", "time")
        self.names: list[str] = rows["series"].unique(maintain_order=True).to_list()
        self.series, self.times = rows["series"].rle_id().to_numpy(), rows["time"]
        self.values: Floats = rows[:, 2:].to_numpy().T
        self.runs = runs(self.values, self.series)

    def by_series(self, reduce: np.ufunc, values: Floats) -> Floats:
        """Reduce values of shape (n_numbers, n_rows) to (n_numbers, n_series)."""
        return reduce.reduceat(values, self.series.searchsorted(range(len(self.names))), axis=1)

    def means(self, values: Floats) -> Floats:
        """Average each series that has enough values."""
        sums, n = (self.by_series(np.add, v) for v in (np.nan_to_num(values), 1 - np.isnan(values)))
        return np.where(2 * n < MIN_VALUES, np.nan, sums / n)

    def offsets(self, levels: Floats) -> tuple[Floats, Floats]:
        """Return each magnitude less its series' level; and that less the median at its time."""
        alone = magnitude(self.values) - levels[:, self.series]
        median = pl.when(pl.all().count() >= _MIN_PEERS).then(pl.all().median()).over(self.times)
        peers = pl.DataFrame(alone.T, orient="row").fill_nan(None).select(median).to_numpy().T
        return alone, alone - peers


@record("series_profile", "names levels own_runs longest_runs factors")
@dataclass(frozen=True)
class SeriesProfile:
    """How the numbers behave within each series in `names`, and in a last one that is unknown.

    `levels` has the mean magnitudes, and `series_runs` the longest runs of equal readings, both of
    shape (n_numbers, n_series + 1). `longest_runs`, of shape (n_numbers, 1), is of all series.
    `factors`, of shape (2, n_numbers, 1), has the limits of the two `Readings.offsets`.
    """

    names: list[str]
    levels: Floats
    series_runs: Floats
    longest_runs: Floats
    factors: Floats

    @classmethod
    def of(cls, whole: Frame, schedule: Schedule, encoding: Encoding, moving: Moving) -> Self:
        """Profile a sample that keeps together the rows of a span of time, and of a series."""
        panel, (series, time) = schedule.panel, schedule.panel.points(whole.collect_schema())
        names = map(column, dict.fromkeys([panel.time, *panel.series, *encoding.kinds]))
        n_rows = _SAMPLES * measures.rows_to_measure(len(encoding.kinds))
        span = schedule.step * np.clip(n_rows // (len(schedule.series) + 1), MIN_VALUES, _SPAN)
        keys = [series.hash()] if panel.series else []  # Polars 1 cannot sort by a constant
        order = (time // span).hash(), *keys, time, pl.struct(pl.all()).hash()
        rows = whole.lazy().select(names).bottom_k(n_rows, by=order).collect(engine="streaming")
        readings = Readings(rows, moving(encoding.encode(rows)[0]), panel)
        longest = quantiles(readings.runs, 1 - _ODD_RUNS)[:, None]
        # A run that fills much of what was seen of a series may go on for any time.
        longest[2 * longest >= min(_SPAN, len(readings.series) / len(readings.names))] = np.nan
        levels = readings.means(magnitude(readings.values))
        spreads = [Spread.of(offsets) for offsets in readings.offsets(levels)]
        least = np.fmax(np.log(_MIN_FACTOR), spreads[0].std)[:, None]
        moves = [measures.WINDOW_SLACK * np.maximum(s.high, -s.low)[:, :1] + least for s in spreads]
        by_series = np.array([levels, readings.by_series(np.fmax, readings.runs)])
        levels, series_runs = np.insert(by_series, len(readings.names), np.nan, axis=2)
        return cls(readings.names, levels, series_runs, longest, np.exp(moves))

    def is_a_part(self, readings: Readings) -> bool:
        """Tell whether there are only a few known series, which need not be like the whole."""
        is_few = 2 * len(readings.names) <= len(self.names) and {*readings.names} < {*self.names}
        return is_few and 2 * len(readings.series) >= MIN_VALUES * len(readings.names)

    def measure(self, names: list[str], readings: Readings) -> Iterator[Measurement]:
        """Measure each series' longest run, and how far it has left its level beside the others."""
        known = {name: place for place, name in enumerate(self.names)}
        places = [known.get(name, -1) for name in readings.names]
        run = readings.by_series(np.fmax, readings.runs)
        # A run that is all there is of a series had one chance to come about, and others many.
        n = readings.by_series(np.add, readings.runs > 0)
        least = np.fmin(self.longest_runs, self.series_runs[:, places]) + 1
        limits = np.maximum(np.clip(n - 1, least, _RUN_SLACK * self.longest_runs), _MIN_RUN)
        offsets = readings.offsets(self.levels[:, places])
        kind = int(measures.count(offsets[1]).any())
        shift, side = readings.means(offsets[kind]), readings.means(np.sign(offsets[kind]))
        # A unit moves all the values, and wrong cells leave some behind.
        factors, is_keyed = np.exp(abs(shift) * (abs(side) > 1 - 2 * TAIL)), readings.names != [""]
        for i, (name, most) in enumerate(zip(names, self.factors[kind, :, 0], strict=False)):
            for at in worst_series(run[i], limits[i]):
                words, series = f"{run[i, at]:.0f}", readings.names[at] if is_keyed else None
                yield Measurement("frozen", name, np.nan, run[i, at], limits[i, at], words, series)
            for at in worst_series(factors[i], most) if is_keyed else ():
                words = measures.times_larger(shift[i, at])
                yield Measurement("unit", name, 1, factors[i, at], most, words, readings.names[at])
