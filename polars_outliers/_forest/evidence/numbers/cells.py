"""From matrices to a prediction, a score and a diagnosis for every checked cell."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from polars_outliers._arrays import Floats, Indices, Mask, slices
from polars_outliers._forest.columns.domain import Domain
from polars_outliers._forest.columns.matrix import NO_FOLD, Matrix
from polars_outliers._forest.evidence.numbers.scorer import Estimates, Scorer
from polars_outliers._forest.learners.slips import SWAP
from polars_outliers._progress import Advance
from polars_outliers._threads import run_all, threads_for

_CHUNK_CELLS = 1 << 19
_MIN_CHUNK_ROWS = 8192
_WORTH_DIAGNOSIS = 2  # in absolute score
_MAX_WEIGHT = 3  # on the score of a cell that is surely wrong


def score_weight(probability: Floats) -> Floats:
    """Return the factor that lifts a likely error's score above an equal but true surprise."""
    return np.fmax(1, _MAX_WEIGHT * np.sqrt(probability))  # type: ignore[no-any-return]


@dataclass(frozen=True)
class Cells:
    """Rows and their scores.

    The first five fields are what the models read, as in `Matrix`, kept to explain a prediction.
    The rest are of shape (n_checked, n_rows), in the columns' own units. `probability`, `slip` and
    `partner` are as in `Diagnosis`, and `share` as in `Estimates`; these four are filled in only
    for suspects and for cells that score above `threshold`.
    """

    values: Floats
    standardized: Floats
    codes: Indices
    folds: Indices | None
    masked: Mask
    predicted: Floats
    rmse: Floats
    scores: Floats
    probability: Floats
    slip: Indices
    partner: Indices
    share: Floats
    threshold: float

    @classmethod
    def blank(
        cls,
        values: Floats,
        standardized: Floats,
        codes: Indices,
        folds: Indices | None,
        n_checked: int,
        threshold: float,
    ) -> Cells:
        """Make room for the scores."""
        shape = n_checked, values.shape[1]
        predicted, rmse, scores, probability = (np.zeros(shape) for _ in range(4))
        slip, partner, share = (np.zeros(shape, dtype) for dtype in (np.int8, np.int16, np.float32))
        return cls(
            values,
            standardized,
            codes,
            folds,
            np.empty(values.shape, bool),
            predicted,
            rmse,
            scores,
            probability,
            slip,
            partner,
            share,
            threshold,
        )

    @property
    def observed(self) -> Floats:
        return self.values[: len(self.scores)]

    def matrix(self, rows: Indices, domain: Domain) -> Matrix:
        """Return some rows as the models read them."""
        folds = None if self.folds is None else self.folds[rows]
        if folds is not None and folds.max() == NO_FOLD:
            folds = None
        values, standardized, codes = (
            part.take(rows, axis=1) for part in (self.values, self.standardized, self.codes)
        )
        return Matrix.of(values, standardized, codes, folds, domain)

    def record(self, rows: Indices, matrix: Matrix, estimates: Estimates, scorer: Scorer) -> None:
        """Enter the estimates for some rows, and diagnose their surprising cells."""
        where = slice(rows[0], rows[-1] + 1) if (np.diff(rows) == 1).all() else rows
        self.masked[:, where] = estimates.masked
        observed = matrix.values[: len(self.scores)]
        # A cell that may only be the victim of a rival is that much less of a surprise.
        scale = estimates.scale / np.sqrt(estimates.share)
        predicted, rmse = scorer.errors.units.original(estimates.predicted, scale)
        scores = (observed - predicted) / rmse
        self.predicted[:, where], self.rmse[:, where] = predicted, rmse
        self.scores[:, where] = scores

        own, columns = np.nonzero((np.abs(scores) > min(self.threshold, _WORTH_DIAGNOSIS)).T)
        self.probability[columns, rows[own]] = scorer.certainty
        self.share[columns, rows[own]] = 1
        is_finite = np.isfinite(observed[columns, own])
        own, columns = own[is_finite], columns[is_finite]
        for part in _whole_rows(own, _CHUNK_CELLS // len(observed)):
            cells = columns[part], rows[own[part]]
            found = scorer.diagnose(matrix, estimates, columns[part], own[part])
            self.probability[cells], self.slip[cells], self.partner[cells] = found
            share = estimates.share[columns[part], own[part]]
            self.share[cells] = np.where(found.slip == SWAP, 1, share)
        is_odd = np.abs(scores[columns, own]) > _WORTH_DIAGNOSIS
        own, columns = own[is_odd], columns[is_odd]
        cells = columns, rows[own]
        self.rmse[cells] = rmse = rmse[columns, own] / score_weight(self.probability[cells])
        self.scores[cells] = (observed[columns, own] - predicted[columns, own]) / rmse

    def row_probability(self, columns: Indices, rows: Indices) -> Floats:
        """Return the probability that each cell is wrong, or else one that it contradicts."""
        return self.probability[columns, rows] / self.share[columns, rows]

    def copy_rows(self, sources: Indices, targets: Indices) -> None:
        """Give rows the results of other rows that hold the same values."""
        for part in (
            self.folds,
            self.masked,
            self.predicted,
            self.rmse,
            self.scores,
            self.probability,
            self.slip,
            self.partner,
            self.share,
        ):
            if part is not None:
                part[..., targets] = part[..., sources]


def _whole_rows(rows: Indices, most: int) -> Iterator[slice]:
    """Cut sorted row numbers into parts of about `most`, between rows."""
    edges = np.unique([*rows.searchsorted(rows[:: max(most, 1)]), len(rows)]).tolist()
    return map(slice, edges, edges[1:])


def score_rows(
    cells: Cells, rows: Indices, scorer: Scorer, n_threads: int, advance: Advance
) -> None:
    """Score rows that no forest saw. Each row's result depends on that row alone."""
    most = max(_MIN_CHUNK_ROWS, _CHUNK_CELLS // len(cells.values))
    by_rows = len(rows) >= n_threads * _MIN_CHUNK_ROWS
    if by_rows:
        most = -(-len(rows) // (n_threads * -(-len(rows) // (n_threads * most))))
    inner = 1 if by_rows else threads_for(len(rows), n_threads)

    def score(part: slice) -> None:
        matrix = cells.matrix(rows[part], scorer.domain)
        cells.record(rows[part], matrix, scorer.score(matrix, inner), scorer)
        advance(len(matrix) / len(rows))

    run_all(score, slices(len(rows), most), n_threads if by_rows else 1)


@np.errstate(all="ignore")
def score_cells(
    numbers: Floats, codes: Indices, scorer: Scorer, threshold: float, n_threads: int
) -> Cells:
    """Score new rows."""
    cells = Cells.blank(
        numbers, scorer.domain.standardized(numbers), codes, None, len(scorer.columns), threshold
    )
    score_rows(cells, np.arange(numbers.shape[1]), scorer, n_threads, lambda _: None)
    return cells
