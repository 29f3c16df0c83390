"""From matrices to a prediction, a scale and a score for every checked cell."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from polars_outliers._arrays import Floats, Indices, Mask, slices
from polars_outliers._forest.preprocess.matrix import NO_FOLD, Matrix
from polars_outliers._forest.preprocess.transform import Transform
from polars_outliers._forest.score.scorer import Estimates, Scorer
from polars_outliers._progress import Advance
from polars_outliers._threads import run_all

_CHUNK_CELLS = 1 << 19
_MIN_CHUNK_ROWS = 8192
_ROWS_WORTH_THREADS = 512


@dataclass(frozen=True)
class Cells:
    """Rows and their scores.

    `observed`, `predicted`, `rmse` and `scores` are of shape (n_checked, n_rows). The rest is what
    the models read, as in `Matrix`, kept to explain a prediction.
    """

    observed: Floats
    standardized: Floats
    codes: Indices
    folds: Indices | None
    masked: Mask
    predicted: Floats
    rmse: Floats
    scores: Floats

    @classmethod
    def blank(
        cls,
        numbers: Floats,
        standardized: Floats,
        codes: Indices,
        folds: Indices | None,
        n_checked: int,
    ) -> Cells:
        """Make room for the scores."""
        outputs = (np.empty((n_checked, standardized.shape[1])) for _ in range(3))
        return cls(
            numbers[:n_checked],
            standardized,
            codes,
            folds,
            np.empty(standardized.shape, bool),
            *outputs,
        )

    def matrix(self, rows: Indices, transform: Transform) -> Matrix:
        """Return some rows as the models read them."""
        standardized = self.standardized.take(rows, axis=1)
        missing = np.isnan(standardized)
        missing[: len(self.observed)] = ~np.isfinite(self.observed.take(rows, axis=1))
        folds = (
            None if self.folds is None or self.folds[rows].max() == NO_FOLD else self.folds[rows]
        )
        return Matrix.of(standardized, missing, self.codes.take(rows, axis=1), folds, transform)

    def record(self, rows: Indices, matrix: Matrix, estimates: Estimates, scorer: Scorer) -> None:
        """Enter the estimates for some rows, in each column's own unit."""
        where = slice(rows[0], rows[-1] + 1) if rows[-1] - rows[0] < len(rows) else rows
        self.masked[:, where] = estimates.masked
        for column in scorer.columns:
            observed, residual_std = self.observed[column, where], estimates.residual_std[column]
            side = np.where(np.isinf(observed), observed, matrix.standardized[column])
            standardized = scorer.in_standard_units(
                column, estimates.predicted[column], residual_std, side
            )
            predicted, rmse = scorer.transform.original(*standardized, column)
            self.predicted[column, where], self.rmse[column, where] = predicted, rmse
            self.scores[column, where] = (observed - predicted) / rmse


def score_rows(
    cells: Cells, rows: Indices, scorer: Scorer, n_threads: int, advance: Advance
) -> None:
    """Score rows that no forest saw. Each row's result depends on that row alone."""
    most = max(_MIN_CHUNK_ROWS, _CHUNK_CELLS // len(cells.standardized))
    by_rows = len(rows) >= n_threads * _MIN_CHUNK_ROWS
    if by_rows:
        most = -(-len(rows) // (n_threads * -(-len(rows) // (n_threads * most))))
    inner = 1 if by_rows or len(rows) < _ROWS_WORTH_THREADS else n_threads

    def score(part: slice) -> None:
        matrix = cells.matrix(rows[part], scorer.transform)
        estimates = scorer.score(matrix, inner)
        cells.record(rows[part], matrix, estimates, scorer)
        advance(len(matrix) / len(rows))

    run_all(score, slices(len(rows), most), n_threads if by_rows else 1)


@np.errstate(all="ignore")
def score_cells(numbers: Floats, codes: Indices, scorer: Scorer, n_threads: int) -> Cells:
    """Score new rows."""
    cells = Cells.blank(
        numbers, scorer.transform.standardized(numbers), codes, None, len(scorer.columns)
    )
    score_rows(cells, np.arange(numbers.shape[1]), scorer, n_threads, lambda _: None)
    return cells
