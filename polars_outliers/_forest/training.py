"""Fitting all checked columns: the classic method, and the steps that the robust one adds."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from polars_outliers._arrays import Array
from polars_outliers._forest.blame import blame
from polars_outliers._forest.fitting import LEAST_SCALE, Fit, fit_regression
from polars_outliers._forest.lessons import Lessons, Plan
from polars_outliers._forest.scaling import Scaling
from polars_outliers._forest.scoring import LEAST_DEVIATION, Estimates, Scorer
from polars_outliers._forest.table import Table
from polars_outliers._forest.tails import with_floors, with_tails
from polars_outliers._progress import Advance
from polars_outliers._threads import run_all

_SURELY_WRONG = 4.5
_GAIN_TO_BEND, _LIKELIER_TO_BEND = 0.03, 0.04  # per row, in logarithms


def train(table: Table, plan: Plan, advance: Advance) -> tuple[Scorer, Estimates]:
    """Return a scorer, and its out-of-fold estimates for the table."""
    robust, columns = plan.options.robust, range(plan.n_checked)
    hidden, is_bent = np.zeros(table.plain.shape, bool), [False for _ in columns]
    weights = np.ones((plan.n_checked, 1))
    if robust:
        hidden, is_bent, weights = _screen(replace(table, folds=None), plan)
    advance(0.1)
    lessons = Lessons(table, hidden, plan, set(is_bent))

    def fit(column: int) -> Fit:
        examples = lessons.of_column(column, bent=is_bent[column], weights=weights[column])
        fitted = fit_regression(examples, plan.growth(column), robust=robust)
        advance(0.75 / plan.n_checked)
        return fitted if robust else _with_rmse(fitted, table.observed(column))

    scorer, estimates = _assemble(run_all(fit, columns, plan.n_threads), table, hidden, plan)
    advance(0.15)
    if robust:
        scorer = with_floors(with_tails(scorer, table, estimates), table, estimates)
    return scorer, estimates


def _with_rmse(fit: Fit, observed: Array) -> Fit:
    """Give every cell the one scale of the classic method."""
    errors = (observed - fit.predicted)[~np.isnan(observed)]
    rmse = max(float(np.sqrt((errors**2).mean())), LEAST_SCALE) if len(errors) else 1.0
    return Fit(replace(fit.regression, scale=rmse), fit.predicted, np.full(len(observed), rmse))


def _screen(table: Table, plan: Plan) -> tuple[Array, list[bool], Array]:
    """Take a quick look with linear models, so that the forests learn from clean data.

    Return the cells to do without, the units that suit each column, and the weights of its rows.
    """
    scaling = plan.scaling
    unusual = scaling.is_unusual(table.plain)
    units = [False, True] if scaling.bend.any() else [False]
    lessons = Lessons(table, unusual, plan, set(units))

    def fit(column: int) -> Fit:
        fits = [fit_regression(lessons.of_column(column, bent=b), None, robust=True) for b in units]
        rows = ~(unusual[column] | table.missing[column])
        if len(fits) == 1 or not rows.any():
            return fits[0]
        return fits[_suits_bent_units(table, column, rows, fits, scaling)]

    fits = run_all(fit, range(plan.n_checked), plan.n_threads)
    scorer, estimates = _assemble(fits, table, unusual, plan)
    is_wrong = np.abs(scorer.all_scores(table, estimates)) > _SURELY_WRONG
    hidden = np.vstack([estimates.hidden[: plan.n_checked] & is_wrong, unusual[plan.n_checked :]])
    hidden = (hidden & ~plan.admitted) | scaling.is_remote(table.plain)
    variance = estimates.deviation**2 + LEAST_DEVIATION**2
    weights = np.minimum(np.median(variance, axis=1, keepdims=True) / variance, 4)
    return hidden, [fit.regression.predictors.bent for fit in fits], weights


def _suits_bent_units(
    table: Table, column: int, rows: Array, fits: list[Fit], scaling: Scaling
) -> bool:
    """Tell whether bent units predict better, or as well but with errors of a more even size."""
    observed, (plain, bent) = table.plain[column, rows], (fit.predicted[rows] for fit in fits)
    plain_errors, unbent = np.abs(observed - plain), scaling.unbent(bent, column)
    gain = np.log((plain_errors + 0.01) / (np.abs(observed - unbent) + 0.01)).mean()
    plain_size, bent_size = (
        np.log(np.minimum(errors, np.quantile(errors, 0.9)).mean() + 1e-6)
        for errors in (plain_errors, np.abs(table.bent[column, rows] - bent))
    )
    likelier = plain_size - bent_size - np.log(scaling.stretch(observed, column)).mean()
    return bool(gain > _GAIN_TO_BEND or (gain > -0.1 and likelier > _LIKELIER_TO_BEND))


def _assemble(fits: list[Fit], table: Table, hidden: Array, plan: Plan) -> tuple[Scorer, Estimates]:
    """Join the columns' models. Score the cells that fitting did without as new data would be."""
    regressions = [fit.regression for fit in fits]
    scorer = Scorer(
        plan.scaling,
        regressions,
        plan.options.robust,
        np.ones((len(fits), 2)),
        np.zeros((len(fits), 2)),
    )
    predicted = np.array([fit.predicted for fit in fits])
    deviation = np.array([fit.deviation for fit in fits])
    if not scorer.robust:
        return scorer, Estimates(predicted, deviation, hidden)
    remote = plan.scaling.is_remote(table.plain)
    changed = hidden != remote

    def restore(column: int) -> None:
        rows = np.flatnonzero(changed[regressions[column].predictors.numbers].any(axis=0))
        predicted[column, rows], deviation[column, rows] = scorer.predict(
            table, column, rows, remote
        )

    run_all(restore, scorer.columns, plan.n_threads)
    estimates = Estimates(predicted, deviation, remote)
    scorer = with_floors(scorer, table, estimates)
    return scorer, blame(scorer, table, estimates, plan.n_threads)
