"""Checks of each column's values: constant, zero, in another unit, or out of range."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from polars_outliers._arrays import Floats, Indices, Mask
from polars_outliers._forest.check.counts import percent, share_limit
from polars_outliers._forest.check.limits import Measurement
from polars_outliers._forest.frames.encoding import Encoding
from polars_outliers._forest.frames.reference import Reference, Spread, magnitude, size_deciles
from polars_outliers._forest.preprocess.ranks import commonest
from polars_outliers._forest.report.display import number

STANDARD_ERRORS = 3.5

_CONSTANT_MARGIN = 0.8
_ZEROS_MARGIN = 0.5
_RANGE_MARGIN = 0.4
_RANGE_SLACK = 0.05  # of its width
_MIN_UNIT_FACTOR = 1.3
_MIN_SHARED_UNIT_FACTOR = 2.0  # where the other columns have moved with it
_STRETCH_SLACK = 1.5
_MIN_UNIT_VALUES = 5


def finite_mean(values: Floats) -> tuple[Floats, Indices]:
    """Return the mean and the count of each feature's finite values."""
    finite = np.isfinite(values)
    count = finite.sum(axis=1)
    return np.where(finite, values, 0).sum(axis=1) / count, count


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
            share_limit(usual.high[:, self.length], _ZEROS_MARGIN, self._counts),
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
        highest = np.where(
            value == usual.mode,
            usual.at_mode.high[:, self.length],
            usual.at_runner_up.high[:, self.length],
        )

        def cause(i: int) -> str:
            shown = number(value[i])
            if i >= n_numbers:
                shown = repr(self.encoding.categories[i - n_numbers].levels[int(value[i])])
            return f"{self._names[i]!r} has gone constant: {percent(shares[i])} of it is {shown}"

        return Measurement(
            "constant",
            self._names,
            usual.at_mode.mean,
            np.where(self.reference.is_steady, shares, np.nan),
            share_limit(highest, _CONSTANT_MARGIN, self._counts),
            cause,
        )

    def out_of_range(self) -> Measurement:
        """Measure the share of values clearly outside the fitted range."""
        low, high = self.reference.values.low, self.reference.values.high
        slack = _RANGE_SLACK * high - _RANGE_SLACK * low
        outside = (self.values < (low - slack)[:, None]) | (self.values > (high + slack)[:, None])
        shares, usual = outside.sum(axis=1) / self._counts, np.zeros(len(low))
        return Measurement(
            "out_of_range",
            self._names,
            usual,
            np.where(self._is_number, shares, np.nan),
            share_limit(usual, _RANGE_MARGIN, self._counts),
            lambda i: (
                f"{self._names[i]!r} has left the fitted range, {number(low[i], 4)} to "
                f"{number(high[i], 4)}, in {percent(shares[i])} of its values: if they are "
                "right, refit the model"
            ),
        )

    def unit(self, predicted: Floats) -> Measurement:
        """Measure the factor by which a column's typical size has changed.

        A cold day moves the temperature too, but also its predictions, which are of shape
        (n_checked, n_rows). So the limit is tight only where they have stayed behind.
        """
        usual, excess = self.reference.values.magnitude, self.reference.fit.excess
        checked, magnitudes = slice(len(predicted)), magnitude(self.values)
        mean, counts = finite_mean(magnitudes)
        shift = mean - usual.mean
        side, least = np.sign(shift), np.log(_MIN_UNIT_FACTOR)
        limit = self._usual_move(usual, side, counts)
        limit += np.maximum(np.log(_MIN_SHARED_UNIT_FACTOR), usual.std)
        ahead = finite_mean(magnitudes[checked] - magnitude(predicted))[0] - excess.mean
        usual_lead = self._usual_move(excess, side[checked], counts[checked])
        alone = ahead * side[checked] > np.maximum(least, usual_lead)
        noise = STANDARD_ERRORS * usual.std / np.sqrt(counts)
        limit[checked] = np.where(alone, np.maximum(least, noise[checked]), limit[checked])
        # Wrong cells or a fog move the mean too, but leave the last tenth of the values behind.
        moved = (size_deciles(magnitudes) - self.reference.values.size_deciles) * side[:, None]
        last = np.where(side > 0, moved[:, 0], moved[:, 1])
        factors = np.exp(np.clip(2 * last, 0, np.abs(shift)))
        return Measurement(
            "unit",
            self._names,
            np.ones(len(shift)),
            np.where(self._is_number & (counts >= _MIN_UNIT_VALUES), factors, np.nan),
            np.exp(limit),
            lambda i: (
                f"{self._names[i]!r} is about {number(factors[i], 2)} times "
                f"{'larger' if shift[i] > 0 else 'smaller'} than in the reference data: its unit "
                "may have changed; if not, refit the model"
            ),
        )

    def _usual_move(self, usual: Spread, side: Floats, counts: Indices) -> Floats:
        """Return how far a mean may move to one side, by the stretches or by sampling noise."""
        edge = np.where(side > 0, usual.high[:, self.length], usual.low[:, self.length])
        noise = STANDARD_ERRORS * usual.std / np.sqrt(counts)
        move: Floats = np.maximum(_STRETCH_SLACK * np.abs(edge - usual.mean), noise)
        return move
