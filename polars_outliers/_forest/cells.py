"""From matrices to a prediction, a scale and a score for every checked cell."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from polars_outliers._arrays import Array, slices
from polars_outliers._forest.blame import blame
from polars_outliers._forest.clusters import admit_clusters
from polars_outliers._forest.imputation import impute
from polars_outliers._forest.lessons import Plan
from polars_outliers._forest.options import FitOptions
from polars_outliers._forest.scaling import Scaling, fit_scaling
from polars_outliers._forest.scoring import Estimates, Scorer
from polars_outliers._forest.selection import choose_predictors
from polars_outliers._forest.table import NO_FOLD, Table
from polars_outliers._forest.training import train
from polars_outliers._progress import Advance
from polars_outliers._threads import run_all

_CHUNK_CELLS = 1 << 19
_LEAST_CHUNK_ROWS = 8192
_ROWS_WORTH_THREADS = 512


@dataclass(frozen=True)
class Cells:
    """Rows and their scores; each matrix has a row per feature or per checked column.

    `plain`, `codes`, `folds` and `hidden` are what the models read, kept to explain a prediction.
    """

    observed: Array
    plain: Array
    codes: Array
    folds: Array | None
    hidden: Array
    predicted: Array
    rmse: Array
    scores: Array

    @classmethod
    def blank(
        cls, numbers: Array, plain: Array, codes: Array, folds: Array | None, n_checked: int
    ) -> Cells:
        """Make room for the scores."""
        outputs = (np.empty((n_checked, plain.shape[1])) for _ in range(3))
        return cls(numbers[:n_checked], plain, codes, folds, np.empty(plain.shape, bool), *outputs)

    def table(self, rows: Array, scaling: Scaling) -> Table:
        """Return some rows as the models read them."""
        plain = self.plain.take(rows, axis=1)
        missing = np.isnan(plain)
        missing[: len(self.observed)] = ~np.isfinite(self.observed.take(rows, axis=1))
        folds = (
            None if self.folds is None or self.folds[rows].max() == NO_FOLD else self.folds[rows]
        )
        return Table.of(plain, missing, self.codes.take(rows, axis=1), folds, scaling)

    def record(
        self, rows: Array, table: Table, estimates: Estimates, scorer: Scorer, *, one_rmse: bool
    ) -> None:
        """Enter the estimates for some rows, in each column's own unit."""
        where = slice(rows[0], rows[-1] + 1) if rows[-1] - rows[0] < len(rows) else rows
        self.hidden[:, where] = estimates.hidden
        for column in scorer.columns:
            observed, deviation = self.observed[column, where], estimates.deviation[column]
            if one_rmse:
                deviation = np.full(len(rows), scorer.regressions[column].scale)
            side = np.where(np.isinf(observed), observed, table.plain[column])
            plain = scorer.in_plain_units(column, estimates.predicted[column], deviation, side)
            predicted, rmse = scorer.scaling.original(*plain, column)
            self.predicted[column, where], self.rmse[column, where] = predicted, rmse
            self.scores[column, where] = (observed - predicted) / rmse


def _score_rows(
    cells: Cells, rows: Array, scorer: Scorer, n_threads: int, advance: Advance, *, one_rmse: bool
) -> None:
    """Score rows that no forest saw. Each row's result depends on that row alone."""
    most = max(_LEAST_CHUNK_ROWS, _CHUNK_CELLS // len(cells.plain))
    by_rows = len(rows) >= n_threads * _LEAST_CHUNK_ROWS
    if by_rows:
        most = -(-len(rows) // (n_threads * -(-len(rows) // (n_threads * most))))
    inner = 1 if by_rows or len(rows) < _ROWS_WORTH_THREADS else n_threads

    def score(part: slice) -> None:
        table = cells.table(rows[part], scorer.scaling)
        estimates = scorer.estimate(table, inner)
        if scorer.robust:
            estimates = blame(scorer, table, estimates, inner)
        cells.record(rows[part], table, estimates, scorer, one_rmse=one_rmse)
        advance(len(table) / len(rows))

    run_all(score, slices(len(rows), most), n_threads if by_rows else 1)


@np.errstate(all="ignore")
def score_cells(numbers: Array, codes: Array, scorer: Scorer, n_threads: int) -> Cells:
    """Score new rows."""
    cells = Cells.blank(numbers, scorer.scaling.plain(numbers), codes, None, len(scorer.columns))
    _score_rows(
        cells, np.arange(numbers.shape[1]), scorer, n_threads, lambda _: None, one_rmse=False
    )
    return cells


@dataclass(frozen=True)
class Features:
    """A frame's numbers and category codes, and the part that each plays."""

    numbers: Array
    codes: Array
    n_checked: int
    n_levels: list[int]
    may_predict: Array


@np.errstate(all="ignore")
def fit_cells(
    features: Features, sample: Array, options: FitOptions, n_threads: int, advance: Advance
) -> tuple[Scorer, Cells]:
    """Fit on the sampled rows, which are scored out of fold, and score the rest as new rows."""
    numbers, codes, n_checked = features.numbers, features.codes, features.n_checked
    scaling = fit_scaling(numbers[:, sample])
    plain = scaling.plain(numbers)
    imputing = options.imputation != "linear"
    usual = plain[:, sample]
    scaling, admitted = admit_clusters(usual, codes[:, sample], features.may_predict, scaling)
    usual[scaling.is_unusual(usual)] = np.nan
    usual = Table.of(usual, np.isnan(usual), codes, None, scaling).bent
    targets = np.arange(len(numbers) if imputing else n_checked)
    choices = choose_predictors(usual, codes[:, sample], features.may_predict, targets)
    plan = Plan(scaling, admitted, n_checked, features.n_levels, choices, options, n_threads)
    if imputing:
        impute(plain, codes, features.may_predict, sample, plan)

    folds = np.full(numbers.shape[1], NO_FOLD, np.int8)
    folds[sample] = np.random.default_rng(options.seed).permutation(len(sample)) % options.n_folds
    cells, rest = (
        Cells.blank(numbers, plain, codes, folds, n_checked),
        np.flatnonzero(folds == NO_FOLD),
    )
    fit_share = 1 / (
        1 + len(rest) / len(sample) / 4
    )  # scoring a row takes a quarter of learning it
    table = cells.table(sample, scaling)
    scorer, estimates = train(table, plan, lambda share: advance(share * fit_share))
    one_rmse = not options.robust
    cells.record(sample, table, estimates, scorer, one_rmse=one_rmse)
    _score_rows(
        cells, rest, scorer, n_threads, lambda s: advance(s * (1 - fit_share)), one_rmse=one_rmse
    )
    return scorer, cells
