"""How far a measure varies between stretches of consecutive rows.

Real batches differ by far more than sampling noise. Stretches of the reference rows show by how
much, since data mostly comes in the order of time.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from polars_outliers._arrays import Floats, Indices, Mask
from polars_outliers._storage.records import record

_MIN_BLOCK_ROWS, _MAX_BLOCKS = 24, 256
_BLOCKS_PER_STRETCH = np.array([1, 4, 16, 64])
_MIN_STRETCH_VALUES = 10
_ODD_STRETCHES = 0.02  # left out on each side, so that one bad day does not become the norm


@record("spread", "mean std low high")
@dataclass(frozen=True)
class Spread:
    """A measure of cells: its `mean` and `std`, and the `low` and `high` of its mean in stretches.

    The first two are of shape (n_columns,), and the others of shape (n_columns, n_lengths).
    """

    mean: Floats
    std: Floats
    low: Floats
    high: Floats

    @classmethod
    def of(cls, measures: Floats, counted: Mask, odd: float = _ODD_STRETCHES) -> Spread:
        """Summarise the counted cells. Both are of shape (n_columns, n_blocks, n_block_rows)."""
        n_blocks = measures.shape[1]
        measures = np.where(counted, measures, 0.0)
        blocks = np.stack([measures.sum(axis=2), counted.sum(axis=2)])
        total, count = blocks.sum(axis=2)
        mean = total / count
        variance = np.einsum("cbr,cbr->c", measures, measures) / count - mean**2
        # Stretches wrap around, so that there are as many of each length.
        running = np.concatenate([blocks, blocks], axis=2).cumsum(axis=2)
        starts = np.arange(n_blocks)
        sums, counts = (
            running[..., starts + stretch_lengths(n_blocks)[:, None]]
            - running[..., None, :n_blocks]
        )
        means = np.where(counts >= _MIN_STRETCH_VALUES, sums / counts, mean[:, None, None])
        means.sort(axis=2)
        n_odd = int(odd * n_blocks)
        low, high = means[..., n_odd].copy(), means[..., -1 - n_odd].copy()
        return cls(mean, np.sqrt(np.maximum(variance, 0)), low, high)


def in_blocks(values: Floats) -> Floats:
    """Reshape (n_columns, n_rows) to (n_columns, n_blocks, n_block_rows), less the remainder."""
    n_rows = values.shape[1]
    size = n_rows // min(max(n_rows // _MIN_BLOCK_ROWS, 1), _MAX_BLOCKS)
    return values[:, : n_rows - n_rows % size].reshape(len(values), -1, size)


def stretch_lengths(n_blocks: int) -> Indices:
    """Return the lengths of stretches, in blocks. The longest is a quarter of the data at most."""
    return _BLOCKS_PER_STRETCH[: max(_BLOCKS_PER_STRETCH.searchsorted(n_blocks // 4, "right"), 1)]
