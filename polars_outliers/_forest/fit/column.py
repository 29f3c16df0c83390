"""Fitting the model of one column."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from polars_outliers._arrays import Floats, Indices
from polars_outliers._forest.regression.column_model import (
    ColumnModel,
    Fold,
    Inputs,
    Predictors,
    Sensitivity,
)
from polars_outliers._forest.regression.linear import Linear, fit_linear, fit_means
from polars_outliers._forest.regression.trees import ForestBuilder, ForestParameters

_PROBE_ROWS = 128
_FOREST_ROWS = 12_000  # more add little to trees of bounded depth
_QUANTILE_ROWS = 2048
_SCALE_LEAF = 30
_MIN_TELLING = 0.5  # of the mean error
_LABEL_CAPS = (0.8, 0.99)  # quantiles that bound the errors of masked cells, and of the others
_ROWS_FOR_ONE_FOLD = 10_000  # one fold then knows enough, and predicts in a fraction of the time
_MAX_FOREST_WEIGHT = 1.2  # above 1, since averaging trees shrinks what they find
# Tight at first, or a batch of errors would widen the limit enough to let itself in.
_TRIMS = (2.5, 2.5, 3.5, 4)
MIN_RMSE = 1e-9
_MAX_EXTRAPOLATION_ERROR = 0.35


@dataclass(frozen=True)
class ColumnData:
    """The rows that one column is learnt from, in random order: the first few are a sample.

    `numbers` is of shape (n_numbers, n_rows), `codes` of shape (n_categories, n_rows), and the
    other arrays of shape (n_rows,). `sample_weight` weighs each row in the linear stage, and is 0
    where the target is missing or wrong. Without `folds` there is one model, which sees every row.
    """

    predictors: Predictors
    numbers: Floats
    codes: Indices
    n_levels: list[int]
    target: Floats
    sample_weight: Floats
    folds: Indices | None

    def head(self, n_rows: int) -> ColumnData:
        """Keep the first rows."""
        return replace(
            self,
            numbers=self.numbers[:, :n_rows],
            codes=self.codes[:, :n_rows],
            target=self.target[:n_rows],
            sample_weight=self.sample_weight[:n_rows],
            folds=None if self.folds is None else self.folds[:n_rows],
        )


@dataclass(frozen=True)
class Fit:
    """A model, with its predictions and deviations for the rows that it was learnt from."""

    model: ColumnModel
    predicted: Floats
    residual_std: Floats


def fit_forests(data: ColumnData, parameters: ForestParameters) -> Fit:
    """Fit forests alone, as the classic method does."""
    model, inputs, _ = _fit_stages(data, parameters, fit_means)
    predicted = model.stages(inputs, data.folds).sum(axis=0)
    model = replace(model, sensitivity=_sensitivity(model, inputs, predicted))
    return Fit(model, predicted, np.ones(len(predicted)))


def fit_boosted(data: ColumnData, parameters: ForestParameters | None) -> Fit:
    """Fit a linear stage, forests on its errors if there are `parameters`, and a scale."""
    model, inputs, builder = _fit_stages(
        data, parameters, fit_linear if parameters else _reweighted
    )
    first, correction = model.stages(inputs, data.folds)
    if builder:
        # Where the linear stage leaves only noise, a few trees would add to it.
        weighted = correction * data.sample_weight
        gain = np.nansum((data.target - first) * weighted) / (
            (correction * weighted).sum() + 1e-300
        )
        model = replace(model, forest_weight=float(np.clip(gain, 0, _MAX_FOREST_WEIGHT)))
        if not model.forest_weight:  # the forests would only take room and time
            model = replace(model, folds=[Fold(fold.linear, None) for fold in model.folds])
    predicted = first + model.forest_weight * correction
    model = replace(model, sensitivity=_sensitivity(model, inputs, predicted))
    if np.isnan(data.numbers).any():
        inputs = model.prepare(data.numbers.copy(), data.codes)
    return _fit_scale(model, data, inputs, predicted, builder, parameters)


def _reweighted(
    numbers: Floats, codes: Indices, n_levels: list[int], target: Floats, weights: Floats
) -> Linear:
    """Fit twice, the second time without the worst misfits, as no earlier pass has masked them."""
    fit = partial(fit_linear, numbers, codes, n_levels, target)
    sizes = np.abs(target - fit(weights).predict(numbers, codes))
    return fit(weights * np.where(sizes > 3 * _robust_scale(sizes), 1e-3, 1))


def _fit_stages(
    data: ColumnData, parameters: ForestParameters | None, fit_first: Callable[..., Linear]
) -> tuple[ColumnModel, Inputs, ForestBuilder | None]:
    """Fit each fold's first stage, and a forest on its errors."""
    n_numbers, n_categories = len(data.numbers), len(data.codes)
    unmeasured = Sensitivity(np.zeros(n_numbers), np.zeros(n_numbers), np.zeros(n_categories), 0)
    model = ColumnModel(
        data.predictors, [], 1, 1.0, unmeasured, 1.0, None, _MAX_EXTRAPOLATION_ERROR
    )
    inputs = model.prepare(data.numbers.copy(), data.codes)
    folds, builder, known = [], None, ~np.isnan(data.target)
    for index in range(1 if data.folds is None else data.folds.max() + 1):
        rows = np.flatnonzero(known if data.folds is None else known & (data.folds != index))
        own, target, sample_weight = inputs.take(rows), data.target[rows], data.sample_weight[rows]
        if not sample_weight.any():
            folds.append(Fold(Linear.blank(len(own.numbers), data.n_levels), None))
            continue
        fold = Fold(fit_first(own.in_range, own.codes, data.n_levels, target, sample_weight), None)
        if parameters and n_numbers + n_categories:
            few = slice(_FOREST_ROWS)
            own, target, sample_weight = own.take(few), target[few], sample_weight[few]
            first = fold.linear.predict(own.numbers, own.codes)
            features, labels = fold.features(own, first), target - first
            if sample_weight.any() and not sample_weight.all():
                # Clipped, not dropped: the trees may learn a cluster that a line finds odd.
                sizes = np.abs(labels[sample_weight > 0])
                bound = np.partition(sizes, rank := int(0.99 * (len(sizes) - 1)))[rank]
                labels = np.where(sample_weight > 0, labels, labels.clip(-bound, bound))
            builder = builder or ForestBuilder(features, parameters)
            forest = builder.grow(
                features, labels, replace(parameters, seed=parameters.seed + index)
            )
            fold = Fold(fold.linear, forest)
        folds.append(fold)
    n_serving = 1 if len(data.target) >= _ROWS_FOR_ONE_FOLD else len(folds)
    return replace(model, folds=folds, n_serving=n_serving), inputs, builder


