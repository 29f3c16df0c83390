"""The first stage of a prediction: a ridge regression, plus an effect for each category level."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from polars_outliers._arrays import Array
from polars_outliers._storage import storable

_ROWS_PER_LEVEL = 20
_LEAST_VARIANCE = 0.02  # or a feature that is all but constant could get any weight


def weighted_sum(weights: Array, features: Array) -> Array:
    """Return `weights @ features` in a fixed order, so that no row depends on its batch."""
    total = np.zeros(features.shape[1])
    for weight, feature in zip(weights.tolist(), features, strict=True):
        total += weight * feature
    return total


@storable
@dataclass(frozen=True)
class Linear:
    """Coefficients, and for each category a table by level, whose last entry is for unseen ones.

    `effects` add to the prediction. `means` of the target stand for the level in the trees.
    `doubts` run from 0 for a well-known level to 1 for an unseen one.
    """

    intercept: float
    weights: Array
    effects: list[Array]
    means: list[Array]
    doubts: list[Array]

    @classmethod
    def blank(cls, n_numbers: int, n_levels: list[int]) -> Linear:
        """Return the model that predicts the centre, for want of rows to learn from."""
        zeros = [np.zeros(n + 1) for n in n_levels]
        return cls(0.0, np.zeros(n_numbers), zeros, zeros, zeros)

    def doubt(self, codes: Array, losses: Array) -> Array:
        """Return the variance that little-known levels add, given that of an unseen one."""
        total = np.zeros(codes.shape[1])
        for doubts, levels, loss in zip(self.doubts, codes, losses, strict=True):
            total += loss * doubts.take(levels)
        return total

    def predict(self, numbers: Array, codes: Array) -> Array:
        """Return the prediction for each row."""
        total = weighted_sum(self.weights, numbers) + self.intercept
        for effects, levels in zip(self.effects, codes, strict=True):
            total += effects.take(levels)
        return total


def _level_means(
    levels: Array, counts: Array, target: Array, weights: Array
) -> tuple[Array, Array]:
    """Return a centred target's means by level, shrunk as random effects; and the shrinkage."""
    sums = np.bincount(levels, target * weights, len(counts))
    total, n_seen = counts.sum(), np.count_nonzero(counts)
    between = float((sums**2 / np.maximum(counts, 1e-12)).sum())
    within = max(float((target**2 * weights).sum()) - between, 0) / max(total - n_seen, 1) + 1e-12
    variance = (between - (n_seen - 1) * within) / max(total - (counts**2).sum() / total, 1)
    prior_rows = within / max(variance, 1e-4 * within)
    means, doubts = sums / (counts + prior_rows), prior_rows / (counts + prior_rows)
    means[-1], doubts[-1] = 0, 1
    return means, doubts


def _ridge(design: Array, target: Array, weights: Array) -> Array:
    """Return the coefficients for a centred design and target."""
    n_features, n_rows = design.shape
    weighted = design * weights
    gram, pull = weighted @ design.T, np.einsum("fr,r->f", weighted, target)
    variances = np.diag(gram.diagonal() / n_rows + _LEAST_VARIANCE)
    # Shrink as much as the noise calls for, so that exact relations stay exact.
    explained = pull @ np.linalg.solve(gram + 1e-3 * variances, pull)
    unexplained = max(1 - explained / ((target**2 * weights).sum() + 1e-12), 0)
    noise = min(unexplained * n_rows / max(n_rows - n_features, 1), 1) if n_rows > n_features else 1
    return np.linalg.solve(gram + (1e-6 + n_features * noise) * variances, pull)


def fit_linear(
    numbers: Array,
    codes: Array,
    n_levels: list[int],
    target: Array,
    weights: Array,
    *,
    regress: bool,
) -> Linear:
    """Fit by weighted least squares. Without `regress`, only the mean and the level means."""
    weights = weights / weights.mean()
    mean = float((target * weights).mean())
    centred = target - mean
    counts = [
        np.bincount(levels, weights, n + 1) for levels, n in zip(codes, n_levels, strict=True)
    ]
    tables = [_level_means(c, n, centred, weights) for c, n in zip(codes, counts, strict=True)]
    means, doubts = [table[0] for table in tables], [table[1] for table in tables]
    if not regress:
        unseen = [np.floor(table) for table in doubts]  # one RMSE serves all known levels
        return Linear(mean, np.zeros(len(numbers)), [0 * table for table in means], means, unseen)

    # Level means join the regression, so that categories and numbers share the credit. Those of
    # small levels stay out: they hold much of each row's own target, and would be overrated.
    joined = [
        m * (np.count_nonzero(n) * _ROWS_PER_LEVEL <= len(target))
        for m, n in zip(means, counts, strict=True)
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
    return Linear(
        mean - float((slopes * centres).sum()), slopes[: len(numbers)], effects, means, doubts
    )
