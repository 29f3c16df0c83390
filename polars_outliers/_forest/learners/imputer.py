"""Missing predictors, filled from the other predictors under a normal model.

The column being predicted takes no part, so a wrong value cannot confirm itself.

Buck (1960), "A method of estimation of missing values in multivariate data suitable for use with
an electronic computer", Journal of the Royal Statistical Society 22(2).
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from polars_outliers._arrays import Floats, Indices, at, scramble, weighted_sum
from polars_outliers._forest.learners.moments import Moments
from polars_outliers._storage.records import record

_MIN_EIGENVALUE = 1e-4  # of the correlations, so that exact copies can be inverted


class Gaps(NamedTuple):
    """Cells that each lack n_gaps predictors.

    `cells` are flat indices, and `slots` is of shape (n_gaps, n_cells). `covariance`, of shape
    (n_gaps, n_gaps, n_cells), is that of the missing values, given the others.
    """

    cells: Indices
    columns: Indices
    slots: Indices
    covariance: Floats

    def variance(self, slopes: Floats, losses: Floats) -> Floats:
        """Return what the gaps add to the variance of each cell's prediction.

        That changes by `slopes` per unit of each predictor, and beyond that its variance grows by
        `losses` per unit of a predictor's variance.
        """
        slopes, losses = (at(part, self.slots, self.columns) for part in (slopes, losses))
        moved = weighted_sum(slopes, weighted_sum(slopes, self.covariance))
        return moved + weighted_sum(losses, self.covariance.diagonal().T)


@record("imputer", "mean precision")
@dataclass(frozen=True)
class GaussianImputer:
    """A normal distribution of each column's predictors.

    `mean` is of shape (n_slots, n_columns), and `precision` of shape (n_slots, n_slots, n_columns).
    """

    mean: Floats
    precision: Floats

    @classmethod
    def of(cls, measured: list[Moments], features: Indices) -> Self:
        """Take for each column the part of its moments that covers its `features`."""
        mean, std = np.zeros(features.T.shape), np.ones(features.T.shape)
        correlation = np.tile(np.eye(len(features)), (len(measured), 1, 1))
        for column, (moments, chosen) in enumerate(zip(measured, features.T, strict=True)):
            used = slice(len(chosen := chosen[chosen >= 0]))
            mean[column, used], std[column, used] = moments.mean[chosen], moments.std[chosen]
            correlation[column, used, used] = moments.correlation_of(chosen)
        values, vectors = np.linalg.eigh(correlation)
        # Pairs measured on different rows disagree; negative eigenvalues show by how much.
        least = np.maximum(_MIN_EIGENVALUE, -2 * values.min(axis=1, keepdims=True, initial=0))
        vectors /= std[..., None]
        precision = (vectors / np.maximum(values, least)[:, None]) @ vectors.swapaxes(1, 2)
        return cls(mean.T.copy(), precision.T.copy())

    def fill(self, features: Floats, columns: Indices) -> list[Gaps]:
        """Fill in place the gaps of contiguous features, of shape (n_slots, *cells)."""
        if not (missing := np.isnan(features)).any():
            return []
        counts, filled = missing.sum(axis=0, dtype=np.uint8).ravel(), []
        columns = np.broadcast_to(columns, features.shape[1:]).ravel()
        features, incomplete = features.reshape(len(features), -1), np.flatnonzero(counts)
        for count in np.flatnonzero(np.bincount(counts[incomplete])):
            cells = incomplete[counts[incomplete] == count]
            owners = columns[cells]
            centred = features.take(cells, axis=1) - self.mean.take(owners, axis=1)
            slots = np.nonzero(np.isnan(centred).T)[1].reshape(-1, count).T.copy()
            centred[np.isnan(centred)] = 0
            filled.append(gaps := Gaps(cells, owners, slots, self._covariance(slots, owners)))
            pull = weighted_sum(centred, at(self.precision, slots, owners))
            features[slots, cells] = self.mean[slots, owners] - weighted_sum(pull, gaps.covariance)
        return filled

    def _covariance(self, slots: Indices, columns: Indices) -> Floats:
        """Invert the precision of each pattern of gaps once."""
        if len(slots) == 1:
            return 1 / self.precision[slots, slots, columns][None]
        patterns = scramble((1 << slots).sum(axis=0).view(np.uint64)) + columns.astype(np.uint64)
        _, first, pattern = np.unique(patterns, return_index=True, return_inverse=True)
        blocks = self.precision[slots[:, None, first], slots[:, first], columns[first]]
        return np.linalg.inv(blocks.T).T.take(pattern, axis=2)
