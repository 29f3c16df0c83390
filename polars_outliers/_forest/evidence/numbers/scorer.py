"""Predicting the checked columns of some rows: the classic scorer, and the robust one's base."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from polars_outliers._arrays import Floats, Indices, Mask, edges_of, slices
from polars_outliers._forest.columns.decimals import to_grid
from polars_outliers._forest.columns.domain import Domain
from polars_outliers._forest.columns.matrix import CACHED_CELLS, Matrix
from polars_outliers._forest.learners.calibration import Calibration, with_new_data_rates
from polars_outliers._forest.learners.column_models import ColumnModels
from polars_outliers._forest.learners.error_model import SUSPECT, ErrorModel, Sample
from polars_outliers._forest.learners.marginals import Marginals
from polars_outliers._forest.learners.predictors import EVERY, UNUSED, Inputs, RowsOf, gather
from polars_outliers._storage.records import record
from polars_outliers._threads import run_all, threads_for


class Estimates(NamedTuple):
    """What a row says of its cells. All but `masked` are of shape (n_checked, n_rows).

    `state` has four such arrays: `mean` and `residual_std`, in the units of the column's model; and
    `predicted` and the unit of the score, in standardized units. `share` is a cell's part of the
    blame that it and its rivals bear, and `lost_to` the column of the one that took most of it, or
    -1. `masked`, of shape (n_numbers, n_rows), marks the cells that predictions did without.
    """

    state: Floats
    share: Floats
    lost_to: Indices
    masked: Mask

    @classmethod
    def of(cls, parts: Sequence[Floats], masked: Mask) -> Estimates:
        """Start from the first parts of the state, with no blame shared."""
        shape = parts[0].shape
        state = np.empty((4, *shape))
        state[: len(parts)] = parts
        return cls(state, np.ones(shape, np.float32), np.full(shape, -1, np.int16), masked)

    @property
    def mean(self) -> Floats:
        return self.state[0]  # type: ignore[no-any-return]

    @property
    def residual_std(self) -> Floats:
        return self.state[1]  # type: ignore[no-any-return]

    def abs_scores(self, matrix: Matrix, rows: Indices | slice = slice(None)) -> Floats:
        """Return the size of each checked cell's score, and 0 for a missing cell."""
        checked, (predicted, scale) = slice(len(self.mean)), self.state[2:, :, rows]
        errors = np.abs(matrix.standardized[checked, rows] - predicted)
        return np.where(matrix.missing[checked, rows], 0, errors / scale)

    def sample(self, matrix: Matrix, columns: Indices, rows: RowsOf = EVERY) -> Sample:
        """Return some cells as the error model reads them."""
        parts = matrix.values, matrix.standardized, self.mean, self.residual_std
        return Sample(columns, *(gather(part, columns, rows) for part in parts))


