"""Each column's predictors. In a wide table it gets the most related, which keeps time linear."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from polars_outliers._arrays import Array, thinned
from polars_outliers._forest.gaps import moments

MOST_NUMBERS = 24  # `Filler` needs fewer than 64
MOST_CATEGORIES = 12
_MOST_ROWS = 5_000


@dataclass(frozen=True)
class Choice:
    """The indices of a column's numeric and category predictors."""

    numbers: Array
    categories: Array


def choose_predictors(
    numbers: Array, codes: Array, may_predict: Array, targets: Array
) -> dict[int, Choice]:
    """Choose for each target among the numbers that may predict, and among all categories."""
    numbers, codes = thinned(numbers, _MOST_ROWS), thinned(codes, _MOST_ROWS)
    allowed, categories = np.flatnonzero(may_predict), np.arange(len(codes))
    evidence = _number_evidence(numbers) if len(allowed) > MOST_NUMBERS + 1 else None
    if many := len(codes) > MOST_CATEGORIES:
        codes = np.array([np.unique(levels, return_inverse=True)[1] for levels in codes])
    choices = {}
    for target in targets.tolist():
        others = allowed[allowed != target]
        choices[target] = Choice(
            others
            if evidence is None
            else others[_strongest(evidence[target, others], MOST_NUMBERS)],
            _strongest(_category_evidence(codes, numbers[target]), MOST_CATEGORIES)
            if many
            else categories,
        )
    return choices


def _strongest(evidence: Array, most: int) -> Array:
    """Return the best of the candidates whose z-score is beyond chance.

    The choice sees every row, so candidates picked by chance would let rows predict themselves.
    """
    best = np.argsort(-evidence, kind="stable")[:most]
    return np.sort(best[evidence[best] > np.sqrt(2 * np.log(len(evidence))) + 0.5])


def _number_evidence(numbers: Array) -> Array:
    """Return a z-score for each pair: of their correlation, plain, partial or U-shaped."""
    measured = moments(numbers)
    distances = np.abs(numbers - measured.mean[:, None])
    values, vectors = np.linalg.eigh(measured.correlation)
    precision = (vectors / (np.abs(values) + len(numbers) / numbers.shape[1] / 4)) @ vectors.T
    partial = precision / np.sqrt(np.outer(precision.diagonal(), precision.diagonal()))
    curved = _correlation(numbers, distances)
    strength = np.abs(
        [measured.correlation, partial, curved, curved.T, _correlation(distances, distances)]
    ).max(axis=0)
    present = (~np.isnan(numbers)).astype(np.float32)
    return strength * np.sqrt(present @ present.T)  # type: ignore[no-any-return]


def _correlation(left: Array, right: Array) -> Array:
    """Return the correlation of each row of `left` with each of `right`, roughly where gaps are."""

    def unit_length(features: Array) -> Array:
        counts = np.maximum((~np.isnan(features)).sum(axis=1, keepdims=True), 1)
        centred = np.nan_to_num(features - np.nansum(features, axis=1, keepdims=True) / counts)
        return centred / (np.linalg.norm(centred, axis=1, keepdims=True) + 1e-12)  # type: ignore[no-any-return]

    return unit_length(left) @ unit_length(right).T


def _category_evidence(codes: Array, target: Array) -> Array:
    """Return a z-score for the variance of the target between each category's levels."""
    known = np.flatnonzero(~np.isnan(target))
    evidence = np.zeros(len(codes))
    if len(known) < 2:
        return evidence
    standard = (target[known] - target[known].mean()) / (target[known].std() + 1e-12)
    for index, levels in enumerate(codes[:, known]):
        counts = np.bincount(levels)
        chi_square = (np.bincount(levels, standard) ** 2 / np.maximum(counts, 1)).sum()
        evidence[index] = np.sqrt(2 * chi_square) - np.sqrt(2 * np.count_nonzero(counts) - 1)
    return evidence
