"""Predictive mean matching: a replacement is a value observed in a row with a similar prediction.

Little (1988), "Missing-data adjustments in large surveys", Journal of Business and Economic
Statistics 6.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from polars_outliers._arrays import Floats, Indices, bisect
from polars_outliers._storage.records import record


@record("donors", "predicted observed")
@dataclass(frozen=True)
class Donors:
    """A column's reference cells that are no outliers, in the order of their predictions."""

    predicted: Floats
    observed: Floats

    @classmethod
    def of(cls, predicted: Floats, observed: Floats, scores: Floats, threshold: float) -> Donors:
        """Keep the cells that score within the threshold."""
        rows = np.flatnonzero(np.abs(scores) <= threshold)
        rows = rows[np.argsort(predicted[rows], kind="stable")]
        return cls(predicted[rows], observed[rows])

    def match(self, predicted: Floats, observed: Floats, k: int, seed: int) -> Floats:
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


def _mix(bits: Indices) -> Floats:
    """Scramble 64-bit integers, with the constants of SplitMix64."""
    bits = (bits ^ (bits >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> 27)) * np.uint64(0x94D049BB133111EB)
    mixed: Floats = bits ^ (bits >> 31)
    return mixed
