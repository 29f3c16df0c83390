"""What each column is predicted from. All columns' models are held in the same arrays.

The last axis of an array runs over the columns. Each has a slot for as many numbers, and as many
categories, as any other has; the slots that it does not need are `UNUSED`. So one NumPy call serves
any cells at once. Their `columns` broadcast with their values, whose shape is called (*cells).
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np

from polars_outliers._arrays import Array, Floats, Indices, Mask, at, edges_of
from polars_outliers._forest.learners.imputer import Gaps, GaussianImputer
from polars_outliers._storage.records import record

UNUSED = -1

# The row of each cell, or a slice of rows for each of some columns of shape (n_columns, 1).
RowsOf: TypeAlias = Indices | slice
EVERY = slice(None)


def gather(features: Array, chosen: Indices, rows: RowsOf) -> Array:
    """Copy `features[chosen, rows]`, from features of shape (n_features, n_rows)."""
    if isinstance(rows, slice):
        return features[chosen[..., 0], rows]
    return at(features, chosen, rows)


class Inputs(NamedTuple):
    """Some cells' predictors, each of shape (n_slots, *cells).

    `numbers` have had their `gaps` filled, and `in_range` is them clipped to their fitted range.
    `levels` are places in the tables of levels.
    """

    columns: Indices
    numbers: Floats
    in_range: Floats
    levels: Indices
    gaps: list[Gaps]


@record("predictors", "numbers categories n_levels transformed imputer low high")
@dataclass(frozen=True)
class Predictors:
    """The feature in each slot, the units of each column's model, and the numbers' fitted ranges.

    A table of levels has an entry for each of the `n_levels` of a slot, and then one for all unseen
    levels, slot after slot and column after column.
    """

    numbers: Indices
    categories: Indices
    n_levels: Indices
    transformed: Mask
    imputer: GaussianImputer
    low: Floats
    high: Floats

    @cached_property
    def is_used(self) -> Mask:
        """Which slots hold a feature: those of numbers, and then those of categories."""
        return np.vstack([self.numbers, self.categories]) != UNUSED  # type: ignore[no-any-return]

    @cached_property
    def unseen(self) -> Indices:
        """Where each slot's unseen levels stand in a table of levels."""
        return edges_of(self.n_levels.T.ravel() + 1)[1:].reshape(self.n_levels.T.shape).T - 1

    def inputs(self, columns: Indices, numbers: Floats, codes: Indices) -> Inputs:
        """Take what was gathered for each slot, and fill the gaps of `numbers` in place."""
        if (is_unused := self.numbers.take(columns, axis=1) == UNUSED).any():
            np.copyto(numbers, 0, where=is_unused)
        gaps = self.imputer.fill(numbers, columns)
        in_range = np.maximum(numbers, self.low.take(columns, axis=1))
        np.minimum(in_range, self.high.take(columns, axis=1), out=in_range)
        n_levels = self.n_levels.take(columns, axis=1)
        levels = np.minimum(codes.astype(np.uint32), n_levels)  # `UNSEEN` wraps round to the last
        levels += self.unseen.take(columns, axis=1) - n_levels
        return Inputs(columns, numbers, in_range, levels, gaps)

    def any_of(self, marked: Mask, columns: Indices, rows: RowsOf) -> Mask:
        """Mark the cells that are predicted from a marked number."""
        features = self.numbers[:, columns]
        return (gather(marked, features, rows) & (features != UNUSED)).any(axis=0)  # type: ignore[no-any-return]
