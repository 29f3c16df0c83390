"""The robust method's scorer: its steps for a row, in order."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from polars_outliers._arrays import Floats, Indices, Mask
from polars_outliers._forest.columns.domain import EXTREME, REMOTE
from polars_outliers._forest.columns.matrix import UNSEEN, Matrix
from polars_outliers._forest.columns.validity import shared_codes
from polars_outliers._forest.evidence.numbers.blame import blame
from polars_outliers._forest.evidence.numbers.extremes import Extremes
from polars_outliers._forest.evidence.numbers.scorer import Estimates, Scorer
from polars_outliers._forest.evidence.series.errors import SeriesErrors
from polars_outliers._forest.learners.error_model import Sample, student_t
from polars_outliers._forest.learners.predictors import UNUSED, RowsOf
from polars_outliers._storage.records import record

_MAX_OVERSHOOT = 1.5  # times as far as a column's data runs
_RELATED = 0.1  # a standardized slope
_UNFAMILIAR_ROWS = 1e-3  # the share of rows that follow rules of their own, with no sign of it
_UNFAMILIAR_CELLS = 0.25  # the share of such a row's cells that are unlike their prediction
_LOOSE_DEGREES = 4  # of such cells' Student's t
_ABSURD = 100  # the least odds that a value absurdly far from all others is wrong
_SMOOTH = 0.25  # of a column's spread
_STRAY = 2.5  # in residual_std: how far such a row strays between ordinary neighbours


@record("robust_scorer", "transform models calibration series extremes")
@dataclass(frozen=True)
class RobustScorer(Scorer):
    """Scores by the error model, with the blame for a row on the cells that spoil it."""

    method: ClassVar[str] = "robust"

    series: SeriesErrors | None
    extremes: Extremes

    def score(self, matrix: Matrix, set_aside: Mask, n_threads: int) -> Estimates:
        """Predict without absurd values, and then without the cells that take the blame."""
        estimates = self.estimate(matrix, set_aside | self.unusable(matrix), n_threads)
        return blame(self, matrix, estimates, n_threads)

    def unusable(self, matrix: Matrix) -> Mask:
        """Mark the absurd values, from which nothing is predicted, unless they are part of a trend.

        That takes one of the value's own predictors to have moved the same way, and about as far.
        Wrong values seldom keep that proportion, but for placeholders beside each other.
        """
        absurd = self.domain.is_absurd(matrix.values, matrix.standardized)
        if self.series:  # the context is made of sound cells, however far out
            absurd[-self.series.n_features :] = False
        columns, rows = np.divmod(np.flatnonzero(absurd[: len(self.models)]), len(matrix))
        if len(rows):
            absurd[columns, rows] = ~self._are_followed(matrix, columns, rows)
        checked = slice(len(self.models))
        domain = self.domain.take(checked)
        held = matrix.values[checked], matrix.standardized[checked]
        absurd[checked] |= domain.is_magnified(*held) | shared_codes(*held, domain)
        return absurd

    def _are_followed(self, matrix: Matrix, columns: Indices, rows: Indices) -> Mask:
        """Mark the cells that have a related predictor out of range, in proportion."""
        domain, slopes = self.domain, self.models.sensitivity.slopes[:, columns]
        features = np.vstack([self.models.predictors.numbers[:, columns], columns])
        standardized = matrix.standardized[features, rows]
        reach = standardized / domain.extreme[features, 0]
        is_code = domain.is_placeholder(matrix.values[features, rows], standardized, features)
        follows = (domain.outside(standardized, features) > 0) & ~(is_code & is_code[-1])
        is_alike = np.abs(np.log(np.sign(slopes) * reach[:-1] / reach[-1])) < np.log(EXTREME)
        return (follows[:-1] & is_alike & (np.abs(slopes) > _RELATED)).any(axis=0)  # type: ignore[no-any-return]

    def adjusted(self, matrix: Matrix, masked: Mask, cells: Sample, rows: RowsOf) -> Sample:
        """Bound the mean. Allow for drift since the reference data, and for a series' events.

        A column is taken to go on moving with a time as it did: along its trend, and at random.
        """
        predictors, moves = self.models.predictors, self.models.sensitivity
        columns, std = cells.columns, cells.residual_std
        for feature, age in matrix.ages.items():
            span = (predictors.high - predictors.low) * (predictors.numbers == feature)
            slope, loss = ((span * p).sum(axis=0)[columns] for p in (moves.slopes, moves.losses))
            std = np.sqrt(std**2 + (slope * age[rows]) ** 2 + loss * age[rows])
        if self.series:
            added = self.series.added_variance(matrix, self.domain, self.models, columns, rows)
            std = np.sqrt(std**2 + added)
        return cells._replace(mean=self._bounded(matrix, masked, cells, rows), residual_std=std)

    def is_smooth(self, columns: Indices) -> Mask:
        """Mark the columns of a series that move little from one reading to the next."""
        return self.series.usual_spreads[columns] < _SMOOTH if self.series else columns < 0

    def event_density(self, matrix: Matrix, cells: Sample, rows: Indices) -> Floats:
        """Return what the steps and peaks of a series add to the density of true values."""
        if self.series is None:
            return np.zeros(len(rows))
        return self.series.event_density(matrix, self.domain, self.errors, cells, rows)

    def _bounded(self, matrix: Matrix, masked: Mask, cells: Sample, rows: RowsOf) -> Floats:
        """Let a prediction leave its column's range only as far as its predictors leave theirs.

        While they are all in range, it stays above zero in a column that does.
        """
        mean, (lowest, highest, zero) = cells.mean, self._limits.take(cells.columns, axis=1)
        if not (is_far := (mean < np.maximum(lowest, zero)) | (mean > highest)).any():
            return mean
        parts = np.broadcast_arrays(cells.columns, np.arange(len(matrix))[rows], zero)
        columns, rows, zero = (part[is_far] for part in parts)
        features, units = self.models.predictors.numbers[:, columns], self.errors.units
        is_unused = masked[features, rows] | (features == UNUSED)
        values = np.where(is_unused, np.nan, matrix.standardized[features, rows])
        reach = np.fmax(EXTREME * np.abs(values) / self.domain.extreme[features, 0], 1)
        limit = reach.max(axis=0, initial=1) * _MAX_OVERSHOOT * units.extreme[columns, 0] / EXTREME
        low, high = units.transformed(np.array([-limit, limit]), columns)
        is_familiar = ~(self.domain.outside(values, features) > 0).any(axis=0)
        mean = mean.copy()
        mean[is_far] = mean[is_far].clip(np.where(is_familiar, np.maximum(low, zero), low), high)
        return mean

    @cached_property
    def _limits(self) -> Floats:
        """In each model's units: the usual bounds, and zero, or -inf if values go below it."""
        units, each = self.errors.units, np.c_[self.columns]
        limits = np.hstack([_MAX_OVERSHOOT / EXTREME * units.extreme * [-1, 1], units.floor])
        return np.where(np.isinf(limits), limits, units.transformed(limits, each)).T

    def scale(self, cells: Sample) -> tuple[Floats, Floats]:
        """Return predictions, and the unit of the score on the side of the observed values."""
        standardized = np.where(np.isinf(cells.values), cells.values, cells.standardized)
        return self.errors.scale(cells._replace(standardized=standardized))

    def is_blamed(self, cells: Sample, is_masked: Mask) -> Mask:
        """Mark the cells that spoil their row. A converted copy does not count again."""
        return is_masked & (np.diff(self.users[0]) > 0)[cells.columns]

    def true_density(
        self,
        matrix: Matrix,
        masked: Mask,
        cells: Sample,
        rows: Indices,
        wrong: Floats,
        is_blamed: Mask,
    ) -> Floats:
        """Return the density of some cells of a matrix if they are true, given that if `wrong`.

        The fitted relations may not apply to a row that is visibly unlike the reference data,
        unless its neighbours in time show that they do.
        """
        is_anchored = np.zeros(len(rows), bool)
        if self.series:
            is_anchored = ~matrix.missing[cells.columns - self.series.n_features, rows]
        is_unfamiliar: Mask = (matrix.codes[:, rows] == UNSEEN).any(axis=0)
        is_out = self.domain.is_out_of_range(matrix.standardized) & ~masked
        is_unfamiliar |= self.models.predictors.any_of(is_out, cells.columns, rows)
        plain = self.errors.true_density(cells)
        true = plain + self.event_density(matrix, cells, rows)
        strange = true + _UNFAMILIAR_CELLS * (self._loose_density(cells, is_anchored) - true)

        # Several surprises in a row are likelier one unfamiliar row than as many errors.
        evidence = np.log((strange + wrong) / (true + wrong)) * is_blamed
        odds = np.exp(np.minimum(np.bincount(rows, evidence)[rows] - evidence, 100))
        odds *= np.where(is_unfamiliar & ~is_anchored, 1, _UNFAMILIAR_ROWS)
        true = (true + odds * strange) / (1 + odds)

        # Such excuses may keep a remote value, but must not hide it. Nor may a long tail.
        expected = self.errors.units.untransformed(cells.mean, cells.columns)
        outside = self.domain.outside(np.array([cells.standardized, expected]), cells.columns)
        true = np.where(
            outside[0] > REMOTE * (1 + np.maximum(outside[1], 0)), np.minimum(plain, true), true
        )
        is_absurd = np.abs(cells.standardized) > self.extremes.limits[cells.columns]
        return np.where(  # type: ignore[no-any-return]
            is_absurd & masked[cells.columns, rows], np.minimum(true, wrong / _ABSURD), true
        )

    def _loose_density(self, cells: Sample, is_anchored: Mask) -> Floats:
        """Return the density of true values that are unlike their prediction."""
        errors = self.errors
        width = np.hypot(errors.marginals.spread[cells.columns], cells.residual_std)
        predicted = errors.units.untransformed(cells.mean, cells.columns)
        distance, slope = errors.departures(cells, predicted)
        loose = student_t(distance / width, _LOOSE_DEGREES) / (width * slope)
        if is_anchored.any():
            residuals, unit = errors.residuals(cells)
            strayed = np.exp(-((residuals / _STRAY) ** 2) / 2) / (
                np.sqrt(2 * np.pi) * _STRAY * unit
            )
            loose = np.where(is_anchored, strayed, loose)
        return loose * errors.rarity(cells.columns, cells.values)  # type: ignore[no-any-return]

    def for_own_table(self) -> Scorer:
        """Return itself, since all rows are scored alike."""
        return self
