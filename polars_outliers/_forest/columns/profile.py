"""What a whole column holds, gathered batch by batch in bounded memory and in any order of rows."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from polars_outliers._arrays import Array, Floats, Indices, Mask, quantiles, scramble
from polars_outliers._frames import Frame, series_of
from polars_outliers._types import to_floats

_MAX_VALUES = 1024
_N_PROBES = 8 * _MAX_VALUES  # cells of a batch, in which a common value shows at least thrice
_MAX_TRUSTED_COUNT = 0.99  # a quantile; a few values that were drawn by luck must not stand for all
_BATCH_CELLS, _MIN_BATCH_ROWS, MAX_BATCH_ROWS = 2**22, 2**10, 2**17


class Distribution(NamedTuple):
    """Some `values` of a column, and the number of its cells that each stands for."""

    values: Array
    weights: Floats

    def share(self, marked: Mask) -> float:
        """Return the share of the column's cells that are like the marked `values`."""
        return float(self.weights[marked].sum() / max(self.weights.sum(), 1))

    def quantiles(self, *shares: float) -> list[float]:
        """Return quantiles of a column of numbers that has some."""
        return list(np.quantile(self.values, shares, weights=self.weights, method="inverted_cdf"))


class Profile:
    """The finite values of a column of numbers, or the strings of a column of text.

    `n_values` counts them all. `values` has each distinct one, and `counts` how often it occurs;
    past 1,024 they keep those of lowest hash, which is a fair sample of the distinct values. It is
    no fair sample of the cells, so the commonest values are counted too, for `distribution`.
    """

    def __init__(self, dtype: pl.DataType) -> None:
        self.is_text = dtype == pl.String
        self.n_values = 0
        self.unparsed: str | None = None  # some text of the column that is no number
        self._values: Array = np.empty(0, object if self.is_text else float)
        self._counts: Indices = np.empty(0, np.int64)
        self._hashes: Array = np.empty(0, np.uint64)  # sorted

    def add(self, series: pl.Series) -> None:
        """Take in more rows."""
        values: pl.Series | Floats
        if self.is_text:
            values = series.drop_nulls()
            hashes = values.hash().to_numpy()
            if self.unparsed is None:
                is_unparsed = values.cast(pl.Float64, strict=False).is_null()
                self.unparsed = next(iter(values.filter(is_unparsed).head(1)), None)
        else:
            floats = to_floats(series)
            values = floats[np.isfinite(floats)] + 0.0  # which turns -0.0 into 0.0
            hashes = scramble(values.view(np.uint64))
        self.n_values += len(hashes)
        rows = self._contenders(hashes)
        seen, counts = np.unique(hashes[rows], return_counts=True)
        seen, counts = seen[is_notable := _is_notable(counts)], counts[is_notable]
        is_new = ~np.isin(seen, self._hashes, assume_unique=True)
        self._counts[self._hashes.searchsorted(seen[~is_new])] += counts[~is_new]
        if not len(new := seen[is_new]):
            return
        rows = rows[hashes[rows] <= new[-1]]
        rows = rows[np.argsort(hashes[rows])]
        # Without a type, NumPy would make every text as wide as the longest.
        added = np.asarray(values[rows[hashes[rows].searchsorted(new)]], self._values.dtype)
        found = np.append(self._values, added)
        joined, counts = np.append(self._hashes, new), np.append(self._counts, counts[is_new])
        kept = (order := np.argsort(joined))[_is_notable(counts[order])]
        self._values, self._counts, self._hashes = found[kept], counts[kept], joined[kept]

    def _contenders(self, hashes: Array) -> Indices:
        """Return the rows that may be among the lowest or the commonest. Sorting all is slow."""
        if self.is_complete:
            return np.arange(len(hashes))
        is_contender = hashes <= self._hashes[_MAX_VALUES - 1]
        probed = np.sort(hashes[:: len(hashes) // _N_PROBES + 1])
        common = np.append(self._hashes[_MAX_VALUES:], probed[2:][probed[2:] == probed[:-2]])
        if len(common):
            is_watched = np.zeros(2**16, bool)
            is_watched[common.astype(np.uint16)] = True
            is_contender |= is_watched.take(hashes.astype(np.uint16))
        return np.flatnonzero(is_contender)

    @property
    def values(self) -> Array:
        """The distinct values, or a fair sample of them."""
        return self._values[:_MAX_VALUES]

    @property
    def counts(self) -> Indices:
        """How often each of `values` occurs."""
        return self._counts[:_MAX_VALUES]

    @property
    def is_complete(self) -> bool:
        """Whether `values` is sure to have every distinct value."""
        return len(self.values) < _MAX_VALUES

    def distribution(self) -> Distribution:
        """Let each common value stand for its own cells, and the other `values` for the rest."""
        is_common = self._counts * _MAX_VALUES > self.n_values
        is_drawn = ~is_common & (np.arange(len(is_common)) < _MAX_VALUES)
        weights, drawn = self._counts.astype(float), self._counts[is_drawn]
        if len(drawn) and not self.is_complete:
            drawn = np.minimum(drawn, quantiles(drawn, _MAX_TRUSTED_COUNT))
            weights[is_drawn] = drawn * (self.n_values - weights[is_common].sum()) / drawn.sum()
        return Distribution(self._values[is_common | is_drawn], weights[is_common | is_drawn])


def _is_notable(counts: Indices) -> Mask:
    """Given the counts of sorted hashes, mark the lowest hashes and the highest counts."""
    is_low = np.arange(len(counts)) < _MAX_VALUES
    return is_low if is_low.all() else is_low | (counts > np.sort(counts)[-_MAX_VALUES - 1])


class Profiles(dict[str, Profile]):
    """The profile of each column of numbers or of strings, by name."""

    @classmethod
    def of(cls, frame: pl.DataFrame) -> Profiles:
        """Return the profiles of a frame, to which more rows may be added."""
        types = frame.schema.items()
        profiles = cls({name: Profile(t) for name, t in types if t.is_numeric() or t == pl.String})
        for batch in batches(frame):
            profiles.add(batch)
        return profiles

    def add(self, batch: pl.DataFrame) -> None:
        """Take in more rows."""
        for name, profile in self.items():
            profile.add(series_of(batch, name))


def batches(frame: Frame) -> Iterator[pl.DataFrame]:
    """Yield all rows a few at a time, in no set order. A LazyFrame is streamed."""
    size = _BATCH_CELLS // max(len(frame.collect_schema()), 1)
    size = min(max(size, _MIN_BATCH_ROWS), MAX_BATCH_ROWS)
    if isinstance(frame, pl.DataFrame):
        return frame.iter_slices(size)
    return frame.collect_batches(chunk_size=size, maintain_order=False, engine="streaming")
