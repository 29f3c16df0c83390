"""A linear first look at a table, and the joining of columns' models into a robust scorer."""

from functools import partial

import numpy as np

from polars_outliers._arrays import Floats, Indices, Mask, mean, quantiles
from polars_outliers._forest.columns.matrix import Matrix
from polars_outliers._forest.evidence.numbers.blame import blame
from polars_outliers._forest.evidence.numbers.fit.column import Fit, fit_line, measured
from polars_outliers._forest.evidence.numbers.fit.repeats import with_repeats
from polars_outliers._forest.evidence.numbers.fit.training_data import FitPlan, TrainingData
from polars_outliers._forest.evidence.numbers.robust import RobustScorer
from polars_outliers._forest.evidence.numbers.scorer import Estimates
from polars_outliers._forest.learners.error_model import MIN_RESIDUAL_STD
from polars_outliers._forest.learners.predictors import EVERY
from polars_outliers._threads import run_all

_SURELY_WRONG = 4.5
_TRIAL_ROWS = 4096  # enough to choose a column's units
_MIN_LOG_GAIN, _MIN_LOG_LIKELIHOOD_GAIN = 0.03, 0.04  # per row, in logarithms
_MAX_LOG_LOSS = 0.1  # per row: what more even errors may cost
_NEGLIGIBLE = 0.01  # in standardized units: smaller errors count alike
_ERROR_CAP = 0.9  # a quantile, so that wrong cells do not choose the units
_MAX_ROW_WEIGHT = 4  # in median weights, so that a few tight rows do not settle a line


def screen(matrix: Matrix, plan: FitPlan) -> tuple[Mask, Mask, Floats]:
    """Take a quick look with linear models, so that the forests learn from clean data.

    Return the cells to do without, the units that suit each column, and the weights of its rows.
    """
    domain = plan.domain
    out_of_range = domain.is_out_of_range(matrix.standardized)
    training = TrainingData(matrix, out_of_range, plan)
    blocks = plan.blocks(min(len(matrix), _TRIAL_ROWS))
    is_transformed = np.hstack(run_all(partial(_suit_logarithm, training), blocks, plan.n_threads))

    def fit(columns: Indices) -> Fit:
        data = training.of_columns(columns, is_transformed[columns])
        models = fit_line(data)
        return measured(models, data, models.mean(data.inputs), {}, 1)

    fits = run_all(fit, plan.blocks(len(matrix)), plan.n_threads)
    scorer, estimates = out_of_fold(Fit.join(fits), matrix, out_of_range, plan)
    estimates = blame(scorer, matrix, estimates, plan.n_threads, _SURELY_WRONG, tries_swaps=False)
    is_wrong = estimates.abs_scores(matrix) > _SURELY_WRONG
    masked = out_of_range.copy()
    masked[: plan.n_checked] = estimates.masked[: plan.n_checked] & is_wrong
    masked &= ~plan.admitted
    masked |= scorer.unusable(matrix) | domain.is_extreme(matrix.standardized)
    floor = MIN_RESIDUAL_STD * scorer.errors.marginals.spread[:, None]
    variance = estimates.residual_std**2 + floor**2
    weights = np.minimum(np.median(variance, axis=1, keepdims=True) / variance, _MAX_ROW_WEIGHT)
    return masked, is_transformed, weights


def _suit_logarithm(training: TrainingData, columns: Indices) -> Mask:
    """Mark the columns that the logarithm predicts better, or as well with more even errors."""
    domain, each = training.plan.domain, columns[:, None]
    if not domain.curvature.any():
        return np.zeros(len(columns), bool)
    trials = [training.of_columns(columns, b, rows=slice(_TRIAL_ROWS)) for b in (False, True)]
    plain, logarithm = (fit_line(data).mean(data.inputs) for data in trials)
    observed, transformed = (np.where(d.sample_weight, d.target, np.nan) for d in trials)
    linear_errors = np.abs(observed - plain)
    log_errors = np.abs(observed - domain.untransformed(logarithm, each))
    gain = mean(np.log((linear_errors + _NEGLIGIBLE) / (log_errors + _NEGLIGIBLE)))
    linear_size, log_size = (
        np.log(mean(np.minimum(errors, quantiles(errors, _ERROR_CAP)[:, None])) + 1e-6)
        for errors in (linear_errors, np.abs(transformed - logarithm))
    )
    likelier = linear_size - log_size - mean(np.log(domain.slope(observed, each)))
    is_likelier = likelier > _MIN_LOG_LIKELIHOOD_GAIN
    return (gain > _MIN_LOG_GAIN) | ((gain > -_MAX_LOG_LOSS) & is_likelier)  # type: ignore[no-any-return]


def out_of_fold(
    fit: Fit, matrix: Matrix, masked: Mask, plan: FitPlan
) -> tuple[RobustScorer, Estimates]:
    """Join the models into a scorer, and score the cells that they did without like new data."""
    scorer = RobustScorer(plan.domain, fit.models, plan.calibration, plan.series, plan.extremes)
    estimates = Estimates.of(fit[1:], scorer.unusable(matrix))
    changed = masked != estimates.masked

    def restore(columns: Indices) -> None:
        cells = scorer.adjusted(matrix, masked, estimates.sample(matrix, columns), EVERY)
        estimates.state[:2, columns[:, 0]] = cells.mean, cells.residual_std
        places, rows = np.nonzero(fit.models.predictors.any_of(changed, columns, EVERY))
        stale = columns[places, 0]
        estimates.state[:, stale, rows] = scorer.states(matrix, estimates.masked, stale, rows)

    scorer.by_block(restore, matrix, plan.n_threads)
    scorer = with_repeats(scorer, matrix, estimates.mean)
    return scorer, scorer.rescaled(matrix, estimates, plan.n_threads)
