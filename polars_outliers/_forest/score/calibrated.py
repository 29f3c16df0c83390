"""The scales and likelihoods of the robust method."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from polars_outliers._arrays import Floats, Indices
from polars_outliers._forest.preprocess.matrix import Matrix
from polars_outliers._forest.score.scorer import Estimates, Scorer

SUSPECT = 3.0  # fixed, so that scores do not depend on the caller's threshold
MIN_RESIDUAL_STD = 0.03  # in likelihoods and weights, so that no exact relation outweighs all else
_ESTIMATION_MARGIN = 1.07  # a scale is an estimate, and one too small costs good cells
_TIGHT, _MIN_SCORE_SCALE = 0.3, 0.015  # in standardized units
_DEGREES_OF_FREEDOM = 4


@dataclass(frozen=True)
class CalibratedScorer(Scorer):
    """`tails` multiplies a column's scale and `floors` bounds it; both of shape (n_checked, 2)."""

    tails: Floats
    floors: Floats

    def in_standard_units(
        self, column: int, predicted: Floats, residual_std: Floats, observed: Floats
    ) -> tuple[Floats, Floats]:
        """Return predictions, and the scale of their errors on the side of the observed values."""
        centre, scale = self.untransformed(column, predicted, residual_std, observed)
        is_above = observed >= centre
        scale *= self.tails[column].take(is_above)
        # The tighter a relation, the more of its misfits are rounding and rare harmless cases.
        scale *= np.maximum(1, np.sqrt(np.sqrt(_TIGHT / scale)))
        least: Floats | float = _MIN_SCORE_SCALE
        if self.models[column].predictors.transformed:
            least = least * np.minimum(1, self.transform.stretch(centre, column))
        return centre, np.maximum(np.sqrt(scale**2 + least**2), self.floors[column].take(is_above))

    def untransformed(
        self, column: int, predicted: Floats, residual_std: Floats, observed: Floats
    ) -> tuple[Floats, Floats]:
        """Return the same before any allowance for tails and tight relations."""
        scale = _ESTIMATION_MARGIN * residual_std
        if self.models[column].predictors.transformed and self.transform.curvature[column, 0]:
            centre = self.transform.untransformed(predicted, column)
            side = np.where(observed >= centre, SUSPECT, -SUSPECT)
            scale = (self.transform.untransformed(predicted + side * scale, column) - centre) / side
            predicted = centre
        return predicted, np.maximum(scale, 1e-6)

    def scores(
        self,
        matrix: Matrix,
        column: int,
        rows: Indices | slice,
        predicted: Floats,
        residual_std: Floats,
    ) -> Floats:
        """Return the scores of cells, with NaN for missing ones."""
        observed = matrix.observed(column, rows)
        centre, scale = self.in_standard_units(column, predicted, residual_std, observed)
        return (observed - centre) / scale  # type: ignore[no-any-return]

    def all_scores(self, matrix: Matrix, estimates: Estimates) -> Floats:
        """Return the scores of every checked cell."""
        by_column = zip(self.columns, estimates.predicted, estimates.residual_std, strict=True)
        return np.array([self.scores(matrix, c, slice(None), p, d) for c, p, d in by_column])

    def evaluate(
        self,
        matrix: Matrix,
        column: int,
        rows: Indices | slice,
        predicted: Floats,
        residual_std: Floats,
    ) -> tuple[Floats, Floats]:
        """Return absolute scores and negative log-likelihoods (Student's t); 0 if missing."""
        size = np.abs(self.scores(matrix, column, rows, predicted, residual_std))
        residual_std = np.sqrt(residual_std**2 + MIN_RESIDUAL_STD**2)
        errors = matrix.units(self.models[column].predictors.transformed)[column, rows] - predicted
        surprise = np.log1p((errors / residual_std) ** 2 / _DEGREES_OF_FREEDOM)
        neg_log_likelihood = (_DEGREES_OF_FREEDOM + 1) / 2 * surprise + np.log(residual_std)
        missing = matrix.missing[column, rows]
        size[missing], neg_log_likelihood[missing] = 0, 0
        return size, neg_log_likelihood
