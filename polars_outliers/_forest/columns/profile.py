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
            values, sizes = series.drop_nulls().value_counts(name="n").get_columns()
            hashes, counts = values.hash().to_numpy(), sizes.to_numpy()
            if self.unparsed is None:
                is_unparsed = series.cast(pl.Float64, strict=False).is_null() & series.is_not_null()
                self.unparsed = next(iter(series.filter(is_unparsed).head(1)), None)
        else:
            floats = to_floats(series) + 0.0  # which turns -0.0 into 0.0
            values, counts = np.unique(floats[np.isfinite(floats)], return_counts=True)
            hashes = scramble(values.view(np.uint64))
        self.n_values += int(counts.sum())
        new = _notable(hashes, counts)
        hashes, first, which = np.unique(np.append(self._hashes, hashes[new]), True, True)
        counts = np.bincount(which, np.append(self._counts, counts[new])).astype(np.int64)
        # Without a type, NumPy would make every text as wide as the longest.
        found = np.append(self._values, np.asarray(values[new], self._values.dtype))[first]
        kept = _notable(hashes, counts)
        self._values, self._counts, self._hashes = found[kept], counts[kept], hashes[kept]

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


def _notable(hashes: Array, counts: Indices) -> Indices:
    """Return the places of the lowest hashes and of the highest counts."""
    if len(hashes) <= _MAX_VALUES:
        return np.arange(len(hashes))
    is_low = hashes < np.partition(hashes, _MAX_VALUES)[_MAX_VALUES]
    return np.flatnonzero(is_low | (counts > np.sort(counts)[-_MAX_VALUES - 1]))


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
