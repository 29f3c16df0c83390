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

_N_FOLDS, _DEPTH, _MIN_LEAF = 3, 8, 6
_FOLDS = np.c_[: 2 * _N_FOLDS] % _N_FOLDS  # the one that each tree leaves out; more add little
_MIN_SPLIT = 1e-3  # so that rounding errors do not split a pure leaf
_MAX_TREE_ROWS, _MIN_BINS = 10_000, 8
_REACH = 0.6  # of a feature's range, from its middle: a forest knows nothing of rows further out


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
        cuts = [at + gaps[at : at + size].argmax() for at in range(0, len(gaps), size)]
        edges = np.unique(np.r_[values[:1], values[cuts] + gaps[cuts] / 2, values[-1:]])
        bins = [cls(feature, edges[:-1], edges[1:])] * (is_measure and len(edges) > _MIN_BINS)
        return [cls(feature, repeated, repeated)] * (len(repeated) > 1) + bins

    @property
    def is_binned(self) -> bool:
        return bool(self.lows[0] < self.highs[0])

    def __call__(self, features: Floats, _: object = None) -> Indices:
        places = self.lows.searchsorted(features[self.feature], "right") - 1
        return np.where(features[self.feature] <= self.highs[places], places, -1)[None]


@record("leaf_groups", "features lows widths has_nulls forest")
@dataclass(frozen=True, eq=False)
class LeafGroups:
    """A group for each leaf. Trees see features scaled by their `lows` and `widths`."""

    features: Indices
    lows: Floats
    widths: Floats
    has_nulls: Mask
    forest: Forest

    @classmethod
    def fit(
        cls, features: Floats, chosen: Indices, labels: Indices, folds: Indices, seed: int
    ) -> LeafGroups:
        """Grow each tree on other random numbers for the labels, and without one fold."""
        values = np.where(np.isinf(features[chosen]), np.nan, features[chosen])
        lows, highs = np.nanmin(values, 1, keepdims=True), np.nanmax(values, 1, keepdims=True)
        rng, first = np.random.default_rng(seed), slice(_MAX_TREE_ROWS)
        numbers = np.tile(np.linspace(-1, 1, labels.max() + 1), (len(_FOLDS), 1))
        targets = rng.permuted(numbers, axis=1)[:, labels[first]]
        targets[folds[first] % _N_FOLDS == _FOLDS] = np.nan
        scaled = np.nan_to_num((values[:, first] - lows) / (highs - lows), nan=-1)
        shape = ForestParameters(1, _MIN_LEAF, _DEPTH, seed, {"subsample": 1, "gamma": _MIN_SPLIT})
        forest = ForestBuilder(scaled, shape).grow(scaled, targets, shape)
        return cls(chosen, lows, highs - lows, np.c_[np.isnan(values).any(axis=1)], forest)

    def __call__(self, features: Floats, folds: Indices | int = NO_FOLD) -> Indices:
        """Leave out the trees that were grown on a row, and the rows unlike any that they saw."""
        scaled = (features[self.features] - self.lows) / self.widths
        is_known = ((np.abs(scaled - 0.5) < _REACH) | (np.isnan(scaled) & self.has_nulls)).all(0)
        is_known = is_known & ((folds % _N_FOLDS == _FOLDS) | (folds == NO_FOLD))
        leaves = self.forest.leaves(np.nan_to_num(scaled.clip(0, 1), nan=-1))
        return np.where(is_known, leaves + 2 ** (_DEPTH + 1) * np.c_[: len(leaves)], -1)
