"""Checks of each column's values: constant, zero, in another unit, or out of range."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from polars_outliers._arrays import Floats, Indices, Mask
from polars_outliers._forest.check.counts import STANDARD_ERRORS, percent, share_limit
from polars_outliers._forest.check.limits import Measurement
from polars_outliers._forest.check.measures import magnitude, size_deciles
from polars_outliers._forest.check.ranks import commonest, finite_mean, finite_median
from polars_outliers._forest.check.reference import Reference
from polars_outliers._forest.check.stretches import Spread
from polars_outliers._forest.columns.encoding import Encoding
from polars_outliers._forest.output.display import number

_CONSTANT_MARGIN = 0.8
_ZEROS_MARGIN = 0.5
_NEAR_MARGIN, _FAR_MARGIN = 0.5, 0.2
_NEAR_SLACK, _FAR_SLACK = 0.05, 0.25  # of the range's width
# The least change of unit, if the predictions stayed far behind, stayed behind, or moved too.
_SURE_UNIT_FACTOR, _UNIT_FACTOR, _SHARED_UNIT_FACTOR = 1.15, 1.35, 2.0
_FAR_SCORE = 2.5  # in a prediction's relative errors
_FAR_MOVE = 2  # in the column's own limit
_STRETCH_SLACK = 1.5  # times the furthest that a stretch has moved
_MIN_UNIT_VALUES = 5


@dataclass(frozen=True)
class Values:
    """A batch's sample, of shape (n_features, n_rows), beside the reference data.

    `length` chooses the stretches to compare with.
    """

    values: Floats
    encoding: Encoding
    reference: Reference
    length: int

    @cached_property
    def _names(self) -> list[str]:
        return [feature.name for feature in self.encoding.numbers + self.encoding.categories]

    @cached_property
    def _counts(self) -> Indices:
        counts: Indices = (~np.isnan(self.values)).sum(axis=1)
        return counts

    @cached_property
    def _is_number(self) -> Mask:
        """Times and keys are left out: they move on with each batch."""
        marked: Mask = self.reference.is_steady.astype(bool)
        marked[len(self.encoding.numbers) :] = False
        return marked

    def zeros(self) -> Measurement:
        """Measure the share of zeros."""
        usual = self.reference.values.zeros
        shares = (self.values == 0).sum(axis=1) / self._counts
        return Measurement(
            "zeros",
            self._names,
            usual.mean,
            np.where(self._is_number, shares, np.nan),
            share_limit(usual.mean, usual.high[:, self.length], _ZEROS_MARGIN, self._counts),
            lambda i: (
                f"{self._names[i]!r} is zero in {percent(shares[i])} of its values, "
                f"against {percent(usual.mean[i])} in the reference data"
            ),
        )

    def constant(self) -> Measurement:
        """Measure the share of the commonest value."""
        usual, n_numbers = self.reference.values, len(self.encoding.numbers)
        value, count = commonest(np.sort(self.values, axis=1))
        shares = count / self._counts
        mean, highest = np.where(
            value == usual.mode,
            [usual.at_mode.mean, usual.at_mode.high[:, self.length]],
            [usual.at_runner_up.mean, usual.at_runner_up.high[:, self.length]],
        )

        def cause(i: int) -> str:
            shown = number(value[i])
            if i >= n_numbers:
                shown = repr(self.encoding.texts[i - n_numbers].levels[int(value[i])])
            return f"{self._names[i]!r} has gone constant: {percent(shares[i])} of it is {shown}"

        return Measurement(
            "constant",
            self._names,
            usual.at_mode.mean,
            np.where(self.reference.is_steady, shares, np.nan),
            share_limit(mean, highest, _CONSTANT_MARGIN, self._counts),
            cause,
        )

    def out_of_range(self) -> Measurement:
        """Measure the share of values clearly outside the fitted range."""
        low, high = self.reference.values.low, self.reference.values.high
        beyond = np.maximum(low[:, None] - self.values, self.values - high[:, None])
        beyond /= (high - low)[:, None]
        n_outside, n_far = ((beyond > slack).sum(axis=1) for slack in (_NEAR_SLACK, _FAR_SLACK))
        shares, usual = n_outside / self._counts, np.zeros(len(low))
        # A record day oversteps the range by a little.
        margin = np.where(2 * n_far > n_outside, _FAR_MARGIN, _NEAR_MARGIN)
        return Measurement(
            "out_of_range",
            self._names,
            usual,
            np.where(self._is_number, shares, np.nan),
            share_limit(usual, usual, margin, self._counts),
            lambda i: (
                f"{self._names[i]!r} has left the fitted range, {number(low[i], 4)} to "
                f"{number(high[i], 4)}, in {percent(shares[i])} of its values: if they are "
                "right, refit the model"
            ),
        )

    def unit(self, predicted: Floats, rmse: Floats) -> Measurement:
        """Measure the factor by which a column's typical size has changed.

        A cold day moves the temperature too, but also its predictions. So the limit is wide unless
        they have stayed behind. If they have by far more than their `rmse`, that lead is the
        factor. Both are of shape (n_checked, n_rows).
        """
        usual, excess = self.reference.values.magnitude, self.reference.fit.excess
        checked, magnitudes = slice(len(predicted)), magnitude(self.values)
        mean, counts = finite_mean(magnitudes)
        shift = mean - usual.mean
        # Wrong cells or a fog move the mean too, but leave the last tenth of the values behind.
        moved = size_deciles(magnitudes) - self.reference.values.size_deciles
        size = np.clip(2 * np.where(shift > 0, moved[:, 0], -moved[:, 1]), 0, np.abs(shift))
        move = self._usual_move(usual, shift, counts)
        limit = move + np.maximum(np.log(_SHARED_UNIT_FACTOR), usual.std)

        gaps = (
            magnitudes[checked] - magnitude(predicted) - self.reference.fit.median_excess[:, None]
        )
        lead = finite_median(gaps)
        least = np.log(_UNIT_FACTOR)
        leads = np.abs(lead) > np.maximum(least, self._usual_move(excess, lead, counts[checked]))
        is_alone = leads & (lead * shift[checked] > 0)
        limit[checked][is_alone] = np.maximum(least, move[checked])[is_alone]
        error = finite_median(np.log1p(rmse / np.abs(predicted)))
        scatter = finite_median(np.abs(gaps - lead[:, None]))  # a unit is the same in every row
        is_far = leads & (np.abs(lead) > _FAR_SCORE * np.maximum(error, 1.5 * scatter))
        # Predictions do not follow a column far out of its range, so there its own move counts.
        far = np.flatnonzero(
            is_far & (size[checked] < np.maximum(np.abs(lead), _FAR_MOVE * limit[checked]))
        )
        # Of two columns that contradict each other, the one that has moved is to fail by more.
        limit[far] = np.maximum(least - size[far] * is_alone[far], np.log(_SURE_UNIT_FACTOR))
        shift[far], size[far] = lead[far], np.abs(lead[far])
        factors = np.exp(size)
        return Measurement(
            "unit",
            self._names,
            np.ones(len(shift)),
            np.where(self._is_number & (counts >= _MIN_UNIT_VALUES), factors, np.nan),
            np.exp(limit),
            lambda i: (
                f"{self._names[i]!r} is about {number(np.exp(abs(shift[i])), 2)} times "
                f"{'larger' if shift[i] > 0 else 'smaller'} than usual: its unit "
                "may have changed; if not, refit the model"
            ),
        )

    def _usual_move(self, usual: Spread, side: Floats, counts: Indices) -> Floats:
        """Return how far a mean may move to one side, by the stretches or by sampling noise."""
        edge = np.where(side > 0, usual.high[:, self.length], usual.low[:, self.length])
        noise = STANDARD_ERRORS * usual.std / np.sqrt(counts)
        move: Floats = np.maximum(_STRETCH_SLACK * np.abs(edge - usual.mean), noise)
        return move
