"""Checks of each column's values: constant, zero, in another unit, or out of range."""

from collections.abc import Collection, Iterator

import numpy as np
import polars as pl

from polars_outliers._arrays import Floats, mean, quantiles
from polars_outliers._forest.check import measures
from polars_outliers._forest.check.limits import STANDARD_ERRORS, Measurement, for_each, share_limit
from polars_outliers._forest.check.measures import MIN_VALUES, TAIL, Scored, Spread, count
from polars_outliers._forest.check.reference import Reference
from polars_outliers._forest.columns.encoding import Encoding
from polars_outliers._forest.output.display import number

_CONSTANT_MARGIN, _MARGIN = 0.8, 0.5
_NEAR, _FAR = 0.05, 0.25  # beyond the range, in its width
# The least change of unit, if the predictions stayed behind, and if they moved too.
_UNIT_FACTOR, _SHARED_UNIT_FACTOR = 1.35, 2


class Values:
    """A batch's sample beside the reference data. The batch has `n_rows`."""

    def __init__(self, sample: pl.DataFrame, encoding: Encoding, reference: Reference, n_rows: int):
        self.values = measures.feature_values(sample, encoding)
        self._encoding, self._reference = encoding, reference
        self._is_shared = 2 * reference.shared_rows >= n_rows
        self.length = reference.length_for(n_rows)
        self.names = [feature.name for feature in encoding.numbers + encoding.texts]
        self._counts, n_features = count(self.values), len(self.values)
        # Times and keys are left out: they move on with each batch.
        self._is_steady = ~np.isin(self.names, [f.name for f in encoding.numbers if f.known])
        self._is_number = self._is_steady & (np.arange(n_features) < len(encoding.numbers))
        numbers = np.where(self._is_number[:, None], self.values, np.nan)[: len(encoding.numbers)]
        self.moving = reference.values.moving(numbers)

    def telling_scores(self, scored: Scored) -> Floats:
        """Return the scores less the level of a column that drifts; 0 for rain or a floor."""
        usual, checked = self._reference.values, slice(len(scored.scores))
        drifts = np.isin(self.names[checked], [drift.name for drift in self._reference.drifts])
        errors, values = scored.observed - scored.predicted, self.values.T
        level = (errors - quantiles(errors, 1 / 2)[:, None]) / scored.rmse
        scores = np.where(drifts[:, None] & (abs(level) < abs(scored.scores)), level, scored.scores)
        is_shower = usual.is_episodic & (usual.low <= values) & (values <= usual.high)
        return np.where((is_shower | (values == usual.floor)).T[checked], 0, scores)

    def zeros(self) -> Iterator[Measurement]:
        """Measure the share of zeros."""
        usual = self._reference.values.zeros
        shares = np.where(self._is_number, (self.values == 0).sum(axis=1) / self._counts, np.nan)
        limits = share_limit(usual.mean, usual.high[:, self.length], _MARGIN, self._counts)
        return for_each("zeros", self.names, usual.mean, shares, limits)

    def constant(self) -> Iterator[Measurement]:
        """Measure the share of the commonest value."""
        usual, value = self._reference.values, measures.commonest(self.values)
        is_at_floor = self._is_number & (usual.low <= value) & (value <= usual.floor)
        is_judged = self._is_steady & ~is_at_floor & ~self._is_shared
        shares = np.where(is_judged, (value == self.values.T).sum(axis=0) / self._counts, np.nan)
        rivals = ([s.mean, s.high[:, self.length]] for s in (usual.at_mode, usual.at_runner_up))
        expected, highest = np.where(value == usual.mode, *rivals)
        limits = share_limit(expected, highest, _CONSTANT_MARGIN, self._counts)

        def shown(i: int) -> str:
            if (text := i - len(self._encoding.numbers)) < 0:
                return number(value[i])
            return repr(self._encoding.texts[text].levels[int(value[i])])

        return for_each("constant", self.names, expected, shares, limits, detail=shown)

    def out_of_range(self, skipped: Collection[str]) -> Iterator[Measurement]:
        """Measure the share of values clearly outside the fitted range, and of such rows."""
        low, high = self._reference.values.low, self._reference.values.high
        beyond = np.maximum(low - self.values.T, self.values.T - high) / (high - low)
        n_outside, n_far = ((beyond > slack).sum(axis=0) for slack in (_NEAR, _FAR))
        shares = np.where(self._is_number, n_outside / self._counts, np.nan)
        # A record day oversteps the range by a little.
        limits = share_limit(0, 0, np.where(2 * n_far > n_outside, 2 * TAIL, _MARGIN), self._counts)

        def shown(i: int) -> str:
            return f"its fitted range, {number(low[i])} to {number(high[i])},"

        yield from for_each("out_of_range", self.names, 0, shares, limits, detail=shown)
        # Such a row may be consistent in itself, and too rare to fail any one column.
        beyond = beyond[:, self._is_number & [name not in skipped for name in self.names]]
        share = (2 * (beyond > _FAR).sum(axis=1) > count(beyond)).mean()
        limit, words = max(TAIL / 2, 1 / len(beyond)), "the range of most columns"
        yield Measurement("out_of_range", None, 0, share, limit, words)

    def unit(self, scored: Scored) -> Iterator[Measurement]:
        """Measure the factor by which a column's typical size has changed.

        A cold day moves the temperature too, but also its predictions. So the limit is wide unless
        they have stayed behind. If they have in nearly all rows, by more than their `rmse`, that
        lead is the factor.
        """
        usual, fit = self._reference.values, self._reference.fit
        checked, sizes = slice(len(scored.predicted)), measures.magnitude(self.values)
        shift, counts = mean(sizes) - usual.magnitude.mean, count(sizes)
        # Wrong cells or a fog move the mean too, but leave the last tenth of the values behind.
        rise = quantiles(sizes, TAIL) - usual.size_deciles[:, 0]
        fall = usual.size_deciles[:, 1] - quantiles(sizes, 1 - TAIL)
        size = np.clip(2 * np.where(shift > 0, rise, fall), 0, np.abs(shift))
        move = self._usual_move(usual.magnitude, shift, counts)
        limit = move + np.maximum(np.log(_SHARED_UNIT_FACTOR), usual.magnitude.std)

        gaps, least = scored.excess - fit.median_excess[:, None], np.log(_UNIT_FACTOR)
        lead = quantiles(gaps, 1 / 2)
        leads = abs(lead) > np.maximum(least, self._usual_move(fit.excess, lead, counts[checked]))
        is_alone = leads & (lead * shift[checked] > 0)
        limit[checked][is_alone] = np.maximum(least, move[checked])[is_alone]
        error = quantiles(np.log1p(scored.rmse / np.abs(scored.predicted)), 1 / 2)
        is_far = leads & (quantiles(gaps * np.sign(lead)[:, None], TAIL) > error)
        is_far &= ~usual.is_episodic[checked]
        # Predictions do not follow a column far out of its range, so there its own move counts.
        far = np.flatnonzero(is_far & (size[checked] < np.maximum(abs(lead), 2 * limit[checked])))
        # Of two columns that contradict each other, the one that has moved is to fail by more.
        limit[far] = np.where(is_alone[far], least / 2, least)
        shift[far], size[far] = lead[far], np.abs(lead[far])
        # One shower is a hundred times another, and no other column foretells it.
        showers = np.ptp(usual.size_deciles, axis=1) + np.log(_SHARED_UNIT_FACTOR)
        limit = np.exp(np.where(usual.is_episodic, showers, limit))
        is_judged = self._is_number & (quantiles(sizes, 1 / 2) != measures.magnitude(usual.floor))
        factors = np.where(is_judged & (2 * counts >= MIN_VALUES), np.exp(size), np.nan)
        words = list(map(measures.times_larger, shift))
        return for_each("unit", self.names, 1, factors, limit, detail=words.__getitem__)

    def _usual_move(self, usual: Spread, side: Floats, counts: Floats) -> Floats:
        """Return how far a mean may move to one side, by the windows or by sampling noise."""
        edge = np.where(side > 0, usual.high[:, self.length], usual.low[:, self.length])
        noise = STANDARD_ERRORS * usual.std / np.sqrt(counts)
        move: Floats = np.maximum(measures.WINDOW_SLACK * np.abs(edge - usual.mean), noise)
        return move