def _sensitivity(model: ColumnModel, inputs: Inputs, predicted: Floats) -> Sensitivity:
    """Measure what each predictor is worth, by hiding it from a few rows."""
    probe = inputs.take(slice(_PROBE_ROWS))
    (n_numbers, n_rows), n_categories = probe.numbers.shape, len(probe.codes)
    imputer, n_trials = model.predictors.imputer, 1 + n_numbers + n_categories
    lone_variance = 1 / imputer.precision.diagonal()
    shifts = -lone_variance[:, None] * (
        imputer.precision @ (probe.in_range - imputer.mean[:, None])
    )
    numbers, codes = np.tile(probe.in_range, n_trials), np.tile(probe.codes, n_trials)
    each_number, each_category = np.arange(n_numbers), np.arange(n_categories)
    numbers.reshape(n_numbers, n_trials, n_rows)[each_number, 1 + each_number] += shifts
    codes.reshape(n_categories, n_trials, n_rows)[each_category, 1 + n_numbers + each_category] = -1
    first, correction = model.folds[0].stages(Inputs(numbers, numbers, codes, np.empty(0)))
    outputs = (first + model.forest_weight * correction).reshape(n_trials, n_rows)
    by_number, by_category = np.split(outputs[1:] - outputs[0], [n_numbers])
    slopes = (by_number * shifts).sum(axis=1) / ((shifts**2).sum(axis=1) + 1e-12)
    losses = ((by_number - slopes[:, None] * shifts) ** 2).mean(axis=1) / lone_variance
    in_range = predicted[(inputs.numbers == inputs.in_range).all(axis=0)]
    most = 1.5 * float(in_range.var()) if len(in_range) else 1.0
    # An unseen level may be like the rarest and most extreme known one.
    category_losses = np.maximum((by_category**2).mean(axis=1), (by_category**2).max(axis=1) / 6)
    return Sensitivity(slopes, losses, category_losses, float(category_losses.max(initial=most)))


