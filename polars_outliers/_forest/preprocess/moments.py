"""Means, standard deviations and correlations of features that have gaps."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from polars_outliers._arrays import Floats, Indices, thinned

_MAX_ROWS = 10_000
_MIN_FEATURE_STD = 0.1
_MAX_FOR_ALL_PAIRS = 256  # features; with more, it costs less to measure only the pairs asked for


@dataclass(frozen=True)
class Moments:
    """`mean` and `std` are of shape (n_features,), and `centred` of shape (n_features, n_rows)."""

    mean: Floats
    std: Floats
    centred: Floats

    @cached_property
    def correlation(self) -> Floats:
        """Of shape (n_features, n_features); each pair is measured on the rows that have both."""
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
    gaps = np.isnan(centred)
    present, centred = (~gaps).astype(np.float64), np.where(gaps, 0, centred)
    counts = np.maximum(present @ present.T, 1)
    means = centred @ present.T / counts
    deviations = np.sqrt(np.maximum((centred**2) @ present.T / counts - means**2, 1e-12))
    correlation: Floats = centred @ centred.T / counts - means * means.T
    correlation /= deviations * deviations.T
    correlation *= 1 - np.minimum(1, (5 / counts) ** 2)  # a few shared rows prove nothing
    np.fill_diagonal(correlation, 1)
    return correlation.clip(-1, 1)
