"""From matrices to a prediction and a surprise for every cell of the checked numbers."""

from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

import numpy as np

from polars_outliers._arrays import Floats, Indices, Mask, slices
from polars_outliers._forest.columns.domain import Domain
from polars_outliers._forest.columns.matrix import NO_FOLD, Matrix, Rows
from polars_outliers._forest.evidence.numbers.scorer import Estimates, Scorer
from polars_outliers._forest.learners.error_model import Sample
from polars_outliers._progress import Advance
from polars_outliers._threads import run_all

CHUNK_CELLS = 1 << 18

_MIN_CHUNK_ROWS = 8192


@dataclass(frozen=True)
class Cells:
    """Rows and their scores.

    The first four fields are what the models read, as in `Matrix`, and the next five are as in
    `Estimates`. The next four are of shape (n_checked, n_rows), and in the columns' own units;
    `is_invalid` marks the values that `Validity` took out. `ages` is as in `Matrix`.
    """

    values: Floats
    standardized: Floats
    codes: Indices
    folds: Indices | None
    masked: Mask
    mean: Floats
    residual_std: Floats
    share: Floats
    lost_to: Indices
    predicted: Floats
    rmse: Floats
    scores: Floats
    is_invalid: Mask
    ages: dict[int, Floats] = field(default_factory=dict)

    @classmethod
    def blank(cls, rows: Rows, standardized: Floats, folds: Indices | None, n_checked: int) -> Self:
        """Make room for the scores."""
        shape, masked = (n_checked, standardized.shape[1]), np.zeros(standardized.shape, bool)
        dtypes = float, float, np.float32, np.int16, float, float, float, bool
        results: Any = (np.zeros(shape, dtype) for dtype in dtypes)
        return cls(rows.numbers, standardized, rows.codes, folds, masked, *results)

    @property
    def is_new(self) -> bool:
        """Whether these are other rows than those of the table that was fitted."""
        return self.folds is None

    @property
    def observed(self) -> Floats:
        return self.values[: len(self.scores)]

    @property
    def rows(self) -> Rows:
        return Rows(self.values, self.codes)

    def matrix(self, rows: Indices, domain: Domain) -> Matrix:
        """Return some rows as the models read them."""
        folds = None if self.folds is None else self.folds[rows]
        if folds is not None and folds.max() == NO_FOLD:
            folds = None
        values, standardized, codes = (
            part.take(rows, axis=1) for part in (self.values, self.standardized, self.codes)
        )
        ages = {feature: age[rows] for feature, age in self.ages.items()}
        return replace(Matrix.of(values, standardized, codes, folds, domain), ages=ages)

    def sample(self, columns: Indices, rows: Indices) -> Sample:
        """Return some cells as the error model reads them."""
        parts = self.values, self.standardized, self.mean, self.residual_std
        return Sample(columns, *(part[columns, rows] for part in parts))

    def record(self, rows: Indices, matrix: Matrix, estimates: Estimates, scorer: Scorer) -> None:
        """Enter the estimates for some rows."""
        where = slice(rows[0], rows[-1] + 1) if (np.diff(rows) == 1).all() else rows
        for name in ("masked", "mean", "residual_std", "share", "lost_to"):
            getattr(self, name)[:, where] = getattr(estimates, name)
        predicted, rmse = scorer.errors.units.original(*estimates.state[2:])
        self.predicted[:, where], self.rmse[:, where] = predicted, rmse
        self.scores[:, where] = (matrix.values[: len(self.scores)] - predicted) / rmse

    @np.errstate(all="ignore")
    def put_back(self, columns: Indices, rows: Indices, values: Floats, domain: Domain) -> None:
        """Score the invalid values, once their rows have been scored without them."""
        cells = columns, rows
        self.values[cells], self.is_invalid[cells], self.masked[cells] = values, True, True
        self.standardized[cells] = domain.take(columns).standardized(values[:, None])[:, 0]
        self.scores[cells] = (values - self.predicted[cells]) / self.rmse[cells]

    def revise(self, columns: Indices, rows: Indices, predicted: Floats, scores: Floats) -> None:
        """Give some cells other predictions and sizes of score, and the `rmse` that joins them."""
        errors = self.values[columns, rows] - predicted
        is_new = scores != self.scores[columns, rows]
        is_new |= predicted != self.predicted[columns, rows]
        is_new &= np.isfinite(rmse := np.abs(errors / scores)) & (rmse > 0)
        where = columns[is_new], rows[is_new]
        self.predicted[where], self.rmse[where] = predicted[is_new], rmse[is_new]
        self.scores[where] = errors[is_new] / rmse[is_new]

    def copy_rows(self, sources: Indices, targets: Indices) -> None:
        """Give rows the results of other rows that hold the same values."""
        for result in fields(self)[3:-2]:
            part = getattr(self, result.name)
            part[..., targets] = part[..., sources]


@np.errstate(all="ignore")
def score_rows(
    cells: Cells,
    rows: Indices,
    set_aside: Mask,
    scorer: Scorer,
    n_threads: int,
    advance: Advance = lambda _: None,
) -> None:
    """Score some rows, each by itself alone. Nothing is predicted from the cells `set_aside`."""
    if not scorer.models:
        return
    most = max(_MIN_CHUNK_ROWS, CHUNK_CELLS // len(cells.values))
    by_rows = len(rows) >= n_threads * _MIN_CHUNK_ROWS
    if by_rows:
        most = -(-len(rows) // (n_threads * -(-len(rows) // (n_threads * most))))
    inner = 1 if by_rows else n_threads

    def score(part: slice) -> None:
        matrix = cells.matrix(rows[part], scorer.domain)
        estimates = scorer.score(matrix, set_aside.take(rows[part], axis=1), inner)
        cells.record(rows[part], matrix, estimates, scorer)
        advance(len(matrix) / len(rows))

    run_all(score, slices(len(rows), most), n_threads if by_rows else 1)
