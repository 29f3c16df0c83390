"""What the reference data looks like, as a whole and stretch by stretch."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import polars as pl

from polars_outliers._arrays import Floats, Indices, slices, thinned
from polars_outliers._forest.check.links import Link
from polars_outliers._forest.check.measures import (
    MAX_RANKED_ROWS,
    feature_values,
    is_missing,
    magnitude,
    row_hashes,
    rows_to_measure,
    size_deciles,
    surprise,
    without_calendar,
)
from polars_outliers._forest.check.ranks import (
    centred_ranks,
    commonest,
    correlation,
    finite_median,
)
from polars_outliers._forest.check.stretches import Spread, in_blocks, stretch_lengths
from polars_outliers._forest.columns.encoding import Encoding
from polars_outliers._forest.columns.matrix import UNSEEN
from polars_outliers._forest.columns.profile import Profile
from polars_outliers._forest.evidence.numbers.cells import Cells
from polars_outliers._forest.parameters import THRESHOLD
from polars_outliers._frames import series_of
from polars_outliers._storage.records import record
from polars_outliers._types import kind_of

_CHUNK_CELLS = 1 << 18
_ODD_NULLS = 0.05  # of the stretches; outages are common, and are what the check is for
_ODD_VALUES = 0.001
_FLEETING = 0.005  # of the rows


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
        blocks = in_blocks(values)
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
        excess = in_blocks(magnitude(observed) - magnitude(predicted))
        scored = in_blocks(~np.isnan(scores))
        predicted[np.isnan(observed)] = np.nan
        ranks = (centred_ranks(thinned(m, MAX_RANKED_ROWS)) for m in (observed, predicted))
        return cls(
            Spread.of(excess, np.isfinite(excess)),
            finite_median(excess.reshape(len(excess), -1)),
            Spread.of(in_blocks(surprise(scores)), scored),
            Spread.of(in_blocks(np.abs(scores) > THRESHOLD), scored),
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
        missing = in_blocks(np.array([is_missing(series)[kept] for series in columns]))
        most = max(_CHUNK_CELLS // len(kept), 1)
        nulls = (missing[s] for s in slices(len(names), most))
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
            stretch_lengths(missing.shape[1]) * hashes.n_values / missing.shape[1],
            _joined([Spread.of(part, np.ones_like(part), _ODD_NULLS) for part in nulls]),
            np.array([f.name not in drifting for f in features], np.int64),
            np.array([_fleeting_share(row, n) for row, n in levels]),
            [Link.of(row[measured], n, checked, bounds) for row, n in levels],
            alone,
            _joined([FitProfile.of(cells, s, kept) for s in slices(encoding.n_checked, most)]),
        )

    def length_for(self, n_rows: int) -> int:
        """Choose the stretches to compare a batch with: short enough for one to lie within it."""
        return max(int(self.lengths.searchsorted(n_rows / 2, "right")) - 1, 0)


def _fleeting_share(codes: Indices, n_levels: int) -> float:
    """Return the share of values whose level occurs only within a short run of rows."""
    rows = np.flatnonzero(codes < n_levels)
    first, last = np.full(n_levels, len(codes)), np.zeros(n_levels, np.intp)
    np.minimum.at(first, codes[rows], rows)
    np.maximum.at(last, codes[rows], rows)
    return float(((last - first)[codes[rows]] <= _FLEETING * len(codes)).sum() / max(len(rows), 1))


def _joined(parts: list[Any]) -> Any:
    """Join the profiles of consecutive columns, field by field."""
    if len(parts) == 1:
        return parts[0]
    if isinstance(parts[0], np.ndarray):
        return np.concatenate(parts)
    return type(parts[0])(*(_joined([getattr(p, f.name) for p in parts]) for f in fields(parts[0])))
