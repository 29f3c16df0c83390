"""The robust method's scorer: its steps for a row, in order."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from polars_outliers._arrays import Floats, Indices, Mask
from polars_outliers._forest.columns.domain import EXTREME
from polars_outliers._forest.columns.matrix import UNSEEN, Matrix
from polars_outliers._forest.evidence.numbers.blame import blame
from polars_outliers._forest.evidence.numbers.diagnosis import Diagnosis, diagnose
from polars_outliers._forest.evidence.numbers.scorer import Estimates, Scorer
from polars_outliers._forest.evidence.series.errors import SeriesErrors
from polars_outliers._forest.learners.error_model import Sample
from polars_outliers._forest.learners.slips import NO_SLIP, SWAP
from polars_outliers._storage.records import record

_MAX_OVERSHOOT = 1.5  # times as far as a column's data runs
_WIDE = 100  # columns; every new row then leaves some range, so only a cell's predictors count


@record("robust_scorer", "transform models calibration series")
@dataclass(frozen=True)
class RobustScorer(Scorer):
    """Scores by the error model, with the blame for a row on the cells that spoil it."""

    method: ClassVar[str] = "robust"
    certainty: ClassVar[float] = 1.0

    series: SeriesErrors | None

    def score(self, matrix: Matrix, n_threads: int) -> Estimates:
        """Predict without absurd values, and then without the cells that take the blame."""
        return blame(self, matrix, self.estimate(matrix, self.absurd(matrix), n_threads), n_threads)

    def absurd(self, matrix: Matrix) -> Mask:
        """Mark what nothing should be predicted from: placeholders and extreme values.

        Where other cells of the row are out of range too, a trend may have gone on, and blame must
        decide. Placeholders are no such company, nor are values of an impossible sign.
        """
        domain, n_checked = self.domain, len(self.models)
        placeholders = domain.is_placeholder(matrix.values, matrix.standardized)
        extreme = domain.is_extreme(matrix.standardized)
        absurd: Mask = placeholders | extreme
        if self.series:  # the context is made of sound cells, however far out
            absurd[-self.series.n_features :] = False
        rows = np.flatnonzero(absurd.any(axis=0))
        company = domain.is_out_of_range(matrix.standardized[:, rows])
        company &= ~placeholders[:, rows] & self._is_witness[:, None]
        may_be_negative = self.calibration.negative[:, None] > 0.5
        company[:n_checked] &= may_be_negative | (matrix.values[:n_checked, rows] >= 0)
        is_vouched = (company.sum(axis=0) > company) & ~(placeholders & extreme)[:, rows]
        absurd[:n_checked, rows] &= ~is_vouched[:n_checked]
        return absurd

    @cached_property
    def _is_witness(self) -> Mask:
        """Mark the numbers that count as evidence on others. A converted copy predicts nothing."""
        is_used: Mask = np.diff(self.users[0]) > 0
        return is_used if is_used[: len(self.models)].any() else np.ones_like(is_used)

    def predict(
        self, matrix: Matrix, column: int, rows: Indices, masked: Mask, also: Indices | None = None
    ) -> tuple[Floats, Floats]:
        """Return a column's mean and residual_std in some rows."""
        mean, residual_std = super().predict(matrix, column, rows, masked, also)
        residual_std = self.widened(matrix, column, rows, residual_std)
        return self.bounded(matrix, column, rows, masked, mean), residual_std

    def widened(self, matrix: Matrix, column: int, rows: Indices, residual_std: Floats) -> Floats:
        """Allow for the steps, peaks and gaps of a series."""
        if self.series is None:
            return residual_std
        return self.series.widened(matrix, self.domain, self.models[column], rows, residual_std)

    def event_density(self, matrix: Matrix, cells: Sample, rows: Indices) -> Floats:
        """Return what the steps and peaks of a series add to the density of true values."""
        if self.series is None:
            return np.zeros(len(rows))
        return self.series.event_density(matrix, self.domain, self.errors, cells, rows)

    def bounded(
        self, matrix: Matrix, column: int, rows: Indices, masked: Mask, mean: Floats
    ) -> Floats:
        """Let a prediction leave its column's range only as far as its predictors leave theirs.

        While they are all in range, it stays above zero in a column that does.
        """
        units, limits, zero = self.errors.units, self._limits[column], self._zeros[column]
        far = np.flatnonzero((mean < max(limits[0], zero)) | (mean > limits[1]))
        if not len(far):
            return mean
        cells = np.ix_(features := self.models[column].predictors.numbers, rows[far])
        reach = EXTREME * np.abs(matrix.standardized[cells]) / self.domain.extreme[features]
        furthest = np.nan_to_num(reach * ~masked[cells]).max(axis=0, initial=1)
        limit = furthest * _MAX_OVERSHOOT * units.extreme[column] / EXTREME
        low, high = units.transformed(-limit, column), units.transformed(limit, column)
        values, ranges = matrix.standardized[cells], self.domain.take(features)
        is_familiar = ~(ranges.is_out_of_range(values) & ~masked[cells]).any(axis=0)
        mean = mean.copy()
        mean[far] = mean[far].clip(np.where(is_familiar, np.maximum(low, zero), low), high)
        return mean

    @cached_property
    def _zeros(self) -> Floats:
        """Zero in the units of each column's model, or -inf where it has negative values."""
        units = self.errors.units
        zeros = units.standardized(np.zeros((len(self.models), 1)))
        zeros = np.where(zeros <= units.low, zeros, -np.inf)[:, 0]
        return np.where(np.isinf(zeros), zeros, units.transformed(zeros, np.arange(len(zeros))))

    @cached_property
    def _limits(self) -> Floats:
        units = self.errors.units
        return units.transformed(
            _MAX_OVERSHOOT / EXTREME * units.extreme * [-1, 1], np.arange(len(self.models))[:, None]
        )

    def scale(
        self,
        columns: Indices | int,
        values: Floats,
        standardized: Floats,
        mean: Floats,
        residual_std: Floats,
    ) -> tuple[Floats, Floats]:
        """Return predictions, and the unit of the score on the side of the observed values."""
        return self.errors.scale(
            columns, values, np.where(np.isinf(values), values, standardized), mean, residual_std
        )

    def diagnose(
        self, matrix: Matrix, estimates: Estimates, columns: Indices, rows: Indices
    ) -> Diagnosis:
        """Return the probability and the slip of some finite cells, sorted by row."""
        distinct, which = np.unique(rows, return_inverse=True)
        outside = self.domain.is_out_of_range(matrix.standardized[:, distinct])
        outside &= ~estimates.masked[:, distinct] & self._is_witness[:, None]
        is_unfamiliar = outside.sum(axis=0)[which] > outside[columns, which]
        for column in np.unique(columns).tolist() if len(self.models) > _WIDE else ():
            own, features = columns == column, self.models[column].predictors.numbers
            if len(features):
                is_unfamiliar[own] = outside[np.ix_(features, which[own])].any(axis=0)
        is_unfamiliar |= (matrix.codes[:, distinct] == UNSEEN).any(axis=0)[which]
        is_anchored = np.zeros(len(rows), bool)
        if self.series:
            is_anchored = ~matrix.missing[columns - self.series.n_features, rows]
        cells, share = estimates.sample(matrix, columns, rows), estimates.share[columns, rows]
        found = diagnose(
            self.errors,
            cells,
            rows,
            estimates.masked[columns, rows] & self._is_witness[columns],
            is_unfamiliar & ~is_anchored,
            matrix.values[: len(self.models)],
            self.event_density(matrix, cells, rows),
            is_anchored,
        )
        probability = found.probability * np.where(found.slip == SWAP, 1, share)
        slip = np.where(probability > 0.5, found.slip, NO_SLIP)
        return Diagnosis(probability, slip, found.partner)

    def for_own_table(self) -> Scorer:
        """Return itself, since all rows are scored alike."""
        return self
