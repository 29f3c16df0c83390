"""The first stage of a prediction: a ridge regression, plus an effect for each category level.

Hoerl and Kennard (1970), "Ridge regression: biased estimation for nonorthogonal problems",
Technometrics 12(1). Micci-Barreca (2001), "A preprocessing scheme for high-cardinality categorical
attributes in classification and prediction problems", SIGKDD Explorations 3(1).
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from polars_outliers._arrays import Floats, Indices, at, weighted_sum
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
        total = weighted_sum(at(self.weights, fold, inputs.columns), inputs.numbers)
        total += at(self.intercept, fold, inputs.columns)
        for levels in inputs.levels:
            total += at(self.effects, fold, levels)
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
    target -= (mean := np.einsum("cr,cr->c", target, weights) / n_rows)[:, None]
    owners = np.repeat(np.arange(len(target)), (predictors.n_levels + 1).sum(axis=0))
    categories = [_Category(levels, weights, owners, predictors.unseen) for levels in inputs.levels]
    means, shrinkage, joined = np.zeros((3, len(categories), len(owners)))
    for slot, category in enumerate(categories):
        means[slot], shrinkage[slot] = category.means(target)
        # Level means join the regression, so that categories and numbers share the credit. Those of
        # small levels stay out: they hold much of each row's own target, and would be overrated.
        joined[slot] = means[slot] * (category.n_seen * _ROWS_PER_LEVEL <= n_rows)[owners]
    means, shrinkage, n_numbers = means.sum(axis=0), shrinkage.prod(axis=0), len(inputs.numbers)
    if regresses:
        design = np.concatenate([inputs.in_range, joined.sum(axis=0).take(inputs.levels)])
        design -= (centres := np.einsum("fcr,cr->fc", design, weights) / n_rows)[..., None]
        slopes = _ridge(design, target, weights, n_rows, predictors.is_used.sum(axis=0))
        mean -= (slopes * centres).sum(axis=0)
        effects = (slopes[n_numbers:, owners] * joined).sum(axis=0)
        target -= np.einsum("fc,fcr->cr", slopes, design)
        for category in categories:
            effects += (rest := category.means(target)[0])
            target -= rest.take(category.levels)
    else:  # one RMSE serves all known levels
        slopes, effects, shrinkage = 0.0 * predictors.numbers, 0 * means, np.floor(shrinkage)
    return Linear(mean[None], slopes[:n_numbers, None], effects[None], means[None], shrinkage[None])


class _Category:
    """One slot of each column. `owners` has the column of each entry in a table of levels."""

    def __init__(self, levels: Indices, weights: Floats, owners: Indices, unseen: Indices) -> None:
        self.levels, self.weights, self.owners, self.unseen = levels, weights, owners, unseen
        self.counts = np.bincount(levels.ravel(), weights.ravel(), len(owners))
        self.n_seen = np.bincount(owners, self.counts > 0)

    def means(self, target: Floats) -> tuple[Floats, Floats]:
        """Return a centred target's means, shrunk as random effects, and their shrinkage."""
        weighted, by_column = target * self.weights, partial(np.bincount, self.owners)
        counts, total = self.counts, np.maximum(by_column(self.counts), _TINY)
        sums = np.bincount(self.levels.ravel(), weighted.ravel(), len(counts))
        between = by_column(sums**2 / np.maximum(counts, _TINY))
        within = np.maximum(np.einsum("cr,cr->c", target, weighted) - between, 0)
        within = within / np.maximum(total - self.n_seen, 1) + _TINY
        variance = between - (self.n_seen - 1) * within
        variance /= np.maximum(total - by_column(counts**2) / total, 1)
        prior_rows = (within / np.maximum(variance, _MIN_BETWEEN * within))[self.owners]
        means, shrinkage = sums / (counts + prior_rows), prior_rows / (counts + prior_rows)
        means[self.unseen], shrinkage[self.unseen] = 0, 1
        return means, shrinkage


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
