"""Sums over parts of windows, in constant time each and with no cancellation.

Running sums over the whole column would let one value of 1e15 drown all that follow. Here rows are
cut into blocks as long as a window, so that each window holds one block boundary, its pivot. Sums
run outwards from each pivot, and what a window reads includes no row outside it.
"""

from __future__ import annotations

import numpy as np

from polars_outliers._arrays import Array
from polars_outliers._lof.positions import difference


class PivotSums:
    """Signed running sums around each pivot, for the rows from `first` on."""

    def __init__(self, terms: Array, first: int, width: int, *, from_anchor: bool = False) -> None:
        """With `from_anchor`, sum distances from the row before the pivot, not the terms."""
        self.first, self.width = first, width
        n_pivots = max(len(terms) - width, 0) // width + 1
        padding = terms[-1:].repeat((n_pivots + 1) * width - len(terms))
        blocks = np.concatenate([terms, padding]).reshape(-1, width)
        before, after = blocks[:-1], blocks[1:]
        if from_anchor:
            self.anchors = before[:, -1].copy()
            before = difference(before, self.anchors[:, None])
            after = difference(after, self.anchors[:, None])
        # A running sum waits on each addition, so a complex one does both sides in the time of one.
        both = np.empty((n_pivots, width), np.result_type(before, 1j))
        both.real, both.imag = before[:, ::-1], after
        np.add.accumulate(both, axis=1, out=both)
        table = np.empty((n_pivots, 2 * width), before.dtype)
        np.negative(both.real[:, ::-1], out=table[:, :width])
        table[:, width] = 0
        table[:, width + 1 :] = both.imag[:, :-1]
        self.table = table.ravel()

    def locate(self, starts: Array) -> tuple[Array, Array]:
        """Return the pivots of windows with these starts, and what turns a row into an index."""
        pivots = (starts - self.first) // self.width
        return pivots, pivots * self.width - self.first

    def at(self, indices: Array) -> Array:
        """Return the running sums; the difference of two is the sum of the rows between."""
        return self.table.take(indices, mode="clip")
