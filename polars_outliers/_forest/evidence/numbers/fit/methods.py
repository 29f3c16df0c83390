"""The two methods, each as its list of steps."""

from dataclasses import replace

import numpy as np

from polars_outliers._arrays import Indices, mean
from polars_outliers._forest.columns.matrix import Matrix
from polars_outliers._forest.evidence.numbers.blame import blame
from polars_outliers._forest.evidence.numbers.fit.calibration import calibrate
from polars_outliers._forest.evidence.numbers.fit.column import Fit, fit_boosted, fit_forests
from polars_outliers._forest.evidence.numbers.fit.scale import MIN_RMSE
from polars_outliers._forest.evidence.numbers.fit.screening import out_of_fold, screen
from polars_outliers._forest.evidence.numbers.fit.training_data import FitPlan, TrainingData
from polars_outliers._forest.evidence.numbers.scorer import Estimates, Scorer
from polars_outliers._progress import Advance
from polars_outliers._threads import run_sharing


def fit_classic(matrix: Matrix, plan: FitPlan, advance: Advance) -> tuple[Scorer, Estimates]:
    """Grow forests for each column, and give each column one RMSE."""
    nothing = np.zeros_like(matrix.missing)
    training = TrainingData(matrix, nothing, plan)

    def fit(columns: Indices, n_threads: int) -> Fit:
        data = training.of_columns(columns)
        # One huge label would spoil a whole forest, which works in float32.
        target = data.target.clip(plan.domain.low[columns], plan.domain.high[columns])
        fitted = fit_forests(data._replace(target=target), plan.parameters(columns), n_threads)
        rmse = np.sqrt(mean((data.target - fitted.predicted) ** 2)).clip(MIN_RMSE)
        rmse[np.isnan(rmse)] = 1  # of a column with no value
        advance(len(columns) / plan.n_checked)
        models = replace(fitted.models, scale=rmse)
        return Fit(models, fitted.predicted, fitted.residual_std * rmse[:, None])

    models, *predictions = Fit.join(run_sharing(fit, plan.blocks(len(matrix)), plan.n_threads))
    scorer = Scorer(plan.domain, models, plan.calibration)
    return scorer, scorer.rescaled(matrix, Estimates.of(predictions, nothing), plan.n_threads)


def fit_robust(matrix: Matrix, plan: FitPlan, advance: Advance) -> tuple[Scorer, Estimates]:
    """Screen, fit each column on what is left, assign blame, and calibrate the scales."""
    masked, is_transformed, weights = screen(replace(matrix, folds=None), plan)
    training = TrainingData(matrix, masked, plan)

    def fit(columns: Indices, n_threads: int) -> Fit:
        data = training.of_columns(columns, is_transformed[columns], weights[columns])
        fitted = fit_boosted(data, plan.parameters(columns), n_threads)
        advance(len(columns) / plan.n_checked)
        return fitted

    fitted = Fit.join(run_sharing(fit, plan.blocks(len(matrix)), plan.n_threads))
    scorer, estimates = out_of_fold(fitted, matrix, masked, plan)
    estimates = blame(scorer, matrix, estimates, plan.n_threads)
    scorer = calibrate(scorer, matrix, estimates)
    return scorer, scorer.rescaled(matrix, estimates, plan.n_threads)
