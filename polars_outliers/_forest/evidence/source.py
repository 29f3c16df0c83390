"""What a source of evidence on text, Booleans or dates is given, and what it hands back."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import ClassVar, NamedTuple, Protocol, Self

import numpy as np
import polars as pl

from polars_outliers._arrays import Floats, Indices, Mask
from polars_outliers._forest.columns.encoding import Encoding
from polars_outliers._forest.evidence.numbers.cells import Cells
from polars_outliers._forest.evidence.proposals import Proposals
from polars_outliers._forest.parameters import Bounds, FitParameters
from polars_outliers._frames import series_of, with_series
from polars_outliers._types import NUMBERS, TEXT, kind_of

RATE = 4e-3  # of errors; not learnt, since a column's own surprises do not show it to be prone
CANDIDATE = np.log(10 * RATE)  # the log odds from which a cell is worth explaining


class Numbers(NamedTuple):
    """The scored numbers of a table and their explanations, not yet weighed.

    `retry` explains every number of some rows again, given those rows in altered form. It
    returns their scores too.
    """

    encoding: Encoding
    cells: Cells
    proposals: Proposals
    retry: Callable[[Indices, pl.DataFrame], tuple[Proposals, Floats]]


class Table(NamedTuple):
    """A frame, in which checked text is String.

    `columns` has the checked columns that are not numbers, each with its number in `Proposals`.
    Only a source that needs context gets `numbers`, and a frame that is the `given` one mended.
    """

    frame: pl.DataFrame
    columns: Mapping[str, int]
    n_threads: int
    given: pl.DataFrame
    numbers: Numbers | None = None

    @classmethod
    def of(
        cls, frame: pl.DataFrame, kinds: Mapping[str, str], n_numbers: int, n_threads: int
    ) -> Table:
        """Check the columns in `kinds`. One of another type, as an empty one may be, is null."""
        plain = {}
        for name, kind in kinds.items():
            series = series_of(frame, name)
            if series.dtype.is_numeric() or kind_of(series.dtype) != kind:
                dtype = {TEXT: pl.String, NUMBERS: pl.Boolean}.get(kind, pl.Date)
                series = pl.Series(dtype=dtype).extend_constant(None, len(series))
            plain[name] = series.cast(pl.String) if kind == TEXT else series
        columns = {name: n_numbers + index for index, name in enumerate(kinds)}
        return cls(frame := with_series(frame, plain), columns, n_threads, frame)


class Training(NamedTuple):
    """The `rows` of a table to learn from, and the columns that may speak for or against a cell."""

    rows: Indices
    predictors: list[str]
    options: FitParameters
    bounds: Bounds


class Evidence(NamedTuple):
    """What a source found in a table.

    Attributes
    ----------
    surprises
        By column, each cell's surprise as a normal score. They are of shape (n_rows,).
    proposals
        The explanations. Their `values` are objects: None to write null, NaN if none is known.
    drivers
        By column, the columns that it was judged by, for `explain`.
    """

    surprises: Mapping[str, Floats]
    proposals: Proposals
    drivers: Mapping[str, list[str]]


class Source(Protocol):
    """A fitted source, which is a `record`.

    Those that need no context run first, and what they are sure of is mended for the others.
    """

    needs_context: ClassVar[bool]

    @classmethod
    def fit(cls, table: Table, training: Training) -> tuple[Self, Evidence]:
        """Learn from some rows, and examine all. No cell may be evidence for itself."""

    def examine(self, table: Table) -> Evidence:
        """Examine new rows, each by itself alone."""


class Batch(NamedTuple):
    """Rows for a model of labels or dates. In `features`, NaN is null and -inf says nothing."""

    frame: pl.DataFrame
    features: Floats
    folds: Indices
    is_new: bool

    def take(self, rows: Indices) -> Batch:
        return Batch(self.frame[rows], self.features[:, rows], self.folds[rows], self.is_new)


class Candidates(NamedTuple):
    """Suspect cells, each with its likeliest true value or null, and the slip that led from it."""

    values: pl.Series
    rows: Indices
    causes: Indices
    is_sure: Mask

    def likely(self, log_odds: Floats) -> Candidates:
        """Keep those that are worth explaining."""
        if not len(kept := np.flatnonzero(log_odds[self.rows] > CANDIDATE)):
            return NO_CANDIDATES
        return Candidates(self.values[kept], self.rows[kept], self.causes[kept], self.is_sure[kept])


NO_CANDIDATES = Candidates(pl.Series(), np.arange(0), np.arange(0), np.zeros(0, bool))


def pooled(opinions: Floats, weights: Floats) -> Floats:
    """Average logarithms along the first axis. Its sums are in one order for any batch."""
    total = sum(np.where(w > 0, w * log, 0) for w, log in zip(weights, opinions, strict=True))
    return total / np.maximum(sum(weights), 1e-300)  # type: ignore[no-any-return]


def surprises(log_odds: Floats) -> Floats:
    """Return normal scores. At most one true cell in n has odds of n times the error rate."""
    from scipy.special import ndtri_exp

    scores, lifts = np.zeros(log_odds.shape), log_odds - np.log(RATE)
    scores[lifts > 0] = -ndtri_exp(-lifts[lifts > 0] - np.log(2))
    return scores
