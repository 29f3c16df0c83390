"""Far-out values that another column accounts for, such as the prices of a small premium range.

Seen alone they look like gross errors, and fitting would set them aside and then overwrite them.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from polars_outliers._arrays import Array
from polars_outliers._forest.scaling import REMOTE, Scaling

_LEAST_ROWS = 5
_LEAST_SHARE = 0.7  # of the rows like them in the other column


def admit_clusters(
    plain: Array, codes: Array, may_predict: Array, scaling: Scaling
) -> tuple[Scaling, Array]:
    """Return the scaling with such clusters in its usual ranges, and a mask of their cells."""
    unusual, admitted = scaling.is_unusual(plain), np.zeros(plain.shape, bool)
    candidates = np.flatnonzero(unusual.sum(axis=1) >= _LEAST_ROWS)
    ordered = np.sort(plain, axis=1) if len(candidates) else plain
    for feature in candidates.tolist():
        others = np.flatnonzero(may_predict & (np.arange(len(plain)) != feature))
        for side in (-1, 1):
            rows = np.flatnonzero(unusual[feature] & (side * plain[feature] > 0))
            if len(rows) < _LEAST_ROWS:
                continue
            values = plain[feature, rows]
            # A placeholder in several columns at once is no evidence for itself.
            is_one_value = 2 * np.count_nonzero(values == np.sort(values)[len(rows) // 2]) > len(
                rows
            )
            witnesses = np.where(
                unusual[np.ix_(others, rows)] & is_one_value, np.nan, plain[np.ix_(others, rows)]
            )
            explained = _by_level(codes, rows) | _by_range(witnesses, ordered, others)
            if explained.sum() >= _LEAST_ROWS:
                # The cluster ends a little past its bulk, so that its own errors stay out.
                end = 1.5 * np.quantile(side * values[explained], 0.9)
                admitted[feature, rows[explained & (side * values <= end)]] = True
    values = np.where(admitted, plain, 0)
    lowest, highest = values.min(axis=1, keepdims=True), values.max(axis=1, keepdims=True)
    low, high = np.minimum(scaling.low, lowest), np.maximum(scaling.high, highest)
    remote = np.maximum(scaling.remote, REMOTE * np.maximum(-lowest, highest))
    return replace(scaling, low=low, high=high, remote=remote), admitted


def _by_level(codes: Array, rows: Array) -> Array:
    """Mark the rows whose level in some category is made up mostly of such rows."""
    explained = np.zeros(len(rows), bool)
    for levels in codes:
        counts = np.bincount(levels)
        own = np.bincount(levels[rows], minlength=len(counts))
        explained |= ((own >= 3) & (own >= _LEAST_SHARE * counts))[levels[rows]]
    return explained


def _by_range(witnesses: Array, ordered: Array, features: Array) -> Array:
    """Mark the rows that lie, in some numeric feature, in a range made up mostly of such rows."""
    n_rows = witnesses.shape[1]
    explained = np.zeros(n_rows, bool)
    quartiles = np.sort(witnesses, axis=1)[:, [n_rows // 4, 3 * n_rows // 4]]
    inside = ((witnesses >= quartiles[:, :1]) & (witnesses <= quartiles[:, 1:])).sum(axis=1)
    for values, feature, (low, high), count in zip(
        witnesses, features, quartiles, inside, strict=True
    ):
        n_alike = ordered[feature].searchsorted(high, "right") - ordered[feature].searchsorted(low)
        if count >= max(_LEAST_ROWS - 1, _LEAST_SHARE * n_alike):
            explained |= (values >= low - 3 * (high - low)) & (values <= high + 3 * (high - low))
    return explained
