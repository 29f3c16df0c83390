"""One pass over a batch, in flat memory: exact counts, and a sample for all else."""

from __future__ import annotations

import numpy as np
import polars as pl

from polars_outliers._arrays import Floats, Indices
from polars_outliers._forest.check.measures import is_missing, row_hashes
from polars_outliers._forest.columns.encoding import CategoryFeature
from polars_outliers._forest.columns.matrix import UNSEEN
from polars_outliers._frames import Frame, series_of

_MAX_HASHES = 1 << 16
_HASH_SAMPLE_ERROR = 5 / _MAX_HASHES**0.5
_CHUNK_CELLS, _MIN_CHUNK_ROWS = 1 << 20, 1_000


class Repeats:
    """Counts the copies of the rows with the smallest hashes: a row is seen with all or none."""

    def __init__(self) -> None:
        self._hashes: Indices = np.empty(0, np.uint64)
        self._copies: Floats = np.empty(0)
        self._largest = 2**64 - 1

    def add(self, hashes: Indices) -> None:
        """Count more rows."""
        hashes = hashes[hashes <= self._largest]
        distinct, which = np.unique(np.concatenate([self._hashes, hashes]), return_inverse=True)
        copies = np.bincount(which, np.concatenate([self._copies, np.ones(len(hashes))]))
        self._hashes, self._copies = distinct[:_MAX_HASHES], copies[:_MAX_HASHES]
        if len(distinct) > _MAX_HASHES:
            self._largest = int(self._hashes[-1])

    def share(self, n_rows: int) -> float:
        """Return the share of rows with an identical twin; exact up to 65,536 distinct rows."""
        seen, due = self._copies.sum(), n_rows * (self._largest + 1) / 2**64
        # They differ by more than chance if a few rows have very many copies.
        total = seen if abs(seen / due - 1) < _HASH_SAMPLE_ERROR else due
        return max(1 - float((self._copies == 1).sum() / total), 0)


class Tally:
    """What one pass learns of the columns in `names`. It does not depend on the chunks' sizes."""

    def __init__(
        self, names: list[str], categories: list[CategoryFeature], n_sampled: int | None
    ) -> None:
        self.names, self._categories, self._n_sampled = names, categories, n_sampled
        self.n_rows = 0
        self.n_missing = dict.fromkeys(names, 0)
        self.n_unseen = {category.name: 0 for category in categories}
        self.repeats = Repeats()
        self.sample = pl.DataFrame()
        self._tickets: Floats = np.empty(0)
        self._lottery = np.random.default_rng(0)

    def read(self, batch: Frame) -> None:
        """Go through a batch, once."""
        n_rows = max(_CHUNK_CELLS // max(len(self.names), 1), _MIN_CHUNK_ROWS)
        if isinstance(batch, pl.LazyFrame) and self._n_sampled is not None:
            batch.sink_batches(self._add, chunk_size=n_rows, engine="streaming")
        else:
            self._add(batch.collect() if isinstance(batch, pl.LazyFrame) else batch)

    def _add(self, chunk: pl.DataFrame) -> None:
        self.n_rows += chunk.height
        if not (self.names and chunk.height):
            return
        columns = [series_of(chunk, name) for name in self.names]
        for name, series in zip(self.names, columns, strict=True):
            self.n_missing[name] += int(is_missing(series).sum())
        for category in self._categories:
            self.n_unseen[category.name] += int((category.encode(chunk) == UNSEEN).sum())
        self.repeats.add(row_hashes(columns))
        self._draw(pl.DataFrame(dict(zip(self.names, columns, strict=True))))

    def _draw(self, chunk: pl.DataFrame) -> None:
        """Give each row a random ticket, and keep the rows with the lowest, in their order."""
        rows = self.sample.vstack(chunk) if self.sample.height else chunk
        tickets = np.concatenate([self._tickets, self._lottery.random(chunk.height)])
        if self._n_sampled is not None and len(tickets) > self._n_sampled:
            kept = np.sort(tickets.argpartition(self._n_sampled)[: self._n_sampled])
            rows, tickets = rows[kept], tickets[kept]
        self.sample, self._tickets = rows, tickets
