"""What the reference data looks like, as a whole and stretch by stretch.

Real batches differ by far more than sampling noise. Stretches of consecutive reference rows show
by how much, since data mostly comes in the order of time.
"""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import polars as pl

from polars_outliers._arrays import Floats, Indices, Mask, slices, thinned
from polars_outliers._forest.frames.encoding import Encoding
from polars_outliers._forest.frames.profile import Profile
from polars_outliers._forest.parameters import THRESHOLD
from polars_outliers._forest.preprocess.links import Link
from polars_outliers._forest.preprocess.matrix import UNSEEN
from polars_outliers._forest.preprocess.ranks import (
    centred_ranks,
    commonest,
    correlation,
    finite_median,
)
from polars_outliers._forest.score.cells import Cells
from polars_outliers._frames import series_of
from polars_outliers._storage.records import record
from polars_outliers._types import kind_of

MAX_RANKED_ROWS = 2_000

_MAX_ROWS, _MIN_ROWS, _MAX_CELLS = 20_000, 1_000, 2_000_000
_CHUNK_CELLS = 1 << 18
_MIN_BLOCK_ROWS, _MAX_BLOCKS = 24, 256
_BLOCKS_PER_STRETCH = np.array([1, 4, 16, 64])
_MIN_STRETCH_VALUES = 10
_ODD_STRETCHES = 0.02  # left out on each side, so that one bad day does not become the norm
_ODD_NULLS = 0.05  # outages are common, and are what the check is for
_ODD_VALUES = 0.001
_FLEETING = 0.005  # of the rows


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
            running[..., starts + _lengths(n_blocks)[:, None]] - running[..., None, :n_blocks]
        )
        means = np.where(counts >= _MIN_STRETCH_VALUES, sums / counts, mean[:, None, None])
        means.sort(axis=2)
        n_odd = int(odd * n_blocks)
        low, high = means[..., n_odd].copy(), means[..., -1 - n_odd].copy()
        return cls(mean, np.sqrt(np.maximum(variance, 0)), low, high)


@record("value_profile", "mode at_mode at_runner_up zeros magnitude low high size_deciles")
@dataclass(frozen=True)
class ValueProfile:
    """Each feature alone: the numbers, then the categories. Arrays are of shape (n_features,).

    `at_runner_up` is the share of a stretch's commonest value other than the `mode`.
    `size_deciles`, of shape (n_features, 2), has the first and last decile of the magnitudes.
    """

    mode: Floats
    at_mode: Spread
    at_runner_up: Spread
    zeros: Spread
    magnitude: Spread
    low: Floats
    high: Floats
    size_deciles: Floats

    @classmethod
    def of(cls, values: Floats) -> ValueProfile:
        """Profile values of shape (n_features, n_rows)."""
        ordered = np.sort(np.where(np.isinf(values), np.nan, values), axis=1)
        count, features = (~np.isnan(ordered)).sum(axis=1), np.arange(len(values))
        mode = commonest(ordered)[0]
        n_odd = (_ODD_VALUES * count).astype(np.intp)
        blocks = _in_blocks(values)
        present, at_mode = ~np.isnan(blocks), blocks == mode[:, None, None]
        runner_up = commonest(np.sort(np.where(at_mode, np.nan, blocks), axis=2))[0]
        magnitudes = magnitude(blocks)
        return cls(
            mode,
            Spread.of(at_mode, present),
            Spread.of(blocks == runner_up[..., None], present),
            Spread.of(blocks == 0, present),
            Spread.of(magnitudes, np.isfinite(magnitudes)),
            ordered[features, n_odd],
            ordered[features, count - 1 - n_odd],
            size_deciles(magnitude(values)),
        )


@record("fit_profile", "excess median_excess surprise wrong correlation")
@dataclass(frozen=True)
class FitProfile:
    """Each checked column against its predictions. `excess` is the difference in magnitude."""

    excess: Spread
    median_excess: Floats
    surprise: Spread
    wrong: Spread
    correlation: Floats

    @classmethod
    def of(cls, cells: Cells, columns: slice, rows: Indices) -> FitProfile:
        """Profile some columns in some rows."""
        observed, predicted, scores = (
            matrix[columns, rows] for matrix in (cells.observed, cells.predicted, cells.scores)
        )
        excess = _in_blocks(magnitude(observed) - magnitude(predicted))
        scored = _in_blocks(~np.isnan(scores))
        predicted[np.isnan(observed)] = np.nan
        ranks = (centred_ranks(thinned(m, MAX_RANKED_ROWS)) for m in (observed, predicted))
        return cls(
            Spread.of(excess, np.isfinite(excess)),
            finite_median(excess.reshape(len(excess), -1)),
            Spread.of(_in_blocks(surprise(scores)), scored),
            Spread.of(_in_blocks(np.abs(scores) > THRESHOLD), scored),
            correlation(*ranks),
        )


@record("repetition", "n_rows single_share decay")
@dataclass(frozen=True)
class Repetition:
    """The share of `n_rows` that have no identical twin, and how it decays as rows are added."""

    n_rows: int
    single_share: float
    decay: float

    @classmethod
    def of(cls, sample: Indices, whole: Profile) -> Repetition:
        """Combine the row hashes of a sample with the profile of those of the whole data.

        The sample shows the rows with very many copies, and the profile those with a few.
        """
        in_sample = np.unique(sample, return_counts=True)[1]
        copies = in_sample if len(sample) == whole.n_values else whole.counts
        single_share = min((c == 1).sum() / c.sum() for c in (in_sample, copies))
        decay = 2 * (copies == 2).sum() / max((copies == 1).sum(), 1)
        return cls(whole.n_values, float(single_share), float(decay))

    def share(self, n_rows: int) -> float:
        """Estimate, on the high side, the share of `n_rows` that would have a twin.

        Twins tend to come together, so a small batch may have as many as the reference data.
        """
        return 1 - self.single_share * math.exp(-self.decay * max(n_rows / self.n_rows - 1, 0))


