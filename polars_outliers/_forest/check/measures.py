"""What is measured alike in the reference data and in a batch."""

from __future__ import annotations

import numpy as np
import polars as pl

from polars_outliers._arrays import Floats, Indices, Mask
from polars_outliers._forest.columns.encoding import Encoding
from polars_outliers._forest.columns.matrix import UNSEEN
from polars_outliers._frames import numbered

MAX_RANKED_ROWS = 2_000

_MAX_ROWS, _MIN_ROWS, _MAX_CELLS = 20_000, 1_000, 2_000_000


def rows_to_measure(n_columns: int) -> int:
    """Return how many rows describe a table well enough."""
    return min(max(_MAX_CELLS // n_columns, _MIN_ROWS), _MAX_ROWS)


def without_calendar(encoding: Encoding) -> Encoding:
    """Keep the features that are columns."""
    return Encoding(encoding.numbers, [*encoding.texts], encoding.n_checked)


def row_hashes(columns: list[pl.Series]) -> Indices:
    """Return a 64-bit hash of each row. It may differ between versions of Polars."""
    hashes: Indices = numbered(columns).hash_rows().to_numpy()
    return hashes


def is_missing(series: pl.Series) -> Mask:
    """Mark null and NaN."""
    if series.dtype.is_float():
        missing: Mask = np.isnan(series.to_numpy())
        return missing
    return series.is_null().to_numpy() if series.has_nulls() else np.zeros(len(series), bool)


def feature_values(numbers: Floats, codes: Indices, encoding: Encoding) -> Floats:
    """Stack the numbers and the category codes, with NaN for a null or unseen category."""
    n_levels = np.array([len(category.levels) for category in encoding.categories])
    is_known = (codes != UNSEEN) & (codes < n_levels[:, None])
    return np.concatenate([numbers, np.where(is_known, codes, np.nan)])


def magnitude(values: Floats) -> Floats:
    """Return the logarithm of each size: a change of unit adds the same to all that are finite."""
    logarithms: Floats = np.log(np.abs(values))
    return logarithms


def size_deciles(magnitudes: Floats) -> Floats:
    """Return the first and last decile of each feature's finite magnitudes."""
    finite = np.isfinite(magnitudes)
    ranks = ((finite.sum(axis=1, keepdims=True) - 1) * [0.1, 0.9]).round().astype(np.intp)
    deciles: Floats = np.take_along_axis(np.sort(np.where(finite, magnitudes, np.nan)), ranks, 1)
    return deciles


def surprise(scores: Floats) -> Floats:
    """Return a loss that a few huge scores do not dominate: Cauchy's, with a cap."""
    return np.log1p(np.minimum(scores**2, 1e4))  # type: ignore[no-any-return]
