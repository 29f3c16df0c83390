"""A linear first look at a table, and the joining of columns' models into a robust scorer."""

from __future__ import annotations

import numpy as np

from polars_outliers._arrays import Floats, Indices, Mask
from polars_outliers._forest.columns.domain import Domain
from polars_outliers._forest.columns.matrix import Matrix
from polars_outliers._forest.evidence.numbers.blame import blame
from polars_outliers._forest.evidence.numbers.fit.column import Fit, Stages, fit_line, measured
from polars_outliers._forest.evidence.numbers.fit.piles import with_piles
from polars_outliers._forest.evidence.numbers.fit.training_data import FitPlan, TrainingData
from polars_outliers._forest.evidence.numbers.robust import RobustScorer
from polars_outliers._forest.evidence.numbers.scorer import Estimates
from polars_outliers._forest.learners.error_model import MIN_RESIDUAL_STD
from polars_outliers._threads import run_all, threads_for

_SURELY_WRONG = 4.5
_TRIAL_ROWS = 4096  # enough to choose a column's units
_MIN_LOG_GAIN, _MIN_LOG_LIKELIHOOD_GAIN = 0.03, 0.04  # per row, in logarithms
_MAX_LOG_LOSS = 0.1  # per row: what more even errors may cost
_NEGLIGIBLE = 0.01  # in standardized units: smaller errors count alike
_ERROR_CAP = 0.9  # a quantile, so that wrong cells do not choose the units
_MAX_ROW_WEIGHT = 4  # in median weights, so that a few tight rows do not settle a line


def screen(matrix: Matrix, plan: FitPlan) -> tuple[Mask, list[bool], Floats]:
    """Take a quick look with linear models, so that the forests learn from clean data.

    Return the cells to do without, the units that suit each column, and the weights of its rows.
    """
    domain = plan.domain
    out_of_range = domain.is_out_of_range(matrix.standardized)
    units = [False, True] if domain.curvature.any() else [False]
    training = TrainingData(matrix, out_of_range, plan, set(units))

    def fit(column: int) -> Fit:
        data = [training.of_column(column, transformed=b) for b in units]
        rows = np.flatnonzero(~(out_of_range[column] | matrix.missing[column])[:_TRIAL_ROWS])
        if len(data) == 1 or not len(rows):
            return measured(data[0], fit_line(data[0]))
        trials = [fit_line(own.head(_TRIAL_ROWS)) for own in data]
        best = _suits_logarithm(matrix, column, rows, trials, domain)
        is_whole = len(matrix) <= _TRIAL_ROWS
        return measured(data[best], trials[best] if is_whole else fit_line(data[best]))

    fits = run_all(fit, range(plan.n_checked), threads_for(len(matrix), plan.n_threads))
    scorer, estimates = out_of_fold(fits, matrix, out_of_range, plan)
    estimates = blame(scorer, matrix, estimates, plan.n_threads, _SURELY_WRONG)
    is_wrong = estimates.abs_scores(matrix) > _SURELY_WRONG
    masked = np.vstack(
        [estimates.masked[: plan.n_checked] & is_wrong, out_of_range[plan.n_checked :]]
    )
    masked &= ~plan.admitted
    masked |= scorer.unusable(matrix) | domain.is_extreme(matrix.standardized)
    floor = MIN_RESIDUAL_STD * scorer.errors.marginals.spread[:, None]
    variance = estimates.residual_std**2 + floor**2
    weights = np.minimum(np.median(variance, axis=1, keepdims=True) / variance, _MAX_ROW_WEIGHT)
    return masked, [fit.model.predictors.transformed for fit in fits], weights


def _suits_logarithm(
    matrix: Matrix, column: int, rows: Indices, fits: list[Stages], domain: Domain
) -> bool:
    """Tell whether the logarithm predicts better, or as well but with more even errors."""
    observed = matrix.standardized[column, rows]
    standardized, transformed = (fit.first[rows] for fit in fits)
    linear_errors = np.abs(observed - standardized)
    log_errors = np.abs(observed - domain.untransformed(transformed, column))
    gain = np.log((linear_errors + _NEGLIGIBLE) / (log_errors + _NEGLIGIBLE)).mean()
    linear_size, log_size = (
        np.log(np.minimum(errors, np.quantile(errors, _ERROR_CAP)).mean() + 1e-6)
        for errors in (linear_errors, np.abs(matrix.transformed[column, rows] - transformed))
    )
    likelier = linear_size - log_size - np.log(domain.slope(observed, column)).mean()
    is_likelier = likelier > _MIN_LOG_LIKELIHOOD_GAIN
    return bool(gain > _MIN_LOG_GAIN or (gain > -_MAX_LOG_LOSS and is_likelier))


def out_of_fold(
    fits: list[Fit], matrix: Matrix, masked: Mask, plan: FitPlan
) -> tuple[RobustScorer, Estimates]:
    """Join the columns' models, and score the cells that they did without like new data."""
    scorer = RobustScorer(
        plan.domain, [fit.model for fit in fits], plan.calibration, plan.series, plan.extremes
    )
    absurd = scorer.unusable(matrix)
    changed, everything = masked != absurd, np.arange(len(matrix))

    def restore(column: int) -> tuple[Floats, Floats]:
        fit = fits[column]
        mean = scorer.bounded(matrix, column, everything, masked, fit.predicted).copy()
        residual_std = scorer.widened(matrix, column, everything, fit.residual_std).copy()
        rows = np.flatnonzero(changed[fit.model.predictors.numbers].any(axis=0))
        mean[rows], residual_std[rows] = scorer.predict(matrix, column, rows, absurd)
        return mean, residual_std

    predictions = run_all(restore, scorer.columns, threads_for(len(matrix), plan.n_threads))
    scorer = with_piles(scorer, matrix, np.array([mean for mean, _ in predictions]))
    return scorer, scorer.estimates(matrix, predictions, absurd)
