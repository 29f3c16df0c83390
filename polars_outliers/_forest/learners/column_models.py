"""The model of each column: its prediction from other columns, and the error to expect."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np

from polars_outliers._arrays import Floats, Indices, at, weighted_sum
from polars_outliers._forest.columns.matrix import NO_FOLD
from polars_outliers._forest.learners.imputer import GaussianImputer
from polars_outliers._forest.learners.linear import Linear
from polars_outliers._forest.learners.predictors import EVERY, Inputs, Predictors, RowsOf
from polars_outliers._forest.learners.trees import Forest
from polars_outliers._storage.records import record

_GAP_MARGIN = 1.3  # errors from missing predictors have heavier tails than a normal
_MAX_EXTRAPOLATION = 0.35
_MIN_LOCAL_SCALE = 0.1  # of the column's scale, so that no kind of row counts as exact


@record("sensitivity", "slopes losses category_losses most")
@dataclass(frozen=True)
class Sensitivity:
    """How each prediction depends on its predictors.

    `slopes` and `losses` are as in `Gaps.variance`. `category_losses` is the variance added by an
    unseen level, and `most`, of shape (n_columns,), that with nothing to go on.
    """

    slopes: Floats
    losses: Floats
    category_losses: Floats
    most: Floats


@record(
    "column_models",
    "predictors linear forests n_serving forest_weight sensitivity scale scale_forests "
    "extrapolation_error",
)
@dataclass(frozen=True)
class ColumnModels:
    """For each column and fold, a linear stage and a forest on its errors; and the scale of theirs.

    All of it is in the predictors' units. `forests` has each column's, by fold. New rows get the
    mean of the first `n_serving` folds. `extrapolation_error` is added for each unit that
    predictors past their fitted range move the prediction.
    """

    predictors: Predictors
    linear: Linear
    forests: list[list[Forest | None]]
    n_serving: int
    forest_weight: Floats
    sensitivity: Sensitivity
    scale: Floats
    scale_forests: list[Forest | None]
    extrapolation_error: Floats

    @classmethod
    def of(cls, predictors: Predictors, linear: Linear, n_serving: int) -> Self:
        """Return models with a linear stage alone, whose errors are not measured yet."""
        n_folds, n = linear.intercept.shape
        by_number, by_category = 0.0 * predictors.numbers, 0.0 * predictors.categories
        forests: list[list[Forest | None]] = [[None] * n_folds] * n
        unmeasured = Sensitivity(by_number, by_number, by_category, np.zeros(n))
        stages = predictors, linear, forests, n_serving, np.zeros(n)
        return cls(*stages, unmeasured, np.ones(n), [None] * n, np.full(n, _MAX_EXTRAPOLATION))

    def __len__(self) -> int:
        return len(self.forests)

    def without_spare_folds(self) -> Self:
        """Drop the folds that only the training rows need."""
        linear = Linear(
            *(part[..., : self.n_serving, :].copy() for part in vars(self.linear).values())
        )
        return replace(self, linear=linear, forests=[f[: self.n_serving] for f in self.forests])

    def passes(self, folds: Indices | None) -> list[Indices | int]:
        """Return the fold of each prediction to average. A training row has just its own."""
        if folds is None:
            return list(range(self.n_serving))
        is_new, folds = folds == NO_FOLD, folds.astype(np.intp) % len(self.forests[0])
        return [np.where(is_new, k, folds) for k in range(self.n_serving if is_new.any() else 1)]

    def features(self, inputs: Inputs, fold: Indices | int, prediction: Floats) -> Floats:
        """Return what trees split on: numbers, level means, and last a prediction."""
        parts = inputs.in_range, at(self.linear.means, fold, inputs.levels), prediction[None]
        return np.concatenate(parts, dtype=np.float32)

    @cached_property
    def features_used(self) -> list[Indices]:
        """Those of `features` that each column's forests read."""
        return [np.flatnonzero([*used, True]) for used in self.predictors.is_used.T.tolist()]

    def _run(self, forests: list[Forest | None], chosen: Indices, features: Floats) -> Floats:
        """Return what the chosen forest says of each cell. The columns have as many, in turn."""
        shape, per_column = features.shape[1:], len(forests) // len(self)
        chosen = np.broadcast_to(chosen.astype(np.min_scalar_type(len(forests))), shape).ravel()
        features = features.reshape(len(features), -1)
        order: RowsOf = EVERY
        if (chosen[1:] < chosen[:-1]).any():
            order = np.argsort(chosen, kind="stable")
            features, chosen = features.take(order, axis=1), chosen[order]
        outputs, starts = np.zeros(len(chosen)), np.flatnonzero(chosen[1:] != chosen[:-1]) + 1
        for start, stop in pairwise([0, *starts.tolist(), len(chosen)]):
            if forest := forests[index := int(chosen[start])]:
                used = self.features_used[index // per_column]
                outputs[start:stop] = forest.predict(features[used, start:stop])
        outputs[order] = outputs.copy()
        return outputs.reshape(shape)

    @cached_property
    def _flat_forests(self) -> list[Forest | None]:
        return [forest for by_fold in self.forests for forest in by_fold]

    def mean(self, inputs: Inputs, passes: Sequence[Indices | int] = (0,)) -> Floats:
        """Return the linear prediction plus the forests' correction, averaged over some folds."""
        linear, correction = np.zeros((2, *inputs.numbers.shape[1:]))
        weight, share = self.forest_weight[inputs.columns], 1 / len(passes)
        for fold in passes:
            linear += share * (first := self.linear.predict(inputs, fold))
            if weight.any():
                chosen = inputs.columns * len(self.forests[0]) + fold
                features = self.features(inputs, fold, first)
                correction += share * self._run(self._flat_forests, chosen, features)
        return linear + weight * correction  # type: ignore[no-any-return]

    def gap_variance(self, inputs: Inputs) -> Floats:
        """Return what missing numbers add to the variance of each prediction."""
        variance, moves = np.zeros(inputs.numbers.shape[1:]), self.sensitivity
        for gaps in inputs.gaps:
            variance.put(gaps.cells, gaps.variance(moves.slopes, moves.losses))
        return variance

    def added_variance(self, inputs: Inputs, passes: list[Indices | int]) -> Floats:
        """Return what missing, little-known and out-of-range predictors add to the error."""
        columns, moves, variance = inputs.columns, self.sensitivity, self.gap_variance(inputs)
        losses = moves.category_losses.take(columns, axis=1)
        for fold in passes if len(losses) else ():
            shrinkage = at(self.linear.shrinkage, fold, inputs.levels)
            variance += weighted_sum(losses, shrinkage) / len(passes)
        variance = _GAP_MARGIN * np.minimum(variance, moves.most[columns])
        if (is_far := (inputs.numbers != inputs.in_range).any(axis=0)).any():
            columns = np.broadcast_to(columns, is_far.shape)[is_far]
            excess = np.abs(inputs.numbers[:, is_far] - inputs.in_range[:, is_far])
            moved = weighted_sum(np.abs(moves.slopes[:, columns]), excess)
            variance[is_far] += (self.extrapolation_error[columns] * moved) ** 2
        return variance

    def local_scale(self, inputs: Inputs, predicted: Floats) -> Floats:
        """Return the size of errors in rows like these, relative to that in all rows."""
        if not self._has_scale_forest.any():
            return np.ones(predicted.shape)
        features = self.features(inputs, 0, predicted)
        local = np.maximum(1 + self._run(self.scale_forests, inputs.columns, features), 0)
        return np.sqrt(local**2 + _MIN_LOCAL_SCALE**2 * self._has_scale_forest[inputs.columns])  # type: ignore[no-any-return]

    @cached_property
    def _has_scale_forest(self) -> Floats:
        return np.array([forest is not None for forest in self.scale_forests])

    def predict(self, inputs: Inputs, folds: Indices | None) -> tuple[Floats, Floats]:
        """Return each cell's prediction and the standard deviation of its error."""
        passes = self.passes(folds)
        predicted = self.mean(inputs, passes)
        scale = self.scale[inputs.columns] * self.local_scale(inputs, predicted)
        return predicted, np.sqrt(scale**2 + self.added_variance(inputs, passes))


_NONE = np.zeros((0, 0), int)
NO_MODELS = ColumnModels.of(
    Predictors(_NONE, _NONE, _NONE, np.zeros(0, bool), GaussianImputer(_NONE, _NONE), _NONE, _NONE),
    Linear(*[_NONE] * 5),
    1,
)
