"""Predicting the checked columns of some rows: the classic scorer, and the robust one's base."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from polars_outliers._arrays import Array, Floats, Indices, Mask, edges_of, slices
from polars_outliers._forest.columns.decimals import to_grid
from polars_outliers._forest.columns.domain import Domain
from polars_outliers._forest.columns.matrix import Matrix
from polars_outliers._forest.learners.calibration import Calibration, with_new_data_rates
from polars_outliers._forest.learners.column_model import ColumnModel, Inputs
from polars_outliers._forest.learners.error_model import SUSPECT, ErrorModel, Sample
from polars_outliers._forest.learners.marginals import Marginals
from polars_outliers._storage.records import record
from polars_outliers._threads import run_all

_CACHED_CELLS = 8192  # arrays of this size stay in the processor's cache


@dataclass(frozen=True)
class Estimates:
    """What a row says of its cells. All but `masked` are of shape (n_checked, n_rows).

    `mean` and `residual_std` are in the units of the column's model; `predicted` and `scale`, the
    unit of the score, in standardized units. `share` is a cell's part of the blame that it and its
    rivals bear, and `lost_to` the column of the one that took most of it, or -1. `masked`, of shape
    (n_numbers, n_rows), marks the cells that predictions did without.
    """

    mean: Floats
    residual_std: Floats
    predicted: Floats
    scale: Floats
    share: Floats
    lost_to: Indices
    masked: Mask

    def abs_scores(self, matrix: Matrix, rows: Indices | slice = slice(None)) -> Floats:
        """Return the size of each checked cell's score, and 0 for a missing cell."""
        checked = slice(len(self.mean))
        errors = np.abs(matrix.standardized[checked, rows] - self.predicted[:, rows])
        return np.where(matrix.missing[checked, rows], 0, errors / self.scale[:, rows])

    def sample(self, matrix: Matrix, columns: Indices, rows: Indices) -> Sample:
        """Return some cells as the error model reads them."""
        parts = matrix.values, matrix.standardized, self.mean, self.residual_std
        return Sample(columns, *(part[columns, rows] for part in parts))


