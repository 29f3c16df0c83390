"""Means, standard deviations and correlations of features that have gaps."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from polars_outliers._arrays import Floats, thinned

_MAX_ROWS = 10_000
_MIN_FEATURE_STD = 0.1


@dataclass(frozen=True)
class Moments:
    """Means, standard deviations and correlations of features."""

    mean: Floats
    std: Floats
    correlation: Floats


def moments(features: Floats) -> Moments:
    """Measure each pair of features on the rows that have both."""
    features = thinned(features, _MAX_ROWS)
    present = (~np.isnan(features)).astype(np.float64)
    counts = np.maximum(present @ present.T, 1)
    mean = np.nansum(features, axis=1) / counts.diagonal()
    centred = np.nan_to_num(features - mean[:, None])
    means = centred @ present.T / counts
    deviations = np.sqrt(np.maximum((centred**2) @ present.T / counts - means**2, 1e-12))
    correlation = (centred @ centred.T / counts - means * means.T) / (deviations * deviations.T)
    correlation *= 1 - np.minimum(1, (5 / counts) ** 2)  # a few shared rows prove nothing
    np.fill_diagonal(correlation, 1)
    # A feature that is all but constant here must not have a huge effect where it is not.
    return Moments(
        mean, np.maximum(deviations.diagonal(), _MIN_FEATURE_STD), correlation.clip(-1, 1)
    )
