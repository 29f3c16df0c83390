"""How likely a date is as it stands, and with its year, or its day and month, put right."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from polars_outliers._arrays import Floats, Indices, Mask
from polars_outliers._forest.evidence.dates import days as calendar
from polars_outliers._forest.evidence.dates.baselines import Baseline, find_baselines
from polars_outliers._forest.evidence.dates.days import CAUSES, YEAR_DAYS, exact_days
from polars_outliers._forest.evidence.dates.invalid import is_outside
from polars_outliers._forest.evidence.proposals import CERTAIN
from polars_outliers._forest.evidence.source import CANDIDATE, RATE, Batch, Candidates, pooled
from polars_outliers._forest.learners.slips import NO_SLIP, YEAR
from polars_outliers._forest.parameters import MIN_ROWS
from polars_outliers._frames import series_of
from polars_outliers._storage.records import record

# The shares of errors: day and month, each wrong year, and any other date.
_RATES = RATE * np.array([0.25, *[0.5 / len(CAUSES[1:])] * len(CAUSES[1:]), 0.25])[:, None]
_CENTURY = 100 * YEAR_DAYS
_ANY_DATE = 0.3 * _CENTURY  # the width of wrong dates that are not another row's
_TAIL = 0.05  # the share of a column, at each end, that may lie beyond a gap
_OTHER_PERIOD = 0.1  # the share of new dates that are from another time than the reference data
_MAX_BREAKS = 0.02  # the share of rows that may break an order
_BROKEN = 300  # how much less likely a date is for breaking one
_CHANCE = 0.1  # at most this likely to fit by chance, a slip confirms itself
_CLEAR = 0.9  # the share of a cell's odds from which a slip has no rival


@record("date_model", "feature low high column references orders bounds")
@dataclass(frozen=True, eq=False)
class DateModel:
    """True dates run from `low` to `high`, and `column` has their density.

    `orders` has a row for each date that this one follows (1) or precedes (-1): its feature, that
    sign, and whether the order is a rule, and not just a result of the two ranges.
    """

    feature: int
    low: float
    high: float
    column: Baseline
    baselines: list[Baseline]
    orders: Indices
    bounds: Floats

    @classmethod
    def fit(
        cls, feature: int, batch: Batch, dates: list[int], is_label: dict[int, bool], bounds: Floats
    ) -> Self | None:
        """Learn from all dates but those of the wrong century, which would confirm each other."""
        features = batch.features[:, ~np.isnan(batch.features[feature])]
        distinct, which, counts = np.unique(features[feature], False, True, True)
        if len(which) < MIN_ROWS or len(distinct) < 2:
            return None
        # The run of dates ends at the first wide gap in either tail.
        days, (first, last) = features[feature], np.quantile(distinct[which], [_TAIL, 1 - _TAIL])
        run = np.append(0, np.diff(distinct) > max((last - first) / 2, YEAR_DAYS)).cumsum()
        is_inside = (run >= run[distinct >= first][0]) & (run <= run[distinct <= last][-1])
        low, high = distinct[is_inside][[0, -1]] if is_inside.any() else distinct[[0, -1]]
        off = np.abs(np.abs(days - (low + high) / 2) - _CENTURY) - (high - low) / 2
        features = features[:, is_inside[which] | (off > 1) | (counts[which] > 2)]
        days, unit = features[feature], min(max(np.diff(distinct).min(), 1 / 86_400), 1.0)
        orders = []
        for other in dates:
            ours, theirs = features[[feature, other]][:, ~np.isnan(features[other])]
            for sign in (1, -1) if len(ours) >= 1 / _MAX_BREAKS else ():
                if (
                    np.mean(sign * (ours - theirs) <= -unit)
                    <= _MAX_BREAKS
                    < np.mean(ours != theirs)
                ):
                    by_chance = np.mean(sign * (ours - np.roll(theirs, len(ours) // 2)) < 0)
                    orders.append([other, sign, by_chance > _TAIL])
        baselines = find_baselines(features, days, unit, dates, is_label)
        column = Baseline(feature, None, unit, 0).measured(0 * days, days)
        table = np.array(orders, int).reshape(-1, 3)
        return cls(feature, low, high, column, baselines, table, bounds)

    @property
    def drivers(self) -> list[int]:
        ordered = self.orders[self.orders[:, 2] > 0, 0].tolist()
        return [*dict.fromkeys([r.feature for r in self.baselines] + ordered)][:2]

    def assess(self, batch: Batch, column: Any) -> tuple[Floats, Candidates]:
        """Weigh each date against the slips that could have made it, and against any error."""
        features, series = batch.features, series_of(batch.frame, column.name)
        given, shifts = exact_days(series), calendar.shifts_of(series)
        is_banned = is_outside(given, self.bounds)
        days = np.where(is_banned, given, features[self.feature])
        tried = np.vstack([days + shifts, days])  # the last is the date as it stands
        outside = np.maximum(self.low - tried, tried - self.high).clip(0)
        alone, span = self.column.densities(np.zeros(1), tried), self.high - self.low + YEAR_DAYS
        if batch.is_new:
            alone += _OTHER_PERIOD * span / (span + outside) ** 2
            alone[(tried > self.high) & (outside < _CENTURY / 2)] = 1 / span  # time goes on
        opinions, weights = [alone], [np.full(len(days), 1e-9)]
        for baseline in self.baselines:
            densities = baseline.densities(features[baseline.feature], tried)
            # Of two dates that lie too far apart, the one that is odd in its column is to blame.
            opinions.append(densities * (1 if baseline.medians else np.minimum(alone * span, 1)))
            is_past = batch.is_new & (outside[-1] > 0) & bool(baseline.medians)
            weights.append(baseline.gain**2 * ~(np.isnan(densities[-1]) | is_past))
        true = np.exp(pooled(np.log(opinions), np.array(weights)))
        is_broken = self._breaks(features, tried, self.orders[self.orders[:, 2] > 0])
        true = np.nan_to_num(true) / np.where(is_broken, _BROKEN, 1)
        true[:-1] *= ~is_outside(given + shifts, self.bounds)
        far = _ANY_DATE / (_ANY_DATE + outside[-1]) ** 2
        odds = _RATES * np.vstack([true[:-1], (alone[-1] + far) / 2]) / true[-1]
        odds[-1] += is_broken[-1] / _TAIL
        log_odds = np.nan_to_num(np.log(sum(odds)), nan=-np.inf)

        rows = np.flatnonzero((log_odds > CANDIDATE) | is_banned)
        best = odds[:-1, rows].argmax(axis=0)
        cells, share = (best, rows), odds[best, rows] / sum(odds[:, rows])
        is_narrow = true[cells] * np.abs(shifts[cells]) * _CHANCE > 1
        is_far = (np.abs(shifts[cells]) > _CENTURY / 2) & (outside[-1, rows] > 0)
        is_ordered = ~self._breaks(features, tried, self.orders)
        # Yearly events lie a slip apart, so the row must narrow a date down more than its column.
        is_pinned = (true[cells] * _CHANCE > alone[cells]) | (outside[-1, rows] > 0)
        if any(baseline.is_term for baseline in self.baselines):  # a term may be a year longer
            is_pinned &= CAUSES[best] != YEAR
        is_sure = is_narrow & ((is_pinned & (sum(weights[1:], 0 * days)[rows] > 0)) | is_far)
        is_sure |= is_far & is_ordered[cells] & ~is_ordered[-1, rows]
        is_sure &= share > _CLEAR
        # A date out of bounds is wrong anyway, so its slip need only be likelier than null.
        is_sure |= is_banned[rows] & ((is_narrow & (share > _CLEAR)) | (is_far & (share > 0.5)))
        is_named = np.where(is_banned[rows], is_sure, share > 0.5)
        log_odds[is_banned] = -np.inf
        log_odds[rows[is_banned[rows] & is_sure]] = CERTAIN - np.log1p(-_CLEAR)
        values = calendar.moved(series.gather(rows), np.where(is_named, shifts[cells], np.nan))
        causes = np.where(is_named, CAUSES[best], NO_SLIP)
        return log_odds, Candidates(values, rows, causes, is_sure)

    def _breaks(self, features: Floats, tried: Floats, orders: Indices) -> Mask:
        marked = np.zeros(tried.shape, bool)
        for other, sign, _ in orders:
            marked |= sign * (tried - features[other]) <= -self.column.unit
        return marked
