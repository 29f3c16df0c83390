"""Far-out values that another column accounts for, such as the prices of a small premium range.

Seen alone they look like gross errors, and fitting would set them aside and then overwrite them.
"""

import numpy as np

from polars_outliers._arrays import Floats, Indices, Mask, bisect
from polars_outliers._forest.columns.domain import Domain

_MIN_ROWS, _MIN_LEVEL_ROWS = 5, 3
_MIN_SHARE = 0.7  # of the rows like them in the other column
_BULK, _PAST_BULK = 0.9, 1.5  # a cluster ends at this multiple of this quantile
_FENCE = 3  # in interquartile ranges: Tukey's outer fence


def admit_clusters(
    standardized: Floats, suspect: Mask, codes: Indices, may_predict: Mask, domain: Domain
) -> tuple[Domain, Mask]:
    """Return the domain with such clusters in its fitted ranges, and a mask of their cells."""
    out_of_range = domain.is_out_of_range(standardized)
    admitted = np.zeros(standardized.shape, bool)
    candidates = np.flatnonzero(out_of_range.sum(axis=1) >= _MIN_ROWS)
    ordered = np.ascontiguousarray(np.sort(standardized)) if len(candidates) else standardized
    for feature in candidates.tolist():
        others = np.flatnonzero(may_predict & (np.arange(len(standardized)) != feature))
        for side in (-1, 1):
            rows = np.flatnonzero(out_of_range[feature] & (side * standardized[feature] > 0))
            if len(rows) < _MIN_ROWS:
                continue
            values = standardized[feature, rows]
            # A placeholder or another unit in several columns at once is no evidence for itself.
            cells = np.ix_(others, rows)
            beside = np.where(suspect[cells], np.nan, standardized[cells])
            # Nor are two columns that were swapped in a batch of rows.
            beside[_fit_if_swapped(domain, feature, values, others, beside)] = np.nan
            explained = _by_level(codes, rows) | _by_range(beside, ordered, others)
            if explained.sum() >= _MIN_ROWS:
                # The cluster ends a little past its bulk, so that its n_far errors stay out.
                end = _PAST_BULK * np.quantile(side * values[explained], _BULK)
                admitted[feature, rows[explained & (side * values <= end)]] = True
    return domain.spanning(standardized, admitted), admitted


def _fit_if_swapped(
    domain: Domain, feature: int, values: Floats, others: Indices, beside: Floats
) -> Mask:
    """Mark the cells beside a value that would be in range, as would it, if they were swapped."""
    this, other = domain.take([feature]), domain.take(others)
    here = this.standardized(other.original(beside, np.ones(1))[0])
    there = other.standardized(np.tile(this.original(values, np.ones(1))[0], (len(others), 1)))
    return ~(this.is_out_of_range(here) | other.is_out_of_range(there))


def _by_level(codes: Indices, rows: Indices) -> Mask:
    """Mark the rows whose level in some category is made up mostly of such rows."""
    explained = np.zeros(len(rows), bool)
    for levels in codes:
        counts = np.bincount(levels)
        n_far = np.bincount(levels[rows], minlength=len(counts))
        explained |= ((n_far >= _MIN_LEVEL_ROWS) & (n_far >= _MIN_SHARE * counts))[levels[rows]]
    return explained


def _by_range(beside: Floats, ordered: Floats, features: Indices) -> Mask:
    """Mark the rows that lie, in some numeric feature, in a range made up mostly of such rows."""
    n_rows = beside.shape[1]
    low, high = np.sort(beside, axis=1)[:, [n_rows // 4, 3 * n_rows // 4]].T
    inside = ((low <= beside.T) & (high >= beside.T)).sum(axis=0)
    starts, stops = features * ordered.shape[1], (features + 1) * ordered.shape[1]
    n_alike = bisect(starts, stops, lambda i: ordered.take(i, mode="clip") <= high)
    n_alike -= bisect(starts, stops, lambda i: ordered.take(i, mode="clip") < low)
    telling = inside >= np.maximum(_MIN_ROWS - 1, _MIN_SHARE * n_alike)
    values, low, high = beside[telling].T, low[telling], high[telling]
    near = (values >= low - _FENCE * (high - low)) & (values <= high + _FENCE * (high - low))
    return np.asarray(near.any(axis=1))
