"""What the rest of a row says to a reading: Niger is not Nigeria if its currency is another."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from polars_outliers._arrays import Floats, Indices, Mask
from polars_outliers._forest.evidence.spellings.forms import ESTABLISHED, MAX_LEVELS, counts_of
from polars_outliers._storage.records import record
from polars_outliers._types import to_floats

_SHARES = [0.005, *np.arange(1, 10) / 10, 0.995]  # at which numbers are cut into bins
_CONCENTRATIONS = 4.0 ** np.arange(-3, 5)[:, None]  # to choose from
_MIN_GAIN, _N_WITNESSES = 0.05, 3  # the gain is in log likelihood a row
_MISTAKEN = 0.01  # the share of rows in which a witness is wrong itself
_SETTLED = 0.2  # a value determines a level if it leaves this share of the others' usual rows


@record("coding", "name levels edges")
@dataclass(frozen=True)
class Coding:
    """A column's values as codes: `levels` in any case, or else bins. Null is -1."""

    name: str
    levels: list[str]
    edges: Floats

    @classmethod
    def of(cls, name: str, sample: pl.Series) -> Coding:
        """Learn the levels or the bins."""
        if not sample.dtype.is_numeric():
            return cls(name, [*counts_of(_plain(sample))][:MAX_LEVELS], np.empty(0))
        values = to_floats(sample)
        return cls(name, [], np.quantile(values[np.isfinite(values)], _SHARES, method="lower"))

    @property
    def size(self) -> int:
        return len(self.levels) + len(self.edges) + 1

    @cached_property
    def _enum(self) -> pl.Enum:
        return pl.Enum(self.levels)

    def encode(self, series: pl.Series) -> Indices:
        """Return the codes. Levels that are not known share the last."""
        if len(self.edges):
            return np.where(np.isnan(v := to_floats(series)), -1, self.edges.searchsorted(v))
        codes = _plain(series).cast(self._enum, strict=False).to_physical().cast(pl.Int64)
        return np.where(series.is_null(), -1, codes.fill_null(len(self.levels)))


def _plain(series: pl.Series) -> pl.Series:
    return series.cast(pl.String).str.strip_chars().str.to_lowercase()


@record("witness", "coding pairs counts concentration")
@dataclass(frozen=True)
class Witness:
    """How often each level goes with each value of another column, under a Dirichlet prior."""

    coding: Coding
    pairs: Indices
    counts: Indices
    concentration: float

    def heard(self, series: pl.Series, levels: Indices) -> tuple[Floats, Mask]:
        """Return how much likelier `levels` make these values, as logs; and which they settle."""
        codes, size = self.coding.encode(series), self.coding.size
        at = self.pairs.searchsorted(keys := levels * size + codes).clip(max=len(self.pairs) - 1)
        both = self.counts[at] * (self.pairs[at] == keys) * (codes >= 0)
        of_value = np.bincount(self.pairs % size, self.counts, size)[codes]
        of_level = np.bincount(self.pairs // size, self.counts, MAX_LEVELS + 1)[levels]
        ratios = both * self.counts.sum() / np.maximum(of_value, 1) + self.concentration
        ratios = np.maximum(ratios / (of_level + self.concentration), _MISTAKEN)
        n_others = (of_value - 1) * (1 - of_level / self.counts.sum())  # as chance would have it
        is_settled = (both >= ESTABLISHED) & (of_value - 1 - both < _SETTLED * n_others - 1 / 2)
        return np.log(ratios) * (codes >= 0), is_settled


def choose_witnesses(levels: Indices, columns: list[tuple[Coding, Indices]]) -> list[Witness]:
    """Return the few columns that `levels` foretell best, each row left out of its own counts."""
    found = []
    for coding, codes in columns:
        keys = (levels * coding.size + codes)[(levels >= 0) & (codes >= 0)]
        pairs, counts = np.unique(keys, return_counts=True)
        of_level, of_value = (np.bincount(own, counts)[own] for own in divmod(pairs, coding.size))
        lifts = (counts - 1) * len(keys) / np.maximum(of_value - 1, 1) + _CONCENTRATIONS
        gains = (np.log(lifts / (of_level - 1 + _CONCENTRATIONS)) * counts).sum(axis=1)
        if gains.max() > _MIN_GAIN * len(levels):
            best = _CONCENTRATIONS[gains.argmax(), 0]
            found.append((-gains.max(), Witness(coding, pairs, counts, best)))
    return [witness for _, witness in sorted(found, key=lambda pair: pair[0])[:_N_WITNESSES]]
