"""What a whole column holds, gathered batch by batch in bounded memory and in any order of rows."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import polars as pl

from polars_outliers._arrays import Array, Floats, Mask
from polars_outliers._frames import Frame, series_of
from polars_outliers._types import to_floats

_MAX_VALUES = 1024
_BATCH_CELLS, _MIN_BATCH_ROWS, _MAX_BATCH_ROWS = 2**22, 2**10, 2**17
_MIXER = np.uint64(0x9E3779B97F4A7C15)  # any odd number with mixed bits


class Profile:
    """The finite values of a column of numbers, or the strings of a column of text.

    `n_values` counts them all. `values` has each distinct one, and `counts` how often it occurs;
    past 1,024 they keep those of lowest hash, which is a fair sample of the distinct values.
    """

    def __init__(self, dtype: pl.DataType) -> None:
        self.is_text = dtype == pl.String
        self.n_values = 0
        self.values: Array = np.empty(0, object if self.is_text else float)
        self.counts: Array = np.empty(0, np.int64)
        self.unparsed: str | None = None  # some text of the column that is no number
        self._hashes: Array = np.empty(0, np.uint64)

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
            hashes = _hash(values)
        self.n_values += len(hashes)
        contenders = hashes if self.is_complete else hashes[hashes <= self._hashes[-1]]
        lowest, counts = (part[:_MAX_VALUES] for part in np.unique(contenders, return_counts=True))
        is_new = ~np.isin(lowest, self._hashes, assume_unique=True)
        self.counts[self._hashes.searchsorted(lowest[~is_new])] += counts[~is_new]
        if not is_new.any():
            return
        rows = np.flatnonzero(hashes <= lowest[-1])
        examples = np.empty(len(lowest), np.intp)
        examples[lowest.searchsorted(hashes[rows])] = rows
        joined = np.append(self._hashes, lowest[is_new])
        kept = np.argsort(joined)[:_MAX_VALUES]
        self._hashes = joined[kept]
        self.values = np.append(self.values, np.asarray(values[examples[is_new]]))[kept]
        self.counts = np.append(self.counts, counts[is_new])[kept]

    @property
    def is_complete(self) -> bool:
        """Whether `values` is sure to have every distinct value."""
        return len(self.values) < _MAX_VALUES

    def share(self, marked: Mask) -> float:
        """Return the share of the column's cells that hold the marked `values`."""
        return float(self.counts[marked].sum() / max(self.counts.sum(), 1))

    def quantiles(self, *shares: float) -> list[float]:
        """Return quantiles of a column of numbers that has some."""
        order = np.argsort(self.values)
        reached = np.cumsum(self.counts[order]) / self.counts.sum()
        found: list[float] = self.values[order[reached.searchsorted(shares)]].tolist()
        return found


def _hash(values: Floats) -> Array:
    """Give each float a scrambled number of its own."""
    bits = values.view(np.uint64)
    for _ in range(2):
        bits = (bits ^ (bits >> np.uint64(32))) * _MIXER
    return bits


class Profiles(dict[str, Profile]):
    """The profile of each column of numbers or of strings, by name."""

    @classmethod
    def blank(cls, schema: pl.Schema) -> Profiles:
        """Return the profiles of a frame without rows."""
        return cls({n: Profile(t) for n, t in schema.items() if t.is_numeric() or t == pl.String})

    @classmethod
    def of(cls, frame: pl.DataFrame) -> Profiles:
        """Return the profiles of a frame."""
        profiles = cls.blank(frame.schema)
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
    size = min(max(size, _MIN_BATCH_ROWS), _MAX_BATCH_ROWS)
    if isinstance(frame, pl.DataFrame):
        return frame.iter_slices(size)
    return frame.collect_batches(chunk_size=size, maintain_order=False, engine="streaming")