@record("scorer", "transform models calibration")
@dataclass(frozen=True)
class Scorer:
    """A model for each checked column. The classic method uses `calibration` to name slips."""

    method: ClassVar[str] = "classic"

    domain: Domain
    models: ColumnModels
    calibration: Calibration

    @property
    def columns(self) -> range:
        return range(len(self.models))

    @cached_property
    def errors(self) -> ErrorModel:
        checked = self.domain.take(slice(len(self.models)))
        is_curved = self.models.predictors.transformed[:, None]
        curvature, knee = checked.curvature * is_curved, np.where(is_curved, checked.knee, 1)
        units = replace(checked, curvature=curvature, knee=knee)
        return ErrorModel(units, Marginals(self.calibration.quantiles, units), self.calibration)

    @cached_property
    def users(self) -> tuple[Indices, Indices, Floats]:
        """Who is predicted from each feature: a sparse matrix of starts, columns and slopes."""
        features, moves = self.models.predictors.numbers.T, self.models.sensitivity
        columns, slots = np.nonzero(features != UNUSED)
        features, slopes = features[columns, slots], np.sqrt(moves.slopes**2 + moves.losses)
        order = np.argsort(features, kind="stable")
        starts = edges_of(np.bincount(features, minlength=len(self.domain.centre)))
        return starts, columns[order], slopes[slots, columns][order]

    @cached_property
    def strongest_predictors(self) -> Indices:
        """The two checked columns that move each prediction most; itself if there are fewer."""
        features, slopes = self.models.predictors.numbers, self.models.sensitivity.slopes
        strengths = np.where((features != UNUSED) & (features < len(self.models)), abs(slopes), -2)
        candidates = np.vstack([features, self.columns, self.columns])
        ranking = np.argsort(-np.vstack([strengths, -np.ones((2, len(self.models)))]), axis=0)
        return np.take_along_axis(candidates, ranking[:2], axis=0).T

    def calibrated(self, calibration: Calibration) -> Self:
        """Return the scorer with another calibration of the same quantiles."""
        scorer = replace(self, calibration=calibration)
        vars(scorer)["errors"] = replace(self.errors, calibration=calibration)
        return scorer

    def inputs(
        self, matrix: Matrix, columns: Indices, rows: RowsOf, masked: Mask, also: Any = -1
    ) -> Inputs:
        """Gather some cells' predictors, less the masked cells and `also` one feature each."""
        predictors = self.models.predictors
        features = predictors.numbers.take(columns, axis=1)
        in_units = features + len(masked) * predictors.transformed[columns]
        numbers = gather(matrix.units.reshape(-1, len(matrix)), in_units, rows)
        np.putmask(numbers, gather(masked, features, rows) | (features == also), np.nan)
        codes = gather(matrix.codes, predictors.categories.take(columns, axis=1), rows)
        return predictors.inputs(columns, numbers, codes)

    def predict(
        self, matrix: Matrix, columns: Indices, rows: RowsOf, masked: Mask, also: Any = -1
    ) -> Sample:
        """Return some cells with their mean and residual_std."""
        folds = None if matrix.folds is None else matrix.folds[rows]
        both = self.models.predict(self.inputs(matrix, columns, rows, masked, also), folds)
        observed = gather(matrix.values, columns, rows), gather(matrix.standardized, columns, rows)
        return self.adjusted(matrix, masked, Sample(columns, *observed, *both), rows)

    def adjusted(self, matrix: Matrix, masked: Mask, cells: Sample, rows: RowsOf) -> Sample:
        """Return some cells, given the mean and residual_std that their models gave."""
        return cells

    def scale(self, cells: Sample) -> tuple[Floats, Floats]:
        """Return predictions, and the unit of the score on the side of the observed values."""
        return cells.mean, cells.residual_std

    def states(
        self, matrix: Matrix, masked: Mask, columns: Indices, rows: Indices, also: Any = -1
    ) -> Floats:
        """Return the `state` of any cells, which are best sorted by column."""
        states, also = np.empty((4, len(rows))), np.broadcast_to(also, len(rows))
        for part in slices(len(rows), CACHED_CELLS):
            cells = self.predict(matrix, columns[part], rows[part], masked, also[part])
            states[:, part] = cells.mean, cells.residual_std, *self.scale(cells)
        return states

    def by_block(self, job: Callable[[Indices], None], matrix: Matrix, n_threads: int) -> None:
        """Run a job on the checked columns, a few at a time, of shape (n_columns, 1)."""
        parts = slices(len(self.models), CACHED_CELLS // len(matrix) + 1)
        blocks = [np.arange(part.start, part.stop)[:, None] for part in parts]
        run_all(job, blocks, threads_for(len(matrix), n_threads))

    def rescaled(self, matrix: Matrix, estimates: Estimates, n_threads: int) -> Estimates:
        """Work out the last two parts of the state from the first two, in place."""

        def rescale(columns: Indices) -> None:
            estimates.state[2:, columns[:, 0]] = self.scale(estimates.sample(matrix, columns))

        self.by_block(rescale, matrix, n_threads)
        return estimates

    def estimate(self, matrix: Matrix, masked: Mask, n_threads: int) -> Estimates:
        """Predict every checked cell from its row, less the masked cells."""
        estimates = Estimates.of([np.zeros((len(self.models), len(matrix)))], masked)

        def predict(columns: Indices) -> None:
            cells = self.predict(matrix, columns, EVERY, masked)
            estimates.state[:, columns[:, 0]] = cells.mean, cells.residual_std, *self.scale(cells)

        self.by_block(predict, matrix, n_threads)
        return estimates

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

    @cached_property
    def for_new_data(self) -> Self:
        """The scorer for other tables, which may hold errors where this one had none."""
        return self.calibrated(with_new_data_rates(self.calibration)) if self.models else self

    def without_spare_folds(self) -> Self:
        """Return the scorer less the folds that only the training rows need."""
        return replace(self, models=self.models.without_spare_folds())


class _OneRmse(Scorer):
    """Scores all rows of a column by one RMSE, as the classic method does in its own table."""

    def scale(self, cells: Sample) -> tuple[Floats, Floats]:
        return cells.mean, np.broadcast_to(self.models.scale[cells.columns], cells.mean.shape)
