"""How far a measure varies between windows of consecutive rows.

Real batches differ by far more than sampling noise. Windows of the reference rows show by how
much, since data mostly comes in the order of time.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from polars_outliers._arrays import Floats, Indices
from polars_outliers._forest.check.measures import count, mean
from polars_outliers._storage.records import record

MIN_VALUES = 10  # the mean of fewer is mostly chance
WINDOW_SLACK = 1.5  # times the furthest that a window has moved, which a batch may
_MIN_BLOCK_ROWS, _MAX_BLOCKS = 24, 256
_GROWTH = 4  # of a window, from one length to the next
_ODD_WINDOWS = 0.02  # left out on each side, so that one bad day does not become the norm


@record("spread", "mean std low high")
@dataclass(frozen=True)
class Spread:
    """A measure of cells: its `mean` and `std`, and the `low` and `high` of its mean in windows.

    The first two are of shape (n_columns,), and the others of shape (n_columns, n_lengths).
    """

    mean: Floats
    std: Floats
    low: Floats
    high: Floats

    @classmethod
    def of(cls, measures: Floats, odd: float = _ODD_WINDOWS) -> Spread:
        """Summarise a measure of shape (n_columns, n_rows), which is NaN where it has no value."""
        overall, blocks = mean(measures)[:, None], in_blocks(measures)
        n_blocks = blocks.shape[1]
        # Windows wrap around, so that there are as many of each length.
        running = np.tile([np.nansum(blocks, axis=2), count(blocks)], 2).cumsum(axis=2)
        ends = np.arange(n_blocks) + window_lengths(n_blocks)[:, None]
        sums, counts = running[..., ends] - running[..., None, :n_blocks]
        means = np.sort(np.where(counts >= MIN_VALUES, sums / counts, overall[..., None]))
        n_odd, std = int(odd * n_blocks), np.sqrt(mean((measures - overall) ** 2))
        return cls(overall[:, 0], std, means[..., n_odd].copy(), means[..., -1 - n_odd].copy())


def in_blocks(values: Floats) -> Floats:
    """Reshape (n_columns, n_rows) to (n_columns, n_blocks, n_block_rows), less the remainder."""
    n_rows = values.shape[1]
    size = n_rows // min(max(n_rows // _MIN_BLOCK_ROWS, 1), _MAX_BLOCKS)
    return values[:, : n_rows - n_rows % size].reshape(len(values), n_rows // size, size)


def window_lengths(n_blocks: int) -> Indices:
    """Return the lengths of windows, in blocks. The longest is a quarter of the data at most."""
    lengths: Indices = _GROWTH ** np.arange(_GROWTH)
    return lengths[: max(np.count_nonzero(lengths * _GROWTH <= n_blocks), 1)]
