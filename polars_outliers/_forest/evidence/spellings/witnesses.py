"""What the rest of a row says to a reading: Niger is not Nigeria if its currency is another."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import polars as pl

from polars_outliers._arrays import Floats, Indices, Mask
from polars_outliers._forest.columns.encoding import CategoryFeature
from polars_outliers._forest.evidence.spellings.forms import ESTABLISHED
from polars_outliers._storage.records import record
from polars_outliers._types import to_floats

_CONCENTRATIONS = 4.0 ** np.arange(-3, 5)  # to choose from
_MIN_GAIN = 0.05  # in log likelihood a row
_N_WITNESSES = 3
_MISTAKEN = 0.01  # the share of rows in which a witness is wrong itself
_SETTLED = 0.8  # the share of a value's rows that hold one level, if it determines that


@record("bins", "name edges")
@dataclass(frozen=True)
class Bins:
    """A column of numbers as codes. As for `CategoryFeature`, null comes after the `levels`."""

    name: str
    edges: Floats

    @property
    def levels(self) -> range:
        return range(len(self.edges) + 1)

    def encode(self, frame: pl.DataFrame) -> Indices:
        """Return each value's bin."""
        values = to_floats(frame.get_column(self.name).alias(""))
        return np.where(np.isnan(values), len(self.levels), self.edges.searchsorted(values))


@record("witness", "feature pairs counts concentration")
@dataclass(frozen=True)
class Witness:
    """How often each level goes with each value of another column, under a Dirichlet prior."""

    feature: CategoryFeature | Bins
    pairs: Indices
    counts: Indices
    concentration: float

    def heard(self, rows: pl.DataFrame, levels: Indices) -> tuple[Floats, Mask]:
        """Return how much likelier `levels` make their rows, as logs; and which are determined."""
        codes, size = self.feature.encode(rows), len(self.feature.levels) + 1
        keys = levels * size + codes % size  # an unseen value takes the place of null: none has it
        at = self.pairs.searchsorted(keys).clip(max=len(self.pairs) - 1)
        both = self.counts[at] * (self.pairs[at] == keys)
        of_value = np.bincount(self.pairs % size, self.counts, size)[codes]
        of_level = np.bincount(self.pairs // size, self.counts, levels.max() + 1)[levels]
        ratios = both * self.counts.sum() / np.maximum(of_value, 1) + self.concentration
        ratios = np.maximum(ratios / (of_level + self.concentration), _MISTAKEN)
        is_settled = (both >= np.maximum(ESTABLISHED, _SETTLED * (of_value - 1))) & (ratios > 2)
        is_key = isinstance(self.feature, CategoryFeature)
        return np.log(ratios) * (codes != size - 1), is_settled & is_key


def choose_witnesses(
    levels: Indices, columns: list[tuple[CategoryFeature | Bins, Indices]]
) -> list[Witness]:
    """Return the few columns that `levels` foretell best, each row left out of its own counts."""
    found = []
    for feature, codes in columns:
        size = len(feature.levels) + 1
        is_known = (levels >= 0) & (codes >= 0) & (codes < size - 1)
        pairs, counts = np.unique((levels * size + codes)[is_known], return_counts=True)
        of_level, of_value = (np.bincount(part, counts)[part] for part in np.divmod(pairs, size))
        lifts = (counts - 1) * counts.sum() / np.maximum(of_value - 1, 1)
        tried = _CONCENTRATIONS[:, None]
        gains = (np.log((lifts + tried) / (of_level - 1 + tried)) * counts).sum(axis=1) / len(
            levels
        )
        if gains.max() > _MIN_GAIN:
            found.append((gains.max(), Witness(feature, pairs, counts, tried[gains.argmax(), 0])))
    return [witness for _, witness in sorted(found, key=lambda pair: -pair[0])[:_N_WITNESSES]]
