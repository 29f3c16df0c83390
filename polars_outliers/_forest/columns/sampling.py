"""The rows that forests learn from, chosen by their values so that their order plays no part.

Each row is hashed, and the hashes fall into buckets. A first pass counts the rows of each bucket.
A second keeps the distinct rows of some buckets, drawn in proportion to their counts, so that a
much repeated row is never missed. The sample is then read off those rows at even steps of their
weight (systematic sampling), which gives each its due number of copies.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from polars_outliers._arrays import Array, Floats, Indices, Mask, ranges
from polars_outliers._forest.columns.profile import Profile, Profiles, batches
from polars_outliers._forest.parameters import FitParameters
from polars_outliers._frames import Frame, numbered, series_of
from polars_outliers._types import to_floats

_BUCKET_BITS = 18
_SPARE_ROWS = 10_000  # kept beyond twice the sample, so that chance never leaves too few
_N_LOWEST = 256  # hashes, whose spacing tells how many rows are distinct
_MIN_EXAMPLES = 30


class Choice(NamedTuple):
    """The `rows` to learn from, in order. Each of `twins` was left out, but equals its `source`."""

    rows: Indices
    sources: Indices
    twins: Indices


@dataclass(frozen=True)
class Sampler:
    """Draws at most `fit.max_train_rows` rows, by their values in `columns`."""

    columns: Collection[str]
    fit: FitParameters

    def choose(self, frame: pl.DataFrame, profiles: Profiles) -> Choice:
        """Return the numbers of the rows to learn from."""
        if self._takes_all(frame.height):
            return Choice(np.arange(frame.height), np.arange(0), np.arange(0))
        hashes, census = self._hashes(frame), _Census()
        census.add(hashes)
        design = self._design(census, profiles)
        pool = np.flatnonzero(design.keeps(frame, hashes))
        pool = pool[np.argsort(hashes[pool], kind="stable")]
        distinct, starts, counts = np.unique(hashes[pool], return_index=True, return_counts=True)
        copies = design.copies(frame[pool[starts]], distinct, counts)
        n_twins = np.where(copies > 0, counts - copies, 0)
        sources, twins = np.repeat(pool[starts], n_twins), pool[ranges(starts + copies, n_twins)]
        return Choice(np.sort(pool[ranges(starts, copies)]), sources, twins)

    def draw(self, frame: Frame) -> tuple[pl.DataFrame, Profiles]:
        """Return those same rows, and the profiles of the whole frame.

        A LazyFrame is streamed, and a second time if it has more rows than the sample.
        """
        if isinstance(frame, pl.DataFrame):
            profiles = Profiles.of(frame)
            return frame[self.choose(frame, profiles).rows], profiles
        census, profiles, held = _Census(), Profiles.blank(frame.collect_schema()), []
        for batch in batches(frame):
            census.add(self._hashes(batch))
            profiles.add(batch)
            held.append(batch)
            if census.n_rows > (self.fit.max_train_rows or np.inf):
                held.clear()
        if self._takes_all(census.n_rows):
            return pl.concat(held, rechunk=True), profiles
        design, pool = self._design(census, profiles), _Pool(frame.collect_schema())
        for batch in batches(frame):
            hashes = self._hashes(batch)
            kept = np.flatnonzero(design.keeps(batch, hashes))
            pool.add(batch[kept], hashes[kept])
        rows, hashes, counts = pool.merged()
        return rows[np.repeat(np.arange(len(rows)), design.copies(rows, hashes, counts))], profiles

    def _takes_all(self, n_rows: int) -> bool:
        if n_rows < (least := self.fit.min_rows):
            raise ValueError(f"too few rows to fit: at least {least} are needed, got {n_rows}")
        return n_rows <= (self.fit.max_train_rows or n_rows)

    def _hashes(self, frame: pl.DataFrame) -> Array:
        # A Categorical's codes follow the order in which its levels were first met.
        parts = (series_of(frame, name) for name in self.columns)
        plain = (s.cast(pl.String) if s.dtype in (pl.Categorical, pl.Enum) else s for s in parts)
        return numbered(plain).hash_rows(self.fit.seed).to_numpy()

    def _design(self, census: _Census, profiles: Profiles) -> _Design:
        size, rng = self.fit.max_train_rows or census.n_rows, np.random.default_rng(self.fit.seed)
        n_kept = 2 * size + _SPARE_ROWS
        n_buckets = n_kept / max(census.n_distinct / len(census.counts), 1)
        chances = np.minimum(np.maximum(n_buckets * census.counts, n_kept) / census.n_rows, 1)
        chances[rng.random(len(chances)) >= chances] = 0
        profiled = (name for name in self.columns if name in profiles)
        found = {name: _Scarce.of(profiles[name], census.n_rows, size) for name in profiled}
        scarce = {name: cells for name, cells in found.items() if cells}
        return _Design(size, chances, rng.random(), scarce)


def _buckets(hashes: Array) -> Indices:
    return (hashes >> np.uint64(64 - _BUCKET_BITS)).view(np.int64)


class _Census:
    """The number of rows in each bucket, and in all."""

    def __init__(self) -> None:
        self.n_rows, self.counts = 0, np.zeros(2**_BUCKET_BITS, np.int64)
        self._lowest: Array = np.empty(0, np.uint64)

    def add(self, hashes: Array) -> None:
        self.n_rows += len(hashes)
        np.add.at(self.counts, _buckets(hashes), 1)
        if len(self._lowest) == _N_LOWEST:
            hashes = hashes[hashes < self._lowest[-1]]
        joined = np.append(self._lowest, hashes)
        self._lowest = np.unique(joined, return_counts=True)[0][:_N_LOWEST]  # counting is quicker

    @property
    def n_distinct(self) -> float:
        """About how many rows are distinct."""
        if len(self._lowest) < _N_LOWEST:
            return len(self._lowest)
        return _N_LOWEST * 2.0**64 / float(self._lowest[-1])


@dataclass(frozen=True)
class _Scarce:
    """The few cells that say all there is to know of a column, as the rest is null or `usual`.

    A plain sample would miss them, and the model would then take each for an error.
    """

    usual: float
    count: int

    @classmethod
    def of(cls, profile: Profile, n_rows: int, size: int) -> _Scarce | None:
        if profile.is_text or not profile.n_values:
            return None
        usual, count = np.nan, profile.n_values
        if count * size >= _MIN_EXAMPLES * n_rows:
            usual, count = profile.values[profile.counts.argmax()], count - profile.counts.max()
        is_scarce = 0 < count * size < _MIN_EXAMPLES * n_rows and 10 * count < n_rows
        return cls(usual, count) if is_scarce else None

    def examples(self, series: pl.Series, hashes: Array) -> Mask:
        """Mark about `_MIN_EXAMPLES` such cells of the whole column, or all if there are fewer."""
        values = to_floats(series)
        is_drawn = hashes % np.uint64(self.count) < _MIN_EXAMPLES
        marked: Mask = np.isfinite(values) & (values != self.usual) & is_drawn
        return marked


@dataclass(frozen=True)
class _Design:
    """`chances` has the chance with which each bucket was drawn, or 0 if it was not."""

    size: int
    chances: Floats
    offset: float
    scarce: dict[str, _Scarce]

    def _are_examples(self, frame: pl.DataFrame, hashes: Array) -> Mask:
        marked = np.zeros(frame.height, bool)
        for name, cells in self.scarce.items():
            marked |= cells.examples(series_of(frame, name), hashes)
        return marked

    def keeps(self, frame: pl.DataFrame, hashes: Array) -> Mask:
        """Mark the rows from which the sample is taken."""
        return (self.chances > 0)[_buckets(hashes)] | self._are_examples(frame, hashes)

    def copies(self, rows: pl.DataFrame, hashes: Array, counts: Indices) -> Indices:
        """Return how often each distinct kept row is in the sample; they come sorted by hash."""
        examples = np.flatnonzero(self._are_examples(rows, hashes))
        examples = examples[np.argsort(hashes[examples].astype(np.uint32))[: self.size // 4]]
        copies = np.zeros(len(counts), np.intp)
        copies[examples] = 1
        chances = self.chances[_buckets(hashes)]
        reached = np.cumsum((counts - copies) / np.where(chances > 0, chances, np.inf))
        n_steps = self.size - len(examples)
        steps = (np.arange(n_steps) + self.offset) * (reached[-1] / n_steps)
        copies += np.diff(steps.searchsorted(reached), prepend=0)
        return np.minimum(copies, counts)


class _Pool:
    """Rows with their hashes and counts. Repeated ones are merged whenever the pool has doubled."""

    def __init__(self, schema: pl.Schema) -> None:
        self._parts = [(pl.DataFrame(schema=schema), np.empty(0, np.uint64), np.empty(0, np.intp))]
        self._n_added = 0

    def add(self, rows: pl.DataFrame, hashes: Array) -> None:
        self._parts.append((rows, hashes, np.ones(len(hashes), np.intp)))
        self._n_added += len(hashes)
        if self._n_added > len(self._parts[0][1]) + _SPARE_ROWS:
            self._parts, self._n_added = [self.merged()], 0

    def merged(self) -> tuple[pl.DataFrame, Array, Indices]:
        """Return the distinct rows, their hashes and their counts, sorted by hash."""
        frames, hashes, counts = zip(*self._parts, strict=True)
        distinct, first, which = np.unique(np.hstack(hashes), True, True)
        totals = np.bincount(which, np.hstack(counts), len(distinct)).astype(np.intp)
        return pl.concat(frames)[first], distinct, totals
