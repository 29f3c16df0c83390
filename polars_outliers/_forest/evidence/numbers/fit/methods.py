"""The two methods, each as its list of steps."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from polars_outliers._arrays import Floats
from polars_outliers._forest.columns.matrix import Matrix
from polars_outliers._forest.evidence.numbers.blame import blame
from polars_outliers._forest.evidence.numbers.fit.calibration import calibrate
from polars_outliers._forest.evidence.numbers.fit.column import Fit, fit_boosted, fit_forests
from polars_outliers._forest.evidence.numbers.fit.scale import MIN_RMSE
from polars_outliers._forest.evidence.numbers.fit.screening import out_of_fold, screen
from polars_outliers._forest.evidence.numbers.fit.training_data import FitPlan, TrainingData
from polars_outliers._forest.evidence.numbers.scorer import Estimates, Scorer
from polars_outliers._progress import Advance
from polars_outliers._threads import run_all


def fit_classic(matrix: Matrix, plan: FitPlan, advance: Advance) -> tuple[Scorer, Estimates]:
    """Grow forests for each column, and give each column one RMSE."""
    nothing = np.zeros_like(matrix.missing)
    training = TrainingData(matrix, nothing, plan, {False})

    def fit(column: int) -> Fit:
        data = training.of_column(column)
        # One huge label would spoil a whole forest, which works in float32.
        target = data.target.clip(plan.domain.low[column], plan.domain.high[column])
        fitted = fit_forests(replace(data, target=target), plan.forest_parameters(column))
        advance(1 / plan.n_checked)
        return _with_rmse(fitted, data.target)

    fits = run_all(fit, range(plan.n_checked), plan.n_threads)
    scorer = Scorer(plan.domain, [fit.model for fit in fits], plan.calibration)
    return scorer, scorer.estimates(matrix, [(f.predicted, f.residual_std) for f in fits], nothing)


def fit_robust(matrix: Matrix, plan: FitPlan, advance: Advance) -> tuple[Scorer, Estimates]:
    """Screen, fit each column on what is left, assign blame, and calibrate the scales."""
    masked, is_transformed, weights = screen(replace(matrix, folds=None), plan)
    training = TrainingData(matrix, masked, plan, set(is_transformed))

    def fit(column: int) -> Fit:
        data = training.of_column(
            column, transformed=is_transformed[column], weights=weights[column]
        )
        fitted = fit_boosted(data, plan.forest_parameters(column))
        advance(1 / plan.n_checked)
        return fitted

    fits = run_all(fit, range(plan.n_checked), plan.n_threads)
    scorer, estimates = out_of_fold(fits, matrix, masked, plan)
    estimates = blame(scorer, matrix, estimates, plan.n_threads)
    scorer = calibrate(scorer, matrix, estimates)
    predictions = list(zip(estimates.mean, estimates.residual_std, strict=True))
    rescaled = scorer.estimates(matrix, predictions, estimates.masked)
    return scorer, replace(rescaled, share=estimates.share, lost_to=estimates.lost_to)


def _with_rmse(fit: Fit, observed: Floats) -> Fit:
    """Give every cell the one scale of the classic method."""
    errors = (observed - fit.predicted)[~np.isnan(observed)]
    rmse = max(float(np.sqrt((errors**2).mean())), MIN_RMSE) if len(errors) else 1.0
    return Fit(replace(fit.model, scale=rmse), fit.predicted, np.full(len(observed), rmse))
