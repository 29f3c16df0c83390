"""What the rest of a row says to a reading: Niger is not Nigeria if its currency is another."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from polars_outliers._arrays import Floats, Indices, Mask
from polars_outliers._forest.columns.placeholders import TEXT_CODE
from polars_outliers._forest.evidence.spellings.forms import ESTABLISHED, MAX_LEVELS, counts_of
from polars_outliers._storage.records import record
from polars_outliers._types import to_floats

Coded = tuple[list[str] | Floats, Indices]  # a column's classes, and each row's

_SHARES = [0.005, *np.arange(1, 10) / 10, 0.995]  # at which numbers are cut into bins
_WEIGHTS = 4.0 ** np.arange(-3, 5)[:, None]  # concentrations, to choose from
_MIN_GAIN, _N_ASSOCIATIONS = 0.05, 3  # the gain is in log likelihood a row
_MISTAKEN = 0.003  # the share of rows in which the other column is wrong itself
_FEW = 0.2  # a value determines a level if the others have this share of their usual rows
_N_CODES = MAX_LEVELS + 1


def _plain(series: pl.Series) -> pl.Series:
    """Drop the faults that often run through a row, lest they confirm each other."""
    texts = series.cast(pl.String).str.strip_chars().str.to_lowercase()
    return texts.set(texts.str.contains(f"^({TEXT_CODE.pattern})$"), None)


def classified(sample: pl.Series) -> Coded:
    """Take a column's commonest levels for its classes, or the edges of bins for its numbers."""
    if not sample.dtype.is_numeric():
        return (levels := [*counts_of(_plain(sample))]), _encode(sample, levels)
    edges = np.quantile((v := to_floats(sample))[np.isfinite(v)], _SHARES, method="lower")
    return edges, _encode(sample, edges)


def _encode(series: pl.Series, classes: list[str] | Floats) -> Indices:
    """Return each value's class: -1 for null, and `MAX_LEVELS` for an unknown level."""
    if isinstance(classes, np.ndarray):
        return np.where(np.isnan(values := to_floats(series)), -1, classes.searchsorted(values))
    codes = (texts := _plain(series)).cast(pl.Enum(classes), strict=False).to_physical()
    return np.where(texts.is_null(), -1, codes.cast(pl.Int64).fill_null(MAX_LEVELS))


@record("association", "name classes pairs counts concentration")
@dataclass(frozen=True)
class Association:
    """How often each level goes with each class of another column, under a Dirichlet prior."""

    name: str
    classes: list[str] | Floats
    pairs: Indices
    counts: Indices
    concentration: float

    def support(self, series: pl.Series, levels: Indices) -> tuple[Floats, Mask]:
        """Return how much likelier `levels` make these values, as logs; and which they fix."""
        codes, total = _encode(series, self.classes), self.counts.sum()
        at = self.pairs[:-1].searchsorted(keys := levels * _N_CODES + codes)
        both = self.counts[at] * (self.pairs[at] == keys) * (codes >= 0)
        of_value = np.bincount(self.pairs % _N_CODES, self.counts, _N_CODES)[codes]
        of_level = np.bincount(self.pairs // _N_CODES, self.counts, _N_CODES)[levels]
        lifts = both * total / np.maximum(of_value, 1) + self.concentration
        ratios = np.maximum(lifts / (of_level + self.concentration), _MISTAKEN)
        n_others, n_usual = np.maximum(of_value - both, 1) - 0.5, of_value * (1 - of_level / total)
        return np.log(ratios) * (codes >= 0), (both >= ESTABLISHED) & (n_others < _FEW * n_usual)


def associated(levels: Indices, columns: dict[str, Coded]) -> list[Association]:
    """Return the few columns that `levels` foretell best, each row left out of its own counts."""
    found = {}
    for name, (classes, codes) in columns.items():
        keys = (levels * _N_CODES + codes)[(levels >= 0) & (codes >= 0)]
        pairs, counts = np.unique(keys, return_counts=True)
        of_level, of_value = (np.bincount(side, counts)[side] for side in divmod(pairs, _N_CODES))
        lifts = (counts - 1) * len(keys) / np.maximum(of_value - 1, 1) + _WEIGHTS
        gains = (np.log(lifts / (of_level - 1 + _WEIGHTS)) * counts).sum(axis=1)
        if gains.max() > _MIN_GAIN * len(levels):
            found[-gains.max(), name] = classes, pairs, counts, _WEIGHTS[gains.argmax(), 0]
    return [Association(key[1], *found[key]) for key in sorted(found)[:_N_ASSOCIATIONS]]
