"""What is measured alike in the reference data and in a batch. NaN is a missing value."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from polars_outliers._arrays import Floats, Indices, Mask, mean, thinned
from polars_outliers._forest.columns.encoding import Encoding
from polars_outliers._forest.columns.matrix import UNSEEN, Rows
from polars_outliers._forest.evidence.numbers.cells import Cells
from polars_outliers._forest.output.display import number
from polars_outliers._storage.records import record

FEW_ROWS = 2_000  # enough to rank, or to score again
TAIL = 0.1  # the share of values that may be odd at each end without changing their level
MIN_VALUES = 10  # the mean of fewer is mostly chance
WINDOW_SLACK = 1.5  # times the furthest that a window has moved, which a batch may
_MIN_BLOCK_ROWS, _MAX_BLOCKS = 24, 256
_GROWTH = 4  # of a window, from one length to the next
_ODD_WINDOWS = 0.02  # left out on each side, so that one bad day does not become the norm
_MAX_ROWS, _MAX_CELLS = 20_000, 2_000_000  # of the sample that describes a table
_MAX_SCORE = 100
_ONE_SERIES = np.zeros(1, np.intp)


@dataclass(frozen=True)
class Scored:
    """All that the checks read of a model's work. Arrays are of shape (n_checked, n_rows)."""

    observed: Floats
    predicted: Floats
    rmse: Floats
    scores: Floats
    rows: Rows

    @classmethod
    def of(cls, cells: Cells, rows: Indices | slice = slice(None)) -> Self:
        """Take some of the rows."""
        scores = np.where(cells.is_invalid, _MAX_SCORE, cells.scores)  # out of `bounds`, or a code
        matrices = (cells.observed, cells.predicted, cells.rmse, scores)
        observed, predicted, rmse, scores = (matrix[:, rows] for matrix in matrices)
        features = Rows(cells.values[:, rows], cells.codes[:, rows])
        return cls(observed, predicted, rmse, scores, features)

    @property
    def surprise(self) -> Floats:
        """A loss that a few huge scores do not dominate: Cauchy's, with a cap."""
        return np.log1p(np.minimum(np.abs(self.scores), _MAX_SCORE) ** 2)  # type: ignore[no-any-return]

    @property
    def excess(self) -> Floats:
        """By how much each value's magnitude is above that of its prediction."""
        return magnitude(self.observed) - magnitude(self.predicted)


@record("spread", "mean std low high")
@dataclass(frozen=True)
class Spread:
    """A measure of cells: its `mean` and `std`, and the `low` and `high` of its mean in windows.

    Real batches differ by far more than sampling noise. Windows of consecutive rows show by how
    much, since data mostly comes in the order of time. The first two are of shape (n_columns,), and
    the others of shape (n_columns, n_lengths).
    """

    mean: Floats
    std: Floats
    low: Floats
    high: Floats

    @classmethod
    def of(cls, measures: Floats, odd: float = _ODD_WINDOWS) -> Self:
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


def rows_to_measure(n_columns: int) -> int:
    """Return how many rows describe a table well enough."""
    return min(max(_MAX_CELLS // n_columns, FEW_ROWS // 2), _MAX_ROWS)


def is_missing(series: pl.Series) -> Mask:
    """Mark null and NaN."""
    return (series.fill_nan(None) if series.dtype.is_float() else series).is_null().to_numpy()


def feature_values(frame: pl.DataFrame, encoding: Encoding) -> Floats:
    """Stack the numbers and the codes of text, with NaN for a null or unseen category."""
    numbers, codes = Encoding(encoding.numbers, [*encoding.texts], encoding.n_checked).encode(frame)
    n_levels = np.array([len(text.levels) for text in encoding.texts])
    is_known = (codes != UNSEEN) & (codes < n_levels[:, None])
    return np.concatenate([numbers, np.where(is_known, codes, np.nan)])


def magnitude(values: Floats) -> Floats:
    """Return the logarithm of each size, or NaN for 0. A change of unit adds the same to all."""
    logarithms = np.log(np.abs(values))
    return np.where(np.isfinite(logarithms), logarithms, np.nan)


def times_larger(shift: float) -> str:
    """Word a change of magnitude."""
    return f"{number(np.exp(abs(shift)), 2)} times {'larger' if shift > 0 else 'smaller'}"


def count(values: Floats) -> Indices:
    """Count the values along the last axis."""
    counts: Indices = (~np.isnan(values)).sum(axis=-1)
    return counts


def runs(values: Floats, series: Indices = _ONE_SERIES) -> Floats:
    """Return the length of each value's run of equal ones, which ends where its series does."""
    is_new = (np.diff(values, prepend=np.nan) != 0) | (np.diff(series, prepend=series[:1]) != 0)
    run = is_new.cumsum().reshape(values.shape)
    return np.where(np.isnan(values), np.nan, np.bincount(run.ravel())[run])


def commonest(values: Floats) -> Floats:
    """Return the commonest value along the last axis."""
    ordered = np.sort(values)
    lengths = np.nan_to_num(runs(ordered))
    return np.take_along_axis(ordered, lengths.argmax(axis=-1, keepdims=True), -1)[..., 0]


def rank_correlation(first: Floats, second: Floats) -> Floats:
    """Return Spearman's correlation of each pair of rows. A constant gives 0."""
    pair = thinned(np.where(np.isnan(first + second), np.nan, [first, second]), FEW_ROWS)
    ranks = 0 * np.sign(pair)  # `scipy.stats` would take half a second to import
    for at in np.ndindex(pair.shape[:-1]):
        ordered = np.sort(pair[at])
        ranks[at] += ordered.searchsorted(pair[at]) + ordered.searchsorted(pair[at], "right")
    a, b = ranks - mean(ranks)[..., None]
    correlations: Floats = mean(a * b) / np.sqrt(mean(a * a) * mean(b * b))
    return np.where(np.isnan(correlations), 0, correlations)
