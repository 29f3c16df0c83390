"""The steps that both methods share: prepare a table, fit on a sample, and score the rest."""

from dataclasses import dataclass, replace

import numpy as np

from polars_outliers._arrays import Floats, Indices, Mask
from polars_outliers._forest.columns.clusters import admit_clusters
from polars_outliers._forest.columns.domain import fit_domain
from polars_outliers._forest.columns.matrix import NO_FOLD, Matrix, Rows
from polars_outliers._forest.evidence.numbers.cells import Cells, score_rows
from polars_outliers._forest.evidence.numbers.extremes import Extremes
from polars_outliers._forest.evidence.numbers.fit.calibration import default_calibration
from polars_outliers._forest.evidence.numbers.fit.imputation import impute
from polars_outliers._forest.evidence.numbers.fit.methods import fit_classic, fit_robust
from polars_outliers._forest.evidence.numbers.fit.training_data import FitPlan
from polars_outliers._forest.evidence.numbers.robust import RobustScorer
from polars_outliers._forest.evidence.numbers.scorer import Scorer
from polars_outliers._forest.evidence.series.context import admit_context, choose_context
from polars_outliers._forest.evidence.series.errors import SeriesErrors
from polars_outliers._forest.learners.column_models import NO_MODELS
from polars_outliers._forest.learners.folds import shuffle_rows
from polars_outliers._forest.learners.selection import PredictorSet, choose_predictors
from polars_outliers._forest.parameters import FitParameters
from polars_outliers._progress import Advance
from polars_outliers._threads import one_blas_thread, threads_for

_DEPTH, _DEEPER, _ROWS_FOR_DEEPER = 6, 8, 4000  # with no linear stage, trees always gain by depth
_SCORING_COST = 0.25  # the time to score a row, over that to learn from it


@dataclass(frozen=True)
class Features:
    """A frame as matrices. The first `n_checked` numbers are the checked columns.

    `numbers` is of shape (n_numbers, n_rows), `codes` of shape (n_categories, n_rows), and
    `may_predict` of shape (n_numbers,). With `has_context`, the last numbers are a `Context`'s.
    Each list in `copies` has numbers that are one thing in different units.
    """

    numbers: Floats
    codes: Indices
    n_checked: int
    n_levels: list[int]
    may_predict: Mask
    has_context: bool
    copies: list[list[int]]


def _plan(features: Features, sample: Indices, options: FitParameters, n_threads: int) -> FitPlan:
    """Measure the units of each feature, and choose each column's predictors."""
    n_plain = len(features.numbers) - 2 * features.n_checked * features.has_context
    numbers, codes = features.numbers[:n_plain, sample], features.codes[:, sample]
    may_predict = features.may_predict[:n_plain]
    domain = fit_domain(numbers, threads_for(len(sample), n_threads))
    standardized = domain.standardized(numbers)
    suspect = domain.is_placeholder(numbers, standardized)
    suspect |= domain.is_magnified(numbers, standardized)
    domain, admitted = admit_clusters(standardized, suspect, codes, may_predict, domain)
    absurd = domain.is_absurd(numbers, standardized) & ~admitted
    calibration = default_calibration(np.where(absurd, np.nan, numbers)[: features.n_checked])
    in_range = np.where(domain.is_out_of_range(standardized), np.nan, standardized)
    transformed = Matrix.of(numbers, in_range, codes, None, domain).transformed
    targets = np.arange(features.n_checked if options.imputation == "linear" else len(numbers))
    choices = choose_predictors(transformed, codes, may_predict, targets)
    for copies in features.copies:  # none may predict another
        for target in choices.keys() & copies:
            others = np.setdiff1d(choices[target].numbers, copies)
            choices[target] = replace(choices[target], numbers=others)
    series = None
    if features.has_context:
        numbers = features.numbers[:, sample]
        domain, admitted = admit_context(numbers, domain, admitted, features.n_checked)
        choices = choose_context(choices, numbers, features.n_checked)
        series = SeriesErrors.of(numbers, domain, features.n_checked)
    return FitPlan(
        domain,
        admitted,
        features.n_checked,
        features.n_levels,
        PredictorSet.stacked(choices.values()),
        options,
        _DEEPER if options.method == "classic" or len(sample) >= _ROWS_FOR_DEEPER else _DEPTH,
        calibration,
        series,
        Extremes.of(standardized[: features.n_checked], domain.take(slice(features.n_checked))),
        n_threads,
    )


@np.errstate(all="ignore")
def fit_cells(
    features: Features,
    sample: Indices,
    options: FitParameters,
    set_aside: Mask,
    n_threads: int,
    advance: Advance,
    *,
    scores_rest: bool,
) -> tuple[Scorer, Cells, Indices]:
    """Fit on the sampled rows, which are scored out of fold, and the rest perhaps as new rows.

    Also return the rows that were learnt from, in an order that does not depend on the frame's.
    """
    shuffle = shuffle_rows(
        features.numbers[:, sample], features.codes[:, sample], options, n_threads
    )
    learnt = sample[shuffle.rows]
    folds = np.full(features.numbers.shape[1], NO_FOLD, np.int16)
    folds[learnt] = shuffle.folds
    if not features.n_checked:
        rows = Rows(features.numbers, features.codes)
        domain, none = fit_domain(rows.numbers[:, learnt]), Extremes(np.empty(0), np.empty(0))
        idle = RobustScorer(domain, NO_MODELS, default_calibration(rows.numbers[:0]), None, none)
        return idle, Cells.blank(rows, domain.standardized(rows.numbers), folds, 0), learnt
    with one_blas_thread():
        plan = _plan(features, learnt, options, n_threads)
        standardized, codes = plan.domain.standardized(features.numbers), features.codes
        if options.imputation != "linear":
            standardized, codes = impute(standardized, codes, features.may_predict, learnt, plan)
        cells = Cells.blank(Rows(features.numbers, codes), standardized, folds, features.n_checked)
        rest = np.delete(np.arange(len(folds)), sample) if scores_rest else sample[:0]
        share = 1 / (1 + _SCORING_COST * len(rest) / len(sample))
        matrix = cells.matrix(learnt, plan.domain)
        fit = fit_robust if options.method == "robust" else fit_classic
        scorer, estimates = fit(matrix, plan, lambda done: advance(done * share))
    cells.record(learnt, matrix, estimates, scorer)
    score_rows(cells, learnt[set_aside[:, learnt].any(axis=0)], set_aside, scorer, n_threads)
    copies = np.flatnonzero(shuffle.equals != np.arange(len(sample)))
    cells.copy_rows(sample[shuffle.equals[copies]], sample[copies])
    score_rows(
        cells,
        rest,
        set_aside,
        scorer.for_own_table(),
        n_threads,
        lambda done: advance(done * (1 - share)),
    )
    return scorer, cells, learnt
