"""The model of one column: its prediction from other columns, and the error to expect."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from polars_outliers._arrays import Floats, Indices
from polars_outliers._forest.columns.matrix import NO_FOLD
from polars_outliers._forest.learners.imputer import GaussianImputer
from polars_outliers._forest.learners.linear import Linear, weighted_sum
from polars_outliers._forest.learners.trees import Forest
from polars_outliers._storage.records import record

_GAP_MARGIN = 1.3  # errors from missing predictors have heavier tails than a normal
_MIN_LOCAL_SCALE = 0.1  # of the column's scale, so that no kind of row counts as exact


@dataclass(frozen=True)
class Inputs:
    """One column's predictors, ready for its model.

    `numbers` have no gaps, and `in_range` is them clipped to their fitted range. `variance` is what
    the gaps add to that of the prediction.
    """

    numbers: Floats
    in_range: Floats
    codes: Indices
    variance: Floats

    def take(self, rows: Indices | slice) -> Inputs:
        """Keep some rows."""
        parts = (self.numbers, self.in_range, self.codes, self.variance)
        if isinstance(rows, slice):
            return Inputs(*(part[..., rows] for part in parts))
        return Inputs(*(part.take(rows, axis=-1) for part in parts))


@record("fold", "linear forest")
@dataclass(frozen=True)
class Fold:
    """What was learnt without the rows of one fold: a linear stage, and a forest on its errors."""

    linear: Linear
    forest: Forest | None

    def features(self, inputs: Inputs, prediction: Floats) -> Floats:
        """Return what trees split on: numbers, level means, and last a prediction."""
        means = zip(self.linear.means, inputs.codes, strict=True)
        parts = inputs.in_range, *(m.take(levels)[None] for m, levels in means), prediction[None]
        return np.concatenate(parts, dtype=np.float32)

    def stages(self, inputs: Inputs) -> tuple[Floats, Floats]:
        """Return the linear prediction and the forest's correction."""
        first = self.linear.predict(inputs.numbers, inputs.codes)
        if self.forest is None:
            return first, np.zeros(len(first))
        return first, self.forest.predict(self.features(inputs, first))


@record("predictors", "numbers categories transformed imputer low high")
@dataclass(frozen=True)
class Predictors:
    """Which features predict a column, in which units, and their fitted ranges."""

    numbers: Indices
    categories: Indices
    transformed: bool
    imputer: GaussianImputer
    low: Floats
    high: Floats


@record("sensitivity", "slopes losses category_losses most")
@dataclass(frozen=True)
class Sensitivity:
    """How a prediction depends on its predictors.

    `slopes` and `losses`, of shape (n_numbers,), are as in `GaussianImputer.fill`.
    `category_losses`, of shape (n_categories,), is the variance added by an unseen level, and
    `most` that with nothing to go on.
    """

    slopes: Floats
    losses: Floats
    category_losses: Floats
    most: float


@record(
    "column_model",
    "predictors folds n_serving forest_weight sensitivity scale scale_forest extrapolation_error",
)
@dataclass(frozen=True)
class ColumnModel:
    """A model per fold, and the scale of their errors. All of it is in the predictors' units.

    New rows get the mean of the first `n_serving` folds. `extrapolation_error` is added for
    each unit that predictors past their fitted range move the prediction.
    """

    predictors: Predictors
    folds: list[Fold]
    n_serving: int
    forest_weight: float
    sensitivity: Sensitivity
    scale: float
    scale_forest: Forest | None
    extrapolation_error: float

    def prepare(self, numbers: Floats, codes: Indices) -> Inputs:
        """Fill the gaps of `numbers`, in place."""
        known, moves = self.predictors, self.sensitivity
        variance = known.imputer.fill(numbers, moves.slopes, moves.losses)
        return Inputs(numbers, numbers.clip(known.low, known.high), codes, variance)

    def by_fold(
        self, folds: Indices | None
    ) -> Iterator[tuple[Fold, Indices | slice, Floats | float]]:
        """Yield each fold's model, the rows that it predicts, and its share of their prediction."""
        share = 1 / self.n_serving
        if folds is None:
            yield from ((fold, slice(None), share) for fold in self.folds[: self.n_serving])
            return
        for index, fold in enumerate(self.folds):
            is_own = folds == index
            rows = np.flatnonzero(is_own | (folds == NO_FOLD) if index < self.n_serving else is_own)
            if len(rows):
                yield fold, rows, np.where(is_own[rows], 1, share)

    def stages(self, inputs: Inputs, folds: Indices | None) -> Floats:
        """Return the linear prediction and the forests' correction."""
        totals = np.zeros((2, len(inputs.variance)))
        for fold, rows, share in self.by_fold(folds):
            first, correction = fold.stages(inputs if folds is None else inputs.take(rows))
            totals[0, rows] += share * first
            totals[1, rows] += share * correction
        return totals

    def added_variance(self, inputs: Inputs, folds: Indices | None) -> Floats:
        """Return what missing, little-known and out-of-range predictors add to the error."""
        variance, losses = inputs.variance.copy(), self.sensitivity.category_losses
        for fold, rows, share in self.by_fold(folds) if len(losses) else ():
            variance[rows] += share * fold.linear.added_variance(inputs.codes[:, rows], losses)
        variance = _GAP_MARGIN * np.minimum(variance, self.sensitivity.most)
        if len(far := np.flatnonzero((inputs.numbers != inputs.in_range).any(axis=0))):
            excess = np.abs(inputs.numbers[:, far] - inputs.in_range[:, far])
            moved = weighted_sum(np.abs(self.sensitivity.slopes), excess)
            variance[far] += (self.extrapolation_error * moved) ** 2
        return variance

    def local_scale(self, inputs: Inputs, predicted: Floats) -> Floats:
        """Return the size of errors in rows like these, relative to that in all rows."""
        if self.scale_forest is None:
            return np.ones(len(predicted))
        departure = self.scale_forest.predict(self.folds[0].features(inputs, predicted))
        local: Floats = np.sqrt(np.maximum(1 + departure, 0) ** 2 + _MIN_LOCAL_SCALE**2)
        return local

    def predict(self, inputs: Inputs, folds: Indices | None) -> tuple[Floats, Floats]:
        """Return each row's prediction and the standard deviation of its error."""
        first, correction = self.stages(inputs, folds)
        predicted = first + self.forest_weight * correction
        own = self.scale * self.local_scale(inputs, predicted)
        return predicted, np.sqrt(own**2 + self.added_variance(inputs, folds))
