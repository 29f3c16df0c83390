"""From scores to flagged cells, and values to put in their place."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from polars_outliers._arrays import Array, bisect
from polars_outliers._forest.options import FlagOptions
from polars_outliers._storage import storable


def flag(scores: Array, options: FlagOptions) -> tuple[Array, Array]:
    """Return the columns and rows of the flagged cells: worst first, then by row and column."""
    columns, rows = np.nonzero((scores > options.threshold) | (scores < -options.threshold))
    order = np.lexsort((rows, -np.abs(scores[columns, rows])))[: options.max_n_outliers]
    if options.max_prop_outliers is not None:
        allowed = options.max_prop_outliers * np.count_nonzero(~np.isnan(scores))
        order = order[: math.floor(round(allowed, 6))]  # 0.29 * 100 is 28.999...
    return columns[order], rows[order]


@storable
@dataclass(frozen=True)
class Donors:
    """A column's reference cells that are no outliers, in the order of their predictions."""

    predicted: Array
    observed: Array

    @classmethod
    def of(cls, predicted: Array, observed: Array, scores: Array, threshold: float) -> Donors:
        """Keep the cells that score within the threshold."""
        rows = np.flatnonzero(np.abs(scores) <= threshold)
        rows = rows[np.argsort(predicted[rows], kind="stable")]
        return cls(predicted[rows], observed[rows])

    def match(self, predicted: Array, observed: Array, k: int, seed: int) -> Array:
        """Draw from the `k` donors with the nearest predictions: predictive mean matching."""
        if not (k := min(k, len(self.predicted))):
            return predicted
        rank = self.predicted.searchsorted(predicted)
        first = bisect(
            np.maximum(rank - k, 0),
            np.minimum(rank, len(self.predicted) - k),
            lambda i: (
                predicted - self.predicted.take(i, mode="clip")
                > self.predicted.take(i + k, mode="clip") - predicted
            ),
        )
        # The cell's own content seeds its draw, so batches and row order do not matter.
        draw = _mix(_mix(observed.view(np.uint64) + np.uint64(seed)) + predicted.view(np.uint64))
        return self.observed.take(first + (draw % k).astype(np.intp))


def _mix(bits: Array) -> Array:
    """Scramble 64-bit integers, with the constants of SplitMix64."""
    bits = (bits ^ (bits >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> 27)) * np.uint64(0x94D049BB133111EB)
    mixed: Array = bits ^ (bits >> 31)
    return mixed


def replacements(observed: Array, predicted: Array, donors: Donors, options: FlagOptions) -> Array:
    """Return new values for one column's flagged cells; NaN stands for null."""
    if options.replace == "pmm":
        return donors.match(predicted, observed, options.pmm_k, options.seed)
    return predicted if options.replace == "predictions" else np.full(len(observed), np.nan)
