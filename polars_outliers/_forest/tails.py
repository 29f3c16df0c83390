"""Scales for each side of a prediction, for columns with lopsided or heavy-tailed errors."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from polars_outliers._arrays import Array
from polars_outliers._forest.scoring import SUSPECT, Estimates, Scorer
from polars_outliers._forest.table import Table

_CLIP = 5.5
_NORMAL_WEIGHT = 0.46  # that of one side of normal errors
_PRIOR_ROWS = 30
_LIGHTEST, _HEAVIEST = 0.85, 2.0
_LEAST_SPIKE_SHARE = 0.005


def with_tails(scorer: Scorer, table: Table, estimates: Estimates) -> Scorer:
    """Return the scorer with a factor for each column's scale below and above the prediction.

    Wrong cells fatten all tails about alike, so it is mostly a tail that differs from the table's
    usual one that says something about its column. The exponents were chosen by measurement.
    """
    weights = np.array([_weights(scorer, table, estimates, column) for column in scorer.columns])
    usual = max(float(np.median(weights.mean(axis=1))), _NORMAL_WEIGHT)
    tails = (weights / (usual**0.7 * _NORMAL_WEIGHT**0.3)) ** 0.84
    scorer = replace(scorer, tails=tails.clip(_LIGHTEST, _HEAVIEST))
    return replace(scorer, tails=scorer.tails * _spike_factors(scorer, table, estimates))


def _weights(scorer: Scorer, table: Table, estimates: Estimates, column: int) -> Array:
    """Return the mean square of the clipped scores, split into those below and those above."""
    observed = table.observed(column)
    centre, scale = scorer.unbent(
        column, estimates.predicted[column], estimates.deviation[column], observed
    )
    scores = ((observed - centre) / scale)[~table.missing[column]]
    squares = (np.clip([-scores, scores], 0, _CLIP) ** 2).sum(axis=1)
    return (squares + _NORMAL_WEIGHT * _PRIOR_ROWS) / (len(scores) + _PRIOR_ROWS) + 0.02  # type: ignore[no-any-return]


def _spike_factors(scorer: Scorer, table: Table, estimates: Estimates) -> Array:
    """Widen a column that is mostly one value until it is flagged no more often than the others.

    Rain is mostly zero and hard to predict, so nearly every shower would count as an error.
    """
    scores, factors = scorer.all_scores(table, estimates), np.ones_like(scorer.tails)
    share = max(float(np.median((np.abs(scores) > SUSPECT).mean(axis=1))) / 2, _LEAST_SPIKE_SHARE)
    for column in scorer.columns:
        values = table.plain[column]
        known = ~(table.missing[column] | (np.abs(values) > scorer.scaling.remote[column]))
        if 2 * np.count_nonzero(values[known] == 0) > known.sum():
            # Not interpolated, so that a lone odd value does not set its own scale.
            below, above = (
                np.quantile(side * scores[column, known], 1 - share, method="lower")
                for side in (-1, 1)
            )
            # The power makes up for the fourth root in `Scorer.in_plain_units`.
            factors[column] = np.maximum(1, np.array([below, above]) / SUSPECT) ** (4 / 3)
    return factors
