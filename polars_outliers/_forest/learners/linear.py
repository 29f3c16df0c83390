"""The first stage of a prediction: a ridge regression, plus an effect for each category level.

Hoerl and Kennard (1970), "Ridge regression: biased estimation for nonorthogonal problems",
Technometrics 12(1). Micci-Barreca (2001), "A preprocessing scheme for high-cardinality categorical
attributes in classification and prediction problems", SIGKDD Explorations 3(1).
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from polars_outliers._arrays import Floats, Indices
from polars_outliers._storage.records import record

_ROWS_PER_LEVEL = 20  # on average, for a category to join the regression
_MIN_VARIANCE = 0.02  # or a feature that is all but constant could get any weight
_MIN_BETWEEN = 1e-4  # the variance between levels, over that within: its estimate can be negative
_TRIAL_RIDGE = 1e-3  # of the fit that only measures the noise


def weighted_sum(weights: Floats, features: Floats) -> Floats:
    """Return `weights @ features` in a fixed order, so that no row depends on its batch."""
    total = np.zeros(features.shape[1])
    for weight, feature in zip(weights.tolist(), features, strict=True):
        total += weight * feature
    return total


@record("linear", "intercept weights effects means shrinkage")
@dataclass(frozen=True)
class Linear:
    """Coefficients, and for each category a table by level, whose last entry is for unseen ones.

    `effects` add to the prediction. `means` of the target stand for the level in the trees.
    `shrinkage` runs from 0 for a well-known level to 1 for an unseen one.
    """

    intercept: float
    weights: Floats
    effects: list[Floats]
    means: list[Floats]
    shrinkage: list[Floats]

    @classmethod
    def blank(cls, n_numbers: int, n_levels: list[int]) -> Linear:
        """Return the model that predicts the centre, for want of rows to learn from."""
        zeros = [np.zeros(n + 1) for n in n_levels]
        return cls(0.0, np.zeros(n_numbers), zeros, zeros, zeros)

    def added_variance(self, codes: Indices, losses: Floats) -> Floats:
        """Return the variance that little-known levels add, given that of an unseen one."""
        total = np.zeros(codes.shape[1])
        for shrinkage, levels, loss in zip(self.shrinkage, codes, losses, strict=True):
            total += loss * shrinkage.take(levels)
        return total

    def predict(self, numbers: Floats, codes: Indices) -> Floats:
        """Return the prediction for each row."""
        total = weighted_sum(self.weights, numbers) + self.intercept
        for effects, levels in zip(self.effects, codes, strict=True):
            total += effects.take(levels)
        return total


def _level_means(
    levels: Indices, counts: Floats, target: Floats, weights: Floats
) -> tuple[Floats, Floats]:
    """Return a centred target's means by level, shrunk as random effects; and the shrinkage."""
    sums = np.bincount(levels, target * weights, len(counts))
    total, n_seen = counts.sum(), np.count_nonzero(counts)
    between = float((sums**2 / np.maximum(counts, 1e-12)).sum())
    within = max(float((target**2 * weights).sum()) - between, 0) / max(total - n_seen, 1) + 1e-12
    variance = (between - (n_seen - 1) * within) / max(total - (counts**2).sum() / total, 1)
    prior_rows = within / max(variance, _MIN_BETWEEN * within)
    means, shrinkage = sums / (counts + prior_rows), prior_rows / (counts + prior_rows)
    means[-1], shrinkage[-1] = 0, 1
    return means, shrinkage


def _ridge(design: Floats, target: Floats, weights: Floats) -> Floats:
    """Return the coefficients for a centred design and target."""
    n_features, n_rows = design.shape
    weighted = design * weights
    gram, pull = weighted @ design.T, np.einsum("fr,r->f", weighted, target)
    variances = np.diag(gram.diagonal() / n_rows + _MIN_VARIANCE)
    # Shrink as much as the noise calls for, so that exact relations stay exact.
    explained = pull @ np.linalg.solve(gram + _TRIAL_RIDGE * variances, pull)
    unexplained = max(1 - explained / ((target**2 * weights).sum() + 1e-12), 0)
    noise = min(unexplained * n_rows / max(n_rows - n_features, 1), 1) if n_rows > n_features else 1
    return np.linalg.solve(gram + (1e-6 + n_features * noise) * variances, pull)


def fit_means(
    numbers: Floats, codes: Indices, n_levels: list[int], target: Floats, weights: Floats
) -> Linear:
    """Fit only the mean and the level means. The arguments are those of `fit_linear`."""
    linear = _centred(codes, n_levels, target, weights / weights.mean())[0]
    unseen = [np.floor(table) for table in linear.shrinkage]  # one RMSE serves all known levels
    return replace(linear, weights=np.zeros(len(numbers)), shrinkage=unseen)


def _centred(
    codes: Indices, n_levels: list[int], target: Floats, weights: Floats
) -> tuple[Linear, Floats, list[Floats]]:
    """Return the means, the target less its mean, and the weight of each level."""
    target = np.where(weights > 0, target, 0)
    mean = float((target * weights).mean())
    counts = [np.bincount(c, weights, n + 1) for c, n in zip(codes, n_levels, strict=True)]
    tables = [
        _level_means(c, n, target - mean, weights) for c, n in zip(codes, counts, strict=True)
    ]
    means, shrinkage = [table[0] for table in tables], [table[1] for table in tables]
    linear = Linear(mean, np.empty(0), [0 * m for m in means], means, shrinkage)
    return linear, target - mean, counts


def fit_linear(
    numbers: Floats, codes: Indices, n_levels: list[int], target: Floats, weights: Floats
) -> Linear:
    """Fit by weighted ridge regression.

    `numbers` is of shape (n_numbers, n_rows), `codes` of shape (n_categories, n_rows), and `target`
    and `weights` of shape (n_rows,).
    """
    weights = weights / weights.mean()
    linear, centred, counts = _centred(codes, n_levels, target, weights)
    # Level means join the regression, so that categories and numbers share the credit. Those of
    # small levels stay out: they hold much of each row's own target, and would be overrated.
    joined = [
        m * (np.count_nonzero(n) * _ROWS_PER_LEVEL <= len(target))
        for m, n in zip(linear.means, counts, strict=True)
    ]
    design = np.vstack([numbers, *(table.take(c) for table, c in zip(joined, codes, strict=True))])
    centres = np.einsum("fr,r->f", design, weights) / len(target)
    design -= centres[:, None]
    slopes = _ridge(design, centred, weights)
    effects = [slope * table for slope, table in zip(slopes[len(numbers) :], joined, strict=True)]
    residual = centred - np.einsum("f,fr->r", slopes, design)
    for effect, levels, count in zip(effects, codes, counts, strict=True):
        rest, _ = _level_means(levels, count, residual, weights)
        effect += rest
        residual -= rest.take(levels)
    intercept = linear.intercept - float((slopes * centres).sum())
    return replace(linear, intercept=intercept, weights=slopes[: len(numbers)], effects=effects)
