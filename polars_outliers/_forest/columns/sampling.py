"""The rows that forests learn from, chosen by their values so that their order plays no part.

The distinct rows of lowest hash are kept, with their counts. Each hash is first divided by the
number of rows that share its first bits, so that a much repeated row is never missed (priority
sampling). The sample is then read off the kept rows at even steps of their weight (systematic
sampling), which gives each its due number of copies.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from polars_outliers._arrays import Array, Floats, Indices, Mask, ranges, slices
from polars_outliers._forest.columns.profile import MAX_BATCH_ROWS, Profile, Profiles, batches
from polars_outliers._forest.parameters import FitParameters
from polars_outliers._frames import Frame, numbered, series_of
from polars_outliers._types import to_floats

_PREFIX_BITS = 18
_SPARE_ROWS = 10_000  # kept beyond twice the sample, so that a small one has true shares too
_MIN_EXAMPLES = 30  # of a column's scarce cells
_MAX_SCARCE, _MAX_EXAMPLES = 0.1, 0.25  # of a column, and of the sample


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
        hashes = self._hashes(frame)
        census = np.bincount(_prefixes(hashes), minlength=2**_PREFIX_BITS)
        parts = ((frame[part], hashes[part]) for part in slices(frame.height, MAX_BATCH_ROWS))
        drawn = self._draw(parts, census, profiles)
        rows = np.flatnonzero(pl.Series(hashes).is_in(pl.Series(drawn.hashes).implode()).to_numpy())
        rows = rows[pl.Series(hashes[rows]).arg_sort().to_numpy()]
        starts, copies = hashes[rows].searchsorted(drawn.hashes), drawn.counts
        n_twins = np.diff(starts, append=len(rows)) - copies
        sources, twins = np.repeat(rows[starts], n_twins), rows[ranges(starts + copies, n_twins)]
        return Choice(np.sort(rows[ranges(starts, copies)]), sources, twins)

    def draw(self, frame: Frame) -> tuple[pl.DataFrame, Profiles]:
        """Return those same rows, and the profiles of the whole frame.

        A LazyFrame is streamed, and a second time if it has more rows than the sample.
        """
        if isinstance(frame, pl.DataFrame):
            profiles = Profiles.of(frame)
            return frame[self.choose(frame, profiles).rows], profiles
        census, n_rows = np.zeros(2**_PREFIX_BITS, np.intp), 0
        profiles, held = Profiles.of(frame.collect_schema().to_frame()), []
        for batch in batches(frame):
            np.add.at(census, _prefixes(self._hashes(batch)), 1)
            profiles.add(batch)
            held.append(batch)
            if (n_rows := n_rows + batch.height) > (self.fit.max_train_rows or np.inf):
                held.clear()
        if self._takes_all(n_rows):
            return pl.concat(held, rechunk=True), profiles
        drawn = self._draw(((b, self._hashes(b)) for b in batches(frame)), census, profiles)
        return drawn.rows[np.repeat(np.arange(len(drawn.counts)), drawn.counts)], profiles

    def _takes_all(self, n_rows: int) -> bool:
        if n_rows < (least := self.fit.min_rows):
            raise ValueError(f"too few rows to fit: at least {least} are needed, got {n_rows}")
        return n_rows <= (self.fit.max_train_rows or n_rows)

    def _hashes(self, frame: pl.DataFrame) -> Array:
        # A Categorical's codes follow the order in which its levels were first met.
        parts = (series_of(frame, name) for name in self.columns)
        plain = (s.cast(pl.String) if s.dtype in (pl.Categorical, pl.Enum) else s for s in parts)
        return numbered(plain).hash_rows(self.fit.seed).to_numpy()

    def _draw(
        self, parts: Iterable[tuple[pl.DataFrame, Array]], census: Indices, profiles: Profiles
    ) -> _Pool:
        """Return the sample of some batches and their hashes. `census` counts each prefix."""
        n_rows, size = int(census.sum()), self.fit.max_train_rows or 0
        n_kept, limit = 2 * size + _SPARE_ROWS, np.inf
        numeric = (n for n in self.columns if n in profiles and not profiles[n].is_text)
        scarce = {name: s for name in numeric if (s := _scarce(profiles[name], n_rows, size))}
        census = np.maximum(census, 1 + n_rows // len(census))  # less than that is only chance
        pools: list[_Pool] = []

        def ranks(hashes: Array) -> Floats:
            return hashes.astype(np.uint32) / census.take(_prefixes(hashes))

        def lowest(pool: _Pool) -> tuple[_Pool, float]:
            pooled = ranks(pool.hashes)
            last = np.partition(pooled, n_kept)[n_kept] if len(pooled) > n_kept else np.inf
            return pool.take((pooled <= last) | pool.is_example), last

        for rows, hashes in parts:
            is_example = np.zeros(len(hashes), bool)
            for name, (usual, count) in scarce.items():
                values, is_due = to_floats(series_of(rows, name)), hashes % count < _MIN_EXAMPLES
                is_example |= is_due & np.isfinite(values) & (values != usual)
            batch = _Pool(rows, hashes, np.ones(len(hashes), np.intp), is_example)
            pools.append(batch.take((ranks(hashes) <= limit) | is_example))
            if sum(len(pool.hashes) for pool in pools) > 2 * n_kept:
                pool, limit = lowest(_Pool.merged(pools))
                pools = [pool]
        pool, limit = lowest(_Pool.merged(pools))
        chances = np.minimum(limit * census[_prefixes(pool.hashes)] / 2**32, 1)
        offset = np.random.default_rng(self.fit.seed).random()
        return pool.sample(size, (ranks(pool.hashes) <= limit) / chances, offset)


def _prefixes(hashes: Array) -> Indices:
    return (hashes >> 64 - _PREFIX_BITS).view(np.int64)


def _scarce(profile: Profile, n_rows: int, size: int) -> tuple[float, int] | None:
    """Return a column's usual value or NaN, and the number of its other cells, if they are scarce.

    They say all there is to know of the column. A plain sample would miss them, and the model would
    then take each for an error.
    """
    usual, count, enough = np.nan, profile.n_values, _MIN_EXAMPLES * n_rows / size
    if count >= enough:
        values, weights = profile.distribution()
        usual, count = values[weights.argmax()], count - round(weights.max())
    return (usual, count) if 0 < count < min(enough, _MAX_SCARCE * n_rows) else None


class _Pool(NamedTuple):
    """Rows, each with its hash, its number of copies, and whether it shows a scarce cell."""

    rows: pl.DataFrame
    hashes: Array
    counts: Indices
    is_example: Mask

    @classmethod
    def merged(cls, pools: list[_Pool]) -> _Pool:
        """Return the distinct rows, sorted by hash."""
        frames, *arrays = zip(*pools, strict=True)
        hashes, counts, is_example = map(np.hstack, arrays)
        order = np.argsort(hashes)
        starts = np.flatnonzero(np.diff(hashes[order], prepend=~hashes[order[:1]]))
        first, totals = order[starts], np.add.reduceat(counts[order], starts)
        return cls(pl.concat(frames, rechunk=True)[first], hashes[first], totals, is_example[first])

    def take(self, marked: Mask) -> _Pool:
        rows = np.flatnonzero(marked)
        return _Pool(self.rows[rows], self.hashes[rows], self.counts[rows], self.is_example[rows])

    def sample(self, size: int, weights: Floats, offset: float) -> _Pool:
        """Take each example once, and fill up with copies in proportion to their `weights`."""
        copies = self.is_example & (self.is_example.cumsum() <= _MAX_EXAMPLES * size)
        reached, n_steps = np.cumsum((self.counts - copies) * weights), size - copies.sum()
        steps = (np.arange(n_steps) + offset) * (reached[-1] / n_steps)
        copies = np.minimum(copies + np.diff(steps.searchsorted(reached), prepend=0), self.counts)
        return self._replace(counts=copies).take(copies > 0)
