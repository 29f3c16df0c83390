"""Missing predictors, filled from the other predictors under a normal model.

The column being predicted takes no part, so a wrong value cannot vouch for itself.

Buck (1960), "A method of estimation of missing values in multivariate data suitable for use with
an electronic computer", Journal of the Royal Statistical Society 22(2).
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from polars_outliers._arrays import Floats, Indices, slices
from polars_outliers._forest.learners.moments import Moments
from polars_outliers._storage.records import record

_CHUNK = 4096
_MIN_EIGENVALUE = 1e-4  # of the correlations, so that exact copies can be inverted


@record("imputer", "mean precision")
@dataclass(frozen=True)
class GaussianImputer:
    """A normal distribution of some features."""

    mean: Floats
    precision: Floats

    @classmethod
    def of(cls, measured: Moments, chosen: Indices) -> GaussianImputer:
        """Take the part of `measured` that covers the chosen features."""
        values, vectors = np.linalg.eigh(measured.correlation_of(chosen))
        # Pairs measured on different rows disagree; negative eigenvalues show by how much.
        values = np.maximum(values, max(_MIN_EIGENVALUE, -2 * values.min(initial=0)))
        vectors = vectors / measured.std[chosen, None]
        return cls(measured.mean[chosen], (vectors / values) @ vectors.T)

    def fill(self, features: Floats, slopes: Floats, losses: Floats) -> Floats:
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
                lost = np.einsum("rgg->rg", covariance) * losses[gaps]
                variance[rows] = (moved + lost).sum(axis=1)
        return variance

    def _covariance(self, gaps: Indices) -> Floats:
        """Return the covariance of each row's missing features, given its others."""
        if gaps.shape[1] == 1:
            return 1 / self.precision.diagonal()[gaps][:, :, None]
        _, first, pattern = np.unique(
            (1 << gaps).sum(axis=1), return_index=True, return_inverse=True
        )
        blocks = self.precision[gaps[first][:, :, None], gaps[first][:, None, :]]
        covariance: Floats = np.linalg.inv(blocks)[pattern]
        return covariance
