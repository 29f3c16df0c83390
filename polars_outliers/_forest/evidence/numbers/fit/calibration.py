"""Learning how a table's true values stray, and how many of its cells are wrong in which way.

Both are fitted together by expectation-maximization: Dempster, Laird and Rubin (1977), "Maximum
likelihood from incomplete data via the EM algorithm", Journal of the Royal Statistical Society B
39.
"""

import math
from dataclasses import replace

import numpy as np

from polars_outliers._arrays import Floats, Indices, Mask, thinned
from polars_outliers._forest.columns.matrix import Matrix
from polars_outliers._forest.evidence.numbers.robust import RobustScorer
from polars_outliers._forest.evidence.numbers.scorer import Estimates
from polars_outliers._forest.learners.calibration import Calibration, with_new_data_rates
from polars_outliers._forest.learners.error_model import (
    DEGREES_OF_FREEDOM,
    KIND_OF_CAUSE,
    KINDS,
    SUSPECT,
    TAIL_START,
    ErrorModel,
    Sample,
    tail_densities,
    tail_survival,
)
from polars_outliers._forest.learners.marginals import N_QUANTILES, quantiles_of

_ROUNDS = 15
_MAX_TAIL_CELLS = 100
_MAX_FAR_OUT = 1.7  # cells in a true tail past `SUSPECT`, for each in the last quarter before it
_NEAR = np.linspace(TAIL_START, 2.5, 9)  # cells this near are taken to be true, and only counted
_GRID = np.geomspace(TAIL_START, 1e5, 100)
_NORMAL_TAIL_MASS, _PRIOR_ROWS = 0.07, 30
_SHAPE_PRIOR = -2 * np.log(DEGREES_OF_FREEDOM / 5) ** 2  # log-normal, around 5 degrees
_MAX_TAIL_MASS = 0.45  # so that the two tails leave some for the core
_POOLED = 0.9  # the weight of the table's rates beside a column's own
_PRIOR_ERRORS, _PRIOR_CELLS = 0.1, 5000
_FEW = 0.03  # of a column, at each end
_FLAGGED = 0.0045  # the share of true values past a score of `SUSPECT`, on one side
_FIRST_NEGATIVE = 0.1  # where `Calibration.negative` starts, if negative values are scarce
_PRIOR_NEGATIVES = 0.5  # cells, so that no sign is impossible


def _normalized(log_weights: Floats) -> Floats:
    weights = np.exp(log_weights - log_weights.max(axis=-1, keepdims=True))
    normalized: Floats = weights / weights.sum(axis=-1, keepdims=True)
    return normalized


def prior_rate(n_cells: int) -> float:
    """Return the rate of each kind of error in a table that shows none. None is ever spotless."""
    return _PRIOR_ERRORS / min(n_cells, _PRIOR_CELLS)


def default_calibration(observed: Floats) -> Calibration:
    """Return what is taken for granted before any error is seen in columns of these values."""
    n = len(observed)
    return with_new_data_rates(
        Calibration(
            quantiles=np.array([quantiles_of(values) for values in observed]),
            floors=np.zeros((n, 2)),
            reach=np.ones((n, 2)),
            tail_mass=np.full((n, 2), _NORMAL_TAIL_MASS),
            tail_shape=np.tile(_normalized(_SHAPE_PRIOR), (n, 2, 1)),
            negative=np.ones(n),
            point_masses=np.zeros((n, 2, 2)),
            rates=np.zeros((n, len(KINDS))),
            placeholder_rates=np.zeros((n, 2)),
            span=np.zeros((n, 2)),
            hidden_rate=0.0,
        )
    )


class _Tails:
    """Each column's lower and upper tail, in turn, fitted to near cells and weighted far ones."""

    def __init__(self, tails: Indices, sizes: Floats, is_far: Mask, n_known: Indices) -> None:
        """`tails`, `sizes` and `is_far` are of shape (n_checked, n_rows)."""
        self.n_tails, self.n_known = 2 * len(tails), np.repeat(n_known, 2)
        is_near, n_bins = (sizes > TAIL_START) & ~is_far, len(_NEAR) - 1
        bins = n_bins * tails[is_near] + _NEAR[1:-1].searchsorted(sizes[is_near])
        self.near = np.bincount(bins, minlength=n_bins * self.n_tails).reshape(-1, n_bins)
        middles = np.log(tail_densities((_NEAR[1:] + _NEAR[:-1]) / 2))
        self.evidence = np.einsum("tb,bd->td", self.near, middles)
        self.tails, self.sizes = tails[is_far], sizes[is_far]
        self.densities = tail_densities(np.maximum(self.sizes, TAIL_START)).T + 1e-300
        self.logarithms = np.log(self.densities)

    def total(self, weights: Floats) -> Floats:
        """Add up weights of the far cells, by tail."""
        return np.bincount(self.tails, weights * (self.sizes > TAIL_START), self.n_tails)

    def fit(self, weights: Floats) -> tuple[Floats, Floats]:
        """Return each tail's mass, and the posterior of its degrees of freedom."""
        counts = self.near.sum(axis=1) + self.total(weights) + _NORMAL_TAIL_MASS * _PRIOR_ROWS
        of_far = np.array([self.total(weights * part) for part in self.logarithms]).T
        evidence = self.evidence + of_far
        # No tail is exactly Student's, so its many near cells must not settle its far end.
        evidence /= np.maximum(1, counts / _MAX_TAIL_CELLS)[:, None]
        mass = counts / (self.n_known + _PRIOR_ROWS)
        return mass.clip(max=_MAX_TAIL_MASS), _normalized(_SHAPE_PRIOR + evidence)

    def thinned(self, weights: Floats) -> Floats:
        """Lower the weights of cells past `SUSPECT` that outnumber those on the way there.

        A true tail thins out, so they are errors, though a heavy tail could pass for them.
        """
        is_past = self.sizes > SUSPECT
        on_the_way = self.near[:, -2:].sum(axis=1) + self.total(weights * ~is_past)
        thinning = (on_the_way + 1) / (self.total(weights * is_past) + 1)
        credit = np.minimum((_MAX_FAR_OUT * thinning) ** 2, 1)
        return weights * np.where(is_past, credit[self.tails], 1)

    def reach(self, weights: Floats) -> Floats:
        """Return how far each tail runs before only `_FLAGGED` of the true values are left."""
        mass, shape = self.fit(weights)
        survival = tail_survival(_GRID)
        left = mass[:, None] * np.einsum("td,gd->tg", shape, survival / survival[0])
        ends = [np.interp(-math.log(_FLAGGED), -np.log(tail), _GRID) for tail in left]
        return np.array(ends) / SUSPECT


