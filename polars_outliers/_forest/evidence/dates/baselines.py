"""What a date is measured from: another date of its row, or medians along another column."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from polars_outliers._arrays import Floats, quantiles, thinned
from polars_outliers._forest.evidence.dates.days import YEAR_DAYS
from polars_outliers._forest.learners.medians import Medians
from polars_outliers._forest.parameters import MIN_ROWS
from polars_outliers._storage.records import record

_MAX_KEPT = 4096  # residuals of a baseline
_LEARNT, _TESTED = slice(0, 2000, 2), slice(1, 2000, 2)  # the rows that screen a column
_COVERAGE = 0.25  # the power of the share of rows that a baseline knows, in its gain
_MIN_GAIN = np.log(2)  # a baseline must halve the errors
_TERM_SLACK = 2  # days: leap years, and a term that ends on the eve of its anniversary
_WINDOW = 0.1  # of a residual's size, and of the interquartile range


@record("date_reference", "feature medians unit gain residuals")
@dataclass(frozen=True, eq=False)
class Baseline:
    """The `residuals` of true dates from `medians` along a feature, or else from the feature.

    `unit` is the least step between dates, and `gain` the log of how much they are narrowed down.
    """

    feature: int
    medians: Medians | None
    unit: float
    gain: float
    residuals: Floats = field(default_factory=lambda: np.empty(0))

    def measured(self, values: Floats, days: Floats) -> Self:
        """Keep the residuals of true dates, given the feature's `values`."""
        residuals = self._scaled(values, days)[0]
        known = thinned(residuals[np.isfinite(residuals)], _MAX_KEPT)
        return replace(self, residuals=np.sort(known))

    def _scaled(self, values: Floats, days: Floats) -> tuple[Floats, Floats | float]:
        """Return residuals, and the days in one unit of them."""
        centre, width = self.medians.predict(values) if self.medians else (values, 0)
        return (days - centre) / (width + self.unit), width + self.unit

    @property
    def is_term(self) -> bool:
        """Whether the dates usually lie whole years apart, as a contract's start and end do."""
        gap = abs(self.residuals[len(self.residuals) // 2]) * self.unit + _TERM_SLACK
        return not self.medians and gap > YEAR_DAYS and gap % YEAR_DAYS < 2 * _TERM_SLACK

    def densities(self, values: Floats, days: Floats) -> Floats:
        """Return the density of true dates, per day, from the residuals near theirs but one."""
        known, (residuals, width) = self.residuals, self._scaled(values, days)
        (low, middle, high), least = known[len(known) * np.arange(1, 4) // 4], self.unit / width
        distances, spread = np.abs(residuals - middle), high - low + least
        reach = np.maximum(_WINDOW * np.maximum(distances, spread), 1.5 * least)
        n_near = known.searchsorted(residuals + reach) - known.searchsorted(residuals - reach)
        unseen = spread / (spread + distances) ** 2
        return (np.maximum(n_near - 1, 0) / (2 * reach) + unseen) / (len(known) * width)  # type: ignore[no-any-return]


def find_baselines(
    features: Floats, days: Floats, unit: float, dates: list[int], is_label: Mapping[int, bool]
) -> list[Baseline]:
    """Take the two columns that narrow a date down most."""

    def gain_of(actual: Floats, predicted: Floats) -> float:
        if (known := np.isfinite(predicted)).sum() < 2 * MIN_ROWS:
            return 0
        both = np.array([actual, actual - predicted])[:, known]
        before, after = np.log(np.abs(both - quantiles(both, 0.5)[:, None]) + unit).mean(axis=1)
        return round((before - after) * known.mean() ** _COVERAGE, 9)  # type: ignore[no-any-return]

    found = []
    for f, values in ((f, features[f]) for f in is_label):
        # Another date is preferred to medians along it, since it holds in later data too.
        if f in dates and (gain := gain_of(days, values)) > _MIN_GAIN:
            found.append(Baseline(f, None, unit, gain).measured(values, days))
            continue
        medians = Medians.fit(is_label[f], values[_LEARNT], days[_LEARNT])
        if (gain := gain_of(days[_TESTED], medians.predict(values[_TESTED])[0])) > _MIN_GAIN:
            medians = Medians.fit(is_label[f], values, days)
            found.append(Baseline(f, medians, unit, gain).measured(values, days))
    return sorted(found, key=lambda baseline: -baseline.gain)[:2]