@record("scorer", "transform models calibration")
@dataclass(frozen=True)
class Scorer:
    """A model for each checked column. The classic method uses `calibration` to name slips."""

    method: ClassVar[str] = "classic"

    domain: Domain
    models: list[ColumnModel]
    calibration: Calibration

    @property
    def columns(self) -> range:
        return range(len(self.models))

    @cached_property
    def errors(self) -> ErrorModel:
        units = model_units(self.domain, self.models)
        return ErrorModel(units, Marginals(self.calibration.quantiles, units), self.calibration)

    @cached_property
    def users(self) -> tuple[Indices, Indices, Floats]:
        """Who is predicted from each feature: a sparse matrix of starts, columns and slopes."""
        features = np.concatenate([model.predictors.numbers for model in self.models])
        columns = np.repeat(self.columns, [len(model.predictors.numbers) for model in self.models])
        slopes = np.concatenate(
            [np.sqrt(m.sensitivity.slopes**2 + m.sensitivity.losses) for m in self.models]
        )
        order = np.argsort(features, kind="stable")
        starts = edges_of(np.bincount(features, minlength=len(self.domain.centre)))
        return starts, columns[order], slopes[order]

    @cached_property
    def strongest_predictors(self) -> Indices:
        """The two checked columns that move each prediction most; itself if there are fewer."""
        strongest = np.repeat(self.columns, 2).reshape(-1, 2)
        for own, model in zip(strongest, self.models, strict=True):
            ranked = model.predictors.numbers[np.argsort(-np.abs(model.sensitivity.slopes))]
            ranked = ranked[ranked < len(self.models)][:2]
            own[: len(ranked)] = ranked
        return strongest

    def calibrated(self, calibration: Calibration) -> Self:
        """Return the scorer with another calibration of the same quantiles."""
        scorer = replace(self, calibration=calibration)
        vars(scorer)["errors"] = replace(self.errors, calibration=calibration)
        return scorer

    def inputs(
        self, matrix: Matrix, column: int, rows: Indices, masked: Mask, also: Indices | None = None
    ) -> Inputs:
        """Gather a column's predictors, less the masked cells and `also` one feature a row."""
        predictors = self.models[column].predictors
        features = predictors.numbers
        numbers = _block(matrix.units(predictors.transformed), features, rows)
        gone = _block(masked, features, rows)
        codes = _block(matrix.codes, predictors.categories, rows)
        numbers[gone if also is None else gone | (features[:, None] == also)] = np.nan
        return self.models[column].prepare(numbers, codes)

    def predict(
        self, matrix: Matrix, column: int, rows: Indices, masked: Mask, also: Indices | None = None
    ) -> tuple[Floats, Floats]:
        """Return a column's mean and residual_std in some rows."""
        if not len(rows):
            return np.empty(0), np.empty(0)
        folds = None if matrix.folds is None else matrix.folds[rows]
        return self.models[column].predict(self.inputs(matrix, column, rows, masked, also), folds)

    def scale(self, cells: Sample) -> tuple[Floats, Floats]:
        """Return predictions, and the unit of the score on the side of the observed values."""
        return cells.mean, cells.residual_std

    def estimates(
        self, matrix: Matrix, predictions: Sequence[tuple[Floats, Floats]], masked: Mask
    ) -> Estimates:
        """Join each column's mean and residual_std, and add its scale."""
        parts = np.empty((4, len(self.models), len(matrix)))
        parts[:2] = np.swapaxes(predictions, 0, 1)
        for part in slices(len(self.models), _CACHED_CELLS // max(len(matrix), 1) + 1):
            columns = np.array(self.columns[part])
            observed = matrix.values[columns], matrix.standardized[columns]
            parts[2:, part] = self.scale(Sample(columns[:, None], *observed, *parts[:2, part]))
        mean, residual_std, predicted, scale = parts
        share, lost_to = np.ones(mean.shape, np.float32), np.full(mean.shape, -1, np.int16)
        return Estimates(mean, residual_std, predicted, scale, share, lost_to, masked)

    def estimate(self, matrix: Matrix, masked: Mask, n_threads: int) -> Estimates:
        """Predict every checked cell from its row, less the masked cells."""
        rows = np.arange(len(matrix))
        both = run_all(lambda c: self.predict(matrix, c, rows, masked), self.columns, n_threads)
        return self.estimates(matrix, both, masked)

    def score(self, matrix: Matrix, set_aside: Mask, n_threads: int) -> Estimates:
        """Return the estimates for some rows, without predicting from the cells `set_aside`."""
        return self.estimate(matrix, set_aside, n_threads)

    def is_blamed(self, cells: Sample, is_masked: Mask) -> Mask:
        """Mark the cells that spoil their row."""
        return np.abs(cells.standardized - cells.mean) > SUSPECT * cells.residual_std  # type: ignore[no-any-return]

    def true_density(
        self,
        matrix: Matrix,
        masked: Mask,
        cells: Sample,
        rows: Indices,
        wrong: Floats,
        is_blamed: Mask,
    ) -> Floats:
        """Return the density of some cells of a matrix if they are true, given that if `wrong`."""
        return self.errors.true_density(cells)

    def as_recorded(self, predicted: Floats, column: int) -> Floats:
        """Give predictions the decimals of their column, and a sign that it has."""
        if self.domain.floor[column, 0] > -np.inf:
            lowest = max(self.calibration.quantiles[column, 0], 0)
            predicted = np.where(predicted < 0, lowest, predicted)
        step = 10 ** -self.errors.marginals.decimals[column]
        return to_grid(predicted, step, step) if step > 0 else predicted

    def for_own_table(self) -> Scorer:
        """Return the scorer for the rows of the fitted table that were not sampled."""
        return _OneRmse(self.domain, self.models, self.calibration)

    def for_new_data(self) -> Self:
        """Return the scorer for other tables, which may hold errors where this one had none."""
        return self.calibrated(with_new_data_rates(self.calibration)) if self.models else self

    def without_spare_folds(self) -> Self:
        """Return the scorer less the folds that only the training rows need."""
        return replace(self, models=[replace(m, folds=m.folds[: m.n_serving]) for m in self.models])


class _OneRmse(Scorer):
    """Scores all rows of a column by one RMSE, as the classic method does in its own table."""

    @cached_property
    def _rmse(self) -> Floats:
        return np.array([model.scale for model in self.models])

    def scale(self, cells: Sample) -> tuple[Floats, Floats]:
        return cells.mean, np.broadcast_to(self._rmse[cells.columns], cells.mean.shape)


def _block(features: Array, chosen: Indices, rows: Indices) -> Array:
    """Copy some rows of some features."""
    return features.take(chosen[:, None] * features.shape[1] + rows)  # type: ignore[no-any-return]


def model_units(domain: Domain, models: list[ColumnModel]) -> Domain:
    """Return the checked columns' domain, straight where their model takes no logarithm."""
    own = domain.take(slice(len(models)))
    is_curved = np.array([[model.predictors.transformed] for model in models])
    return replace(own, curvature=own.curvature * is_curved, knee=np.where(is_curved, own.knee, 1))
