"""Groups of rows that may share a label: by a key, by bins of a number, or by a forest's leaves.

Each is a function from features to groups, of shape (n_groupings, n_rows). -1 is no group.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from polars_outliers._arrays import Floats, Indices, Mask
from polars_outliers._forest.columns.matrix import NO_FOLD
from polars_outliers._forest.learners.trees import Forest, ForestBuilder, ForestParameters
from polars_outliers._storage.records import record

_N_TREES, _N_FOLDS, _DEPTH, _MIN_LEAF = 6, 3, 8, 6
_MIN_SPLIT = 1e-3  # so that rounding errors do not split a pure leaf
_N_NODES = 2 ** (_DEPTH + 1)
_MAX_TREE_ROWS = 10_000
_N_EDGES, _MIN_BINS = 64, 8
_MARGIN = 0.1  # of a feature's range: a forest knows nothing of rows further out


@record("key_groups", "feature lows highs")
@dataclass(frozen=True, eq=False)
class KeyGroups:
    """A group for each of some ranges of a feature, which for a key are single values."""

    feature: int
    lows: Floats
    highs: Floats

    @classmethod
    def of(cls, features: Floats, feature: int, is_measure: bool) -> list[KeyGroups]:
        """Group by the values that recur, and a measurement also in bins."""
        values = np.sort(features[feature, np.isfinite(features[feature])])
        repeated = np.unique(values[1:][values[1:] == values[:-1]])
        # Each run of values is cut at its widest gap, so that few bins straddle two clusters.
        gaps, size = np.diff(values), math.isqrt(len(values)) + 1
        cuts = np.array(
            [at + gaps[at : at + size].argmax() for at in range(0, len(gaps), size)], int
        )
        edges = np.unique(np.r_[values[:1], values[cuts] + gaps[cuts] / 2, values[-1:]])
        bins = [cls(feature, edges[:-1], edges[1:])] * (is_measure and len(edges) > _MIN_BINS)
        return [cls(feature, repeated, repeated)] * (len(repeated) > 1) + bins

    @property
    def is_binned(self) -> bool:
        return bool(self.lows[0] < self.highs[0])

    def __call__(self, features: Floats, _: object = None) -> Indices:
        places = self.lows.searchsorted(features[self.feature], "right") - 1
        return np.where(features[self.feature] <= self.highs[places], places, -1)[None]


@record("leaf_groups", "features edges forest")
@dataclass(frozen=True, eq=False)
class LeafGroups:
    """A group for each leaf. Trees split on ranks among `edges`, which end in NaN if values did."""

    features: Indices
    edges: Floats
    forest: Forest

    @classmethod
    def fit(
        cls, features: Floats, chosen: Indices, labels: Indices, folds: Indices, seed: int
    ) -> LeafGroups:
        """Grow each tree on other random numbers for the labels, and without one fold."""
        values = np.where(np.isinf(features[chosen]), np.nan, features[chosen])
        edges = np.nanquantile(values, np.linspace(0, 1, _N_EDGES), axis=1, method="lower").T
        edges = np.c_[edges, np.where(np.isnan(values).any(axis=1), np.nan, np.inf)]
        rng, first = np.random.default_rng(seed), slice(_MAX_TREE_ROWS)
        numbers = np.tile(np.linspace(-1, 1, labels.max() + 1), (_N_TREES, 1))
        targets = rng.permuted(numbers, axis=1)[:, labels[first]]
        targets[_is_held_out(folds[first])] = np.nan
        ranks = _ranks(edges, values[:, first])
        shape = ForestParameters(1, _MIN_LEAF, _DEPTH, seed, {"subsample": 1, "gamma": _MIN_SPLIT})
        return cls(chosen, edges, ForestBuilder(ranks, shape).grow(ranks, targets, shape))

    def __call__(self, features: Floats, folds: Indices | int = NO_FOLD) -> Indices:
        """Leave out the trees that were grown on a row, and the rows unlike any that they saw."""
        values, (low, high, gap) = features[self.features], self.edges.T[[0, -2, -1], :, None]
        is_far = (values < low - _MARGIN * (high - low)) | (values > high + _MARGIN * (high - low))
        is_known = ~(is_far | (np.isnan(values) & ~np.isnan(gap))).any(axis=0)
        is_known = is_known & (_is_held_out(folds) | (folds == NO_FOLD))
        leaves = self.forest.leaves(_ranks(self.edges, values))
        return np.where(is_known, leaves + _N_NODES * np.arange(_N_TREES)[:, None], -1)


def _is_held_out(folds: Indices | int) -> Mask:
    return np.arange(_N_TREES)[:, None] % _N_FOLDS == folds % _N_FOLDS  # type: ignore[no-any-return]


def _ranks(edges: Floats, values: Floats) -> Floats:
    return np.array([*map(np.searchsorted, edges, values)], np.float32)
