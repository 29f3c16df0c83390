"""The checked column that a category says most about, since no forest predicts a category."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from polars_outliers._arrays import Floats, Indices, thinned
from polars_outliers._storage.records import record

_MAX_CANDIDATES = 32
_MIN_LEVEL_ROWS = 10  # fewer would explain much by chance


@record("link", "column correlation mean std")
@dataclass(frozen=True)
class Link:
    """A column's `mean` and `std` by level, of shape (n_levels + 1,), and NaN where unknown."""

    column: int
    correlation: float
    mean: Floats
    std: Floats

    @classmethod
    def of(cls, codes: Indices, n_levels: int, values: Floats, bounds: Floats) -> Link:
        """Choose among values of shape (n_checked, n_rows), clipped to their (2, n_checked) bounds.

        The code `n_levels` stands for no level.
        """
        columns = thinned(np.arange(len(values)), _MAX_CANDIDATES)
        low, high = bounds[:, columns, None]
        scaled = np.clip((values[columns] - low) / (high - low), 0, 1)
        present = ~np.isnan(scaled) & (codes < n_levels)
        bins = (np.arange(len(columns))[:, None] * (n_levels + 1) + codes)[present]
        count, total, squares = (
            np.bincount(bins, weights, len(columns) * (n_levels + 1)).reshape(len(columns), -1)
            for weights in (None, scaled[present], scaled[present] ** 2)
        )
        count, total, squares = np.where(count >= _MIN_LEVEL_ROWS, [count, total, squares], np.nan)
        within = np.maximum(squares - total**2 / count, 0)
        overall = np.nansum(squares, 1) - np.nansum(total, 1) ** 2 / np.nansum(count, 1)
        explained = np.where(overall > 1e-9, 1 - np.nansum(within, 1) / overall, 0)
        best = int(explained.argmax())
        width = high[best] - low[best]
        return cls(
            int(columns[best]),
            max(float(explained[best]), 0) ** 0.5,
            low[best] + width * total[best] / count[best],
            width * np.sqrt(within[best] / (count[best] - 1)),
        )
