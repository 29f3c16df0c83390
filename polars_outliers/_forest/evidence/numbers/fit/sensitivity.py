"""Measuring how a column's prediction depends on each of its predictors."""

from __future__ import annotations

import numpy as np

from polars_outliers._arrays import Floats
from polars_outliers._forest.learners.column_model import ColumnModel, Inputs, Sensitivity

_PROBE_ROWS = 128
_MAX_LOSS = 1.5  # in variances of the prediction, when no predictor is known
_WORST_LEVEL_DISCOUNT = 6  # on the largest loss, since few unseen levels are that extreme


def measure_sensitivity(model: ColumnModel, inputs: Inputs, predicted: Floats) -> Sensitivity:
    """Measure what each predictor is worth, by masking it in a few rows."""
    probe = inputs.take(slice(_PROBE_ROWS))
    (n_numbers, n_rows), n_categories = probe.numbers.shape, len(probe.codes)
    imputer, n_trials = model.predictors.imputer, 1 + n_numbers + n_categories
    lone_variance = 1 / imputer.precision.diagonal()
    pull = imputer.precision @ (probe.in_range - imputer.mean[:, None])
    shifts = -lone_variance[:, None] * pull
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
    most = _MAX_LOSS * float(in_range.var()) if len(in_range) else 1.0
    # An unseen level may be like the rarest and most extreme known one.
    squares = by_category**2
    category_losses = np.maximum(squares.mean(axis=1), squares.max(axis=1) / _WORST_LEVEL_DISCOUNT)
    return Sensitivity(slopes, losses, category_losses, float(category_losses.max(initial=most)))
