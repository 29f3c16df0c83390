"""Rows as arrays: as they are encoded, and in standardized units as models read them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from polars_outliers._arrays import Floats, Indices, Mask, slices
from polars_outliers._forest.columns.domain import Domain

NO_FOLD = -1  # a row that no forest saw
UNSEEN = -1  # the code of a level that the reference data lacks; null comes after the last level
CACHED_CELLS = 2**14  # arrays of this size stay in the processor's cache


class Rows(NamedTuple):
    """Numbers and category codes, of shape (n_features, n_rows). Rules count on into the codes."""

    numbers: Floats
    codes: Indices

    def cells(self, features: list[int], rows: Indices | slice = slice(None)) -> Floats:
        """Return some features in some rows, with NaN for what is infinite."""
        n = len(self.numbers)
        parts = [self.numbers[f, rows] if f < n else self.codes[f - n, rows] for f in features]
        cells = np.array(parts, float)
        cells[np.isinf(cells)] = np.nan
        return cells

    def take(self, rows: Indices) -> Rows:
        return Rows(self.numbers[:, rows], self.codes[:, rows])


@dataclass(frozen=True)
class Matrix:
    """Rows as the models read them. The checked columns are the first numeric features.

    `values` (in their own units), `missing` and both `units` are of shape
    (n_numbers, n_rows); `missing` marks the numbers that were absent, even if they have been
    imputed since. `codes` is of shape (n_categories, n_rows). `folds`, of shape (n_rows,), is None
    if no forest saw any of the rows. `ages` is as from `Encoding.ages`.
    """

    values: Floats
    units: Floats
    missing: Mask
    codes: Indices
    folds: Indices | None
    ages: Mapping[int, Floats] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        values: Floats,
        standardized: Floats,
        codes: Indices,
        folds: Indices | None,
        domain: Domain,
    ) -> Matrix:
        """Add the transformed units."""
        units, curved = np.array([standardized, standardized]), np.flatnonzero(domain.curvature)
        for block in slices(len(curved), CACHED_CELLS // (1 + values.shape[1]) + 1):
            features = curved[block]
            units[1, features] = domain.transformed(standardized[features], features[:, None])
        return cls(values, units, ~np.isfinite(values), codes, folds)

    def __len__(self) -> int:
        return int(self.values.shape[1])

    @property
    def standardized(self) -> Floats:
        return self.units[0]  # type: ignore[no-any-return]

    @property
    def transformed(self) -> Floats:
        return self.units[1]  # type: ignore[no-any-return]
