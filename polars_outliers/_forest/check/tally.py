"""One pass over a batch, in flat memory: exact counts, and a sample for all else."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from polars_outliers._arrays import scramble
from polars_outliers._forest.check.measures import is_missing
from polars_outliers._forest.columns.encoding import CategoryFeature
from polars_outliers._forest.columns.matrix import UNSEEN
from polars_outliers._forest.columns.profile import Profile, batches
from polars_outliers._frames import Frame, column, numbered, series_of, unused_name
from polars_outliers._storage.records import record


def row_hashes(frame: pl.DataFrame, names: Sequence[str]) -> pl.Series:
    """Return a 64-bit hash of each row. It may differ between versions of Polars."""
    return numbered(series_of(frame, name) for name in names).hash_rows()


@record("repetition", "n_rows single_share decay")
@dataclass(frozen=True)
class Repetition:
    """The share of `n_rows` that have no identical twin, and how it decays as rows are added."""

    n_rows: int
    single_share: float
    decay: float

    @classmethod
    def of(cls, sample: pl.Series, whole: Profile) -> Self:
        """Combine the row hashes of a sample with the profile of those of the whole data.

        The sample shows the rows with very many copies, and the profile those with a few.
        """
        copies = in_sample = sample.unique_counts().to_numpy()
        if len(sample) < whole.n_values:
            copies = np.minimum(whole.counts, 2 * whole.n_values / len(sample))
        single_share = min((c == 1).sum() / c.sum() for c in (in_sample, copies))
        decay = 2 * (copies == 2).sum() / max((copies == 1).sum(), 1)
        return cls(whole.n_values, float(single_share), float(decay))

    def share(self, n_rows: int) -> float:
        """Estimate, on the high side, the share of `n_rows` that would have a twin.

        Twins tend to come together, so a small batch may have as many as the reference data.
        """
        return 1 - self.single_share * math.exp(-self.decay * max(n_rows / self.n_rows - 1, 0))


class Tally:
    """What one pass learns of the columns in `names`. It does not depend on the chunks' sizes."""

    def __init__(
        self,
        batch: Frame,
        names: list[str],
        texts: list[CategoryFeature],
        n_sampled: int | None,
        key: Sequence[str] = (),
        points: tuple[pl.Expr, pl.Expr] | None = None,
    ) -> None:
        self.names, self.n_rows = names, 0
        self.n_missing = dict.fromkeys(names, 0)
        self.n_unseen = {text.name: 0 for text in texts}
        self.n_by_series: Counter[str] = Counter()
        self._hashes = {tuple(some): Profile(pl.UInt64()) for some in (names, key) if some}
        position = unused_name("position", batch.collect_schema())
        parts: list[pl.DataFrame] = []
        numbered_rows = batch.with_row_index(position).select(map(column, [position, *names]))
        for chunk in batches(numbered_rows):
            self.n_rows += chunk.height
            for name in names:
                self.n_missing[name] += int(is_missing(series_of(chunk, name)).sum())
            for text in texts:
                self.n_unseen[text.name] += int((text.encode(chunk) == UNSEEN).sum())
            for some, profile in self._hashes.items():
                profile.add(row_hashes(chunk, some))
            if points:  # the series and the time of each row
                timed = chunk.select(points).drop_nulls()
                self.n_by_series.update(dict(timed.group_by("series").len().rows()))
            parts.append(chunk)
            if n_sampled is not None and self.n_rows > n_sampled:
                rows = pl.concat(parts)
                tickets = scramble(rows[position].to_numpy().astype(np.uint64))
                parts = [rows[tickets.argpartition(n_sampled - 1)[:n_sampled]]]
        self.sample = pl.concat(parts).sort(position).drop(position) if parts else pl.DataFrame()

    def twins(self, names: Sequence[str]) -> float:
        """Return the share of rows that equal another in all `names`, or in the key; else NaN."""
        if (profile := self._hashes.get(tuple(names))) is None:
            return np.nan
        return 1 - Repetition.of(row_hashes(self.sample, names), profile).single_share
