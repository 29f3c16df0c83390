"""Ordinary explanations of an odd value: a label that is seldom seen, or rows that do the same.

Errors are independent accidents. Cells that are odd alike, and share a label, a date or a place in
the calendar, are a pattern that was too small for the forests.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from polars_outliers._arrays import Floats, Indices, Mask
from polars_outliers._forest.columns.encoding import Encoding
from polars_outliers._forest.columns.matrix import UNSEEN, Rows
from polars_outliers._forest.evidence.series.ordering import Timeline
from polars_outliers._forest.learners.error_model import SUSPECT
from polars_outliers._storage.records import record

_RARE_ROWS = 5  # a label that fewer hold is rare
_MAX_RARE = 0.05  # of the rows; where more have a rare label, as with names, it sets none apart
_MIN_SHARE = 0.1  # of the rows of a kind, that are odd alike
_CHANCE = 0.05  # of finding such a kind in a feature, among accidents


Where = tuple[Indices, Indices]  # the columns and rows of some cells


def _oddities(scores: Floats, cells: Where) -> Indices:
    """Return a number for each way to be odd: a column, and a side of its prediction."""
    return 2 * cells[0] + (scores[cells] > 0)  # type: ignore[no-any-return]


@record("company", "rare_levels patterns")
@dataclass(frozen=True)
class Peers:
    """What the reference data showed.

    `rare_levels` has the rare codes of each category. Each of `patterns`, of shape (n_patterns, 3),
    is a feature, a value of it, and the oddity that such rows share.
    """

    rare_levels: list[Indices]
    patterns: Floats

    @classmethod
    def of(cls, table: Rows, scores: Floats, encoding: Encoding) -> Self:
        """Learn the kinds of row, by their labels, times and keys, in which surprises gather."""
        columns, rows = np.nonzero(np.abs(scores) > SUSPECT)
        odd, rare_levels = _oddities(scores, (columns, rows)), []
        for codes in table.codes:
            levels, counts = np.unique(codes, return_counts=True)
            is_telling = counts[counts < _RARE_ROWS].sum() <= _MAX_RARE * len(codes)
            rare = np.append(levels[counts < _RARE_ROWS], UNSEEN) if is_telling else levels[:0]
            rare_levels.append(rare.astype(np.int64))
        first, patterns = len(table.numbers), []
        features = {
            **dict(enumerate(encoding.numbers[len(scores) :], len(scores))),
            **dict(enumerate(encoding.categories, first)),
        }
        for index, feature in features.items() if len(rows) > 1 else ():
            # A holiday moves by some days from year to year.
            reach = (-1, 0, 1) if getattr(feature, "part", None) == "week" else (0,)
            for value, oddity in _patterns(table.cells([index])[0], rows, odd):
                patterns += [(index, value + step, oddity) for step in reach]
        return cls(rare_levels, np.array(patterns, float).reshape(-1, 3))

    def has_rare_label(self, table: Rows, rows: Indices) -> Mask:
        """Mark the rows with a label that is new, or that few rows of the reference data held."""
        marked = np.zeros(len(rows), bool)
        for codes, rare in zip(table.codes, self.rare_levels, strict=True):
            marked |= (codes[rows, None] == rare).any(axis=1)
        return marked

    def has_pattern(self, table: Rows, scores: Floats, cells: Where) -> Mask:
        """Mark the cells that are odd as other rows of their kind were."""
        rows, odd = cells[1], _oddities(scores, cells)
        marked = np.zeros(len(rows), bool)
        for feature, value, oddity in self.patterns[np.isin(self.patterns[:, 2], odd)].tolist():
            marked |= (odd == oddity) & (table.cells([int(feature)], rows)[0] == value)
        return marked


def _patterns(values: Floats, rows: Indices, odd: Indices) -> Iterator[tuple[float, int]]:
    """Yield each value of a feature, with an oddity that gathers there beyond chance."""
    from scipy.special import pdtrc

    order = np.lexsort((values[rows], odd))
    held, odd = values[rows[order]], odd[order]
    starts = np.flatnonzero(np.append(True, (held[1:] != held[:-1]) | (odd[1:] != odd[:-1])))
    counts = np.diff(starts, append=len(odd))
    starts, counts = starts[counts > 1], counts[counts > 1]
    if len(starts):
        kinds, sizes = np.unique(values, return_counts=True)
        sizes = sizes[kinds.searchsorted(held[starts])]
        chance = pdtrc(counts - 1, sizes * np.bincount(odd)[odd[starts]] / len(values))
        for start in starts[(counts >= _MIN_SHARE * sizes) & (chance * len(kinds) < _CHANCE)]:
            yield held[start], odd[start]


def are_in_run(timeline: Timeline, scores: Floats, cells: Where, wrong: Where) -> Mask:
    """Mark the cells that make three points in a row with others that are `wrong` in their way."""
    places = np.full(scores.shape[1], np.nan)
    places[timeline.rows] = timeline.points + timeline.series[timeline.points]  # a gap between two
    keys, others = (places[c[1]] + 3 * len(places) * _oddities(scores, c) for c in (cells, wrong))
    earlier, before, after, later = np.isin(keys + np.c_[[-2, -1, 1, 2]], others)
    return (before & (earlier | after)) | (after & later)  # type: ignore[no-any-return]
