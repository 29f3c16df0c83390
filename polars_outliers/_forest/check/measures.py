"""What is measured alike in the reference data and in a batch. NaN is a missing value."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import polars as pl

from polars_outliers._arrays import Floats, Indices, Mask, thinned
from polars_outliers._forest.columns.encoding import Encoding
from polars_outliers._forest.columns.matrix import UNSEEN, Rows
from polars_outliers._forest.evidence.numbers.cells import Cells
from polars_outliers._forest.output.display import number

FEW_ROWS = 2_000  # enough to rank, or to score again
TAIL = 0.1  # the share of values that may be odd at each end without changing their level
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
    def of(cls, cells: Cells, rows: Indices | slice = slice(None)) -> Scored:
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


def mean(values: Floats) -> Floats:
    """Average along the last axis. Unlike `np.nanmean`, it does not warn where there is nothing."""
    means: Floats = np.nansum(values, axis=-1) / count(values)
    return means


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
    from scipy.stats import rankdata

    pair = thinned(np.where(np.isnan(first + second), np.nan, [first, second]), FEW_ROWS)
    ranks = rankdata(pair, axis=-1, nan_policy="omit")
    a, b = ranks - mean(ranks)[..., None]
    correlations: Floats = mean(a * b) / np.sqrt(mean(a * a) * mean(b * b))
    return np.where(np.isnan(correlations), 0, correlations)
