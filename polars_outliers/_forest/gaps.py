"""Missing predictors, filled from the other predictors under a normal model.

The column being predicted takes no part, so a wrong value cannot vouch for itself.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from polars_outliers._arrays import Array, slices, thinned
from polars_outliers._storage import storable

_MOST_ROWS = 10_000
_CHUNK = 4096
_LEAST_DEVIATION = 0.1


@dataclass(frozen=True)
class Moments:
    """Means, standard deviations and correlations of features."""

    mean: Array
    deviation: Array
    correlation: Array


def moments(features: Array) -> Moments:
    """Measure each pair of features on the rows that have both."""
    features = thinned(features, _MOST_ROWS)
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
        mean, np.maximum(deviations.diagonal(), _LEAST_DEVIATION), correlation.clip(-1, 1)
    )


@storable
@dataclass(frozen=True)
class Filler:
    """A normal distribution of some features."""

    mean: Array
    precision: Array

    @classmethod
    def of(cls, measured: Moments, chosen: Array) -> Filler:
        """Take the part of `measured` that covers the chosen features."""
        values, vectors = np.linalg.eigh(measured.correlation[np.ix_(chosen, chosen)])
        # Pairs measured on different rows disagree; negative eigenvalues show by how much.
        values = np.maximum(values, max(1e-4, -2 * values.min(initial=0)))
        vectors = vectors / measured.deviation[chosen, None]
        return cls(measured.mean[chosen], (vectors / values) @ vectors.T)

    def fill(self, features: Array, slopes: Array, losses: Array) -> Array:
        """Fill the gaps in place. Return the variance that they add to each row's prediction.

        The prediction changes by `slopes` per unit of each feature, and beyond that its variance
        grows by `losses` per unit of a feature's variance.
        """
        missing = np.isnan(features)
        variance = np.zeros(features.shape[1])
        if not missing.any():
            return variance
        counts = missing.sum(axis=0)
        for count in np.flatnonzero(np.bincount(counts)[1:]) + 1:
            alike = np.flatnonzero(counts == count)
            for part in slices(len(alike), _CHUNK):
                rows = alike[part]
                centred = np.ascontiguousarray(features[:, rows].T) - self.mean
                lines, gaps = (index.reshape(-1, count) for index in np.nonzero(np.isnan(centred)))
                centred[lines, gaps] = 0
                covariance = self._covariance(gaps)
                pull = np.einsum("rgf,rf->rg", self.precision[gaps], centred)
                guess = self.mean[gaps] - np.einsum("rgh,rh->rg", covariance, pull)
                features[gaps, rows[:, None]] = guess
                moved = np.einsum("rgh,rh->rg", covariance, slopes[gaps]) * slopes[gaps]
                variance[rows] = (moved + np.einsum("rgg->rg", covariance) * losses[gaps]).sum(
                    axis=1
                )
        return variance

    def _covariance(self, gaps: Array) -> Array:
        """Return the covariance of each row's missing features, given its others."""
        if gaps.shape[1] == 1:
            return 1 / self.precision.diagonal()[gaps][:, :, None]
        _, first, pattern = np.unique(
            (1 << gaps).sum(axis=1), return_index=True, return_inverse=True
        )
        blocks = self.precision[gaps[first][:, :, None], gaps[first][:, None, :]]
        covariance: Array = np.linalg.inv(blocks)[pattern]
        return covariance