def _expected_negative(errors: ErrorModel, cells: Sample) -> Floats:
    """Return roughly what share of each column the tails would put below zero."""
    few = Sample(cells.columns, *(thinned(part, N_QUANTILES) for part in cells[1:]))
    distance = -errors.residuals(errors.with_values(few, np.zeros(few.mean.shape)))[0]
    # A quarter of Student's t with two degrees of freedom: a cautious count, in closed form.
    return (1 - distance / np.sqrt(2 + distance**2)).mean(axis=1) / 8  # type: ignore[no-any-return]


def calibrate(scorer: RobustScorer, matrix: Matrix, estimates: Estimates) -> RobustScorer:
    """Fit the tails of true values, the rarity of negative ones, and the rates of wrong ones."""
    errors, n_checked = scorer.errors, len(scorer.models)
    known = ~matrix.missing[:n_checked]
    n_known = np.maximum(known.sum(axis=1), 1)
    everything = estimates.sample(matrix, np.c_[:n_checked])
    residuals, units = errors.residuals(everything)
    sizes, is_negative = np.where(known, np.abs(residuals), 0), known & (everything.values < 0)
    expected_negative = n_known * _expected_negative(errors, everything)
    seldom_negative = is_negative.sum(axis=1) < expected_negative
    is_far = (sizes > _NEAR[-1]) | (is_negative & seldom_negative[:, None])
    tails = _Tails(2 * everything.columns + (residuals >= 0), sizes, is_far, n_known)

    columns, rows = np.nonzero(is_far)
    cells = estimates.sample(matrix, columns, rows)
    units = units[is_far]
    is_negative = is_negative[is_far]
    causes = errors.cause_densities(cells)
    kinds = np.array([causes[kind == KIND_OF_CAUSE].sum(axis=0) for kind in KINDS])
    # What these explain says nothing of the tails.
    apart = errors.point_mass(cells) + errors.placeholder_density(cells)
    apart += scorer.event_density(matrix, cells, rows)

    mass = errors.calibration.tail_mass.ravel()
    shape = errors.calibration.tail_shape.reshape(2 * n_checked, -1)
    rates, negative = errors.calibration.rates.T, np.where(seldom_negative, _FIRST_NEGATIVE, 1)
    for _ in range(_ROUNDS):
        true = mass[tails.tails] * (shape[tails.tails].T * tails.densities).sum(axis=0) / units
        true *= np.where(is_negative, negative[columns], 1)
        wrong = rates[:, columns] * kinds
        total = (true + wrong.sum(axis=0) + apart) / estimates.share[columns, rows]

        mass, shape = tails.fit(true / total)
        found = np.array([np.bincount(columns, part / total, n_checked) for part in wrong])
        pooled = found.sum(axis=1, keepdims=True) / n_known.sum() + prior_rate(n_known.sum())
        rates = _POOLED * pooled + (1 - _POOLED) * found / n_known
        n_negative = np.bincount(columns, true / total * is_negative, n_checked)
        found_share = (n_negative + _PRIOR_NEGATIVES) / (expected_negative + _PRIOR_NEGATIVES)
        negative = np.where(seldom_negative, np.minimum(found_share, 1), 1)

    credited = tails.thinned(true / total)
    # Errors must not stretch the range that they are judged by. But they are few.
    values = np.where(known, everything.standardized, 0)
    n_few = int(_FEW * values.shape[1])
    inner = np.partition(values, [n_few, -1 - n_few], axis=1)[:, [n_few, -1 - n_few]]
    inner = inner.clip(errors.units.low, errors.units.high)
    values[is_far] *= true > total / 2
    trusted = np.hstack([values, inner])
    return scorer.calibrated(
        replace(
            scorer.calibration,
            reach=tails.reach(credited).reshape(-1, 2),
            tail_mass=mass.reshape(-1, 2),
            tail_shape=shape.reshape(n_checked, 2, -1),
            negative=negative,
            rates=rates.T,
            span=np.column_stack([trusted.min(axis=1), trusted.max(axis=1)]),
            hidden_rate=(true / total - credited).sum() / n_known.sum(),
        )
    )
