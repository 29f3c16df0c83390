"""Fitting the model of one column."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from polars_outliers._arrays import Floats, Indices
from polars_outliers._forest.evidence.numbers.fit.scale import (
    MAX_EXTRAPOLATION_ERROR,
    fit_scale,
    robust_scale,
)
from polars_outliers._forest.evidence.numbers.fit.sensitivity import measure_sensitivity
from polars_outliers._forest.evidence.numbers.fit.training_data import FOREST_ROWS, ColumnData
from polars_outliers._forest.learners.column_model import ColumnModel, Fold, Inputs, Sensitivity
from polars_outliers._forest.learners.linear import Linear, fit_linear, fit_means
from polars_outliers._forest.learners.trees import ForestBuilder, ForestParameters

_ROWS_FOR_ONE_FOLD = 10_000  # one fold then knows enough, and predicts in a fraction of the time
_MAX_FOREST_WEIGHT = 1.2  # above 1, since averaging trees shrinks what they find
_MISFIT = 3  # in robust scales of the errors
_MISFIT_WEIGHT = 1e-3  # not 0, so that some weight is always left
_MASKED_LABEL_CAP = 0.99  # the quantile of the other rows' labels that bounds a masked row's


@dataclass(frozen=True)
class Fit:
    """A model, with its `predicted` and `residual_std`, of shape (n_rows,), on its own data."""

    model: ColumnModel
    predicted: Floats
    residual_std: Floats


class Stages(NamedTuple):
    """A model whose sensitivity and scale are not measured yet, and its two stages on its data."""

    model: ColumnModel
    inputs: Inputs
    builder: ForestBuilder | None
    first: Floats
    correction: Floats


def fit_forests(data: ColumnData, parameters: ForestParameters) -> Fit:
    """Fit forests alone, as the classic method does."""
    model, inputs, _, first, correction = _fit_stages(data, parameters, fit_means)
    predicted = first + correction
    model = replace(model, sensitivity=measure_sensitivity(model, inputs, predicted))
    return Fit(model, predicted, np.ones(len(predicted)))


def fit_line(data: ColumnData) -> Stages:
    """Fit a linear stage alone."""
    return _fit_stages(data, None, _reweighted)


def fit_boosted(data: ColumnData, parameters: ForestParameters) -> Fit:
    """Fit a linear stage, forests on its errors, and a scale."""
    return measured(data, _fit_stages(data, parameters, fit_linear), parameters)


def measured(data: ColumnData, stages: Stages, parameters: ForestParameters | None = None) -> Fit:
    """Weigh the forests, and measure the model's sensitivity and the scale of its errors."""
    model, inputs, builder, first, correction = stages
    if builder:
        # Where the linear stage leaves only noise, a few trees would add to it.
        weighted = correction * data.sample_weight
        explained = np.nansum((data.target - first) * weighted)
        gain = explained / ((correction * weighted).sum() + 1e-300)
        model = replace(model, forest_weight=float(np.clip(gain, 0, _MAX_FOREST_WEIGHT)))
        if not model.forest_weight:  # the forests would only take room and time
            model = replace(model, folds=[Fold(fold.linear, None) for fold in model.folds])
    predicted = first + model.forest_weight * correction
    model = replace(model, sensitivity=measure_sensitivity(model, inputs, predicted))
    if len(rows := np.flatnonzero(np.isnan(data.numbers).any(axis=0))):
        inputs.variance[rows] = model.prepare(data.numbers[:, rows], data.codes).variance
    model, residual_std = fit_scale(model, data, inputs, predicted, builder, parameters)
    return Fit(model, predicted, residual_std)


def _reweighted(
    numbers: Floats, codes: Indices, n_levels: list[int], target: Floats, weights: Floats
) -> Linear:
    """Fit twice, the second time without the worst misfits, as no earlier pass has masked them."""
    fit = partial(fit_linear, numbers, codes, n_levels, target)
    sizes = np.abs(target - fit(weights).predict(numbers, codes))
    return fit(weights * np.where(sizes > _MISFIT * robust_scale(sizes), _MISFIT_WEIGHT, 1))


def _fit_stages(
    data: ColumnData, parameters: ForestParameters | None, fit_first: Callable[..., Linear]
) -> Stages:
    """Fit each fold's first stage, and a forest on its errors."""
    n_numbers, n_categories = len(data.numbers), len(data.codes)
    unmeasured = Sensitivity(np.zeros(n_numbers), np.zeros(n_numbers), np.zeros(n_categories), 0)
    model = ColumnModel(data.predictors, [], 1, 1.0, unmeasured, 1.0, None, MAX_EXTRAPOLATION_ERROR)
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
            few = slice(FOREST_ROWS)
            own, target, sample_weight = own.take(few), target[few], sample_weight[few]
            first = fold.linear.predict(own.numbers, own.codes)
            features, labels = fold.features(own, first), target - first
            if sample_weight.any() and not sample_weight.all():
                # Clipped, not dropped: the trees may learn a cluster that a line finds odd.
                sizes = np.abs(labels[sample_weight > 0])
                bound = np.partition(sizes, rank := int(_MASKED_LABEL_CAP * (len(sizes) - 1)))[rank]
                labels = np.where(sample_weight > 0, labels, labels.clip(-bound, bound))
            builder = builder or ForestBuilder(features, parameters)
            seeded = replace(parameters, seed=parameters.seed + index)
            fold = Fold(fold.linear, builder.grow(features, labels, seeded))
        folds.append(fold)
    n_serving = 1 if len(data.target) >= _ROWS_FOR_ONE_FOLD else len(folds)
    model = replace(model, folds=folds, n_serving=n_serving)
    return Stages(model, inputs, builder, *model.stages(inputs, data.folds))
