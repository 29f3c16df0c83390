"""The median of one column along another: a prediction that wrong values hardly move."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from polars_outliers._arrays import Floats, edges_of
from polars_outliers._storage.records import record

_BIN_ROWS, _MIN_GROUP_ROWS = 8, 3


@record("medians", "knots medians widths is_label")
@dataclass(frozen=True, eq=False)
class Medians:
    """The median and the interquartile range of a target at some values of a feature."""

    knots: Floats
    medians: Floats
    widths: Floats
    is_label: bool

    @classmethod
    def fit(cls, is_label: bool, values: Floats, target: Floats) -> Self:
        """Group the rows by label, or a few at a time along a number."""
        rows = np.flatnonzero(np.isfinite(values + target))
        rows = rows[np.argsort(values[rows])]
        groups = values[rows].searchsorted(values[rows]) // (1 if is_label else _BIN_ROWS)
        target, sizes = target[rows[np.lexsort((target[rows], groups))]], np.bincount(groups)
        starts, sizes = (part[sizes >= _MIN_GROUP_ROWS] for part in (edges_of(sizes)[:-1], sizes))
        low, medians, high = (target[starts + sizes * quarters // 4] for quarters in (1, 2, 3))
        return cls(values[rows[starts + sizes // 2]], medians, high - low, is_label)

    def predict(self, values: Floats) -> Floats:
        """Return medians and widths, or NaN for values unlike the known ones."""
        if not len(self.knots):
            return np.full((2, len(values)), np.nan)
        after = self.knots.searchsorted(values).clip(max=len(self.knots) - 1)
        between = np.nan if self.is_label else np.abs(self.medians[after] - self.medians[after - 1])
        widths = np.maximum(self.widths[after], np.where(self.knots[after] == values, 0, between))
        medians = np.interp(values, self.knots, self.medians, np.nan, np.nan)
        return np.array([medians + 0 * widths, widths])