def _fit_scale(
    model: ColumnModel,
    data: ColumnData,
    inputs: Inputs,
    predicted: Floats,
    builder: ForestBuilder | None,
    parameters: ForestParameters | None,
) -> Fit:
    """Learn the size of the errors that remain when no predictor is missing."""
    added = model.added_variance(inputs, data.folds)
    known = np.flatnonzero(~np.isnan(data.target))
    errors = np.abs(data.target - predicted)
    scale, sizes = _own_errors(errors[known], added[known])
    model, local = replace(model, scale=scale), np.ones(len(errors))
    if builder and parameters:
        rows, labels = known[:_FOREST_ROWS], sizes[:_FOREST_ROWS]
        trusted = data.sample_weight[rows] > 0
        limits = np.quantile(labels[trusted] if trusted.any() else labels, _LABEL_CAPS)
        labels = np.minimum(labels, limits.take(trusted)) + MIN_RMSE
        # Large leaves, since this forest sees every row: a wrong cell must not excuse itself.
        shape = ForestParameters(
            parameters.n_trees,
            _SCALE_LEAF,
            parameters.max_depth - 2,
            parameters.seed - 1,
        )
        features = model.folds[0].features(inputs.take(rows), predicted[rows])
        model = replace(
            model, scale_forest=builder.grow(features, labels / labels.mean() - 1, shape)
        )
        local = model.local_scale(inputs, predicted)
        # Rows with next to no error, such as a long run of zeros, say nothing of the others'.
        rows = known[local[known] >= _MIN_TELLING * local[known].mean()]
        relative, _ = _own_errors(errors[rows] / local[rows], added[rows] / local[rows] ** 2)
        model = replace(model, scale=relative)
    # A relation that is tight where it is known is trusted further.
    few = predicted[:_QUANTILE_ROWS]
    drift = min(2 * scale / _robust_scale(np.abs(few - np.median(few))), _MAX_EXTRAPOLATION_ERROR)
    model = replace(model, extrapolation_error=drift)
    return Fit(model, predicted, np.sqrt((model.scale * local) ** 2 + added))


def _own_errors(errors: Floats, added: Floats) -> tuple[float, Floats]:
    """Return the scale and the sizes of errors, less the share of each that is `added` variance."""
    scale, sizes = _robust_scale(errors), errors
    for _ in range(3 if added.any() else 0):
        sizes = errors * scale / np.sqrt(scale**2 + added)
        scale = max(_robust_scale(sizes), scale / 2)
    return scale, sizes


def _robust_scale(sizes: Floats) -> float:
    """Return the root mean square of the errors that are within a few times that same figure."""
    if not len(sizes):
        return 1.0
    few, squares = np.sort(sizes[:_QUANTILE_ROWS]), sizes**2
    scale = few[int(0.7 * (len(few) - 1))] / 1.0364  # the same, if errors are normal
    for trim in _TRIMS:
        kept = sizes <= trim * scale
        scale = np.sqrt(np.einsum("r,r->", squares, kept) / max(np.count_nonzero(kept), 1))
    return max(float(scale), MIN_RMSE)
