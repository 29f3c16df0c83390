"""Fitting the model of one column."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from polars_outliers._arrays import Array, thinned
from polars_outliers._forest.linear import Linear, fit_linear
from polars_outliers._forest.regression import Fold, Inputs, Predictors, Regression, Sensitivity
from polars_outliers._forest.scoring import LEAST_DEVIATION
from polars_outliers._forest.trees import Grower, Growth

_PROBE_ROWS = 128
_SCALE_ROWS = 20_000
_ROWS_FOR_ONE_FOLD = 10_000  # one fold then knows enough, and predicts in a fraction of the time
_MOST_FOREST_WEIGHT = 1.2  # above 1, since averaging trees shrinks what they find
# Tight at first, or a batch of errors would widen the limit enough to let itself in.
_TRIMS = (2.5, 2.5, 3.5, 4)
LEAST_SCALE = 1e-9


@dataclass(frozen=True)
class Examples:
    """The rows that one column is learnt from.

    `trust` weighs each row in the linear stage, and is 0 where the target is missing or wrong.
    Without `folds` there is one model, which sees every row.
    """

    predictors: Predictors
    numbers: Array
    codes: Array
    n_levels: list[int]
    target: Array
    trust: Array
    folds: Array | None


@dataclass(frozen=True)
class Fit:
    """A model, with its predictions and deviations for the rows that it was learnt from."""

    regression: Regression
    predicted: Array
    deviation: Array


def fit_regression(data: Examples, growth: Growth | None, *, robust: bool) -> Fit:
    """Fit a column. Without `growth` there are no trees; without `robust` there are only trees."""
    n_numbers, n_categories = len(data.numbers), len(data.codes)
    unmeasured = Sensitivity(np.zeros(n_numbers), np.zeros(n_numbers), np.zeros(n_categories), 0)
    model = Regression(data.predictors, [], 1, 1.0, unmeasured, 1.0, None)
    inputs = model.prepare(data.numbers.copy(), data.codes)
    growth = growth if n_numbers + n_categories else None
    folds, grower = _fit_folds(data, inputs, growth, robust)
    n_serving = 1 if len(data.target) >= _ROWS_FOR_ONE_FOLD else len(folds)
    model = replace(model, folds=folds, n_serving=n_serving)
    first, correction = model.stages(inputs, data.folds)
    if robust and grower:
        # Where the linear stage leaves only noise, a few trees would add to it.
        weighted = correction * data.trust
        gain = np.nansum((data.target - first) * weighted) / (
            (correction * weighted).sum() + 1e-300
        )
        model = replace(model, forest_weight=float(np.clip(gain, 0, _MOST_FOREST_WEIGHT)))
    predicted = first + model.forest_weight * correction
    model = replace(model, sensitivity=_sensitivity(model, inputs, predicted))
    if not robust:
        return Fit(model, predicted, np.ones(len(predicted)))
    if np.isnan(data.numbers).any():
        inputs = model.prepare(data.numbers.copy(), data.codes)
    return _fit_scale(model, data, inputs, predicted, grower, growth)


def _fit_folds(
    data: Examples, inputs: Inputs, growth: Growth | None, robust: bool
) -> tuple[list[Fold], Grower | None]:
    folds, grower, known = [], None, ~np.isnan(data.target)
    for index in range(1 if data.folds is None else data.folds.max() + 1):
        rows = np.flatnonzero(known if data.folds is None else known & (data.folds != index))
        own, target, trust = inputs.take(rows), data.target[rows], data.trust[rows]
        if not trust.any():
            folds.append(Fold(Linear.blank(len(own.numbers), data.n_levels), None))
            continue
        fit = partial(
            fit_linear,
            own.usual,
            own.codes,
            data.n_levels,
            np.where(trust > 0, target, 0),
            regress=robust,
        )
        fold = Fold(fit(trust), None)
        if robust and data.folds is None:
            # No earlier pass has set wrong cells aside, so fit again without the worst misfits.
            sizes = np.abs(target - fold.linear.predict(own.usual, own.codes))
            fold = Fold(fit(trust * np.where(sizes > 3 * _robust_scale(sizes), 1e-3, 1)), None)
        if growth is not None:
            first = fold.linear.predict(own.numbers, own.codes)
            features, labels = fold.features(own, first), target - first
            if not trust.all():
                # Clipped, not dropped: the trees may learn a cluster that a line finds odd.
                sizes = np.abs(labels[trust > 0])
                bound = np.partition(sizes, rank := int(0.99 * (len(sizes) - 1)))[rank]
                labels = np.where(trust > 0, labels, labels.clip(-bound, bound))
            grower = grower or Grower(features, growth)
            forest = grower.grow(features, labels, replace(growth, seed=growth.seed + index))
            fold = Fold(fold.linear, forest)
        folds.append(fold)
    return folds, grower


def _sensitivity(model: Regression, inputs: Inputs, predicted: Array) -> Sensitivity:
    """Measure what each predictor is worth, by hiding it from a few rows."""
    probe = inputs.take(thinned(np.arange(len(predicted)), _PROBE_ROWS))
    (n_numbers, n_rows), n_categories = probe.numbers.shape, len(probe.codes)
    filler, n_trials = model.predictors.filler, 1 + n_numbers + n_categories
    lone_variance = 1 / filler.precision.diagonal()
    shifts = -lone_variance[:, None] * (filler.precision @ (probe.usual - filler.mean[:, None]))
    numbers, codes = np.tile(probe.usual, n_trials), np.tile(probe.codes, n_trials)
    each_number, each_category = np.arange(n_numbers), np.arange(n_categories)
    numbers.reshape(n_numbers, n_trials, n_rows)[each_number, 1 + each_number] += shifts
    codes.reshape(n_categories, n_trials, n_rows)[each_category, 1 + n_numbers + each_category] = -1
    first, correction = model.folds[0].stages(Inputs(numbers, numbers, codes, np.empty(0)))
    outputs = (first + model.forest_weight * correction).reshape(n_trials, n_rows)
    by_number, by_category = np.split(outputs[1:] - outputs[0], [n_numbers])
    slopes = (by_number * shifts).sum(axis=1) / ((shifts**2).sum(axis=1) + 1e-12)
    losses = ((by_number - slopes[:, None] * shifts) ** 2).mean(axis=1) / lone_variance
    usual = predicted[(inputs.numbers == inputs.usual).all(axis=0)]
    most = 1.5 * float(usual.var()) if len(usual) else 1.0
    # An unseen level may be like the rarest and most extreme known one.
    category_losses = np.maximum((by_category**2).mean(axis=1), (by_category**2).max(axis=1) / 6)
    return Sensitivity(slopes, losses, category_losses, float(category_losses.max(initial=most)))


def _fit_scale(
    model: Regression,
    data: Examples,
    inputs: Inputs,
    predicted: Array,
    grower: Grower | None,
    growth: Growth | None,
) -> Fit:
    """Learn the size of the errors that remain when no predictor is missing."""
    added = model.added_variance(inputs, data.folds)
    known = np.flatnonzero(~np.isnan(data.target))
    errors = sizes = np.abs(data.target - predicted)[known]
    scale = _robust_scale(errors)
    for _ in range(3 if added.any() else 0):
        sizes = errors * scale / np.sqrt(scale**2 + added[known])
        scale = max(_robust_scale(sizes), scale / 2)
    if grower and growth:
        limit = np.where(data.trust[known] > 0, 8, 3) * max(scale, LEAST_DEVIATION)
        labels = np.minimum(sizes, limit) + LEAST_SCALE
        rows = thinned(np.arange(len(known)), _SCALE_ROWS)
        # Large leaves, since this forest sees every row: a wrong cell must not excuse itself.
        shape = Growth(growth.n_trees, max(45, len(rows) / 300), 6, growth.seed - 1)
        features = model.folds[0].features(inputs, predicted).take(known[rows], axis=1)
        model = replace(
            model, scale_forest=grower.grow(features, labels[rows] / labels.mean() - 1, shape)
        )
    local = model.local_scale(inputs, predicted)
    model = replace(model, scale=_robust_scale(sizes / local[known]))
    return Fit(model, predicted, np.sqrt((model.scale * local) ** 2 + added))


def _robust_scale(sizes: Array) -> float:
    """Return the root mean square of the errors that are within a few times that same figure."""
    if not len(sizes):
        return 1.0
    sizes = np.sort(sizes)
    squares = np.cumsum(sizes**2)
    scale = sizes[int(0.7 * (len(sizes) - 1))] / 1.0364  # the same, if errors are normal
    for trim in _TRIMS:
        kept = max(int(sizes.searchsorted(trim * scale, side="right")), 1)
        scale = np.sqrt(squares[kept - 1] / kept)
    return max(float(scale), LEAST_SCALE)
