"""Fitting the size of each column's errors: overall, and by a forest for each kind of row.

Errors are of shape (n_columns, n_rows), and NaN where there is none.
"""

from dataclasses import replace

import numpy as np

from polars_outliers._arrays import Floats, quantiles
from polars_outliers._forest.evidence.numbers.fit.training_data import FOREST_ROWS, Block
from polars_outliers._forest.learners.column_models import ColumnModels
from polars_outliers._forest.learners.trees import Forest, ForestBuilder, ForestParameters
from polars_outliers._threads import run_all

MIN_RMSE = 1e-9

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
    models: ColumnModels,
    data: Block,
    predicted: Floats,
    builders: dict[int, ForestBuilder],
    n_threads: int,
) -> tuple[ColumnModels, Floats]:
    """Learn the size of the errors that remain when no predictor is missing.

    Also return each cell's `residual_std`, which does allow for missing predictors.
    """
    added = models.added_variance(data.inputs, models.passes(data.folds))
    errors, local = np.abs(data.target - predicted), np.ones(1)
    scale, sizes = _complete_errors(errors, added)
    # A relation that is tight where it is known is trusted further.
    few = predicted[:, :_QUANTILE_ROWS]
    spread = robust_scale(np.abs(few - quantiles(few, 0.5)[:, None]))
    drift = np.minimum(
        _EXTRAPOLATION_PER_ERROR * scale / spread, models.extrapolation_error[:, None]
    )

    def grow(column: int) -> Forest | None:
        if not (builder := builders.get(column)):
            return None
        rows = np.flatnonzero(~np.isnan(sizes[column]))[:FOREST_ROWS]
        labels, trusted = sizes[column, rows], data.sample_weight[column, rows] > 0
        limits = np.quantile(labels[trusted] if trusted.any() else labels, _LABEL_CAPS)
        labels = np.minimum(labels, limits.take(trusted)) + MIN_RMSE
        # Large leaves, since this forest sees every row: a wrong cell must not excuse itself.
        usual = builder.parameters
        depth = usual.max_depth - _FEWER_LEVELS
        # With all the rows that it can use, each leaf is sure enough for half as many trees.
        n_trees = -(-usual.n_trees // 2) if len(rows) == FOREST_ROWS else usual.n_trees
        shape = ForestParameters(n_trees, _SCALE_LEAF, depth, usual.seed - 1)
        given = features[models.features_used[column], column].take(rows, axis=1)
        return builder.grow(given, labels / labels.mean() - 1, shape)

    if builders:
        features = models.features(data.inputs, 0, predicted)
        models = replace(models, scale_forests=run_all(grow, range(len(models)), n_threads))
        local = models.local_scale(data.inputs, predicted)
        # Rows with next to no error, such as a long run of zeros, say nothing of the others'.
        is_known = ~np.isnan(errors)
        mean = (local * is_known).sum(axis=1) / np.maximum(is_known.sum(axis=1), 1)
        relative = np.where(local >= _MIN_TELLING * mean[:, None], errors / local, np.nan)
        scale, _ = _complete_errors(relative, added / local**2)
    models = replace(models, scale=scale[:, 0], extrapolation_error=drift[:, 0])
    return models, np.sqrt((scale * local) ** 2 + added)


def _complete_errors(errors: Floats, added: Floats) -> tuple[Floats, Floats]:
    """Return the scale and the sizes of errors, less the share of each that is `added` variance."""
    scale, sizes = robust_scale(errors), errors
    for _ in range(_ROUNDS if added.any() else 0):
        sizes = errors * scale / np.sqrt(scale**2 + added)
        scale = np.maximum(robust_scale(sizes), scale / 2)
    return scale, sizes


def robust_scale(sizes: Floats) -> Floats:
    """Return the root mean square of the errors that are within a few times that same figure.

    It is of shape (n_columns, 1), and 1 for a column that has none.
    """
    few, squares = sizes[:, :_QUANTILE_ROWS], np.fmax(sizes**2, 0)
    if np.isnan(few).sum(axis=1).max() > _QUANTILE_ROWS / 2:
        few = sizes
    scale = start = quantiles(few, _START) / _NORMAL_START
    for trim in _TRIMS:
        kept = (sizes <= trim * scale[:, None]).astype(float)
        scale = np.sqrt(np.einsum("cr,cr->c", squares, kept) / np.maximum(kept.sum(axis=1), 1))
    return np.where(np.isnan(start), 1, np.maximum(scale, MIN_RMSE))[:, None]
