"""Allowances for repeated values, which a smooth density would take for errors."""

from dataclasses import replace

import numpy as np

from polars_outliers._arrays import Floats
from polars_outliers._forest.columns.domain import REMOTE
from polars_outliers._forest.columns.matrix import Matrix
from polars_outliers._forest.evidence.numbers.fit.calibration import prior_rate
from polars_outliers._forest.evidence.numbers.robust import RobustScorer

_STEP_ROWS = 4096  # rows come in random order, and these show the common values
_MIN_REPEATS = 5
_FLOOR = 0.28  # of a departure that should just go unflagged
_MODE_DENSITY = 0.1  # more than wrong values have anywhere
_COMMON, _DISCRETE = 0.02, 0.85  # the shares of rows that a common value holds, and all such
_CLIP = 3  # in standardized units, so that wrong values do not hide a tight relation
_TIGHT = 0.1  # the unexplained share of variance at which a zero is as likely a code as true
_LOOSE = 0.5  # the same, where zero is remote from all other values


def with_repeats(scorer: RobustScorer, matrix: Matrix, mean: Floats) -> RobustScorer:
    """Allow for repeated values: steps, a value that fills most of a column, zeros and codes.

    `mean` is as in `Estimates`.
    """
    calibration, steps = scorer.calibration, scorer.errors.marginals.step
    floors, point_masses = (
        np.zeros_like(calibration.floors),
        np.zeros_like(calibration.point_masses),
    )
    codes = np.full_like(calibration.placeholder_rates, prior_rate(mean.size))
    placeholders = scorer.domain.is_placeholder(matrix.values, matrix.standardized)
    zero = scorer.domain.standardized(np.zeros((len(matrix.values), 1)))
    is_remote = scorer.domain.outside(zero)[:, 0] > REMOTE
    absurd = scorer.domain.is_absurd(matrix.values, matrix.standardized) | matrix.missing
    for column in np.flatnonzero(~absurd[: len(steps)].all(axis=1)).tolist():
        standardized = matrix.standardized[column, ~absurd[column]]
        predicted = scorer.errors.units.untransformed(mean[column, ~absurd[column]], column)
        errors = np.abs(standardized - predicted)
        floors[column] = _step_floor(standardized[:_STEP_ROWS])
        # Errors are near zero in most rows of a column that is mostly one value, its centre. So
        # every shower in a column of rain would count as an error.
        departures = errors[standardized != 0]
        if _MIN_REPEATS <= len(departures) < len(errors) / 2:
            floors[column] = max(floors[column, 0], np.median(departures) * _FLOOR)
            point_masses[column, 0] = scorer.domain.centre[column, 0], _MODE_DENSITY

        # A zero may be true, unless the other columns say so much of this one that it would show.
        zeros, others = (
            max(int((placeholders[column] & kind).sum()) - 1, 0) / len(matrix)
            for kind in (matrix.values[column] == 0, matrix.values[column] != 0)
        )
        unexplained = np.square(errors.clip(max=_CLIP)).sum()
        unexplained /= np.square(standardized.clip(-_CLIP, _CLIP)).sum() + 1e-12
        is_true = unexplained / (unexplained + (_LOOSE if is_remote[column] else _TIGHT))
        point_masses[column, 1] = 0, zeros * is_true / steps[column]
        codes[column] += zeros * (1 - is_true), others
    return scorer.calibrated(
        replace(calibration, floors=floors, point_masses=point_masses, placeholder_rates=codes)
    )


def _step_floor(standardized: Floats) -> float:
    """Return the scale that allows one step in a column of few values, such as one room more."""
    distinct, counts = np.unique(standardized, return_counts=True)
    common = counts >= max(_COMMON * len(standardized), _MIN_REPEATS)
    is_discrete = common.sum() > 1 and counts[common].sum() > _DISCRETE * len(standardized)
    return float(np.diff(distinct[common]).min()) * _FLOOR if is_discrete else 0.0
