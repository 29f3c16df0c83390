"""Learning how a table's true values stray, and how many of its cells are wrong in which way.

Both are fitted together by expectation-maximization: Dempster, Laird and Rubin (1977), "Maximum
likelihood from incomplete data via the EM algorithm", Journal of the Royal Statistical Society B
39.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from polars_outliers._arrays import Floats, Indices, thinned
from polars_outliers._forest.preprocess.matrix import Matrix
from polars_outliers._forest.score.error_model import (
    DEGREES_OF_FREEDOM,
    KIND_OF_CAUSE,
    KINDS,
    SUSPECT,
    TAIL_GRID,
    TAIL_START,
    Calibration,
    Sample,
    tail_densities,
    with_new_data_rates,
)
from polars_outliers._forest.score.marginals import quantiles_of
from polars_outliers._forest.score.robust import RobustScorer
from polars_outliers._forest.score.scorer import Estimates

_ROUNDS = 20
_FAR = 2.5  # nearer cells are taken to be true
_NORMAL_TAIL_MASS, _PRIOR_ROWS = 0.07, 30
_SHAPE_PRIOR = -(np.log(DEGREES_OF_FREEDOM / 4) ** 2) / (2 * 0.5**2)
_POOLED = 0.7  # the weight of the table's rates beside a column's own
_PRIOR_ERRORS = 0.2  # of each kind, in a table
_THIN = 0.0044  # the normal density at `SUSPECT`
_HARMLESS = 2.7  # the score of a departure that should just go unflagged
_MIN_REPEATS = 5


def _normalized(log_weights: Floats) -> Floats:
    weights = np.exp(log_weights - log_weights.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)  # type: ignore[no-any-return]


def default_calibration(observed: Floats) -> Calibration:
    """Return what is taken for granted before any error is seen in columns of these values."""
    n = len(observed)
    return with_new_data_rates(
        Calibration(
            quantiles=np.array([quantiles_of(values) for values in observed]),
            floors=np.zeros((n, 2)),
            reach=np.full((n, 2), 1.07),
            tail_mass=np.full((n, 2), _NORMAL_TAIL_MASS),
            tail_shape=np.tile(_normalized(_SHAPE_PRIOR), (n, 2, 1)),
            negative=np.ones(n),
            piles=np.zeros((n, 2, 2)),
            rates=np.zeros((n, len(KINDS))),
            placeholder_rates=np.zeros((n, 2)),
        )
    )


def with_piles(scorer: RobustScorer, matrix: Matrix, estimates: Estimates) -> RobustScorer:
    """Allow for repeated values: steps, a value that fills much of a column, zeros and codes."""
    calibration, marginals = scorer.calibration, scorer.errors.marginals
    floors, piles, codes = (
        np.zeros_like(part)
        for part in (calibration.floors, calibration.piles, calibration.placeholder_rates)
    )
    placeholders = scorer.transform.is_placeholder(matrix.values, matrix.standardized)
    absurd = placeholders | scorer.transform.is_extreme(matrix.standardized) | matrix.missing
    for column in scorer.columns:
        rows = np.flatnonzero(~absurd[column])
        if not len(rows):
            continue
        standardized = matrix.standardized[column, rows]
        distinct, counts = np.unique(standardized, return_counts=True)
        errors = np.abs(standardized - estimates.predicted[column, rows])
        floors[column] = _floor(distinct, counts, errors[standardized != 0])

        # The less the other columns say of this one, the less a common value in an odd place means.
        unexplained = min(
            float(
                np.mean(np.minimum(errors, 3) ** 2)
                / (np.mean(np.minimum(np.abs(standardized), 3) ** 2) + 1e-12)
            ),
            1,
        )
        values = matrix.values[column]
        commonest = values[rows[np.argmax(standardized == distinct[counts.argmax()])]]
        zeros, others = (
            max(int((placeholders[column] & kind).sum()) - 1, 0) / len(matrix)
            for kind in (values == 0, values != 0)
        )
        is_true = unexplained / (unexplained + 0.1)
        share = (counts.max() - 1) / len(rows)
        piles[column] = [
            [commonest, 0.5 * share**2 * unexplained / max(marginals.step[column], 0.2)],
            [0, zeros * is_true / marginals.step[column]],
        ]
        codes[column] = zeros * (1 - is_true), others
    codes += _PRIOR_ERRORS / estimates.mean.size
    return scorer.calibrated(
        replace(calibration, floors=floors, piles=piles, placeholder_rates=codes)
    )


def _floor(distinct: Floats, counts: Indices, departures: Floats) -> float:
    """Return the scale that allows one step among few values, or a usual departure from a pile.

    Errors are near zero in most rows of such columns, so every shower in a column of rain, and
    every house with one room more than expected, would count as an error.
    """
    common = counts >= max(0.02 * counts.sum(), _MIN_REPEATS)
    floor = (
        np.diff(distinct[common]).min()
        if common.sum() > 1 and counts[common].sum() > 0.85 * counts.sum()
        else 0
    )
    if _MIN_REPEATS <= len(departures) < counts.sum() / 2:
        floor = max(floor, np.quantile(departures, 0.8))
    return float(floor) / _HARMLESS


def calibrate(scorer: RobustScorer, matrix: Matrix, estimates: Estimates) -> RobustScorer:
    """Fit the tails of the true values and the rates of the wrong ones."""
    errors, n_checked = scorer.errors, len(scorer.models)
    known = ~matrix.missing[:n_checked]
    n_known = np.maximum(known.sum(axis=1), 1)
    everything = Sample(
        np.arange(n_checked)[:, None],
        matrix.values[:n_checked],
        matrix.standardized[:n_checked],
        estimates.mean,
        estimates.residual_std,
    )
    residuals, units = errors.residuals(everything)
    sizes = np.where(known, np.abs(residuals), 0)
    tails = 2 * everything.columns + (residuals >= 0)

    # How many cells the tails would put below zero, read from a few rows.
    probe = thinned(np.arange(len(matrix)), 256)
    few = Sample(everything.columns, *(part[:, probe] for part in everything[1:]))
    to_zero = -errors.residuals(errors.with_values(few, np.zeros(few.mean.shape)))[0]
    expected_negative = n_known * (0.5 - to_zero / (2 * np.sqrt(2 + to_zero**2))).mean(axis=1) / 2
    is_negative = known & (everything.values < 0)
    is_far = (sizes > _FAR) | (
        is_negative & (is_negative.sum(axis=1) < 0.5 * expected_negative)[:, None]
    )
    sure_negative = (is_negative & ~is_far).sum(axis=1)

    shoulder = (sizes > TAIL_START) & ~is_far
    steps = ((sizes[shoulder] - TAIL_START) * 8).astype(np.intp).clip(max=7)
    histogram = np.bincount(8 * tails[shoulder] + steps, minlength=16 * n_checked).reshape(-1, 8)
    shoulder_fit = np.einsum(
        "ts,sd->td", histogram, np.log(tail_densities(TAIL_START + (np.arange(8) + 0.5) / 8))
    )

    columns, rows = np.nonzero(is_far)
    cells, share = estimates.sample(matrix, columns, rows), estimates.share[columns, rows]
    tail, in_tail, negative = tails[is_far], sizes[is_far] > TAIL_START, is_negative[is_far]
    shapes, unit = tail_densities(np.maximum(sizes[is_far], TAIL_START)).T + 1e-300, units[is_far]
    log_shapes = np.log(shapes)
    causes = errors.cause_densities(cells)
    kinds = np.array([causes[kind == KIND_OF_CAUSE].sum(axis=0) for kind in KINDS])
    fixed = errors.pile_density(cells) + errors.placeholder_density(cells)
    fixed += scorer.event_density(matrix, cells, rows)
    mass, shape = (
        np.full(2 * n_checked, _NORMAL_TAIL_MASS),
        np.tile(_normalized(_SHAPE_PRIOR), (2 * n_checked, 1)),
    )
    rates, rarity = np.full((len(KINDS), n_checked), 2e-3), np.full(n_checked, 0.1)
    for _ in range(_ROUNDS):
        true = (
            mass[tail]
            * (shape[tail].T * shapes).sum(axis=0)
            / unit
            * np.where(negative, rarity[columns], 1)
        )
        wrong = rates[:, columns] * kinds
        total = (true + wrong.sum(axis=0) + fixed) / share
        is_true = true / total
        counts = histogram.sum(axis=1) + np.bincount(tail, is_true * in_tail, len(mass))
        mass = (counts + _NORMAL_TAIL_MASS * _PRIOR_ROWS) / (np.repeat(n_known, 2) + _PRIOR_ROWS)
        fit = (
            shoulder_fit
            + np.array(
                [np.bincount(tail, is_true * in_tail * part, len(mass)) for part in log_shapes]
            ).T
        )
        shape = _normalized(_SHAPE_PRIOR + fit / np.maximum(1, counts / 1e9)[:, None])
        found = np.array([np.bincount(columns, part / total, n_checked) for part in wrong])
        pooled = (found.sum(axis=1, keepdims=True) + _PRIOR_ERRORS) / n_known.sum()
        rates = _POOLED * pooled + (1 - _POOLED) * found / n_known
        rarity = np.minimum(
            1,
            (sure_negative + np.bincount(columns, is_true * negative, n_checked) + 0.5)
            / (0.5 * expected_negative + 0.5),
        )

    density = mass[:, None] * np.einsum("td,gd->tg", shape, tail_densities(TAIL_GRID[:100]))
    reach = (
        np.array([np.interp(-np.log(_THIN), -np.log(own), TAIL_GRID[:100]) for own in density])
        / SUSPECT
    )
    reach = np.maximum(reach**1, 1.0)
    return scorer.calibrated(
        replace(
            scorer.calibration,
            reach=reach.reshape(-1, 2),
            tail_mass=mass.reshape(-1, 2).clip(max=0.45),
            tail_shape=shape.reshape(n_checked, 2, -1),
            negative=rarity,
            rates=rates.T,
        )
    )
