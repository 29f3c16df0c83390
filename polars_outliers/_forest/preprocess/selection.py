"""Each column's predictors. In a wide table it gets the most related, which keeps time linear."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from polars_outliers._arrays import Floats, Indices, Mask, thinned
from polars_outliers._forest.preprocess.moments import moments

MAX_NUMBERS = 24  # `GaussianImputer` needs fewer than 64
MAX_CATEGORIES = 12
_MAX_ROWS = 5_000


@dataclass(frozen=True)
class PredictorSet:
    """The indices of a column's numeric and category predictors."""

    numbers: Floats
    categories: Indices


def choose_predictors(
    numbers: Floats, codes: Indices, may_predict: Mask, targets: Indices
) -> dict[int, PredictorSet]:
    """Choose for each target among the numbers that may predict, and among all categories."""
    numbers, codes = thinned(numbers, _MAX_ROWS), thinned(codes, _MAX_ROWS)
    allowed, categories = np.flatnonzero(may_predict), np.arange(len(codes))
    evidence = _number_evidence(numbers) if len(allowed) > MAX_NUMBERS + 1 else None
    if many := len(codes) > MAX_CATEGORIES:
        codes = np.array([np.unique(levels, return_inverse=True)[1] for levels in codes])
    choices = {}
    for target in targets.tolist():
        others = allowed[allowed != target]
        choices[target] = PredictorSet(
            others
            if evidence is None
            else others[_strongest(evidence[target, others], MAX_NUMBERS)],
            _strongest(_category_evidence(codes, numbers[target]), MAX_CATEGORIES)
            if many
            else categories,
        )
    return choices


def _strongest(evidence: Floats, most: int) -> Floats:
    """Return the best of the candidates whose z-score is beyond chance.

    The choice sees every row, so candidates picked by chance would let rows predict themselves.
    """
    best = np.argsort(-evidence, kind="stable")[:most]
    return np.sort(best[evidence[best] > np.sqrt(2 * np.log(len(evidence))) + 0.5])


def _number_evidence(numbers: Floats) -> Floats:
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


def _correlation(left: Floats, right: Floats) -> Floats:
    """Return the correlation of each row of `left` with each of `right`, roughly where gaps are."""

    def unit_length(features: Floats) -> Floats:
        counts = np.maximum((~np.isnan(features)).sum(axis=1, keepdims=True), 1)
        centred = np.nan_to_num(features - np.nansum(features, axis=1, keepdims=True) / counts)
        return centred / (np.linalg.norm(centred, axis=1, keepdims=True) + 1e-12)  # type: ignore[no-any-return]

    return unit_length(left) @ unit_length(right).T


def _category_evidence(codes: Indices, target: Floats) -> Floats:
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
