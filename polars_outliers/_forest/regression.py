"""The model of one column: its prediction from other columns, and the error to expect."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from polars_outliers._arrays import Array
from polars_outliers._forest.gaps import Filler
from polars_outliers._forest.linear import Linear, weighted_sum
from polars_outliers._forest.table import NO_FOLD
from polars_outliers._forest.trees import Forest
from polars_outliers._storage import storable

_GAP_MARGIN = 1.3  # errors from missing predictors have heavier tails than a normal
_EXTRAPOLATION_ERROR = 0.35  # per unit that a prediction moves past the known range
_LEAST_LOCAL_SCALE = 0.15


@dataclass(frozen=True)
class Inputs:
    """One column's predictors, ready for its model.

    `numbers` have no gaps, and `usual` is them clipped to their usual range. `variance` is what
    the gaps add to that of the prediction.
    """

    numbers: Array
    usual: Array
    codes: Array
    variance: Array

    def take(self, rows: Array | slice) -> Inputs:
        """Keep some rows."""
        if isinstance(rows, slice):
            return self
        parts = (self.numbers, self.usual, self.codes, self.variance)
        return Inputs(*(part.take(rows, axis=-1) for part in parts))


@storable
@dataclass(frozen=True)
class Fold:
    """What was learnt without the rows of one fold: a linear stage, and a forest on its errors."""

    linear: Linear
    forest: Forest | None

    def features(self, inputs: Inputs, prediction: Array) -> Array:
        """Return what trees split on: numbers, level means, and last a prediction."""
        means = (m.take(levels) for m, levels in zip(self.linear.means, inputs.codes, strict=True))
        return np.vstack([inputs.usual, *means, prediction])

    def stages(self, inputs: Inputs) -> tuple[Array, Array]:
        """Return the linear prediction and the forest's correction."""
        first = self.linear.predict(inputs.numbers, inputs.codes)
        if self.forest is None:
            return first, np.zeros(len(first))
        return first, self.forest.predict(self.features(inputs, first))


@storable
@dataclass(frozen=True)
class Predictors:
    """Which features predict a column, in which units, and their usual ranges."""

    numbers: Array
    categories: Array
    bent: bool
    filler: Filler
    low: Array
    high: Array


@storable
@dataclass(frozen=True)
class Sensitivity:
    """How a prediction depends on its predictors.

    `slopes` and `losses` are as in `Filler.fill`. `category_losses` is the variance added by an
    unseen level, and `most` that with nothing to go on.
    """

    slopes: Array
    losses: Array
    category_losses: Array
    most: float


@storable
@dataclass(frozen=True)
class Regression:
    """A model per fold, and the scale of their errors. All of it is in standard units.

    New rows get the mean of the first `n_serving` folds.
    """

    predictors: Predictors
    folds: list[Fold]
    n_serving: int
    forest_weight: float
    sensitivity: Sensitivity
    scale: float
    scale_forest: Forest | None

    def prepare(self, numbers: Array, codes: Array) -> Inputs:
        """Fill the gaps of `numbers`, in place."""
        known, moves = self.predictors, self.sensitivity
        variance = known.filler.fill(numbers, moves.slopes, moves.losses)
        return Inputs(numbers, numbers.clip(known.low, known.high), codes, variance)

    def by_fold(self, folds: Array | None) -> Iterator[tuple[Fold, Array | slice, Array | float]]:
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

    def stages(self, inputs: Inputs, folds: Array | None) -> Array:
        """Return the linear prediction and the forests' correction."""
        totals = np.zeros((2, len(inputs.variance)))
        for fold, rows, share in self.by_fold(folds):
            for total, stage in zip(totals, fold.stages(inputs.take(rows)), strict=True):
                total[rows] += share * stage
        return totals

    def added_variance(self, inputs: Inputs, folds: Array | None) -> Array:
        """Return what missing, little-known and out-of-range predictors add to the error."""
        variance, losses = inputs.variance.copy(), self.sensitivity.category_losses
        for fold, rows, share in self.by_fold(folds) if len(losses) else ():
            variance[rows] += share * fold.linear.doubt(inputs.codes[:, rows], losses)
        variance = _GAP_MARGIN * np.minimum(variance, self.sensitivity.most)
        if (excess := inputs.numbers - inputs.usual).any():
            moved = weighted_sum(np.abs(self.sensitivity.slopes), np.abs(excess))
            variance += (_EXTRAPOLATION_ERROR * moved) ** 2
        return variance

    def local_scale(self, inputs: Inputs, predicted: Array) -> Array:
        """Return the size of errors in rows like these, relative to that in all rows."""
        if self.scale_forest is None:
            return np.ones(len(predicted))
        departure = self.scale_forest.predict(self.folds[0].features(inputs, predicted))
        return 1 + (1 - _LEAST_LOCAL_SCALE) * np.maximum(departure, -1)

    def predict(self, inputs: Inputs, folds: Array | None) -> tuple[Array, Array]:
        """Return each row's prediction and the standard deviation of its error."""
        first, correction = self.stages(inputs, folds)
        predicted = first + self.forest_weight * correction
        own = self.scale * self.local_scale(inputs, predicted)
        return predicted, np.sqrt(own**2 + self.added_variance(inputs, folds))
