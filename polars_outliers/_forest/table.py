"""Rows in standard units, as models read them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from polars_outliers._arrays import Array
from polars_outliers._forest.scaling import Scaling

NO_FOLD = -1  # a row that no forest saw


@dataclass(frozen=True)
class Table:
    """Features with a row each, in plain and in bent units. The checked columns come first.

    `missing` marks the numbers that were absent, even if they have been imputed since. `folds`
    holds the fold of each row, or is None if no forest saw any of them.
    """

    plain: Array
    bent: Array
    missing: Array
    codes: Array
    folds: Array | None

    @classmethod
    def of(
        cls, plain: Array, missing: Array, codes: Array, folds: Array | None, scaling: Scaling
    ) -> Table:
        """Add the bent units."""
        bent = plain.copy()
        for feature in np.flatnonzero(scaling.bend).tolist():
            bent[feature] = scaling.bent(plain[feature], feature)
        return cls(plain, bent, missing, codes, folds)

    def __len__(self) -> int:
        return int(self.plain.shape[1])

    def units(self, bent: bool) -> Array:
        """Return the numbers in one of the two units."""
        return self.bent if bent else self.plain

    def observed(
        self, feature: int, rows: Array | slice = slice(None), bent: bool = False
    ) -> Array:
        """Return a feature's values, with NaN for those that were absent."""
        return np.where(self.missing[feature, rows], np.nan, self.units(bent)[feature, rows])
