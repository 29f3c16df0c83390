"""Fitting the size of a column's errors: overall, and by a forest for each kind of row."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from polars_outliers._arrays import Floats
from polars_outliers._forest.evidence.numbers.fit.training_data import FOREST_ROWS, ColumnData
from polars_outliers._forest.learners.column_model import ColumnModel, Inputs
from polars_outliers._forest.learners.trees import ForestBuilder, ForestParameters

MIN_RMSE = 1e-9
MAX_EXTRAPOLATION_ERROR = 0.35  # as in `ColumnModel`

_EXTRAPOLATION_PER_ERROR = 2  # for each unit of error, relative to the spread of the predictions
_QUANTILE_ROWS = 2048
_SCALE_LEAF, _FEWER_LEVELS = 30, 2  # of the scale's trees, beside those that predict
_MIN_TELLING = 0.5  # of the mean error
_LABEL_CAPS = (0.8, 0.99)  # quantiles that bound the errors of masked cells, and of the others
_ROUNDS = 3
_START, _NORMAL_START = 0.7, 1.0364  # a quantile of absolute errors, and its value if normal
# Tight at first, or a batch of errors would widen the limit enough to let itself in.
_TRIMS = (2.5, 2.5, 3.5, 4)


def fit_scale(
    model: ColumnModel,
    data: ColumnData,
    inputs: Inputs,
    predicted: Floats,
    builder: ForestBuilder | None,
    parameters: ForestParameters | None,
) -> tuple[ColumnModel, Floats]:
    """Learn the size of the errors that remain when no predictor is missing.

    Also return each row's `residual_std`, which does allow for missing predictors.
    """
    added = model.added_variance(inputs, data.folds)
    known = np.flatnonzero(~np.isnan(data.target))
    errors = np.abs(data.target - predicted)
    scale, sizes = _own_errors(errors[known], added[known])
    model, local = replace(model, scale=scale), np.ones(len(errors))
    if builder and parameters:
        rows, labels = known[:FOREST_ROWS], sizes[:FOREST_ROWS]
        trusted = data.sample_weight[rows] > 0
        limits = np.quantile(labels[trusted] if trusted.any() else labels, _LABEL_CAPS)
        labels = np.minimum(labels, limits.take(trusted)) + MIN_RMSE
        # Large leaves, since this forest sees every row: a wrong cell must not excuse itself.
        depth = parameters.max_depth - _FEWER_LEVELS
        shape = ForestParameters(parameters.n_trees, _SCALE_LEAF, depth, parameters.seed - 1)
        features = model.folds[0].features(inputs.take(rows), predicted[rows])
        forest = builder.grow(features, labels / labels.mean() - 1, shape)
        model = replace(model, scale_forest=forest)
        local = model.local_scale(inputs, predicted)
        # Rows with next to no error, such as a long run of zeros, say nothing of the others'.
        rows = known[local[known] >= _MIN_TELLING * local[known].mean()]
        relative, _ = _own_errors(errors[rows] / local[rows], added[rows] / local[rows] ** 2)
        model = replace(model, scale=relative)
    # A relation that is tight where it is known is trusted further.
    few = predicted[:_QUANTILE_ROWS]
    drift = _EXTRAPOLATION_PER_ERROR * scale / robust_scale(np.abs(few - np.median(few)))
    model = replace(model, extrapolation_error=min(drift, MAX_EXTRAPOLATION_ERROR))
    return model, np.sqrt((model.scale * local) ** 2 + added)


def _own_errors(errors: Floats, added: Floats) -> tuple[float, Floats]:
    """Return the scale and the sizes of errors, less the share of each that is `added` variance."""
    scale, sizes = robust_scale(errors), errors
    for _ in range(_ROUNDS if added.any() else 0):
        sizes = errors * scale / np.sqrt(scale**2 + added)
        scale = max(robust_scale(sizes), scale / 2)
    return scale, sizes


def robust_scale(sizes: Floats) -> float:
    """Return the root mean square of the errors that are within a few times that same figure."""
    if not len(sizes):
        return 1.0
    few, squares = np.sort(sizes[:_QUANTILE_ROWS]), sizes**2
    scale = few[int(_START * (len(few) - 1))] / _NORMAL_START
    for trim in _TRIMS:
        kept = sizes <= trim * scale
        scale = np.sqrt(np.einsum("r,r->", squares, kept) / max(np.count_nonzero(kept), 1))
    return max(float(scale), MIN_RMSE)