@record("reference", "names kinds repetition lengths nulls is_steady fleeting links values fit")
@dataclass(frozen=True)
class Reference:
    """The profile of the reference data, as `check` needs it.

    `lengths` are those of the stretches, in rows. `is_steady` is 0 for the features that move on
    with each batch: times and keys. `fleeting` has, for each category feature, the share of rows
    whose level comes and goes, as an order's number does: so many new rows may have a new level.
    """

    names: list[str]
    kinds: list[str | None]
    repetition: Repetition
    lengths: Floats
    nulls: Spread
    is_steady: Indices
    fleeting: Floats
    links: list[Link]
    values: ValueProfile
    fit: FitProfile

    @classmethod
    @np.errstate(all="ignore")
    def of(
        cls,
        frame: pl.DataFrame,
        names: list[str],
        sample: Indices,
        hashes: Profile | None,
        encoding: Encoding,
        drifting: Collection[str],
        cells: Cells,
    ) -> Reference:
        """Profile the named columns of a scored frame, by its sampled rows.

        `hashes` profiles the row hashes of the whole data, if the frame is only a part of it.
        """
        encoding = without_calendar(encoding)
        columns = [series_of(frame, name) for name in names]
        own_hashes = row_hashes(columns)
        if hashes is None:
            hashes = Profile(pl.UInt64())
            hashes.add(pl.Series(own_hashes))
        kept = thinned(sample, rows_to_measure(len(names)))
        numbers, codes = encoding.encode(frame if len(sample) == frame.height else frame[sample])
        measured = sample.searchsorted(kept)
        values = feature_values(numbers[:, measured], codes[:, measured], encoding)
        missing = _in_blocks(np.array([is_missing(series)[kept] for series in columns]))
        most = max(_CHUNK_CELLS // len(kept), 1)
        n_levels = [len(category.levels) for category in encoding.categories]
        # A level that the encoding left out is no level.
        levels = [
            (np.where(row == UNSEEN, n, row), n) for row, n in zip(codes, n_levels, strict=True)
        ]
        alone = _joined([ValueProfile.of(values[s]) for s in slices(len(values), most)])
        checked, bounds = values[: encoding.n_checked], np.array([alone.low, alone.high])
        features = encoding.numbers + encoding.categories
        return cls(
            names,
            [kind_of(series.dtype) for series in columns],
            Repetition.of(own_hashes[sample], hashes),
            _lengths(missing.shape[1]) * hashes.n_values / missing.shape[1],
            _joined(
                [
                    Spread.of(missing[s], np.ones_like(missing[s]), _ODD_NULLS)
                    for s in slices(len(names), most)
                ]
            ),
            np.array([f.name not in drifting for f in features], np.int64),
            np.array([_fleeting_share(row, n) for row, n in levels]),
            [Link.of(row[measured], n, checked, bounds) for row, n in levels],
            alone,
            _joined([FitProfile.of(cells, s, kept) for s in slices(encoding.n_checked, most)]),
        )

    def length_for(self, n_rows: int) -> int:
        """Choose the stretches to compare a batch with: short enough for one to lie within it."""
        return max(int(self.lengths.searchsorted(n_rows / 2, "right")) - 1, 0)


def rows_to_measure(n_columns: int) -> int:
    """Return how many rows describe a table well enough."""
    return min(max(_MAX_CELLS // n_columns, _MIN_ROWS), _MAX_ROWS)


def without_calendar(encoding: Encoding) -> Encoding:
    """Keep the features that are columns."""
    return Encoding(encoding.numbers, [*encoding.texts], encoding.n_checked)


def row_hashes(columns: list[pl.Series]) -> Indices:
    """Return a 64-bit hash of each row. It may differ between versions of Polars."""
    numbered = pl.DataFrame({str(index): series for index, series in enumerate(columns)})
    hashes: Indices = numbered.hash_rows().to_numpy()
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


def _fleeting_share(codes: Indices, n_levels: int) -> float:
    """Return the share of values whose level occurs only within a short run of rows."""
    rows = np.flatnonzero(codes < n_levels)
    first, last = np.full(n_levels, len(codes)), np.zeros(n_levels, np.intp)
    np.minimum.at(first, codes[rows], rows)
    np.maximum.at(last, codes[rows], rows)
    return float(((last - first)[codes[rows]] <= _FLEETING * len(codes)).sum() / max(len(rows), 1))


def _in_blocks(values: Floats) -> Floats:
    """Reshape (n_columns, n_rows) to (n_columns, n_blocks, n_block_rows), less the remainder."""
    n_rows = values.shape[1]
    size = n_rows // min(max(n_rows // _MIN_BLOCK_ROWS, 1), _MAX_BLOCKS)
    return values[:, : n_rows - n_rows % size].reshape(len(values), -1, size)


def _lengths(n_blocks: int) -> Indices:
    """Return the lengths of stretches, in blocks. The longest is a quarter of the data at most."""
    return _BLOCKS_PER_STRETCH[: max(_BLOCKS_PER_STRETCH.searchsorted(n_blocks // 4, "right"), 1)]


def _joined(parts: list[Any]) -> Any:
    """Join the profiles of consecutive columns, field by field."""
    if len(parts) == 1:
        return parts[0]
    if isinstance(parts[0], np.ndarray):
        return np.concatenate(parts)
    return type(parts[0])(*(_joined([getattr(p, f.name) for p in parts]) for f in fields(parts[0])))
