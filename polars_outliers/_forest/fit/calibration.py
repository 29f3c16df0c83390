"""Allowances for columns whose own errors are lopsided, heavy-tailed or lumpy."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from polars_outliers._arrays import Floats
from polars_outliers._forest.preprocess.matrix import Matrix
from polars_outliers._forest.score.blame import RobustScorer
from polars_outliers._forest.score.calibrated import SUSPECT
from polars_outliers._forest.score.scorer import Estimates

_CLIP = 5.5
_NORMAL_WEIGHT = 0.46  # that of one side of normal errors
_PRIOR_ROWS = 30
_LIGHTEST, _HEAVIEST = 0.85, 2.0
_MIN_SPIKE_SHARE = 0.005
_MIN_DEPARTURES = 5
_HARMLESS = 2.7  # the score of a departure that should just go unflagged


def with_tails(scorer: RobustScorer, matrix: Matrix, estimates: Estimates) -> RobustScorer:
    """Return the scorer with a factor for each column's scale below and above the prediction.

    Wrong cells fatten all tails about alike, so it is mostly a tail that differs from the table's
    usual one that says something about its column. The exponents were chosen by measurement.
    """
    weights = np.array([_weights(scorer, matrix, estimates, column) for column in scorer.columns])
    in_range = max(float(np.median(weights.mean(axis=1))), _NORMAL_WEIGHT)
    tails = (weights / (in_range**0.7 * _NORMAL_WEIGHT**0.3)) ** 0.84
    return replace(scorer, tails=tails.clip(_LIGHTEST, _HEAVIEST))


def _errors(
    scorer: RobustScorer, matrix: Matrix, estimates: Estimates, column: int
) -> tuple[Floats, Floats]:
    """Return the errors of a column's known cells, and their scales before any allowance."""
    observed, known = matrix.observed(column), ~matrix.missing[column]
    centre, scale = scorer.untransformed(
        column, estimates.predicted[column], estimates.residual_std[column], observed
    )
    return (observed - centre)[known], scale[known]


def _weights(scorer: RobustScorer, matrix: Matrix, estimates: Estimates, column: int) -> Floats:
    """Return the mean square of the clipped scores, split into those below and those above."""
    scores = np.divide(*_errors(scorer, matrix, estimates, column))
    sides = np.clip([-scores, scores], 0, _CLIP)
    far = sides > 4
    # A tail thins out. Far scores that outnumber those on the way there are a batch of errors.
    on_the_way, n_far = ((sides > 2) & ~far).sum(axis=1), far.sum(axis=1)
    credit = np.minimum(1, 0.7 * on_the_way / np.maximum(n_far, 1))
    squares = (sides**2 * np.where(far, credit[:, None], 1)).sum(axis=1)
    return (squares + _NORMAL_WEIGHT * _PRIOR_ROWS) / (len(scores) + _PRIOR_ROWS) + 0.02  # type: ignore[no-any-return]


def with_floors(scorer: RobustScorer, matrix: Matrix, estimates: Estimates) -> RobustScorer:
    """Return the scorer with a least scale for columns that take few values, or mostly one.

    Their errors are near zero in most rows, so that every shower in a column of rain, and every
    house with one room more than expected, would count as an error.
    """
    absurd = scorer.transform.is_extreme(matrix.standardized)[: len(scorer.columns)]
    flagged = ((np.abs(scorer.all_scores(matrix, estimates)) > SUSPECT) & ~absurd).mean(axis=1)
    share = max(float(np.median(flagged)) / 2, _MIN_SPIKE_SHARE)
    floors = np.zeros_like(scorer.tails)
    for column in scorer.columns:
        values = matrix.standardized[column, ~matrix.missing[column]]
        plausible = ~absurd[column, ~matrix.missing[column]]
        distinct, counts = np.unique(values[plausible], return_counts=True)
        common = counts >= max(0.02 * len(values), _MIN_DEPARTURES)
        if common.sum() > 1 and counts[common].sum() > 0.85 * counts.sum():
            floors[column] = np.diff(distinct[common]).min() / _HARMLESS
        n_departures = np.count_nonzero(values[plausible])
        if _MIN_DEPARTURES <= n_departures < plausible.sum() / 2:
            # Flag it no more often than the other columns, and spare most of its departures.
            n_flags = int(min(share * len(values), n_departures / 5))
            errors, _ = _errors(scorer, matrix, estimates, column)
            ordered = np.sort(errors[plausible])
            ends = np.array([-ordered[n_flags], ordered[-1 - n_flags]])
            floors[column] = np.maximum(floors[column], ends / _HARMLESS)
    return replace(scorer, floors=floors)
