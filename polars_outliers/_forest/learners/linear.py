"""The first stage of a prediction: a ridge regression, plus an effect for each category level.

Hoerl and Kennard (1970), "Ridge regression: biased estimation for nonorthogonal problems",
Technometrics 12(1). Micci-Barreca (2001), "A preprocessing scheme for high-cardinality categorical
attributes in classification and prediction problems", SIGKDD Explorations 3(1).
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from polars_outliers._arrays import Floats, Indices, weighted_sum
from polars_outliers._forest.learners.predictors import Inputs, Predictors
from polars_outliers._storage.records import record

_ROWS_PER_LEVEL = 20  # on average, for a category to join the regression
_MIN_VARIANCE = 0.02  # or a feature that is all but constant could get any weight
_MIN_BETWEEN = 1e-4  # the variance between levels, over that within: its estimate can be negative
_TRIAL_RIDGE = 1e-3  # of the fit that only measures the noise
_TINY = 1e-12


@record("linear", "intercept weights effects means shrinkage")
@dataclass(frozen=True)
class Linear:
    """Coefficients of shape (n_folds, n_columns) and (n_slots, n_folds, n_columns), and tables.

    Each fold has three tables of levels. `effects` add to the prediction. `means` of the target
    stand for the level in the trees. `shrinkage` runs from 0 for a well-known level to 1 for an
    unseen one.
    """

    intercept: Floats
    weights: Floats
    effects: Floats
    means: Floats
    shrinkage: Floats

    def predict(self, inputs: Inputs, fold: Indices | int) -> Floats:
        """Return the prediction for each cell."""
        total = weighted_sum(self.weights[:, fold, inputs.columns], inputs.numbers)
        total += self.intercept[fold, inputs.columns]
        for levels in inputs.levels:
            total += self.effects[fold, levels]
        return total


def fit_linear(
    predictors: Predictors, inputs: Inputs, target: Floats, weights: Floats, *, regresses: bool
) -> Linear:
    """Fit one fold of each column: its mean and level means, and if it `regresses` all else.

    `target`, in which NaN leaves a row out, and `weights` are of shape (n_columns, n_rows).
    """
    is_known = ~np.isnan(target)
    n_rows, weights = np.maximum(is_known.sum(axis=1), 1), weights * is_known
    weights *= (n_rows / np.maximum(weights.sum(axis=1), _TINY))[:, None]
    target = np.where(weights > 0, target, 0)
    mean = np.einsum("cr,cr->c", target, weights) / n_rows
    target -= mean[:, None]
    owners = np.repeat(np.arange(len(target)), (predictors.n_levels + 1).sum(axis=0))
    level_means = partial(_level_means, owners, predictors.unseen, weights)
    effects, means, shrinkage = np.zeros(len(owners)), np.zeros(len(owners)), np.ones(len(owners))
    joined = np.zeros((len(inputs.levels), len(owners)))
    for table, levels in zip(joined, inputs.levels, strict=True):
        of_slot, shrunk, n_seen = level_means(levels, target)
        means, shrinkage = means + of_slot, shrinkage * shrunk
        # Level means join the regression, so that categories and numbers share the credit. Those of
        # small levels stay out: they hold much of each row's own target, and would be overrated.
        table[:] = of_slot * (n_seen * _ROWS_PER_LEVEL <= n_rows)[owners]
    n_numbers = len(inputs.numbers)
    if not regresses:  # one RMSE serves all known levels
        slopes, shrinkage = np.zeros((n_numbers, len(target))), np.floor(shrinkage)
    else:
        design = np.concatenate([inputs.in_range, joined.sum(axis=0).take(inputs.levels)])
        centres = np.einsum("fcr,cr->fc", design, weights) / n_rows
        design -= centres[..., None]
        slopes = _ridge(design, target, weights, n_rows, predictors.is_used.sum(axis=0))
        mean -= (slopes * centres).sum(axis=0)
        effects += (slopes[n_numbers:, owners] * joined).sum(axis=0)
        target -= np.einsum("fc,fcr->cr", slopes, design)
        for levels in inputs.levels:
            effects += (rest := level_means(levels, target)[0])
            target -= rest.take(levels)
    return Linear(mean[None], slopes[:n_numbers, None], effects[None], means[None], shrinkage[None])


def _level_means(
    owners: Indices, unseen: Indices, weights: Floats, levels: Indices, target: Floats
) -> tuple[Floats, Floats, Floats]:
    """Return tables of one slot's means, shrunk as random effects, and of their shrinkage.

    Also count each column's levels. `owners` has the column of each entry. The target is centred.
    """
    weighted, by_column = target * weights, partial(np.bincount, owners)
    counts, sums = (
        np.bincount(levels.ravel(), w.ravel(), len(owners)) for w in (weights, weighted)
    )
    total, n_seen = by_column(counts), by_column(counts > 0)
    between = by_column(sums**2 / np.maximum(counts, _TINY))
    within = np.maximum(np.einsum("cr,cr->c", target, weighted) - between, 0)
    within = within / np.maximum(total - n_seen, 1) + _TINY
    variance = between - (n_seen - 1) * within
    variance /= np.maximum(total - by_column(counts**2) / np.maximum(total, _TINY), 1)
    prior_rows = (within / np.maximum(variance, _MIN_BETWEEN * within))[owners]
    means, shrinkage = sums / (counts + prior_rows), prior_rows / (counts + prior_rows)
    means[unseen], shrinkage[unseen] = 0, 1
    return means, shrinkage, n_seen


def _ridge(
    design: Floats, target: Floats, weights: Floats, n_rows: Indices, n_features: Indices
) -> Floats:
    """Return the coefficients, of shape (n_slots, n_columns), for a centred design and target."""
    weighted = (design * weights).swapaxes(0, 1)
    gram, pull = weighted @ design.transpose(1, 2, 0), weighted @ target[..., None]
    variances = np.eye(len(design)) * (gram / n_rows[:, None, None] + _MIN_VARIANCE)
    # Shrink as much as the noise calls for, so that exact relations stay exact.
    explained = (pull * np.linalg.solve(gram + _TRIAL_RIDGE * variances, pull)).sum(axis=(1, 2))
    total = np.einsum("cr,cr,cr->c", target, target, weights) + _TINY
    noise = np.maximum(1 - explained / total, 0) * n_rows / np.maximum(n_rows - n_features, 1)
    ridge = 1e-6 + n_features * np.where(n_rows > n_features, np.minimum(noise, 1), 1)
    return np.linalg.solve(gram + ridge[:, None, None] * variances, pull)[..., 0].T
