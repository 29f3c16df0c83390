"""What a date is measured from: another date of its row, or medians along other columns."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from polars_outliers._arrays import Floats, quantiles, thinned
from polars_outliers._forest.learners.medians import Medians
from polars_outliers._forest.parameters import MIN_ROWS
from polars_outliers._storage.records import record

_MAX_KEPT = 4096  # residuals of a reference
_MAX_SCREENED = 2000  # rows
_MAX_TERMS = 3
_COVERAGE = 0.25  # the power of the share of rows that a term knows, in its gain
_MIN_GAIN = np.log(2)  # a term must halve the errors
_WINDOW = 0.1  # of a residual's size, and of the interquartile range


@record("date_reference", "base terms unit residuals gain")
@dataclass(frozen=True, eq=False)
class Reference:
    """The date in feature `base`, or else a sum of terms; and true dates' `residuals` from it.

    `unit` is the least step between dates, and `gain` the log of how much it narrows them down.
    """

    base: int | None
    terms: list[Medians]
    unit: float
    residuals: Floats = field(default_factory=lambda: np.zeros(0))
    gain: float = 0

    @property
    def inputs(self) -> list[int]:
        return [term.feature for term in self.terms] if self.base is None else [self.base]

    def predict(self, features: Floats) -> tuple[Floats, Floats]:
        """Return dates, and the unit of their residuals."""
        centre, width = np.zeros((2, 1))
        for term in self.terms:
            medians, width = term.predict(features[term.feature])
            centre = centre + medians
        return centre if self.base is None else features[self.base], width + self.unit

    def measured(self, features: Floats, days: Floats) -> Reference:
        """Return it with the residuals of these dates, sorted."""
        centre, width = self.predict(features)
        residuals = (days - centre) / width
        return replace(self, residuals=np.sort(thinned(residuals[~np.isnan(residuals)], _MAX_KEPT)))

    def densities(self, features: Floats, days: Floats) -> Floats:
        """Return the density of true dates, per day, from the residuals near theirs but one."""
        (centre, width), known = self.predict(features), self.residuals
        low, middle, high = known[len(known) * np.arange(1, 4) // 4]
        residuals, least = (days - centre) / width, self.unit / width
        distances, spread = np.abs(residuals - middle), high - low + least
        reach = np.maximum(_WINDOW * np.maximum(distances, spread), 1.5 * least)
        n_near = known.searchsorted(residuals + reach) - known.searchsorted(residuals - reach)
        unseen = spread / (spread + distances) ** 2
        return (np.maximum(n_near - 1, 0) / (2 * reach) + unseen) / (len(known) * width)  # type: ignore[no-any-return]


def find_references(
    features: Floats, days: Floats, unit: float, dates: list[int], is_label: Mapping[int, bool]
) -> list[Reference]:
    """Take the best two columns, each by itself, and add further terms to the better one."""

    def gain(rest: Floats, predicted: Floats) -> float:
        known = ~np.isnan(rest - predicted)
        if known.sum() < 2 * MIN_ROWS:
            return 0
        both = np.array([rest, rest - predicted])[:, known]
        before, after = np.log(np.abs(both - quantiles(both, 0.5)[:, None]) + unit).mean(axis=1)
        return round((before - after) * known.mean() ** _COVERAGE, 9)  # type: ignore[no-any-return]

    def extensions(start: Reference) -> Iterator[Reference]:
        """Fit a term on half the rows, and if it helps the other half, on all."""
        rest = days - start.predict(features)[0]
        learnt, tested = slice(0, _MAX_SCREENED, 2), slice(1, _MAX_SCREENED, 2)
        for f, values in ((f, features[f]) for f in is_label if f not in start.inputs):
            term = Medians.fit(f, is_label[f], values[learnt], rest[learnt])
            if (more := gain(rest[tested], term.predict(values[tested])[0])) > _MIN_GAIN:
                terms = [*start.terms, Medians.fit(f, is_label[f], values, rest)]
                yield replace(start, terms=terms, gain=start.gain + more)

    # Another date is preferred to a curve along it, since it holds in later data too.
    gaps = [Reference(f, [], unit, gain=gain(days, features[f])) for f in dates]
    gaps = [gap for gap in gaps if gap.gain > _MIN_GAIN]
    taken = [gap.inputs for gap in gaps]
    curves = [curve for curve in extensions(Reference(None, [], unit)) if curve.inputs not in taken]
    best = sorted(gaps + curves, key=lambda reference: -reference.gain)[:2]
    for _ in range(_MAX_TERMS - 1) if best and best[0].terms else ():
        if (longer := max([best[0], *extensions(best[0])], key=lambda r: r.gain)) is best[0]:
            break
        best[0] = longer
    return [reference.measured(features, days) for reference in best]
