"""Means, standard deviations and correlations of features that have gaps."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from polars_outliers._arrays import Floats, Indices, thinned

_MAX_ROWS = 10_000
_MIN_FEATURE_STD = 0.1
_MANY_GAPS = 0.1  # of a feature's rows; pairs measured on such different rows contradict each other
_MAX_CHAINED_ROWS, _ROUNDS = 2_000, 10
_MAX_FOR_ALL_PAIRS = 256  # features; with more, it costs less to measure only the pairs asked for
_CHANCE_ROWS = 5  # a pair that shares no more rows counts as unrelated


@dataclass(frozen=True)
class Moments:
    """`mean` and `std` are of shape (n_features,), and `centred` of shape (n_features, n_rows)."""

    mean: Floats
    std: Floats
    centred: Floats

    @cached_property
    def correlation(self) -> Floats:
        """Of shape (n_features, n_features)."""
        return _correlation(self.centred)

    def correlation_of(self, chosen: Indices) -> Floats:
        """Return the part of `correlation` for some features. A wide table never builds it all."""
        if len(self.mean) > _MAX_FOR_ALL_PAIRS:
            return _correlation(self.centred[chosen])
        part: Floats = self.correlation[np.ix_(chosen, chosen)]
        return part


def moments(features: Floats) -> Moments:
    """Measure features of shape (n_features, n_rows), in which NaN is a gap."""
    features = thinned(features, _MAX_ROWS)
    counts = np.maximum((~np.isnan(features)).sum(axis=1), 1)
    mean = np.nansum(features, axis=1) / counts
    centred = features - mean[:, None]
    # A feature that is all but constant here must not have a huge effect where it is not.
    std = np.maximum(np.sqrt(np.nansum(centred**2, axis=1) / counts), _MIN_FEATURE_STD)
    return Moments(mean, std, centred)


def _correlation(centred: Floats) -> Floats:
    present = (~np.isnan(centred)).astype(np.float64)
    counts = np.maximum(present @ present.T, 1)
    if counts.diagonal().min(initial=np.inf) < (1 - _MANY_GAPS) * centred.shape[1]:
        correlation = _chained_correlation(thinned(centred, _MAX_CHAINED_ROWS))
    else:
        centred = np.where(present, centred, 0)
        means = centred @ present.T / counts
        deviations = np.sqrt(np.maximum((centred**2) @ present.T / counts - means**2, 1e-12))
        correlation = (centred @ centred.T / counts - means * means.T) / (deviations * deviations.T)
    correlation *= 1 - np.minimum(1, (_CHANCE_ROWS / counts) ** 2)
    np.fill_diagonal(correlation, 1)
    return correlation.clip(-1, 1)


def _chained_correlation(centred: Floats) -> Floats:
    """Fill each feature's gaps from the others and measure again, in turns: a mean-field EM."""
    gaps = np.isnan(centred)
    filled, shares = np.where(gaps, 0, centred), gaps.mean(axis=1)
    variances = (filled**2).mean(axis=1) / np.maximum(1 - shares, 1e-9) + 1e-12
    # Few rows would let each feature be filled in perfectly.
    ridge = variances * (1e-6 + (len(filled) / np.maximum((~gaps).sum(axis=1), 1)) ** 2)
    unknown, incomplete = variances, np.flatnonzero(shares)
    for _ in range(_ROUNDS):
        covariance = filled @ filled.T / filled.shape[1] + np.diag(shares * unknown + ridge)
        precision = np.linalg.inv(covariance)
        unknown = 1 / precision.diagonal()
        for feature in incomplete.tolist():
            filled[feature] -= gaps[feature] * (precision[feature] @ filled) * unknown[feature]
        filled -= filled.mean(axis=1, keepdims=True)
    deviations = np.sqrt(covariance.diagonal())
    return covariance / np.outer(deviations, deviations)  # type: ignore[no-any-return]
