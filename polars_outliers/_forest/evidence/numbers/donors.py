"""Predictive mean matching: a replacement is a value observed in a row with a similar prediction.

Little (1988), "Missing-data adjustments in large surveys", Journal of Business and Economic
Statistics 6.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from polars_outliers._arrays import Floats, Indices, scramble
from polars_outliers._forest.columns.domain import Domain
from polars_outliers._forest.evidence.numbers.cells import Cells
from polars_outliers._storage.records import record

_SPARE_DONORS = 8  # on each side, to stand in for those that are out of reach


@record("donors", "predicted observed")
@dataclass(frozen=True)
class Donors:
    """A column's reference cells that are no outliers, in the order of their predictions."""

    predicted: Floats
    observed: Floats

    @classmethod
    def of(cls, cells: Cells, domain: Domain, rows: Indices, threshold: float, column: int) -> Self:
        """Keep those of the rows whose cell scores within the threshold, and holds a real value."""
        rows = rows[np.abs(cells.scores[column, rows]) <= threshold]
        held = cells.values[column, rows], cells.standardized[column, rows]
        rows = rows[~(domain.is_placeholder(*held, column) | cells.is_invalid[column, rows])]
        rows = rows[np.argsort(cells.predicted[column, rows], kind="stable")]
        return cls(cells.predicted[column, rows], cells.observed[column, rows])

    def nearest(self, predicted: Floats, reach: Floats, k: int) -> Floats:
        """Return the values of the `k` nearest donors, of shape (n_cells, k), in the donors' order.

        Rows with one prediction can differ widely in spread, so a donor whose own error is beyond
        `reach` gives way to the next.
        """
        n_donors, ranks = len(self.predicted), self.predicted.searchsorted(predicted)[:, None]
        width = min(2 * (k + _SPARE_DONORS), n_donors)
        window = (ranks - width // 2).clip(0, n_donors - width) + np.arange(width)
        is_far = np.abs(self.observed[window] - self.predicted[window]) > reach[:, None]
        distances = np.abs(self.predicted[window] - predicted[:, None])
        best = np.lexsort((np.abs(window - ranks), window >= ranks, distances, is_far))[:, :k]
        # Too few within reach: those that are stand in for the rest.
        n_near = (~is_far).sum(axis=1, keepdims=True)
        best = np.take_along_axis(best, np.arange(best.shape[1]) % np.where(n_near, n_near, k), 1)
        return self.observed[window[:, :1] + np.sort(best)]  # type: ignore[no-any-return]

    def draw(self, predicted: Floats, reach: Floats, observed: Floats, k: int, seed: int) -> Floats:
        """Draw from the nearest donors. A cell's value seeds its draw, so batches do not matter."""
        if not len(self.predicted):
            return predicted
        values = self.nearest(predicted, reach, k)
        draws = scramble(
            scramble(observed.view(np.uint64) + np.uint64(seed)) + predicted.view(np.uint64)
        )
        return values[np.arange(len(values)), draws % values.shape[1]]  # type: ignore[no-any-return]

    def best(self, predicted: Floats, reach: Floats, k: int) -> Floats:
        """Take of the nearest donors the value closest to the prediction; NaN if none is near."""
        if not len(self.predicted):
            return np.full(len(predicted), np.nan)
        values = self.nearest(predicted, reach, k)
        closest = values[np.arange(len(values)), np.abs(values - predicted[:, None]).argmin(axis=1)]
        return np.where(np.abs(closest - predicted) <= reach, closest, np.nan)
