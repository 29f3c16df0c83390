"""Predicting the checked columns of a table, and measuring cells against the predictions."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from polars_outliers._arrays import Floats, Indices, Mask
from polars_outliers._forest.preprocess.matrix import Matrix
from polars_outliers._forest.preprocess.transform import Transform
from polars_outliers._forest.regression.column_model import ColumnModel, Inputs
from polars_outliers._storage.records import record
from polars_outliers._threads import run_all


@dataclass(frozen=True)
class Estimates:
    """Predictions and their deviations, with a row per checked column, in its model's units.

    `masked` has a row per numeric feature, and marks the cells that predictions did without.
    """

    predicted: Floats
    residual_std: Floats
    masked: Mask


@record("scorer", "transform models")
@dataclass(frozen=True)
class Scorer:
    """A model for each checked column. As it stands, it is the classic method."""

    method: ClassVar[str] = "classic"
    transform: Transform
    models: list[ColumnModel]

    @property
    def columns(self) -> range:
        return range(len(self.models))

    @cached_property
    def uses(self) -> Floats:
        """`uses[a, b]` tells whether checked column a is predicted from checked column b."""
        uses = np.zeros((len(self.models), len(self.transform.centre)), bool)
        for column, model in enumerate(self.models):
            uses[column, model.predictors.numbers] = True
        return uses[:, : len(uses)]

    def inputs(
        self, matrix: Matrix, column: int, rows: Indices, masked: Mask, also: Indices | None = None
    ) -> Inputs:
        """Gather a column's predictors, less the masked cells and `also` one feature a row."""
        predictors = self.models[column].predictors
        features = predictors.numbers[:, None]
        cells = features * len(matrix) + rows
        numbers, gone = matrix.units(predictors.transformed).take(cells), masked.take(cells)
        numbers[gone if also is None else gone | (features == also)] = np.nan
        codes = matrix.codes.take(predictors.categories[:, None] * len(matrix) + rows)
        return self.models[column].prepare(numbers, codes)

    def predict(
        self, matrix: Matrix, column: int, rows: Indices, masked: Mask, also: Indices | None = None
    ) -> tuple[Floats, Floats]:
        """Return a column's predictions and deviations in some rows."""
        if not len(rows):
            return np.empty(0), np.empty(0)
        folds = None if matrix.folds is None else matrix.folds[rows]
        return self.models[column].predict(self.inputs(matrix, column, rows, masked, also), folds)

    def estimate(self, matrix: Matrix, masked: Mask, n_threads: int) -> Estimates:
        """Predict every checked cell from its row, less the masked cells."""
        rows = np.arange(len(matrix))
        both = run_all(lambda c: self.predict(matrix, c, rows, masked), self.columns, n_threads)
        return Estimates(np.array([p for p, _ in both]), np.array([d for _, d in both]), masked)

    def score(self, matrix: Matrix, n_threads: int) -> Estimates:
        """Return the estimates for rows that no forest saw."""
        return self.estimate(matrix, np.zeros_like(matrix.missing), n_threads)

    def in_standard_units(
        self, column: int, predicted: Floats, residual_std: Floats, observed: Floats
    ) -> tuple[Floats, Floats]:
        """Return predictions, and the scale of their errors on the side of the observed values."""
        return predicted, residual_std

    def for_own_table(self) -> Scorer:
        """Return the scorer for the rows of the fitted table that were not sampled."""
        return _OneRmse(self.transform, self.models)

    def for_new_rows(self) -> Self:
        """Return the scorer less the folds that only the training rows need."""
        return replace(self, models=[replace(m, folds=m.folds[: m.n_serving]) for m in self.models])


class _OneRmse(Scorer):
    def in_standard_units(
        self, column: int, predicted: Floats, residual_std: Floats, observed: Floats
    ) -> tuple[Floats, Floats]:
        return predicted, np.full(len(predicted), self.models[column].scale)
