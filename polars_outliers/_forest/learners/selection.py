"""Each column's predictors. In a wide table it gets the most related, which keeps time linear.

Every pair of columns is compared, but by matrix products on a block of targets at a time. So
nothing is of the size of all pairs, and the search stays a small part of a fit.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from polars_outliers._arrays import Floats, Indices, Mask, edges_of, slices, stacked, thinned
from polars_outliers._forest.learners.predictors import UNUSED

MAX_NUMBERS = 24  # `GaussianImputer` needs fewer than 64
MAX_CATEGORIES = 12
_MIN_ROWS, _MAX_ROWS, _MAX_CELLS = 1_000, 5_000, 4_000_000  # wider tables show fewer of their rows
_BLOCK = 256
_MAX_EXPLAINED = 0.9999
_MIN_SHARED = 3  # rows; a line passes near any three
_PAST_CHANCE = 0.5  # in z-scores, beyond the largest that as many unrelated candidates would have
_RIDGE = 0.25  # times the features per row, since few rows overrate partial correlations


@dataclass(frozen=True)
class PredictorSet:
    """The numeric and category predictors of a column, or of several as in `Predictors`."""

    numbers: Indices
    categories: Indices

    @classmethod
    def stacked(cls, sets: Collection[PredictorSet]) -> PredictorSet:
        """Put the sets of some columns side by side."""
        numbers, categories = [s.numbers for s in sets], [s.categories for s in sets]
        return cls(stacked(numbers, 1, UNUSED), stacked(categories, 1, UNUSED))

    def take(self, columns: Indices) -> PredictorSet:
        """Keep some of the columns that stand side by side."""
        return PredictorSet(self.numbers[:, columns], self.categories[:, columns])


def choose_predictors(
    numbers: Floats, codes: Indices, may_predict: Mask, targets: Indices
) -> dict[int, PredictorSet]:
    """Choose for each target among the numbers that may predict, and among all categories.

    `numbers` is of shape (n_numbers, n_rows), `codes` of shape (n_categories, n_rows), and
    `may_predict` of shape (n_numbers,).
    """
    allowed, categories = np.flatnonzero(may_predict), np.arange(len(codes))
    many_numbers, many_categories = len(allowed) > MAX_NUMBERS + 1, len(codes) > MAX_CATEGORIES
    if not (many_numbers or many_categories):
        return {t: PredictorSet(allowed[allowed != t], categories) for t in targets.tolist()}
    n_rows = min(max(_MAX_CELLS // (len(numbers) + len(codes)), _MIN_ROWS), _MAX_ROWS)
    pairs, codes = _Pairs(thinned(numbers, n_rows)), thinned(codes, n_rows)
    groupings = [_grouping(levels) for levels in codes] if many_categories else []
    choices = {}
    for part in slices(len(targets), _BLOCK):
        block = targets[part]
        by_number = pairs.evidence(block) if many_numbers else None
        by_category = _category_evidence(groupings, pairs.values[block], pairs.present[block])
        for index, target in enumerate(block.tolist()):
            chosen = allowed[allowed != target]
            if by_number is not None:
                chosen = chosen[_strongest(by_number[index, chosen], MAX_NUMBERS)]
            levels = _strongest(by_category[index], MAX_CATEGORIES) if groupings else categories
            choices[target] = PredictorSet(chosen, levels)
    return choices


def _strongest(evidence: Floats, most: int) -> Indices:
    """Return the best of the candidates whose z-score is beyond chance.

    The choice sees every row, so candidates picked by chance would let rows predict themselves.
    """
    passed = np.flatnonzero(evidence > np.sqrt(2 * np.log(len(evidence))) + _PAST_CHANCE)
    if len(passed) <= most:
        return passed
    return np.sort(passed[np.argpartition(-evidence[passed], most)[:most]])


def _z_scores(features: Floats, present: Mask) -> Floats:
    """Return each feature with mean 0 and variance 1, and with 0 in its gaps."""
    counts = np.maximum(present.sum(axis=1, keepdims=True), 1)
    filled = np.where(present, features, 0)
    filled -= present * (filled.sum(axis=1, keepdims=True) / counts)
    filled /= np.sqrt((filled**2).sum(axis=1, keepdims=True) / counts) + 1e-12
    return filled.astype(np.float32)


class _Pairs:
    """Matrices with a line per feature, whose products measure how two features are related."""

    def __init__(self, numbers: Floats) -> None:
        present = ~np.isnan(numbers)
        self.values = _z_scores(numbers, present)
        self.distances = _z_scores(np.abs(self.values), present)
        self.present, self.has_gaps = present.astype(np.float32), not present.all()

    @cached_property
    def _partials(self) -> Floats:
        """Lines whose products are the partial correlations, but for their sign.

        The correlations get a ridge, and are inverted through the shorter side of the table.
        """
        n_numbers, n_rows = self.values.shape
        lines = self.values / np.sqrt(np.maximum(self.present.sum(1, float, keepdims=True), 1))
        ridge = _RIDGE * n_numbers / n_rows
        if n_numbers <= n_rows:
            sizes, vectors = np.linalg.eigh(lines @ lines.T)
            factors = vectors * np.sqrt(np.abs(sizes) / (np.abs(sizes) + ridge))
        else:
            sizes, vectors = np.linalg.eigh(lines.T @ lines)
            factors = lines @ (vectors / np.sqrt(np.abs(sizes) + ridge))
        factors /= np.sqrt(1 - (factors**2).sum(axis=1, keepdims=True))
        return np.asarray(factors, np.float32)

    def evidence(self, block: Indices) -> Floats:
        """Return z-scores of shape (n_block, n_numbers): of a linear, partial or U-shaped link."""
        values, distances, present = self.values[block], self.distances[block], self.present[block]
        counts = np.full((1, 1), values.shape[1], np.float32)
        variances = counts**2
        if self.has_gaps:  # each pair is measured on the rows that have both
            counts = np.maximum(present @ self.present.T, 1)
            variances = (values**2 @ self.present.T) * (present @ self.values.T**2) + 1e-12
        curved = np.abs(values @ self.distances.T)
        for others in (self.values, self.distances):
            np.maximum(curved, np.abs(distances @ others.T), out=curved)
        curved /= counts
        np.maximum(curved, np.abs(self._partials[block] @ self._partials.T), out=curved)
        # By the likelihood ratio: a correlation times the root of a few dozen rows would never
        # stand out from thousands of others, however tight it is.
        squared = np.minimum((values @ self.values.T) ** 2 / variances, _MAX_EXPLAINED)
        straight = -np.log1p(-squared) * np.maximum(counts - _MIN_SHARED, 0)
        z_scores: Floats = np.sqrt(np.maximum(straight, np.minimum(curved, 1) ** 2 * counts))
        return z_scores


def _grouping(levels: Indices) -> tuple[Indices, Indices]:
    """Return the rows in the order of their levels, and where each level starts."""
    counts = np.unique(levels, return_counts=True)[1]
    return np.argsort(levels, kind="stable"), edges_of(counts)[:-1]


def _category_evidence(
    groupings: list[tuple[Indices, Indices]], values: Floats, present: Floats
) -> Floats:
    """Return z-scores of shape (n_targets, n_categories) for the variance between the levels."""
    evidence = np.empty((len(groupings), len(values)))
    by_row = np.vstack([values, present]).T.copy()
    for line, (order, starts) in zip(evidence, groupings, strict=True):
        sums, counts = np.split(np.add.reduceat(by_row[order], starts), 2, axis=1)
        chi_square = (sums**2 / np.maximum(counts, 1)).sum(axis=0)
        line[:] = np.sqrt(2 * chi_square) - np.sqrt(np.maximum(2 * (counts > 0).sum(axis=0) - 1, 0))
    return evidence.T
